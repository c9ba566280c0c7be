/* One pass over all examples, so that nothing about them can stop training once it has begun. */

#include "data/dataset.h"

#include <string.h>

/* What a place in the cache costs beside the elements: the tensor, and the allocator's own. */
enum { ITEM_OVERHEAD = 400 };

typedef struct survey {
    int64_t first;   /* Of the examples that are in hand. */
    dia_item *items; /* A row for each of them. */
    uint64_t *digests;
    size_t bytes;             /* Of all examples so far. */
    int64_t (*masks_like)[2]; /* For each column, 1 + an example with class numbers, and one with black and white. */
} survey;

static uint64_t digested(uint64_t digest, uint64_t word) {
    return dia_random_bits((dia_random_key){digest}, word);
}

static uint64_t digest_of(uint64_t digest, const dia_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        digest = digested(digest, (uint64_t)tensor->shape[axis]);
    for (size_t at = 0, size = dia_tensor_bytes(tensor); at < size; at += sizeof digest) {
        uint64_t word = 0;
        memcpy(&word, (const char *)tensor->data + at, size - at < sizeof word ? size - at : sizeof word);
        digest = digested(digest, word);
    }
    return digest;
}

static dia_status examine(dia_dataset *self, const void *context, int64_t index, dia_error *error) {
    const survey *pass = context;
    dia_item *items = pass->items + (size_t)index * self->column_count;
    DIA_TRY(dia_read_example(self, pass->first + index, items, error));
    DIA_TRY(dia_check_example(self, pass->first + index, items, error));
    pass->digests[index] = 0;
    for (size_t i = 0; i < self->column_count; i++)
        if (items[i].tensor)
            pass->digests[index] = digest_of(pass->digests[index], items[i].tensor);
    return DIA_OK;
}

/* Beside masks of 0 and 1, a 255 is more likely meant to be ignored than to be class 1. */
static dia_status check_masks_agree(const dia_column *column, int64_t like[2], int64_t white, int64_t example,
                                    dia_error *error) {
    if (white && !like[white > 1])
        like[white > 1] = example + 1;
    if (!like[0] || !like[1])
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_ARGUMENT,
                    "%s: its labels are out of range: it runs from black to white, and %s holds class numbers",
                    dia_name_example(column, like[1] - 1).text, dia_name_example(column, like[0] - 1).text);
}

static dia_status take_in(dia_dataset *self, survey *pass, int64_t index, dia_error *error) {
    dia_item *items = pass->items + (size_t)index * self->column_count;
    self->info.digest = digested(self->info.digest, pass->digests[index]);
    if (self->lead) {
        int64_t size[2];
        dia_input_size(self, items, size);
        for (int axis = 0; axis < 2; axis++)
            self->smallest[axis] = dia_min(self->smallest[axis], size[axis]);
    }
    for (size_t i = 0; i < self->column_count; i++) {
        DIA_TRY(check_masks_agree(&self->columns[i], pass->masks_like[i], items[i].white, pass->first + index, error));
        if (pass->bytes <= self->options.cache_bytes)
            pass->bytes += ITEM_OVERHEAD + (items[i].tensor ? dia_tensor_bytes(items[i].tensor) : 0);
    }
    for (size_t i = 0; pass->bytes <= self->options.cache_bytes && i < self->column_count; i++) {
        if (!DIA_APPEND(&self->arena, self->cache, self->cached_items, items[i]))
            return dia_fail_memory(error);
        items[i].tensor = NULL;
    }
    return DIA_OK;
}

static dia_status survey_all(dia_dataset *self, dia_image_session *planner, dia_progress_callback *callback, void *user,
                             dia_error *error) {
    int64_t most = 2 * (int64_t)dia_pool_threads(self->pool);
    survey pass = {.items = DIA_NEW(&self->arena, dia_item, (size_t)most * self->column_count),
                   .digests = DIA_NEW(&self->arena, uint64_t, most),
                   .masks_like = dia_arena_alloc(&self->arena, self->column_count, sizeof *pass.masks_like)};
    if (!pass.items || !pass.digests || !pass.masks_like)
        return dia_fail_memory(error);
    dia_status status = dia_read_example(self, 0, pass.items, error);
    if (status == DIA_OK)
        status = dia_find_shapes(self, planner, pass.items, error);
    dia_free_items(pass.items, self->column_count);
    for (; status == DIA_OK && pass.first < self->count; pass.first += most) {
        int64_t count = dia_min(most, self->count - pass.first);
        status = dia_for_each_example(self, count, examine, &pass, error);
        for (int64_t i = 0; status == DIA_OK && i < count; i++)
            status = take_in(self, &pass, i, error);
        dia_free_items(pass.items, (size_t)count * self->column_count);
        if (status == DIA_OK && callback && !callback(user, (size_t)(pass.first + count), (size_t)self->count))
            status = dia_fail(error, DIA_ERROR_CANCELLED, "cancelled");
    }
    return status == DIA_OK && self->framing == DIA_CROPPED ? dia_choose_crop(self, planner, error) : status;
}

static dia_status check_columns(const dia_dataset *self, dia_error *error) {
    bool needs_lead = self->options.degradation || self->options.crop[DIA_Y] != DIA_FREE;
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
                        "crops, degrading and targets that are pictures need an input of pictures, and none is");
    return DIA_OK;
}

static bool declares_size(const dia_column *input) {
    const dia_tensor_info *info = input->info;
    return info->rank != DIA_FREE && info->shape[dia_model_axis(info->rank, input->layout, DIA_X)] != DIA_FREE;
}

static void describe(dia_dataset *self) {
    dia_dataset_info *info = &self->info;
    info->samples[DIA_TRAINING] = (self->count - self->options.validation_count) * self->options.repeats;
    info->samples[DIA_VALIDATION] = self->options.validation_count * self->grid[DIA_Y] * self->grid[DIA_X];
    info->is_cropped = self->framing == DIA_CROPPED;
    /* A model that learned from crops must go on seeing pictures at their own scale. */
    if (info->is_cropped && info->image.fit == DIA_FIT_AUTO && declares_size(self->lead))
        info->image.fit = DIA_FIT_TILE;
    const dia_column *target = self->judged;
    info->classes = target ? target->classes : 0;
    info->metric = !info->classes                                      ? DIA_METRIC_PSNR
                   : dia_tensor_count(&target->output) > info->classes ? DIA_METRIC_IOU
                                                                       : DIA_METRIC_ACCURACY;
    if (target && dia_is_pictured(target))
        info->image.palette = target->source.kind == DIA_SOURCE_MASK && info->classes == 3;
}

dia_status dia_dataset_prepare(dia_dataset *dataset, dia_progress_callback *callback, void *user, dia_error *error) {
    if (!dataset || dataset->smallest[DIA_Y])
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the data set is NULL, or preparing it has been tried already");
    DIA_TRY(check_columns(dataset, error));
    dataset->smallest[DIA_Y] = dataset->smallest[DIA_X] = INT32_MAX;
    dia_image_session *planner = dia_image_session_new(dataset->model, &dataset->info.image, error);
    if (!planner)
        return DIA_ERROR_MEMORY;
    dia_status status = survey_all(dataset, planner, callback, user, error);
    dia_image_session_free(planner);
    if (status == DIA_OK)
        describe(dataset);
    dataset->is_prepared = status == DIA_OK;
    return status;
}
