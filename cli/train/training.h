#ifndef CLI_TRAIN_TRAINING_H
#define CLI_TRAIN_TRAINING_H

#include "common/progress.h"
#include "train/examples.h"
#include "train/lock.h"
#include "train/reports.h"
#include "train/traffic.h"

/* One run of `train`. It starts zeroed. */
typedef struct training {
    dia_model *model;
    examples data;
    dia_optimizer_options rule;
    dia_optimizer *optimizer;
    dia_trainer *trainer;
    bool looks_trained, has_added_head;
    char *patterns; /* What each --freeze and --unfreeze did, or NULL. */
    reports files;
    write_lock output_lock, state_lock;

    char *state_path, *best_path; /* In the checkpoint's folder, or NULL. */
    bool is_resumed, is_saved;    /* The second: nothing has happened since the checkpoint was written. */
    bool made_folder;
    unsigned long model_sum;
    dia_model *start_model, *best_model; /* As in dia_loop_options. */

    progress bar;
    int64_t first_step;
    double epoch_start, last_step_end, next_checkpoint, next_log, next_preview;
    traffic_meter traffic;
    dia_loop_result result;
    bool has_failed; /* While reporting, for the reason in `failure`. */
    dia_error failure;
    bool may_restart, restarts; /* From the checkpoint, after a failure of the GPU. */
} training;

/* head.c */
bool set_heads(training *self, dia_error *error);

/* plan.c */

bool make_trainer(training *self, dia_error *error);

/* Prints all that the run assumes. */
void print_plan(const training *self);

/* resume.c */

/* Finds whether the run is resumed, and then completes the settings from its checkpoint. It comes before any other
 * use of the model, and fails on all ranks or on none. */
bool inherit_settings(training *self, dia_error *error);

/* Notes the settings in the trainer, or checks that they are those of the checkpoint that it has loaded. */
bool check_saved_settings(training *self, dia_error *error);

/* checkpoint.c: these do nothing without --checkpoint. */

void name_checkpoint(training *self);

/* Makes and locks the folder, and refuses to replace a checkpoint that is not to be resumed. */
bool claim_checkpoint(training *self, dia_error *error);

/* These two fail on all ranks or on none. The first takes the checksum of the model, and the second loads the
 * checkpoint if there is one. */
bool remember_start(training *self, dia_error *error);
bool resume_checkpoint(training *self, dia_error *error);

bool save_checkpoint(training *self, dia_error *error);

/* epochs.c */

/* Trains, shows how it goes, and keeps what there is to keep however it ends. */
bool run_training(training *self, dia_error *error);

#endif
