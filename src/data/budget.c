/* Sharing out a budget of memory. The examples and the best model are held throughout, and steps and scoring take
 * turns at the rest. */

#include "base/parallel.h"
#include "data/score.h"
#include "train/memory.h"

#include <math.h>

/* Beside its windows, a scorer has its plans and what it traces. */
enum { MIB = 1 << 20, SCORING_ROOM = 4 * MIB };

/* A scorer has the saved file, the model that is loaded from it, and that model's packed weights. */
enum { SCORER_COPIES = 3 };

/* Scoring a picture holds its result, and its target as floats. */
enum { SCORED_PICTURE_COPIES = 4 };

static double weight_bytes(const dia_trainer *trainer, bool of_changing) {
    double bytes = 0;
    for (int i = 0; i < trainer->variable_count; i++)
        bytes += !of_changing || trainer->variables[i].is_live ? (double)dia_tensor_bytes(dia_stored(trainer, i)) : 0;
    return bytes;
}

/* The batch, and the examples that are being read, queued or scored. */
static double data_bytes(const dia_dataset *self, int64_t batch_size) {
    int64_t reading = dia_min(dia_pool_threads(self->pool), batch_size);
    int64_t held = dia_has_lead(self) ? dia_max(reading, SCORED_PICTURE_COPIES)
                   : dia_crops_arrays(self)
                       ? dia_min(DIA_QUEUED + dia_clamp(batch_size - DIA_QUEUED, 1, reading), self->count + 1)
                       : reading + 1;
    double bytes = (double)held * self->largest_bytes;
    for (size_t i = 0; i < self->column_count; i++)
        bytes += (double)dia_tensor_bytes(&self->columns[i].batch);
    return bytes;
}

/* Returns the bytes that it may then take. */
static double shrink_cache(dia_dataset *self, double room) {
    int64_t count = (int64_t)fmin(room / self->largest_bytes, (double)self->cached_count);
    while (self->cached_count > count)
        dia_free_example(self, self->cache[--self->cached_count].items);
    return (double)count * self->largest_bytes;
}

/* Loading holds the file and the new state, each with a best model, beside the model as it was read. The fronts let
 * the cache take an eighth of the budget meanwhile. */
static double resuming_bytes(const dia_trainer *trainer, const dia_dataset *dataset, const dia_loop_options *options,
                             double state) {
    double bytes =
        (double)options->reserved_memory + 2 * (state + weight_bytes(trainer, true) + weight_bytes(trainer, false));
    return bytes + fmin(bytes / 7, (double)dataset->count * dataset->largest_bytes);
}

static dia_status find_least_step(dia_trainer *trainer, dia_dataset *dataset, const dia_loop_options *options,
                                  size_t *least, dia_error *error) {
    /* Every rank plans for the largest share, so that all find the same. */
    int64_t count = dia_min(options->batch_size, dataset->info.samples[DIA_SPLIT_TRAINING]);
    DIA_TRY(
        dia_load_batch(dataset, DIA_SPLIT_TRAINING, 0, 0, dia_ceil_div(count, dia_ranks_count(trainer->ranks)), error));
    const dia_batch *batch = &dataset->batch;
    trainer->max_memory = *least = 0;
    dia_status status = dia_plan_step(trainer, batch->inputs, batch->input_count, batch->targets, batch->target_count,
                                      options->accumulate > 1, least, error);
    return *least ? DIA_OK : status;
}

dia_status dia_share_memory(dia_trainer *trainer, dia_dataset *dataset, const dia_loop_options *options,
                            size_t *scoring, dia_error *error) {
    size_t budget = options->max_memory ? options->max_memory : trainer->max_memory, step;
    if (budget == SIZE_MAX)
        return DIA_OK;
    double windows;
    bool may_shrink;
    DIA_TRY(dia_find_least_scoring(dataset, &windows, &may_shrink, error));
    DIA_TRY(find_least_step(trainer, dataset, options, &step, error));
    dia_model_lock(trainer->model);
    double state = (double)dia_state_bytes(trainer, options->accumulate > 1);
    dia_model_unlock(trainer->model);
    double held =
        (double)options->reserved_memory + data_bytes(dataset, options->batch_size) + weight_bytes(trainer, true);
    double scorer = state + SCORER_COPIES * weight_bytes(trainer, false);
    double least = held + fmax((double)step, scorer + SCORING_ROOM + windows);
    double needed = options->has_checkpoints ? fmax(least, resuming_bytes(trainer, dataset, options, state)) : least;
    if ((double)budget < needed)
        return dia_fail(error, DIA_ERROR_LIMIT, "`max_memory` is too small: %sthis training needs at least %.0f MiB",
                        !may_shrink && windows > (double)step ? "the model must be scored on whole examples, so " : "",
                        ceil(needed / MIB));
    /* Recomputing costs more than reading, so steps get most of what is to spare. */
    held += shrink_cache(dataset, ((double)budget - least) / 4);
    trainer->max_memory = budget - (size_t)held;
    double spare = fmin((double)budget - held - scorer - SCORING_ROOM, fmax(windows, DIA_USUAL_MEMORY));
    *scoring = may_shrink ? (size_t)spare : SIZE_MAX;
    return DIA_OK;
}
