#ifndef CLI_TRAIN_SETTINGS_H
#define CLI_TRAIN_SETTINGS_H

#include <diabolo/data.h>
#include <limits.h>
#include <popt.h>

/* The command line of `train` and `recalibrate`. A number that was not given is NaN, or UNSET. */
typedef struct training_settings {
    const char **inputs, **targets, **validation_inputs, **validation_targets, **only, **freeze, **unfreeze, **rates;
    char *output, *checkpoint, *target_suffix;
    char *loss, *optimizer, *schedule, *batch_norm, *degrade, *flip, *crop, *class_weights, *mask_values;
    double momentum, weight_decay, clip, noise, validation, ema, oversampling, rotation, zoom, brightness;
    long long seed, ignored_label;
    int batch_size, epochs, classes, lora, warmup, repeats, checkpoint_every, cache, patience, accumulate;
    int resume, reinitialises, never_flips, keeps_order, turns, normalises;
    double rate; /* The last of `rates` that has no pattern. */

    /* No option gives these: they come from a checkpoint. */
    double fresh_factor;
    bool resumes_first_format; /* It has format version 1, whose runs read their examples by other rules. */
} training_settings;

enum { UNSET = INT_MIN };

extern training_settings settings;
extern struct poptOption train_options[], recalibrate_options[];

/* Whether the options are well formed and go together. The functions below rely on that. */
bool check_settings(dia_error *error);

/* It takes effect unless the command line has settled the matter. */
void default_to_flips(const bool flip[2]);

/* Whether the options say that the targets are classes, or that they are not. */
bool asks_for_classes(void);
bool asks_for_regression(void);

/* `has_classes` chooses the loss if no option does. The caller frees `class_weights`. */
dia_loss_options loss_settings(bool has_classes);

/* Splits a value of --lr. `*pattern` becomes a new string, or NULL if there is none. NaN if it has no rate. */
double split_rate(const char *text, char **pattern);

/* All but the callbacks. */
dia_loop_options loop_settings(void);

/* Without a rate, they suit the model's weights, and `*looks_trained` says how those were judged. */
dia_optimizer_options optimizer_settings(dia_model *model, int64_t steps_per_epoch, bool *looks_trained);
const char *optimizer_name(dia_optimizer_kind kind);

bool freezes_batch_norm(void);
bool keeps_statistics_local(void);

/* All but the picture options, the loss and the examples to hold out. */
dia_dataset_options dataset_settings(dia_source_kind input, bool flips_by_default);

#endif
