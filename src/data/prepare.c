/* A pass over all examples, so that nothing about them can stop training once it has begun. Ranks share out
 * each round of it and pool their findings, from which all conclude what one alone would. */

#include "base/digest.h"
#include "base/memory.h"
#include "data/samples.h"
#include "data/score.h"
#include "runtime/model.h"
#include "train/ranks.h"

#include <math.h>
#include <string.h>

/* What a place in the cache costs beside the elements: the tensor, and the allocator's own. */
enum { ITEM_OVERHEAD = 400 };

/* A round of large examples holds no more than this, or the cache's size, unless it is of one. */
enum { ROUND_BYTES = 32 << 20 };

/* Drawing one class everywhere gives its share as its IoU, so a class with more than this is not the one to score. */
static const double MOST_SCORED = 0.6;

/* An example's findings, which doubles hold exactly. Each target's counts of classes follow, and then its measures. */
enum { DIGEST_HIGH, DIGEST_LOW, BYTES, READ_BYTES, SIZES, COUNTS = SIZES + DIA_GRID_AXES };

typedef struct survey {
    int64_t most;        /* Examples in a round. */
    int64_t first, own;  /* The round's first example, and where in the round this rank's share begins. */
    dia_item **examples; /* Those of the round that this rank has read. */
    double *findings;    /* For all of the round. */
    double bytes;        /* Of all examples so far. */
    size_t stride;       /* Findings for each example. */
    int64_t done_before; /* As progress, in reading the masks. */
} survey;

static double *findings_of(const survey *pass, int64_t index) {
    return pass->findings + (size_t)index * pass->stride;
}

static size_t count_of_counts(const dia_column *column) {
    return column->classes ? (size_t)dia_class_count(column) + 1 : 0;
}

static uint64_t digest_of(const dia_dataset *self, const dia_item *items) {
    uint64_t digest = 0;
    for (size_t i = 0; i < self->column_count; i++) {
        const dia_tensor *tensor = items[i].tensor;
        for (int axis = 0; tensor && axis < tensor->rank; axis++)
            digest = dia_digest_word(digest, (uint64_t)tensor->shape[axis]);
        if (tensor)
            digest = dia_digest_bytes(digest, tensor->data, dia_tensor_bytes(tensor));
    }
    return digest;
}

double dia_example_bytes(const dia_dataset *self, const dia_item *items) {
    double bytes = 0;
    for (size_t i = 0; i < self->column_count; i++) {
        bytes += ITEM_OVERHEAD + (double)(items[i].tensor ? dia_tensor_bytes(items[i].tensor) : 0);
        bytes += items[i].spots ? (double)items[i].spots[items[i].spots[0] - 1] * sizeof(int64_t) : 0;
    }
    return bytes;
}

static dia_status examine(dia_dataset *self, const void *context, int64_t index, dia_error *error) {
    const survey *pass = context;
    index += pass->own;
    dia_item *items = pass->examples[index] =
        dia_alloc_zeroed(&self->arena.allocator, self->column_count * sizeof *items);
    if (!items)
        return dia_fail_memory(error);
    DIA_TRY(dia_read_example(self, pass->first + index, items, error));
    uint64_t digest = digest_of(self, items);
    double *found = findings_of(pass, index);
    found[READ_BYTES] = dia_example_bytes(self, items);
    DIA_TRY(dia_check_example(self, pass->first + index, items, error));
    found[BYTES] = dia_example_bytes(self, items);
    found[DIGEST_HIGH] = (uint32_t)(digest >> 32);
    found[DIGEST_LOW] = (uint32_t)digest;
    int64_t size[DIA_GRID_AXES];
    dia_example_size(self, items, size);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        found[SIZES + axis] = (double)size[axis];
    double *counts = found + COUNTS;
    for (size_t i = 0; i < self->column_count; counts += count_of_counts(&self->columns[i++]))
        if (self->columns[i].classes)
            dia_count_classes(self, &self->columns[i], dia_item_of(self, items, &self->columns[i]), counts);
    return dia_measure_example(self, items, pass->first + index, counts, error);
}

static void add_counts(dia_dataset *self, const double *counts, int64_t example) {
    bool is_apart = self->options.hold_out_last && self->options.validation_count < self->count &&
                    example >= self->count - self->options.validation_count;
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        if (column == self->first_target && self->strata)
            self->strata[example] = dia_stratum_of(self, counts);
        for (size_t i = 0; !is_apart && i < count_of_counts(column); i++)
            column->class_counts[i] += counts[i];
        counts += count_of_counts(column);
    }
}

static dia_status take_in(dia_dataset *self, survey *pass, int64_t index, dia_error *error) {
    const double *found = findings_of(pass, index);
    self->info.digest =
        dia_digest_word(self->info.digest, (uint64_t)found[DIGEST_HIGH] << 32 | (uint64_t)found[DIGEST_LOW]);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
        self->smallest[axis] = dia_min(self->smallest[axis], (int64_t)found[SIZES + axis]);
        self->largest[axis] = dia_max(self->largest[axis], (int64_t)found[SIZES + axis]);
        self->mean_size[axis] += found[SIZES + axis];
    }
    self->largest_bytes = fmax(self->largest_bytes, found[BYTES] + found[READ_BYTES]);
    DIA_TRY(dia_keep_measures(self, pass->first + index, found + pass->stride - dia_measure_count(self), error));
    add_counts(self, found + COUNTS, pass->first + index);
    pass->bytes += found[BYTES];
    if (pass->bytes > (double)self->options.cache_bytes)
        return DIA_OK;
    if (!dia_arena_grow(&self->arena, &self->cache, (size_t)self->cached_count, sizeof *self->cache))
        return dia_fail_memory(error);
    atomic_init(&self->cache[self->cached_count++].items, pass->examples[index]);
    pass->examples[index] = NULL;
    return DIA_OK;
}

/* It fails on all ranks or on none. */
static dia_status survey_round(dia_dataset *self, survey *pass, int64_t count, dia_progress_callback *callback,
                               void *user, dia_error *error) {
    dia_ranks *ranks = self->options.ranks;
    size_t values = (size_t)(findings_of(pass, count) - pass->findings);
    memset(pass->findings, 0, values * sizeof *pass->findings);
    int64_t share = dia_ranks_share(ranks, count, &pass->own);
    DIA_TRY(dia_ranks_agree(ranks, dia_for_each_example(self, share, examine, pass, error), error));
    dia_status status = dia_ranks_reduce(ranks, pass->findings, values, DIA_COMBINE_SUM, error);
    for (int64_t i = 0; status == DIA_OK && i < count; i++)
        status = take_in(self, pass, i, error);
    if (status == DIA_OK && callback &&
        !callback(user, (size_t)(pass->done_before + pass->first + count), (size_t)(pass->done_before + self->count)))
        status = dia_fail(error, DIA_ERROR_CANCELLED, "cancelled");
    return dia_ranks_agree(ranks, status, error);
}

/* Says why a model was planned for a size that its layers cannot take. */
static dia_status about_free_shapes(const dia_dataset *self, dia_status status, dia_error *error) {
    if (status == DIA_ERROR_SHAPE && self->model->options.free_shapes)
        dia_error_prefix(error, "the model may need its declared sizes, which `free_shapes` lifts");
    return status;
}

/* Finds the window from example 0, and gives its digest. */
static dia_status read_first(dia_dataset *self, dia_image_session *planner, uint64_t *digest, dia_error *error) {
    dia_item *items = DIA_NEW(&self->arena, dia_item, self->column_count);
    if (!items)
        return dia_fail_memory(error);
    dia_status status = dia_read_example(self, 0, items, error);
    if (status == DIA_OK)
        status = about_free_shapes(self, dia_find_window(self, planner, items, error), error);
    *digest = digest_of(self, items);
    self->largest_bytes = dia_example_bytes(self, items);
    dia_free_items(items, self->column_count);
    return status;
}

static dia_status start_survey(dia_dataset *self, dia_image_session *planner, survey *pass, dia_error *error) {
    DIA_TRY(dia_shape_targets(self, planner, error));
    DIA_TRY(dia_check_augmentation(self, error));
    DIA_TRY(dia_match_class_names(self, error));
    pass->stride = COUNTS + dia_measure_count(self);
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        pass->stride += count_of_counts(column);
        if (!(column->class_counts = DIA_NEW(&self->arena, double, count_of_counts(column))))
            return dia_fail_memory(error);
    }
    const dia_dataset_options *options = &self->options;
    bool has_strata = options->stratify && options->validation_count && !options->hold_out_last && self->first_target &&
                      self->first_target->classes;
    self->strata = has_strata ? DIA_NEW(&self->arena, uint64_t, self->count) : NULL;
    pass->examples = DIA_NEW(&self->arena, dia_item *, pass->most);
    pass->findings = DIA_NEW(&self->arena, double, (size_t)pass->most * pass->stride);
    return pass->examples && pass->findings && (self->strata || !has_strata) ? DIA_OK : dia_fail_memory(error);
}

static dia_status conclude(dia_dataset *self, dia_image_session *planner, dia_error *error) {
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        self->mean_size[axis] /= (double)self->count;
    if (dia_has_lead(self) ? self->framing == DIA_CROPPED : dia_is_gridded(self->first_array))
        DIA_TRY(about_free_shapes(self, dia_choose_crop(self, planner, error), error));
    dia_dataset_info *info = &self->info;
    info->is_cropped = self->framing == DIA_CROPPED;
    info->window_rank = info->window[DIA_X] ? self->axis_count : 0;
    info->batch_size = dia_first_input(self)->source.kind == DIA_SOURCE_VOLUME ? 2 : 8;
    info->loss = &self->loss;
    const dia_column *target = self->first_target;
    info->classes = target ? target->classes : 0;
    info->metric = !info->classes                                      ? DIA_METRIC_PSNR
                   : dia_tensor_count(&target->output) > info->classes ? DIA_METRIC_IOU
                                                                       : DIA_METRIC_ACCURACY;
    DIA_TRY(dia_find_shares(self, error));
    const double *shares = target ? target->found.shares : NULL;
    info->scored_class = !shares || target->found.classes > 2 || shares[1] <= MOST_SCORED * (shares[0] + shares[1]);
    DIA_TRY(dia_stratify(self, error));
    DIA_TRY(dia_settle_augmentation(self, error));
    int64_t held_out = self->options.validation_count;
    info->samples[DIA_SPLIT_TRAINING] = (self->count - held_out) * info->repeats;
    info->samples[DIA_SPLIT_VALIDATION] = held_out * self->grid[DIA_Y] * self->grid[DIA_X] * self->grid[DIA_Z];
    DIA_TRY(dia_settle_levels(self, error));
    DIA_TRY(about_free_shapes(self, dia_find_trained_shapes(self, planner, error), error));
    DIA_TRY(dia_settle_image_options(self, planner, error));
    return dia_find_output_units(self, error);
}

static uint64_t digest_options(const dia_dataset *self) {
    const dia_dataset_options *o = &self->options;
    const int64_t choices[] = {(int64_t)self->column_count,
                               (int64_t)o->seed,
                               o->validation_count,
                               o->repeats,
                               o->crop[0],
                               o->crop[1],
                               o->degradation,
                               o->flip[0],
                               o->flip[1],
                               o->shuffle,
                               o->hold_out_last,
                               o->has_fresh_classes,
                               o->finds_masks,
                               o->stratify,
                               o->crop_depth,
                               o->flip_depth,
                               o->turns,
                               o->normalises};
    const double amounts[] = {o->noise, o->oversampling, o->rotation, o->zoom, o->brightness};
    uint64_t digest = dia_digest_bytes(dia_digest_bytes(0, choices, sizeof choices), amounts, sizeof amounts);
    for (int i = 0; i < self->mask_values.count; i++)
        digest = dia_digest_bytes(digest, &self->mask_values.entries[i], sizeof(dia_mask_entry));
    for (size_t i = 0; i < o->class_name_count; i++)
        digest = dia_digest_bytes(digest, o->class_names[i], strlen(o->class_names[i]) + 1);
    return digest;
}

static dia_status survey_all(dia_dataset *self, dia_image_session *planner, dia_progress_callback *callback, void *user,
                             dia_error *error) {
    dia_ranks *ranks = self->options.ranks;
    uint64_t digest = 0;
    DIA_TRY(dia_ranks_agree(ranks, read_first(self, planner, &digest, error), error));
    double room = fmax((double)self->options.cache_bytes, ROUND_BYTES);
    double share = fmax(fmin(2.0 * dia_pool_threads(self->pool), room / self->largest_bytes), 1);
    DIA_TRY(dia_ranks_reduce(ranks, &share, 1, DIA_COMBINE_MINIMUM, error));
    survey pass = {(int64_t)share * dia_ranks_count(ranks)};
    DIA_TRY(dia_check_same(ranks, "its number of examples is", (uint64_t)self->count, error));
    DIA_TRY(dia_check_same(ranks, "the options of its data set are", digest_options(self), error));
    DIA_TRY(dia_check_same(ranks, "its first example is", digest, error));
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++)
        if (dia_may_be_mask(self, column)) {
            DIA_TRY(dia_survey_masks(self, column, pass.most, callback, user, error));
            pass.done_before = self->count;
        }
    DIA_TRY(dia_ranks_agree(ranks, start_survey(self, planner, &pass, error), error));
    for (; pass.findings && pass.first < self->count; pass.first += pass.most) {
        int64_t count = dia_min(pass.most, self->count - pass.first);
        dia_status status = survey_round(self, &pass, count, callback, user, error);
        for (int64_t i = 0; i < count; i++) {
            dia_free_example(self, pass.examples[i]);
            pass.examples[i] = NULL;
        }
        DIA_TRY(status);
    }
    return dia_ranks_agree(ranks, conclude(self, planner, error), error);
}

static dia_status check_columns(const dia_dataset *self, dia_error *error) {
    bool needs_lead = self->options.degradation;
    size_t inputs = 0;
    for (size_t i = 0; i < self->column_count; i++) {
        inputs += !self->columns[i].is_target;
        needs_lead |= dia_is_pictured(&self->columns[i]);
    }
    if (!inputs || inputs < dia_model_input_count(self->model))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the model has %zu inputs, and %zu have a source",
                        dia_model_input_count(self->model), inputs);
    if (needs_lead && !self->lead)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "degrading and targets that are pictures need an input of pictures, and none is");
    return DIA_OK;
}

static dia_status open_planner(dia_dataset *self, dia_image_session **planner, dia_error *error) {
    DIA_TRY(check_columns(self, error));
    *planner = dia_image_session_new(self->model, &self->image, error);
    return *planner ? DIA_OK : DIA_ERROR_MEMORY;
}

dia_status dia_dataset_prepare(dia_dataset *dataset, dia_progress_callback *callback, void *user, dia_error *error) {
    if (!dataset || dataset->smallest[DIA_Y])
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the data set is NULL, or preparing it has been tried already");
    dia_image_session *planner = NULL;
    dia_status status = dia_ranks_agree(dataset->options.ranks, open_planner(dataset, &planner, error), error);
    if (status == DIA_OK) {
        dataset->smallest[DIA_Y] = dataset->smallest[DIA_X] = dataset->smallest[DIA_Z] = INT64_MAX;
        status = survey_all(dataset, planner, callback, user, error);
    }
    dia_image_session_free(planner);
    dataset->is_prepared = status == DIA_OK;
    return status;
}
