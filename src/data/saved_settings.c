/* A resumed run has the settings with which it began. They lie in the trainer's notes, under the command's names. */

#include "base/digest.h"
#include "data/dataset.h"
#include "data/loop_place.h"
#include "train/checkpoint.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define FIRST_NOTE "--seed"

typedef struct agreement {
    dia_trainer *trainer;
    bool compares;
    dia_status status;
    dia_error *error;
} agreement;

/* A message calls the setting `name`. A checkpoint without a note of it began with `otherwise`, or if that is NULL with
 * any value. */
static DIA_PRINTF(5) void agree_on(agreement *self, const char *key, const char *name, const char *otherwise,
                                   const char *format, ...) {
    char value[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    const char *saved = dia_trainer_note(self->trainer, key);
    saved = saved ? saved : otherwise;
    if (self->status == DIA_OK && !self->compares)
        self->status = dia_trainer_set_note(self->trainer, key, value, self->error);
    else if (self->status == DIA_OK && saved && strcmp(saved, value) != 0)
        self->status = dia_fail(self->error, DIA_ERROR_ARGUMENT,
                                "cannot resume: %s is %s, and was %s for the checkpoint", name, value, saved);
}

static void agree_on_digest(agreement *self, const char *name, uint64_t digest) {
    agree_on(self, name, name, NULL, "%016" PRIx64, digest);
}

static void agree_on_numbers(agreement *self, const dia_dataset *dataset, const dia_loop_options *loop) {
    const dia_optimizer_options *rule = &self->trainer->optimizer->options;
    const dia_dataset_options *data = &dataset->options;
    const struct {
        const char *key, *name;
        double value;
        const char *otherwise;
    } numbers[] = {{"--batch-size", "`batch_size`", (double)loop->batch_size},
                   {"--accumulate", "`accumulate`", (double)loop->accumulate, "1"},
                   {"--patience", "`patience`", (double)loop->patience, "0"},
                   {"--ema", "`ema`", self->trainer->ema, "0"},
                   {"--lr", "`learning_rate`", rule->learning_rate},
                   {"--momentum", "`momentum`", rule->momentum},
                   {"--weight-decay", "`weight_decay`", rule->weight_decay},
                   {"--clip", "`clip_norm`", rule->clip_norm},
                   {"--warmup", "`warmup_steps`", (double)rule->warmup_steps},
                   {"--noise", "`noise`", data->noise},
                   {"--repeat", "`repeats`", (double)dataset->info.repeats},
                   {"--oversample", "`oversampling`", dataset->info.oversampling, "0"},
                   {"--turns", "`turns`", data->turns, "0"},
                   {"--rotate", "`rotation`", data->rotation, "0"},
                   {"--zoom", "`zoom`", data->zoom, "0"},
                   {"--brightness", "`brightness`", data->brightness, "0"},
                   {"--normalise", "`normalises`", data->normalises, "0"}};
    for (int i = 0; i < DIA_COUNT_OF(numbers); i++)
        agree_on(self, numbers[i].key, numbers[i].name, numbers[i].otherwise, "%.15g", numbers[i].value);
}

static void agree_on_samples(agreement *self, const dia_dataset *dataset) {
    static const char *const DEGRADATIONS[] = {"none", "noise", "downscale"};
    const dia_dataset_options *data = &dataset->options;
    const dia_dataset_info *info = &dataset->info;
    agree_on(self, "--degrade", "`degradation`", NULL, "%s", DEGRADATIONS[data->degradation]);
    agree_on(self, "flip", "`flip`", NULL, "%s vertical, %s horizontal%s", data->flip[0] ? "with" : "no",
             data->flip[1] ? "with" : "no", data->flip_depth ? ", with depth" : "");
    agree_on(self, "--no-shuffle", "keeping the order", NULL, "%s", data->shuffle ? "off" : "on");
    char depth[24] = "";
    if (info->depth)
        snprintf(depth, sizeof depth, "%" PRId64 "x", info->depth);
    agree_on(self, "--crop", "`crop`", NULL, "%s%" PRId64 "x%" PRId64 "%s", depth, info->window[0], info->window[1],
             info->is_cropped ? "" : " resized");
    agree_on(self, "--validation", "`validation_count`", NULL, "%" PRId64 " examples%s", data->validation_count,
             data->hold_out_last ? " apart" : "");
    uint64_t digest = 0;
    const char *key;
    for (size_t i = 0; (key = dia_image_options_key(i)); i++) {
        char text[DIA_LONGEST_OPTION] = "";
        dia_spell_option(&dataset->image, key, text, NULL);
        digest = dia_digest_bytes(digest, text, strlen(text) + 1);
    }
    for (const dia_column *column = dataset->columns; column < dataset->columns + dataset->column_count; column++) {
        const char *values = column->found.mask_values ? column->found.mask_values : "";
        digest = dia_digest_bytes(dia_digest_word(digest, column->port), values, strlen(values) + 1);
    }
    agree_on_digest(self, "the checksum of the picture options and the mask values", digest);
}

static void agree_on_rule(agreement *self) {
    static const char *const OPTIMIZERS[] = {[DIA_OPTIMIZER_SGD] = "sgd", "adam", "adamw"};
    const dia_trainer *trainer = self->trainer;
    const dia_loss_options *loss = &trainer->loss;
    const dia_optimizer_options *rule = &trainer->optimizer->options;
    agree_on(self, "--loss", "`loss`", NULL, "%s",
             loss->sum ? dia_loss_sum_identity(loss->sum) : dia_loss_name(loss->kind));
    agree_on(self, "--optimizer", "`optimizer`", NULL, "%s", OPTIMIZERS[rule->kind]);
    agree_on(self, "--precision", "`precision`", "exact", "%s", trainer->model->options.precision);
    static const char FRESH[] = "the factor for fresh layers", SCHEDULE[] = "the length of the schedule";
    agree_on(self, FRESH, FRESH, "1", "%.17g", rule->fresh_factor);
    agree_on(self, SCHEDULE, SCHEDULE, NULL, "%" PRId64, rule->total_steps);
    const double rest[] = {rule->beta1,
                           rule->beta2,
                           rule->epsilon,
                           rule->final_rate,
                           loss->class_axis,
                           fmax(loss->data_range, 0),
                           loss->has_ignored_label ? (double)loss->ignored_label : 0.5};
    uint64_t digest = dia_digest_bytes(trainer->seed, rest, sizeof rest);
    digest = dia_digest_bytes(digest, loss->class_weights, loss->class_weight_count * sizeof *loss->class_weights);
    agree_on_digest(self, "the checksum of the other options of the loss and the optimiser", digest);
}

static void agree_on_learning(agreement *self) {
    const dia_trainer *trainer = self->trainer;
    uint64_t digest = 0;
    for (int i = 0; i < trainer->variable_count; i++) {
        const dia_moments *moments = &trainer->optimizer->moments[i];
        double rate = !trainer->variables[i].learns ? -2 : moments->has_rate ? moments->rate : -1;
        digest = dia_digest_bytes(digest, &rate, sizeof rate);
    }
    for (int i = 0; i < trainer->norm_count; i++)
        digest = dia_digest_word(digest, trainer->norms[i].switches);
    agree_on_digest(self, "the checksum of what learns, and at which rate,", digest);
}

typedef struct run {
    const dia_dataset *dataset;
    dia_loop_options loop;
} run;

static dia_status read_run(const dia_trainer *trainer, const dia_loop_options *options, run *self, dia_error *error) {
    DIA_TRY(dia_read_loop_options(self->dataset, options, &self->loop, error));
    return trainer && trainer->optimizer
               ? DIA_OK
               : dia_fail(error, DIA_ERROR_ARGUMENT, "training needs a trainer with an optimiser");
}

static dia_status agree(dia_trainer *trainer, const run *asked, bool on_learning, dia_error *error) {
    agreement self = {trainer, asked->loop.resume && dia_trainer_note(trainer, FIRST_NOTE), DIA_OK, error};
    agree_on(&self, FIRST_NOTE, "`seed`", NULL, "%" PRId64, (int64_t)asked->dataset->options.seed);
    agree_on_numbers(&self, asked->dataset, &asked->loop);
    agree_on_samples(&self, asked->dataset);
    agree_on_rule(&self);
    if (on_learning)
        agree_on_learning(&self);
    return self.status;
}

dia_status dia_trainer_agree(dia_trainer *trainer, const dia_dataset *dataset, const dia_loop_options *options,
                             dia_error *error) {
    run asked = {dataset};
    DIA_TRY(read_run(trainer, options, &asked, error));
    return agree(trainer, &asked, true, error);
}

static dia_status vet(dia_trainer *trainer, bool keeps_roles, const void *context, dia_error *error) {
    const run *asked = context;
    DIA_TRY(agree(trainer, asked, keeps_roles, error));
    dia_loop_place place = dia_first_place(asked->dataset, &asked->loop);
    return dia_read_place(trainer, asked->loop.epochs, &place, error);
}

dia_status dia_trainer_resume(dia_trainer *trainer, const char *path, const dia_dataset *dataset,
                              const dia_loop_options *options, dia_error *error) {
    run asked = {dataset};
    DIA_TRY(read_run(trainer, options, &asked, error));
    asked.loop.resume = true;
    DIA_TRY(dia_load_vetted(trainer, path, vet, &asked, error));
    return agree(trainer, &asked, true, error);
}
