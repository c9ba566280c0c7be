/* Which example each sample of an epoch is, and batches of them. */

#include "base/memory.h"
#include "data/dataset.h"

#include <inttypes.h>

/* Streams of the seed. They are far from 0, where the trainer's and the initialisers' lie. */
enum { SPLIT_STREAM = 1 << 30, ORDER_STREAM, TRAINING_STREAM, VALIDATION_STREAM };
enum { SHUFFLE_ROUNDS = 8, FEWEST_HALF_BITS = 3 };

/* A random permutation of [0, count) without a table: a Feistel network, applied until it lands in range. */
static int64_t shuffled(dia_random_key key, int64_t index, int64_t count) {
    int half = FEWEST_HALF_BITS;
    while (INT64_C(1) << 2 * half < count)
        half++;
    uint64_t mask = (UINT64_C(1) << half) - 1, value = (uint64_t)index;
    do {
        for (uint64_t round = 0; round < SHUFFLE_ROUNDS; round++) {
            uint64_t low = value & mask;
            value = low << half | ((value >> half ^ dia_random_bits(key, low * SHUFFLE_ROUNDS + round)) & mask);
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

static dia_random_key stream_of(const dia_dataset *self, int stream, int64_t epoch) {
    return dia_random_branch(dia_random_branch(dia_random_seed(self->options.seed), (uint64_t)stream), (uint64_t)epoch);
}

int64_t dia_listed_example(const dia_dataset *self, int64_t place) {
    if (self->order)
        return self->order[place];
    bool is_in_order = self->options.hold_out_last || !self->options.validation_count;
    return is_in_order ? place : shuffled(stream_of(self, SPLIT_STREAM, 0), place, self->count);
}

int64_t dia_dataset_example(const dia_dataset *dataset, dia_split split, int64_t index) {
    if (!dia_dataset_describe(dataset) || (unsigned)split > DIA_SPLIT_VALIDATION)
        return -1;
    int64_t held_out = dataset->options.validation_count, trained = dataset->count - held_out;
    if (index < 0 || index >= (split == DIA_SPLIT_TRAINING ? trained : held_out))
        return -1;
    return dia_listed_example(dataset, split == DIA_SPLIT_TRAINING ? index : trained + index);
}

static dia_draw draw_training(const dia_dataset *self, int64_t epoch, int64_t sample) {
    if (self->options.shuffle)
        sample = shuffled(stream_of(self, ORDER_STREAM, epoch), sample, self->info.samples[DIA_SPLIT_TRAINING]);
    dia_random_key key = dia_random_branch(stream_of(self, TRAINING_STREAM, epoch), (uint64_t)sample);
    dia_draw draw = {dia_listed_example(self, sample % (self->count - self->options.validation_count)),
                     .noise = dia_random_branch(key, 4)};
    for (int axis = 0; axis < 2; axis++) {
        draw.place[axis] = dia_random_uniform(key, (uint64_t)axis);
        draw.flip[axis] = self->options.flip[axis] && dia_random_bits(key, 2 + (uint64_t)axis) & 1;
    }
    return draw;
}

static dia_draw draw_validation(const dia_dataset *self, int64_t sample) {
    int64_t held_out = self->options.validation_count, cell[2];
    dia_draw draw = {dia_listed_example(self, self->count - held_out + sample % held_out),
                     .noise = dia_random_branch(stream_of(self, VALIDATION_STREAM, 0), (uint64_t)sample)};
    dia_unravel(sample / held_out, self->grid, 2, cell);
    for (int axis = 0; axis < 2; axis++)
        draw.place[axis] = self->grid[axis] > 1 ? (double)cell[axis] / (double)(self->grid[axis] - 1) : 0.5;
    return draw;
}

static dia_status fill_sample(const dia_dataset *self, const dia_item *items, const dia_draw *draw, int64_t slot,
                              dia_error *error) {
    for (size_t i = 0; i < self->column_count; i++) {
        const dia_column *column = &self->columns[i];
        if (dia_is_pictured(column)) {
            DIA_TRY(dia_fill_picture(self, column, items, draw, slot, error));
            continue;
        }
        dia_tensor place = column->first;
        place.dtype = column->batch.dtype;
        place.data = dia_address(&column->batch, slot * dia_tensor_count(&place));
        dia_convert(&place, items[i].tensor);
    }
    return DIA_OK;
}

typedef struct batch_request {
    dia_split split;
    int64_t epoch, first;
} batch_request;

static dia_status load_sample(dia_dataset *self, const void *context, int64_t slot, dia_error *error) {
    const batch_request *request = context;
    dia_draw draw = request->split == DIA_SPLIT_TRAINING ? draw_training(self, request->epoch, request->first + slot)
                                                         : draw_validation(self, request->first + slot);
    dia_cached *place = draw.example < self->cached_count ? &self->cache[draw.example] : NULL;
    dia_item *items = place ? atomic_load(&place->items) : NULL, *none = NULL;
    if (items)
        return fill_sample(self, items, &draw, slot, error);
    /* It is checked again, as the source may have changed since it was prepared. */
    dia_status status = dia_fetch_example(self, draw.example, &items, error);
    if (status == DIA_OK)
        status = fill_sample(self, items, &draw, slot, error);
    if (status != DIA_OK || !place || !atomic_compare_exchange_strong(&place->items, &none, items))
        dia_free_example(self, items);
    return status;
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
    return dia_for_each_example(self, count, load_sample, &(batch_request){split, epoch, first}, error);
}

const dia_batch *dia_dataset_batch(dia_dataset *dataset, dia_split split, int64_t epoch, int64_t first, int64_t count,
                                   dia_error *error) {
    return dia_load_batch(dataset, split, epoch, first, count, error) == DIA_OK ? &dataset->batch : NULL;
}
