/* Epochs. The place in them lies in the trainer's notes, so that any checkpoint can resume it. */

#include "base/digest.h"
#include "base/options.h"
#include "data/dataset.h"
#include "train/ranks.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLACE_NOTE "diabolo.loop"

typedef struct loop_place {
    uint64_t digest;
    int64_t samples, batch_size;
    int64_t epoch, done; /* The epochs that have ended, and the samples of the next that have been learned. */
    int64_t best_epoch;
    double loss_sum, best_metric, best_loss;
} loop_place;

/* The note has each field's bits in hexadecimal, which is exact and the same in any locale. */
enum { PLACE_WORDS = sizeof(loop_place) / sizeof(uint64_t), WORD_LENGTH = 17 };

typedef struct loop {
    dia_trainer *trainer;
    dia_dataset *dataset;
    dia_loop_options options;
    loop_place place;
} loop;

void dia_loop_options_init(dia_loop_options *options, size_t size) {
    static const dia_loop_options defaults = {.epochs = 10, .batch_size = 8};
    dia_options_init(options, size, &defaults, sizeof defaults);
}

static dia_status write_place(const loop *self, dia_error *error) {
    uint64_t words[PLACE_WORDS];
    char text[PLACE_WORDS * WORD_LENGTH + 1];
    memcpy(words, &self->place, sizeof words);
    for (size_t i = 0; i < PLACE_WORDS; i++)
        snprintf(text + i * WORD_LENGTH, WORD_LENGTH + 1, "%016" PRIx64 " ", words[i]);
    return dia_trainer_set_note(self->trainer, PLACE_NOTE, text, error);
}

static dia_status read_place(loop *self, const char *text, dia_error *error) {
    uint64_t words[PLACE_WORDS] = {0};
    bool is_whole = strlen(text) == (size_t)PLACE_WORDS * WORD_LENGTH;
    for (size_t i = 0; is_whole && i < PLACE_WORDS; i++)
        words[i] = strtoull(text + i * WORD_LENGTH, NULL, 16);
    loop_place saved;
    memcpy(&saved, words, sizeof saved);
    if (!is_whole || saved.epoch < 0 || saved.done < 0 || saved.done > saved.samples)
        return dia_fail(error, DIA_ERROR_FORMAT, "cannot resume: the checkpoint's place in the data is damaged");
    if (saved.digest != self->place.digest)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot resume: the examples have changed since the checkpoint");
    if (saved.samples != self->place.samples || saved.batch_size != self->place.batch_size)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "cannot resume: the checkpoint's epochs have %" PRId64 " samples in batches of %" PRId64
                        ", not %" PRId64 " in batches of %" PRId64,
                        saved.samples, saved.batch_size, self->place.samples, self->place.batch_size);
    if (saved.epoch > self->options.epochs - (saved.done > 0))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot resume: the checkpoint is already past epoch %" PRId64,
                        self->options.epochs);
    self->place = saved;
    return DIA_OK;
}

static dia_loop_report report_of(const loop *self) {
    const loop_place *place = &self->place;
    int64_t steps = dia_ceil_div(place->samples, place->batch_size);
    return (dia_loop_report){place->epoch + 1,
                             place->epoch * steps + dia_ceil_div(place->done, place->batch_size),
                             dia_saturating_mul(self->options.epochs, steps),
                             place->loss_sum / (double)place->done,
                             NAN,
                             NAN,
                             place->best_epoch};
}

static dia_status announce(const loop *self, const dia_loop_report *report, dia_error *error) {
    dia_status status = write_place(self, error);
    if (status == DIA_OK && self->options.on_report && !self->options.on_report(self->options.user, report))
        status = dia_fail(error, DIA_ERROR_CANCELLED, "cancelled");
    return dia_ranks_agree(self->trainer->ranks, status, error);
}

static dia_status take_step(loop *self, dia_error *error) {
    loop_place *place = &self->place;
    int64_t count = dia_min(place->batch_size, place->samples - place->done);
    dia_ranks *ranks = self->trainer->ranks;
    int64_t first, own = dia_ranks_share(ranks, count, &first);
    dia_status status =
        dia_load_batch(self->dataset, DIA_SPLIT_TRAINING, place->epoch, place->done + first, own, error);
    DIA_TRY(dia_ranks_agree(ranks, status, error));
    const dia_batch *batch = &self->dataset->batch;
    double loss;
    DIA_TRY(dia_trainer_step(self->trainer, batch->inputs, batch->input_count, batch->targets, batch->target_count,
                             &loss, error));
    place->done += count;
    place->loss_sum += loss * (double)count;
    dia_loop_report report = report_of(self);
    return announce(self, &report, error);
}

static dia_status end_epoch(loop *self, dia_error *error) {
    loop_place *place = &self->place;
    dia_loop_report report = report_of(self);
    report.ends_epoch = true;
    if (self->dataset->info.samples[DIA_SPLIT_VALIDATION]) {
        DIA_TRY(dia_trainer_validate(self->trainer, self->dataset, place->batch_size, &report.validation_loss,
                                     &report.metric, error));
        if (report.metric > place->best_metric ||
            (report.metric == place->best_metric && report.validation_loss < place->best_loss)) {
            place->best_epoch = report.best_epoch = report.epoch;
            place->best_metric = report.metric;
            place->best_loss = report.validation_loss;
        }
    }
    place->epoch++;
    place->done = 0;
    place->loss_sum = 0;
    return announce(self, &report, error);
}

static dia_status begin(loop *self, const dia_loop_options *given, dia_error *error) {
    dia_loop_options *options = &self->options;
    dia_loop_options_init(options, sizeof *options);
    DIA_TRY(dia_options_read(options, sizeof *options, given, "dia_loop_options", error));
    DIA_TRY(dia_check_prepared(self->dataset, error));
    int64_t samples = self->dataset->info.samples[DIA_SPLIT_TRAINING];
    if (!samples || !self->dataset->judged)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "training needs a target, and examples not held out");
    if (options->batch_size < 1 || options->epochs < 0 || dia_saturating_mul(options->epochs, samples) == INT64_MAX)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot train for %" PRId64 " epochs in batches of %" PRId64,
                        options->epochs, options->batch_size);
    self->place = (loop_place){self->dataset->info.digest, samples, options->batch_size, .best_metric = -INFINITY};
    const char *note = options->resume ? dia_trainer_note(self->trainer, PLACE_NOTE) : NULL;
    return note ? read_place(self, note, error) : write_place(self, error);
}

dia_status dia_trainer_run_epochs(dia_trainer *trainer, dia_dataset *dataset, const dia_loop_options *options,
                                  dia_error *error) {
    if (!trainer)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "training needs a trainer");
    loop self = {trainer, dataset};
    DIA_TRY(dia_ranks_agree(trainer->ranks, begin(&self, options, error), error));
    uint64_t digest = dia_digest_bytes((uint64_t)self.options.epochs, &self.place, sizeof self.place);
    DIA_TRY(dia_check_same(trainer->ranks, "its examples, batch size, epochs or place in them are", digest, error));
    while (self.place.epoch < self.options.epochs) {
        int64_t epoch = self.place.epoch + 1;
        dia_status status = self.place.done < self.place.samples ? take_step(&self, error) : end_epoch(&self, error);
        if (status == DIA_ERROR_NUMERIC)
            dia_error_prefix(error, "epoch %" PRId64, epoch);
        DIA_TRY(status);
    }
    return DIA_OK;
}
