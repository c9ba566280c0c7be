/* Which examples a model is scored on and its statistics are fitted to, and how ranks share them. */

#include "data/samples.h"
#include "data/score.h"
#include "train/memory.h"
#include "train/tape.h"
#include "train/update.h"

#include <math.h>

/* Bounds on a fixed sample of the training data. Of large pictures it has only about as many pixels as an epoch. */
enum { LARGEST_SAMPLE = 512, FEW_PICTURES = 4, FEWEST_PIXELS = 1 << 20, FEWEST_CROPS = 32 };

float dia_class_threshold(const dia_trainer *trainer, const dia_dataset *self) {
    return trainer->own_tape->plan->outputs[self->first_target->port].head.squash == DIA_SQUASH_NONE ? 0 : 0.5f;
}

dia_status dia_evaluate_samples(dia_trainer *trainer, dia_dataset *self, dia_split split, int64_t first, int64_t count,
                                double *loss, dia_error *error) {
    const dia_batch *batch = &self->batch;
    DIA_TRY(dia_load_batch(self, split, 0, first, count, error));
    DIA_TRY(dia_trainer_evaluate(trainer, batch->inputs, batch->input_count, batch->targets, batch->target_count, loss,
                                 error));
    dia_tensor expected = self->first_target->output;
    expected.shape[0] = count;
    const dia_tensor *output = dia_trainer_output(trainer, self->first_target->port);
    if (output && output->dtype == DIA_F32 && dia_same_shape(output, &expected))
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_SHAPE, "the trainer's output \"%s\" is not float32 %s, as the data set expects",
                    self->first_target->info->name, dia_shape_of(&expected).text);
}

/* `count` of a split's `samples`, in batches that are as equal as can be and lie evenly over it. */
typedef struct spread {
    int64_t samples, count, batches;
} spread;

static int64_t part_of(int64_t total, int64_t index, int64_t parts) {
    return index * (total / parts) + dia_min(index, total % parts);
}

/* This rank's share of a batch. */
static int64_t share_of(dia_ranks *ranks, spread over, int64_t batch, int64_t *first) {
    int64_t size = part_of(over.count, batch + 1, over.batches) - part_of(over.count, batch, over.batches);
    int64_t own = dia_ranks_share(ranks, size, first);
    *first += part_of(over.samples, batch, over.batches);
    return own;
}

static dia_status go_on(const dia_validator *validator, int64_t done, int64_t total, dia_error *error) {
    return !validator->on_progress || validator->on_progress(validator->user, (size_t)done, (size_t)total)
               ? DIA_OK
               : dia_fail(error, DIA_ERROR_CANCELLED, "cancelled");
}

static dia_status observe_batch(const dia_validator *validator, int64_t epoch, spread over, int64_t batch,
                                dia_error *error) {
    dia_dataset *dataset = validator->dataset;
    int64_t first, own = share_of(validator->trainer->ranks, over, batch, &first);
    dia_status status = go_on(validator, batch, over.batches, error);
    if (status == DIA_OK)
        status = dia_load_batch(dataset, DIA_SPLIT_TRAINING, epoch, first, own, error);
    DIA_TRY(dia_ranks_agree(validator->trainer->ranks, status, error));
    return dia_trainer_observe(validator->trainer, dataset->batch.inputs, dataset->batch.input_count, error);
}

/* Batches are no smaller than in training, since each normalises what the later layers see. */
static dia_status observe_sample(const dia_validator *validator, dia_error *error) {
    const dia_dataset_info *info = &validator->dataset->info;
    int64_t samples = info->samples[DIA_SPLIT_TRAINING];
    int64_t most = info->depth ? FEWEST_CROPS : LARGEST_SAMPLE,
            count = dia_min(samples, dia_max(most, validator->batch_size));
    /* In a run of version 1 a single value spoils the stored statistics, and it takes two to measure them anew. */
    int64_t size = dia_max(validator->batch_size, validator->trainer->version == 1 ? 2 : 1);
    spread over = {samples, count, dia_max(count / size, 1)};
    for (int64_t epoch = 0; epoch < (info->is_cropped ? dia_max(FEWEST_CROPS / samples, 1) : 1); epoch++)
        for (int64_t batch = 0; batch < over.batches; batch++)
            DIA_TRY(observe_batch(validator, epoch, over, batch, error));
    return dia_ranks_agree(validator->trainer->ranks, dia_trainer_recalibrate(validator->trainer, error), error);
}

dia_status dia_fit_statistics(const dia_validator *validator, dia_error *error) {
    if (!dia_moves_statistics(validator->trainer))
        return DIA_OK;
    dia_forget_observed(validator->trainer);
    dia_status status = observe_sample(validator, error);
    dia_forget_observed(validator->trainer);
    return status;
}

dia_status dia_trainer_fit_statistics(dia_trainer *trainer, dia_dataset *dataset, int64_t batch_size,
                                      dia_error *error) {
    DIA_TRY(dia_check_prepared(dataset, error));
    if (!trainer || !dataset->info.samples[DIA_SPLIT_TRAINING] || batch_size < 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "fitting statistics needs a trainer, examples not held out, and a batch size");
    return dia_fit_statistics(&(dia_validator){trainer, dataset, batch_size}, error);
}

typedef struct scoring {
    const dia_validator *validator;
    dia_trainer *trainer;
    dia_dataset *dataset;
    dia_score *score;
    double threshold;
    dia_tally *sums;
} scoring;

static dia_status add_losses(scoring *self, dia_split split, spread over, double *sum, dia_error *error) {
    for (int64_t batch = 0; batch < over.batches; batch++) {
        int64_t first, own = share_of(self->trainer->ranks, over, batch, &first);
        double loss;
        if (!own)
            continue;
        DIA_TRY(go_on(self->validator, batch, over.batches, error));
        DIA_TRY(dia_evaluate_samples(self->trainer, self->dataset, split, first, own, &loss, error));
        *sum += loss * (double)own;
        self->threshold = dia_class_threshold(self->trainer, self->dataset);
    }
    return DIA_OK;
}

static dia_status measure_loss(scoring *self, dia_error *error) {
    dia_ranks *ranks = self->trainer->ranks;
    dia_split split = self->score->is_held_out ? DIA_SPLIT_VALIDATION : DIA_SPLIT_TRAINING;
    int64_t samples = self->dataset->info.samples[split];
    int64_t count = self->score->is_held_out ? samples : dia_min(samples, dia_max(self->score->examples, FEWEST_CROPS));
    double sum = 0;
    self->threshold = INFINITY; /* A rank without samples learns it from the others. */
    spread over = {samples, count, (count - 1) / self->validator->batch_size + 1};
    DIA_TRY(dia_ranks_agree(ranks, add_losses(self, split, over, &sum, error), error));
    DIA_TRY(dia_ranks_reduce(ranks, &sum, 1, DIA_COMBINE_SUM, error));
    self->score->loss = sum / (double)count;
    return dia_ranks_reduce(ranks, &self->threshold, 1, DIA_COMBINE_MINIMUM, error);
}

static int64_t trained_count(const dia_dataset *self) {
    return self->count - self->options.validation_count;
}

static int64_t sample_size(const dia_dataset *self) {
    double most = LARGEST_SAMPLE;
    if (self->info.is_cropped) {
        double epoch = (double)self->info.samples[DIA_SPLIT_TRAINING], picture = 1;
        for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
            epoch *= (double)dia_window_side(self, axis);
            picture *= (double)self->smallest[axis];
        }
        double pixels = fmax(fmax(epoch, FEWEST_PIXELS), FEW_PICTURES * fmin(picture, FEWEST_PIXELS));
        most = fmin(fmax(pixels / picture, 1), most);
    }
    return dia_min(trained_count(self), (int64_t)most);
}

/* A sample has one example from each of equal parts of the list, so that it covers classes that lie in order. */
static int64_t scored_example(const scoring *self, int64_t index) {
    const dia_dataset *dataset = self->dataset;
    int64_t trained = trained_count(dataset), parts = self->score->examples;
    if (self->score->is_held_out)
        return dia_listed_example(dataset, trained + index);
    int64_t first = part_of(trained, index, parts), size = part_of(trained, index + 1, parts) - first;
    uint64_t bits = dia_random_bits(dia_random_seed(dataset->options.seed), (uint64_t)index);
    return dia_listed_example(dataset, first + (int64_t)(bits % (uint64_t)size));
}

static dia_status tally_share(const scoring *self, dia_error *error) {
    int64_t first, own = dia_ranks_share(self->trainer->ranks, self->score->examples, &first);
    dia_scorer scorer = {0};
    if (self->validator->memory)
        dia_release_tapes(self->trainer);
    dia_status status = own ? dia_open_scorer(&scorer, self->validator, (float)self->threshold, error) : DIA_OK;
    for (int64_t i = 0; status == DIA_OK && i < own; i++)
        if ((status = go_on(self->validator, i, own, error)) == DIA_OK)
            status = dia_score_example(&scorer, scored_example(self, first + i), self->sums, error);
    dia_close_scorer(&scorer);
    return status;
}

static dia_status score_on(scoring *self, int64_t examples, bool is_held_out, dia_error *error) {
    dia_ranks *ranks = self->trainer->ranks;
    *self->score = (dia_score){NAN, NAN, examples, is_held_out};
    DIA_TRY(measure_loss(self, error));
    size_t bytes = dia_tally_bytes(self->dataset);
    self->sums = dia_alloc_zeroed(&self->dataset->arena.allocator, bytes);
    dia_status status = dia_ranks_agree(ranks, self->sums ? tally_share(self, error) : dia_fail_memory(error), error);
    if (status == DIA_OK)
        status = dia_ranks_reduce(ranks, (double *)self->sums, bytes / sizeof(double), DIA_COMBINE_SUM, error);
    if (status == DIA_OK)
        self->score->metric = dia_metric_of(self->dataset, self->sums);
    dia_free(self->sums);
    return status;
}

dia_status dia_score_model(const dia_validator *validator, dia_score *score, dia_error *error) {
    const dia_dataset *self = validator->dataset;
    scoring job = {validator, validator->trainer, validator->dataset, score};
    int64_t sample = sample_size(self);
    /* Examples with nothing to find give way to the next: those held out, a sample, and then all the others. */
    const int64_t counts[] = {self->options.validation_count, sample,
                              trained_count(self) > sample ? trained_count(self) : 0};
    for (int i = 0; i < DIA_COUNT_OF(counts); i++) {
        if (!counts[i])
            continue;
        DIA_TRY(score_on(&job, counts[i], i == 0, error));
        if (!isnan(score->metric))
            return DIA_OK;
    }
    return dia_fail(error, DIA_ERROR_ARGUMENT,
                    "there is nothing to score: the targets of \"%s\" hold only the background or the ignored label",
                    self->first_target->info->name);
}

dia_status dia_trainer_validate(dia_trainer *trainer, dia_dataset *dataset, int64_t batch_size, double *loss,
                                double *metric, dia_error *error) {
    DIA_TRY(dia_check_prepared(dataset, error));
    if (!trainer || !dataset->first_target || batch_size < 1 || !loss || !metric)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "validating needs a trainer, a target, a batch size, and places for the results");
    DIA_TRY(dia_ranks_agree(trainer->ranks, dia_dataset_record(dataset, error), error));
    dia_score score = {0};
    DIA_TRY(dia_score_model(&(dia_validator){trainer, dataset, batch_size}, &score, error ? error : &(dia_error){0}));
    *loss = score.loss;
    *metric = score.metric;
    return DIA_OK;
}
