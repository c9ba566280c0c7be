/* Batches, and the examples that stay in memory for them. */

#include "base/memory.h"
#include "data/samples.h"

#include <inttypes.h>

static dia_status fill_sample(const dia_dataset *self, const dia_item *items, dia_draw draw, int64_t slot,
                              dia_error *error) {
    if (draw.seeks)
        dia_seek_class(self, items, &draw);
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++)
        if (!dia_is_pictured(column))
            dia_fill_array(self, column, items, &draw, self->window, dia_batch_grid(column, slot));
    return dia_has_lead(self) ? dia_fill_pictures(self, items, &draw, slot, error) : DIA_OK;
}

const dia_item *dia_held_example(const dia_dataset *self, int64_t example) {
    for (int i = 0; i < DIA_QUEUED; i++)
        if (self->queue[i].items && self->queue[i].example == example)
            return self->queue[i].items;
    return example < self->cached_count ? atomic_load(&self->cache[example].items) : NULL;
}

void dia_empty_queue(dia_dataset *self) {
    for (int i = 0; i < DIA_QUEUED; i++) {
        dia_free_example(self, self->queue[i].items);
        self->queue[i].items = NULL;
    }
}

typedef struct batch_request {
    dia_split split;
    int64_t epoch, first;
} batch_request;

static dia_status load_sample(dia_dataset *self, const void *context, int64_t slot, dia_error *error) {
    const batch_request *request = context;
    dia_draw draw = dia_draw_sample(self, request->split, request->epoch, request->first + slot);
    const dia_item *held = dia_held_example(self, draw.example);
    if (held)
        return fill_sample(self, held, draw, slot, error);
    dia_cached *place = draw.example < self->cached_count ? &self->cache[draw.example] : NULL;
    dia_item *items, *none = NULL;
    /* It is checked again, as the source may have changed since it was prepared. */
    dia_status status = dia_fetch_example(self, draw.example, &items, error);
    if (status == DIA_OK)
        status = fill_sample(self, items, draw, slot, error);
    if (status != DIA_OK || !place || !atomic_compare_exchange_strong(&place->items, &none, items))
        dia_free_example(self, items);
    return status;
}

static dia_status load_queued(dia_dataset *self, const void *context, int64_t index, dia_error *error) {
    dia_queued *entry = ((dia_queued *const *)context)[index];
    dia_status status = dia_fetch_example(self, entry->example, &entry->items, error);
    if (status != DIA_OK) {
        dia_free_example(self, entry->items);
        entry->items = NULL;
    }
    return status;
}

/* Puts the batch's first few examples that are not held in the places of the oldest. */
static dia_status fill_queue(dia_dataset *self, const batch_request *request, int64_t count, dia_error *error) {
    dia_queued *fresh[DIA_QUEUED];
    int fresh_count = 0;
    for (int64_t slot = 0; slot < count && fresh_count < DIA_QUEUED; slot++) {
        int64_t example = dia_draw_sample(self, request->split, request->epoch, request->first + slot).example;
        bool is_there = example < self->cached_count || dia_held_example(self, example);
        for (int i = 0; i < fresh_count; i++)
            is_there |= fresh[i]->example == example;
        if (is_there)
            continue;
        dia_queued *oldest = fresh[fresh_count++] = &self->queue[self->queued_count++ % DIA_QUEUED];
        dia_free_example(self, oldest->items);
        *oldest = (dia_queued){example};
    }
    return fresh_count ? dia_for_each_example(self, fresh_count, load_queued, fresh, error) : DIA_OK;
}

static dia_status resize_batch(dia_dataset *self, dia_column *column, int64_t count, dia_error *error) {
    dia_tensor *batch = &column->batch;
    batch->shape[0] = count;
    dia_make_dense(batch, NULL);
    DIA_TRY(dia_tensor_check(batch, error));
    if (count <= column->capacity)
        return DIA_OK;
    dia_free(batch->data);
    batch->data = dia_alloc(&self->arena.allocator, dia_tensor_bytes(batch));
    column->capacity = batch->data ? count : 0;
    return batch->data ? DIA_OK : dia_fail_memory(error);
}

dia_status dia_load_batch(dia_dataset *self, dia_split split, int64_t epoch, int64_t first, int64_t count,
                          dia_error *error) {
    DIA_TRY(dia_check_prepared(self, error));
    int64_t samples = (unsigned)split <= DIA_SPLIT_VALIDATION ? self->info.samples[split] : 0;
    if (first < 0 || count < 0 || count > samples - first)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the split has %" PRId64 " samples, not %" PRId64 " from %" PRId64,
                        samples, count, first);
    dia_named_tensor *inputs = self->named, *targets = inputs + dia_model_input_count(self->model);
    dia_batch *batch = &self->batch;
    *batch = (dia_batch){inputs, targets};
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        DIA_TRY(resize_batch(self, column, count, error));
        dia_named_tensor *entry = column->is_target ? &targets[batch->target_count++] : &inputs[batch->input_count++];
        *entry = (dia_named_tensor){column->info->name, column->batch};
    }
    batch_request request = {split, epoch, first};
    if (dia_crops_arrays(self))
        DIA_TRY(fill_queue(self, &request, count, error));
    return dia_for_each_example(self, count, load_sample, &request, error);
}

const dia_batch *dia_dataset_batch(dia_dataset *dataset, dia_split split, int64_t epoch, int64_t first, int64_t count,
                                   dia_error *error) {
    return dia_load_batch(dataset, split, epoch, first, count, error) == DIA_OK ? &dataset->batch : NULL;
}
