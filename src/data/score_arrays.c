/* Running the model on one whole volume, sound or array. A result that lies on it is tallied window by window, and is
 * never whole in memory. */

#include "base/memory.h"
#include "data/samples.h"
#include "data/score.h"
#include "train/plan.h"

#include <math.h>

dia_status dia_open_volume_scorer(dia_scorer *self, const dia_validator *validator, dia_error *error) {
    const dia_dataset *dataset = self->dataset;
    const dia_column *lead = dataset->first_array;
    dia_image_options options = dataset->image;
    if (!dia_is_scaled(dataset, lead)) {
        dia_image_options_init(&options, sizeof options);
        options.allocator = dataset->image.allocator;
    }
    options.denormalize = options.logits = false;
    options.layout = lead->axes[DIA_GRID_C] > lead->axes[DIA_X] ? DIA_LAYOUT_LAST : DIA_LAYOUT_FIRST;
    dia_limit_scoring(validator, &options);
    if (!(self->volumes = dia_volume_session_new(self->model, &options, error)))
        return error->code;
    dia_volume_session_set_progress(self->volumes, validator->on_progress, validator->user);
    return dia_volume_session_request(self->volumes, dataset->first_target->info->name, DIA_VOLUME_VALUES, error);
}

/* The example is repeated to fill a batch of a fixed size. */
dia_status dia_bind_array(const dia_scorer *self, const dia_column *column, const dia_item *items,
                          const int64_t *window, dia_arena *arena, dia_error *error) {
    dia_tensor batch;
    if (column->is_gridded)
        batch = dia_windowed_input(column, window);
    else
        DIA_TRY(dia_plain_input(column, &batch, error));
    DIA_TRY(dia_tensor_check(&batch, error));
    if (!(batch.data = dia_arena_buffer(arena, dia_tensor_bytes(&batch))))
        return dia_fail_memory(error);
    for (int64_t slot = 0; slot < batch.shape[0]; slot++)
        dia_fill_array(self->dataset, column, items, &DIA_PLAIN_DRAW, window, dia_sample_grid(column, &batch, slot));
    const char *name = column->info->name;
    return self->pictures  ? dia_image_session_set_tensor(self->pictures, name, &batch, error)
           : self->volumes ? dia_volume_session_set_tensor(self->volumes, name, &batch, error)
                           : dia_session_set_input(self->tensors, name, &batch, error);
}

static dia_status run_window(const dia_scorer *self, const dia_item *items, const int64_t *window, dia_arena *arena,
                             dia_error *error) {
    for (size_t i = 0; i < self->dataset->column_count; i++)
        if (!self->dataset->columns[i].is_target)
            DIA_TRY(dia_bind_array(self, &self->dataset->columns[i], items, window, arena, error));
    return dia_session_run(self->tensors, error);
}

/* An example's output against its target. */
typedef struct comparison {
    const dia_scorer *scorer;
    dia_tally *sums;
    dia_tensor target;           /* a grid */
    int64_t size[DIA_GRID_AXES]; /* of the input */
    int64_t lost[DIA_GRID_AXES]; /* by the result, at its start */
} comparison;

static dia_status begin_result(void *user, const dia_image_result *result, dia_error *error) {
    comparison *self = user;
    const dia_column *column = self->scorer->dataset->first_target;
    dia_tensor grid = dia_sample_grid(column, &result->tensor, 0);
    if (result->tensor.rank != column->output.rank || grid.shape[DIA_GRID_C] != column->channels)
        return dia_fail(error, DIA_ERROR_SHAPE, "the saved model's output \"%s\" would be %s, and in training it is %s",
                        column->info->name, dia_shape_of(&result->tensor).text, dia_shape_of(&column->output).text);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        self->lost[axis] =
            dia_relate(column, axis, grid.shape[axis], self->size[axis]) == DIA_PRECUT ? column->shift[axis] : 0;
    return DIA_OK;
}

/* A row of floats, channel by channel. */
static dia_tensor row_of(float *data, int64_t width, int64_t channels) {
    return (dia_tensor){data, DIA_F32, 4, {1, width, 1, channels}, {0, 1, 0, width}};
}

static dia_status tally_row(const comparison *self, const dia_tensor *values, const int64_t *first, float *room,
                            dia_error *error) {
    const dia_dataset *dataset = self->scorer->dataset;
    const dia_column *column = dataset->first_target;
    int64_t width = values->shape[DIA_X];
    dia_tensor found = row_of(room, width, column->channels);
    dia_tensor wanted = row_of(room + width * column->channels, width, self->target.shape[DIA_GRID_C]);
    dia_convert(&found, values);
    dia_tensor line = dia_tensor_dense(DIA_F32, 1, (int64_t[]){width * column->channels}, room);
    if (!dia_is_finite(&line))
        return dia_fail(error, DIA_ERROR_NUMERIC, "output \"%s\" holds a NaN or an infinity", column->info->name);
    dia_warp warp = dia_plain_warp(&wanted);
    warp.outside = NAN;
    dia_place_window(column, &self->target, self->size, first, wanted.shape, &warp);
    dia_scale_array(dataset, column, &warp);
    dia_warp_grid(&wanted, &self->target, &warp);
    float *labels = wanted.data;
    for (int64_t i = 0; column->classes && i < width; i++)
        labels[i] = labels[i] == DIA_IGNORED ? NAN : labels[i];
    dia_tally_line(dataset, room, labels, width, self->scorer->threshold, self->sums);
    return DIA_OK;
}

static dia_status tally_box(void *user, const int64_t *start, const dia_tensor *box, dia_error *error) {
    const comparison *self = user;
    const dia_dataset *dataset = self->scorer->dataset;
    const dia_column *column = dataset->first_target;
    if (start[0])
        return DIA_OK; /* copies that fill a fixed batch */
    dia_tensor grid = dia_sample_grid(column, box, 0);
    float *room =
        dia_alloc(&dataset->arena.allocator, 2 * (size_t)(grid.shape[DIA_X] * column->channels) * sizeof *room);
    dia_status status = room ? DIA_OK : dia_fail_memory(error);
    for (int64_t i = 0; status == DIA_OK && i < grid.shape[DIA_Z] * grid.shape[DIA_Y]; i++) {
        int64_t first[DIA_GRID_AXES] = {i % grid.shape[DIA_Y], 0, i / grid.shape[DIA_Y]};
        dia_tensor row = grid;
        dia_narrow(&row, DIA_Y, first[DIA_Y], 1, 1);
        dia_narrow(&row, DIA_Z, first[DIA_Z], 1, 1);
        for (int axis = 0; axis < DIA_GRID_AXES; axis++)
            first[axis] += start[column->axes[axis]] + self->lost[axis];
        status = tally_row(self, &row, first, room, error);
    }
    dia_free(room);
    return status;
}

/* A gridded input's item in the model's own layout. */
static dia_tensor as_batch(const dia_dataset *dataset, const dia_column *column, const dia_tensor *item) {
    dia_tensor grid = dia_item_grid(dataset, column, item), batch = dia_windowed_input(column, grid.shape);
    batch.data = grid.data;
    batch.dtype = grid.dtype;
    batch.shape[0] = 1;
    for (int axis = 0; axis <= DIA_GRID_C; axis++)
        batch.strides[column->axes[axis]] = grid.strides[axis];
    return batch;
}

dia_status dia_bind_volumes(const dia_scorer *self, const dia_item *items, dia_arena *arena, dia_error *error) {
    const dia_dataset *dataset = self->dataset;
    for (size_t i = 0; i < dataset->column_count; i++) {
        const dia_column *column = &dataset->columns[i];
        if (column->is_target)
            continue;
        dia_tensor whole = column->is_gridded ? as_batch(dataset, column, items[i].tensor) : (dia_tensor){0};
        DIA_TRY(column->is_gridded ? dia_volume_session_set_volume(self->volumes, column->info->name, &whole, error)
                                   : dia_bind_array(self, column, items, dataset->window, arena, error));
    }
    return DIA_OK;
}

static dia_status run_volume(const dia_scorer *self, const dia_item *items, dia_arena *arena, comparison *pair,
                             dia_error *error) {
    const dia_dataset *dataset = self->dataset;
    DIA_TRY(dia_bind_volumes(self, items, arena, error));
    pair->target =
        dia_item_grid(dataset, dataset->first_target, dia_item_of(dataset, items, dataset->first_target)->tensor);
    dia_region_sink sink = {sizeof sink, begin_result, tally_box, pair};
    DIA_TRY(dia_volume_session_set_sink(self->volumes, 0, &sink, error));
    return dia_volume_session_run(self->volumes, error);
}

dia_status dia_run_arrays(const dia_scorer *self, const dia_item *items, dia_arena *arena, dia_tally *sums,
                          dia_error *error) {
    const dia_dataset *dataset = self->dataset;
    comparison pair = {self, sums};
    dia_example_size(dataset, items, pair.size);
    if (self->volumes)
        return run_volume(self, items, arena, &pair, error);
    /* A class is judged from all of the example, if the model takes that. */
    dia_status status = dia_crops_arrays(dataset) && dataset->is_free ? run_window(self, items, pair.size, arena, error)
                                                                      : DIA_ERROR_SHAPE;
    return status == DIA_ERROR_SHAPE || status == DIA_ERROR_LIMIT
               ? run_window(self, items, dataset->window, arena, error)
               : status;
}
