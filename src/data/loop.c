/* The epochs, and the choice of the best model among them. */

#include "base/digest.h"
#include "base/options.h"
#include "data/loop_place.h"
#include "data/score.h"
#include "train/average.h"
#include "train/loss.h"
#include "train/ranks.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>

typedef struct loop {
    dia_trainer *trainer;
    dia_dataset *dataset;
    dia_loop_options options;
    dia_loop_place place;
    size_t scoring_memory;
    dia_error unscored; /* Why a model last had no metric. */
} loop;

void dia_loop_options_init(dia_loop_options *options, size_t size) {
    static const dia_loop_options defaults = {.epochs = 10, .batch_size = 8, .accumulate = 1};
    dia_options_init(options, size, &defaults, sizeof defaults);
}

dia_status dia_read_loop_options(const dia_dataset *dataset, const dia_loop_options *given, dia_loop_options *options,
                                 dia_error *error) {
    dia_loop_options_init(options, sizeof *options);
    DIA_TRY(dia_options_read(options, sizeof *options, given, "dia_loop_options", error));
    DIA_TRY(dia_check_prepared(dataset, error));
    int64_t samples = dataset->info.samples[DIA_SPLIT_TRAINING];
    if (!samples || !dataset->first_target)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "training needs a target, and examples not held out");
    if (options->batch_size < 1 || options->epochs < 0 || dia_saturating_mul(options->epochs, samples) == INT64_MAX)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot train for %" PRId64 " epochs in batches of %" PRId64,
                        options->epochs, options->batch_size);
    if (options->patience < 0 || options->accumulate < 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "patience and accumulate must not be negative");
    options->accumulate = dia_max(options->accumulate, 1);
    return DIA_OK;
}

/* The samples of one update. */
static int64_t group_size(const dia_loop_options *options) {
    return dia_saturating_mul(options->batch_size, options->accumulate);
}

int64_t dia_loop_updates(const dia_dataset *dataset, const dia_loop_options *options) {
    dia_loop_options own;
    return dia_read_loop_options(dataset, options, &own, NULL) == DIA_OK
               ? dia_ceil_div(dataset->info.samples[DIA_SPLIT_TRAINING], group_size(&own))
               : 0;
}

bool dia_loop_schedule(dia_optimizer_options *options, dia_model *suited, bool has_adapters, int64_t updates,
                       int64_t decay_epochs) {
    if (!options || options->size < sizeof *options)
        return false;
    dia_optimizer_options fresh = *options;
    bool looks_trained = suited && dia_optimizer_options_suit(options, suited, updates);
    /* Adapters start from nothing, and at the full rate of fresh weights they unsettle a transformer. */
    static const double ADAPTERS_SHARE = 0.3;
    if (has_adapters && options->learning_rate < ADAPTERS_SHARE * fresh.learning_rate) {
        options->learning_rate = ADAPTERS_SHARE * fresh.learning_rate;
        options->fresh_factor = options->fresh_factor == 1 ? 1 : 1 / ADAPTERS_SHARE;
    }
    if (decay_epochs) {
        options->total_steps = dia_saturating_mul(updates, decay_epochs);
        options->warmup_steps = dia_min(options->warmup_steps, options->total_steps / 2);
    }
    return looks_trained;
}

static dia_loop_report report_of(const loop *self) {
    const dia_loop_place *place = &self->place;
    int64_t group = group_size(&self->options), steps = dia_ceil_div(place->samples, group);
    bool is_through = place->done == place->samples;
    return (dia_loop_report){place->epoch + 1,
                             place->epoch * steps + (is_through ? steps : place->done / group),
                             dia_saturating_mul(self->options.epochs, steps),
                             place->done ? place->loss_sum / (double)place->done : NAN,
                             NAN,
                             NAN,
                             place->best_epoch,
                             .pending = is_through ? 0 : place->done % group / place->batch_size};
}

static dia_loop_report report_score(const loop *self, int64_t epoch, const dia_score *score) {
    dia_loop_report report = report_of(self);
    report.epoch = epoch;
    report.validation_loss = score->is_held_out ? score->loss : NAN;
    report.metric = score->metric;
    report.ends_epoch = true;
    return report;
}

static dia_status announce(const loop *self, const dia_loop_report *report, dia_error *error) {
    bool (*callback)(void *, const dia_loop_report *) =
        report->epoch ? self->options.on_report : self->options.on_start;
    dia_status status = dia_write_place(self->trainer, &self->place, error);
    if (status == DIA_OK && callback && !callback(self->options.user, report))
        status = dia_fail(error, DIA_ERROR_CANCELLED, "cancelled");
    return dia_ranks_agree(self->trainer->ranks, status, error);
}

static dia_validator validator_of(const loop *self) {
    return (dia_validator){self->trainer,          self->dataset,
                           self->place.batch_size, self->options.on_progress,
                           self->options.user,     .memory = self->scoring_memory};
}

/* A model whose results are not numbers has no metric, which is no failure here. */
static dia_status score_model(loop *self, bool fits_statistics, dia_score *score, dia_error *error) {
    dia_validator validator = validator_of(self);
    *score = (dia_score){NAN, NAN};
    dia_status status = fits_statistics ? dia_fit_statistics(&validator, error) : DIA_OK;
    if (status == DIA_OK)
        status = dia_score_model(&validator, score, error);
    if (status == DIA_ERROR_NUMERIC)
        self->unscored = *error;
    return status == DIA_ERROR_NUMERIC ? DIA_OK : status;
}

/* fmax() and fmin() turn NaN into the worst value. */
static bool beats_best(const loop *self, const dia_score *score) {
    double metric = fmax(score->metric, -INFINITY), best = fmax(self->place.best_metric, -INFINITY);
    if (dia_is_perceptual(&self->trainer->loss) && metric > -INFINITY && best > -INFINITY)
        metric = best;
    return metric > best || (metric == best && score->loss < fmin(self->place.best_loss, INFINITY));
}

static void keep_as_best(loop *self, int64_t epoch, const dia_score *score) {
    dia_loop_place *place = &self->place;
    place->best_epoch = epoch;
    place->best_metric = score->metric;
    place->best_loss = score->loss;
    place->scored_examples = score->examples;
    place->is_held_out = score->is_held_out;
    dia_keep_best(self->trainer);
}

static dia_status take_step(loop *self, dia_error *error) {
    dia_loop_place *place = &self->place;
    int64_t count = dia_min(place->batch_size, place->samples - place->done);
    dia_ranks *ranks = self->trainer->ranks;
    int64_t first, own = dia_ranks_share(ranks, count, &first);
    dia_status status =
        dia_load_batch(self->dataset, DIA_SPLIT_TRAINING, place->epoch, place->done + first, own, error);
    DIA_TRY(dia_ranks_agree(ranks, status, error));
    const dia_batch *batch = &self->dataset->batch;
    int64_t group = group_size(&self->options), before = place->done % group;
    group = dia_min(group, place->samples - place->done + before);
    double loss;
    DIA_TRY(dia_trainer_weigh(self->trainer, (double)count / (double)group, error));
    status = (before + count < group ? dia_trainer_accumulate : dia_trainer_step)(
        self->trainer, batch->inputs, batch->input_count, batch->targets, batch->target_count, &loss, error);
    dia_trainer_weigh(self->trainer, 1, NULL);
    DIA_TRY(status);
    place->done += count;
    place->loss_sum += loss * (double)count;
    dia_loop_report report = report_of(self);
    return announce(self, &report, error);
}

static dia_status judge_epoch(loop *self, dia_error *error) {
    dia_loop_place *place = &self->place;
    dia_score score;
    DIA_TRY(score_model(self, true, &score, error));
    if (isnan(score.loss))
        return dia_fail(error, DIA_ERROR_NUMERIC, "%s", self->unscored.message);
    if (beats_best(self, &score))
        keep_as_best(self, place->epoch + 1, &score);
    dia_loop_report report = report_score(self, place->epoch + 1, &score);
    place->epoch++;
    place->done = 0;
    place->loss_sum = 0;
    return announce(self, &report, error);
}

/* With a moving average, the model is that until the report is over. Training goes on from the raw weights. */
static dia_status end_epoch(loop *self, dia_error *error) {
    dia_trainer *trainer = self->trainer;
    if (trainer->ema == 0)
        return judge_epoch(self, error);
    dia_status status = dia_ranks_agree(trainer->ranks, dia_trainer_use_average(trainer, true, error), error);
    if (status == DIA_OK)
        status = judge_epoch(self, error);
    dia_leave_average(trainer);
    return status;
}

/* The start is scored as it came, with its own statistics. */
static dia_status score_start(loop *self, dia_score *score, dia_error *error) {
    DIA_TRY(score_model(self, false, score, error));
    dia_validator validator = validator_of(self);
    if (!self->place.epoch && !self->place.done)
        DIA_TRY(dia_check_start_range(&validator, score->metric, error));
    self->place.start_metric = score->metric;
    self->place.start_loss = score->loss;
    keep_as_best(self, 0, score);
    return DIA_OK;
}

static dia_status compete(loop *self, int64_t epoch, dia_error *error) {
    dia_score score;
    DIA_TRY(epoch ? score_model(self, true, &score, error) : score_start(self, &score, error));
    if (beats_best(self, &score))
        keep_as_best(self, epoch, &score);
    return DIA_OK;
}

/* Scores the variables of `rival`, or the trainer's own if that is NULL, and leaves training where it stands. */
static dia_status compete_aside(loop *self, dia_model *rival, int64_t epoch, dia_error *error) {
    dia_keep_latest(self->trainer);
    dia_status status = rival ? dia_copy_variables(self->trainer, rival, error) : DIA_OK;
    status = dia_ranks_agree(self->trainer->ranks, status, error);
    if (status == DIA_OK)
        status = compete(self, epoch, error);
    dia_set_latest_aside(self->trainer, false);
    dia_restore_latest(self->trainer);
    return status;
}

/* Holds the contest again, for a checkpoint that has no best model. If that was kept elsewhere and is not given, its
 * score stays the one to beat, so that the caller does not replace it by a worse. */
static dia_status recover_best(loop *self, dia_error *error) {
    const dia_loop_options *options = &self->options;
    int64_t best_epoch = self->place.best_epoch;
    if (best_epoch && !options->best_model) {
        self->place.start_metric = self->place.start_loss = NAN;
        self->place.scored_examples = self->dataset->options.validation_count;
        self->place.is_held_out = true;
        return DIA_OK;
    }
    DIA_TRY(compete_aside(self, options->start_model, 0, error));
    if (best_epoch)
        DIA_TRY(compete_aside(self, options->best_model, best_epoch, error));
    return self->place.epoch && !self->place.done ? compete_aside(self, NULL, self->place.epoch, error) : DIA_OK;
}

static dia_status run(loop *self, dia_error *error) {
    dia_loop_place *place = &self->place;
    if (!place->epoch && !place->done && !place->scored_examples) {
        dia_score score;
        DIA_TRY(score_start(self, &score, error));
        dia_loop_report report = report_score(self, 0, &score);
        DIA_TRY(announce(self, &report, error));
    } else if (!place->scored_examples) {
        DIA_TRY(recover_best(self, error));
        DIA_TRY(dia_ranks_agree(self->trainer->ranks, dia_write_place(self->trainer, place, error), error));
    }
    int64_t patience = self->options.patience ? self->options.patience : INT64_MAX;
    while (place->epoch < self->options.epochs && place->epoch - place->best_epoch < patience) {
        int64_t epoch = place->epoch + 1;
        dia_status status = place->done < place->samples ? take_step(self, error) : end_epoch(self, error);
        if (status == DIA_ERROR_NUMERIC)
            dia_error_prefix(error, "epoch %" PRId64, epoch);
        DIA_TRY(status);
    }
    if (isnan(place->best_metric))
        return dia_fail(error, DIA_ERROR_NUMERIC, "no epoch gave a model that can be scored: %s",
                        self->unscored.message);
    return DIA_OK;
}

/* The model of an unfinished epoch competes too, but leaves no trace: a resumed run must not depend on it. */
static void leave_best(loop *self) {
    const dia_loop_place *place = &self->place;
    dia_loop_result result = {place->start_metric,    place->best_metric,      place->best_epoch,
                              place->scored_examples, place->is_held_out != 0, true};
    dia_keep_latest(self->trainer);
    dia_score score;
    dia_error unwanted;
    bool is_better =
        place->done &&
        dia_ranks_agree(self->trainer->ranks, dia_show_average(self->trainer, &unwanted), &unwanted) == DIA_OK &&
        score_model(self, true, &score, &unwanted) == DIA_OK && beats_best(self, &score);
    if (is_better)
        result = (dia_loop_result){place->start_metric, score.metric,      place->epoch + 1,
                                   score.examples,      score.is_held_out, place->done == place->samples};
    result.last_epoch = place->epoch;
    result.start_loss = place->start_loss;
    result.loss = is_better ? score.loss : place->best_loss;
    result.is_judged_by_loss = dia_is_perceptual(&self->trainer->loss);
    dia_set_latest_aside(self->trainer, !is_better && self->trainer->kept.has_best);
    if (self->options.on_end)
        self->options.on_end(self->options.user, &result);
}

static dia_status begin(loop *self, const dia_loop_options *given, dia_error *error) {
    dia_loop_options *options = &self->options;
    DIA_TRY(dia_read_loop_options(self->dataset, given, options, error));
    self->dataset->keeps_fractions = self->trainer->version == 1;
    self->place = dia_first_place(self->dataset, options);
    if (options->resume)
        DIA_TRY(dia_read_place(self->trainer, options->epochs, &self->place, error));
    DIA_TRY(dia_dataset_record(self->dataset, error));
    return dia_write_place(self->trainer, &self->place, error);
}

dia_status dia_trainer_run_epochs(dia_trainer *trainer, dia_dataset *dataset, const dia_loop_options *options,
                                  dia_error *error) {
    if (!trainer)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "training needs a trainer");
    dia_error unwanted;
    error = error ? error : &unwanted;
    loop self = {trainer, dataset, .unscored = {DIA_ERROR_NUMERIC, "its results are not numbers"}};
    DIA_TRY(dia_ranks_agree(trainer->ranks, begin(&self, options, error), error));
    uint64_t digest = dia_digest_word((uint64_t)self.options.epochs, (uint64_t)self.options.patience);
    digest = dia_digest_bytes(digest, &self.place, sizeof self.place);
    DIA_TRY(dia_check_same(trainer->ranks, "its examples, batch size, epochs or place in them are", digest, error));
    if (self.options.resume)
        dia_restore_latest(trainer);
    if (!self.place.scored_examples)
        dia_forget_snapshots(trainer);
    if (!self.place.done)
        dia_trainer_clear_gradients(trainer);
    size_t own_limit = trainer->max_memory;
    dia_status status = dia_share_memory(trainer, dataset, &self.options, &self.scoring_memory, error);
    bool has_begun = (status = dia_ranks_agree(trainer->ranks, status, error)) == DIA_OK;
    if (has_begun)
        status = run(&self, error);
    if (has_begun && self.place.scored_examples)
        leave_best(&self);
    trainer->max_memory = own_limit;
    return status;
}
