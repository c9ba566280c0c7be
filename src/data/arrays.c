/* Volumes, sounds and arrays as grids: one window on an example, seen by the input and by each target. */

#include "data/samples.h"
#include "image/options.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void drop_axis(dia_tensor *view, int axis) {
    size_t bytes = (size_t)(--view->rank - axis) * sizeof *view->shape;
    memmove(view->shape + axis, view->shape + axis + 1, bytes);
    memmove(view->strides + axis, view->strides + axis + 1, bytes);
}

static bool fits_channels(const dia_column *column, int64_t count) {
    return count == column->channels || (count == 1 && column->is_target);
}

/* Where an example of one axis more than its sizes has its channels: 0, its last, or -1 for nowhere. */
static int find_channels(const dia_column *column, const dia_tensor *view) {
    int last = view->rank - 1;
    bool is_first = fits_channels(column, view->shape[0]), is_last = fits_channels(column, view->shape[last]);
    if (column->source.kind == DIA_SOURCE_SOUND && !is_first && !is_last)
        return view->shape[0] > view->shape[last];
    if (is_first && is_last)
        return column->source.kind == DIA_SOURCE_VOLUME || column->axes[DIA_GRID_C] > column->axes[DIA_X] ? last : 0;
    return is_first ? 0 : is_last ? last : -1;
}

dia_tensor dia_item_grid(const dia_dataset *self, const dia_column *column, const dia_tensor *item) {
    if (dia_is_pictured(column))
        return dia_picture_grid(item);
    dia_tensor view = *item, grid = {item->data, item->dtype, 4, {1, 1, 1, 1}};
    if (!dia_is_gridded(column)) {
        dia_tensor sample = dia_tensor_dense(item->dtype, column->batch.rank, column->batch.shape, item->data);
        return dia_sample_grid(column, &sample, 0);
    }
    while (view.rank > self->axis_count + 1 && (view.shape[0] == 1 || view.shape[view.rank - 1] == 1))
        drop_axis(&view, view.shape[0] == 1 ? 0 : view.rank - 1);
    int channels = view.rank == self->axis_count + 1 ? find_channels(column, &view) : -1;
    if (channels >= 0) {
        grid.shape[DIA_GRID_C] = view.shape[channels];
        grid.strides[DIA_GRID_C] = view.strides[channels];
        drop_axis(&view, channels);
    }
    bool fits = fits_channels(column, grid.shape[DIA_GRID_C]) || column->source.kind == DIA_SOURCE_SOUND;
    if (view.rank != self->axis_count || !fits || !dia_tensor_count(item))
        return (dia_tensor){0};
    for (int i = 0; i < view.rank; i++) {
        grid.shape[dia_grid_axis(self, i)] = view.shape[i];
        grid.strides[dia_grid_axis(self, i)] = view.strides[i];
    }
    return grid;
}

dia_tensor dia_sample_grid(const dia_column *column, const dia_tensor *batch, int64_t slot) {
    dia_tensor one = *batch;
    if (one.data)
        dia_narrow(&one, 0, slot, 1, 1);
    one.shape[0] = 1;
    if (dia_is_pictured(column)) {
        one = dia_first_example(&one, column->layout);
        return dia_picture_grid(&one);
    }
    if (!column->axes[DIA_X])
        return (dia_tensor){one.data, one.dtype, 4, {1, dia_tensor_count(&one), 1, 1}, {0, 1}};
    dia_tensor grid = {one.data, one.dtype, 4};
    for (int axis = 0; axis < grid.rank; axis++) {
        grid.shape[axis] = one.shape[column->axes[axis]];
        grid.strides[axis] = one.strides[column->axes[axis]];
    }
    return grid;
}

void dia_example_size(const dia_dataset *self, const dia_item *items, int64_t size[DIA_GRID_AXES]) {
    size[DIA_Y] = size[DIA_X] = size[DIA_Z] = 1;
    if (dia_has_lead(self)) {
        dia_input_size(self, items, size);
    } else if (dia_is_gridded(self->first_array)) {
        dia_tensor grid = dia_item_grid(self, self->first_array, dia_item_of(self, items, self->first_array)->tensor);
        for (int axis = 0; grid.rank && axis < DIA_GRID_AXES; axis++)
            size[axis] = grid.shape[axis];
    }
}

/* An output that shrinks may round either way, and its kernels may cost it one position more. Sounds round when they
 * are resampled. */
dia_relation dia_relate(const dia_column *column, int axis, int64_t found, int64_t size) {
    dia_scaling scaling = column->scaling[axis];
    int64_t excess = found * scaling.down - size * scaling.up;
    int64_t slack = column->source.kind == DIA_SOURCE_SOUND ? dia_max(scaling.up, scaling.down) : scaling.down;
    if (dia_abs(excess) < slack && (!scaling.lost || found != dia_scaled_size(scaling, size) - scaling.lost))
        return DIA_SCALED;
    if (dia_abs(excess + scaling.lost * scaling.down) < 2 * scaling.down - 1)
        return DIA_PRECUT;
    return found == size && scaling.up < scaling.down ? DIA_LIKE_INPUT : DIA_MISFIT;
}

/* As `run` does: one channel fills several, and several give their mean to one. */
static dia_status mix_channels(const dia_column *column, const dia_tensor *grid, dia_item *item, dia_error *error) {
    int64_t length = grid->shape[DIA_X], given = grid->shape[DIA_GRID_C];
    if (given > 1 && column->channels > 1)
        return dia_fail(error, DIA_ERROR_SHAPE, "it has %" PRId64 " channels, and \"%s\" has %" PRId64, given,
                        column->info->name, column->channels);
    bool is_last = column->axes[DIA_GRID_C] > column->axes[DIA_X];
    const int64_t shape[] = {column->channels, length, column->channels};
    dia_tensor *mixed = dia_tensor_new_unset(DIA_F32, 2, shape + is_last, error);
    for (int64_t i = 0; mixed && i < length; i++) {
        double sum = 0;
        for (int64_t c = 0; c < given; c++)
            sum += dia_get_real(grid, i * grid->strides[DIA_X] + c * grid->strides[DIA_GRID_C]);
        for (int64_t c = 0; c < column->channels; c++)
            ((float *)mixed->data)[i * mixed->strides[!is_last] + c * mixed->strides[is_last]] =
                (float)(sum / (double)given);
    }
    dia_free_items(item, 1);
    item->tensor = mixed;
    return mixed ? DIA_OK : DIA_ERROR_MEMORY;
}

dia_status dia_check_grid(const dia_dataset *self, const dia_column *column, dia_item *items, dia_error *error) {
    dia_item *item = &items[column - self->columns];
    dia_tensor grid = dia_item_grid(self, column, item->tensor);
    bool has_channels = grid.shape[DIA_GRID_C] == dia_batch_grid(column, 0).shape[DIA_GRID_C];
    if (!grid.rank || (!has_channels && column->source.kind != DIA_SOURCE_SOUND))
        return dia_fail(error, DIA_ERROR_SHAPE, "its shape is %s, and the first example's is %s",
                        dia_shape_of(item->tensor).text, dia_shape_of(&column->first).text);
    int64_t size[DIA_GRID_AXES];
    dia_example_size(self, items, size);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        if (dia_relate(column, axis, grid.shape[axis], size[axis]) == DIA_MISFIT)
            return dia_fail(
                error, DIA_ERROR_SHAPE,
                "its shape is %s, and beside an input of shape %s it needs a size of %" PRId64 " where it has %" PRId64,
                dia_shape_of(item->tensor).text, dia_shape_of(dia_item_of(self, items, self->first_array)->tensor).text,
                dia_scaled_size(column->scaling[axis], size[axis]), grid.shape[axis]);
    return has_channels ? DIA_OK : mix_channels(column, &grid, item, error);
}

void dia_place_window(const dia_column *column, const dia_tensor *grid, const int64_t *size, const int64_t *first,
                      const int64_t *count, dia_warp *warp) {
    for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
        dia_scaling scaling = column->scaling[axis];
        dia_relation how = dia_relate(column, axis, grid->shape[axis], size[axis]);
        double step = how == DIA_LIKE_INPUT ? (double)scaling.down / (double)scaling.up : 1;
        int64_t start = first[axis] - (how == DIA_PRECUT ? column->shift[axis] : 0);
        warp->centre[axis] = ((double)start + (double)count[axis] / 2) * step;
        for (int other = 0; other < DIA_GRID_AXES; other++) {
            dia_scaling across = column->scaling[other];
            warp->matrix[axis][other] *= step * (double)(scaling.up * across.down) / (double)(scaling.down * across.up);
        }
    }
}

bool dia_is_scaled(const dia_dataset *self, const dia_column *column) {
    const dia_image_options *image = &self->image;
    if (column->is_target)
        return column == self->first_target && dia_is_gridded(column) && !column->classes && image->raw &&
               image->denormalize;
    return (column == self->first_array || dia_is_gridded(column)) &&
           (image->raw || self->first_array->source.kind == DIA_SOURCE_VOLUME);
}

void dia_scale_array(const dia_dataset *self, const dia_column *column, dia_warp *warp) {
    for (int c = 0; dia_is_scaled(self, column) && c < DIA_COUNT_OF(warp->gain); c++) {
        warp->gain[c] *= dia_scale_for(&self->image, true) / dia_std_of(&self->image, c);
        warp->bias[c] = -dia_mean_of(&self->image, c) / dia_std_of(&self->image, c);
    }
}

static void fill_window(const dia_dataset *self, const dia_column *column, const dia_item *items, const dia_draw *draw,
                        const int64_t *window, dia_tensor to) {
    dia_tensor from = dia_item_grid(self, column, dia_item_of(self, items, column)->tensor);
    if (draw->is_transposed)
        dia_swap_axes(&from, self->plane);
    int64_t whole[DIA_GRID_AXES], size[DIA_GRID_AXES], first[DIA_GRID_AXES];
    dia_example_size(self, items, whole);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
        size[axis] = whole[dia_source_axis(self, draw, axis)];
        int64_t last = dia_max(size[axis] - window[axis], 0) / self->grains[axis];
        int64_t start = dia_min((int64_t)(draw->place[axis] * (double)(last + 1)), last) * self->grains[axis];
        dia_scaling scaling = column->scaling[axis];
        first[axis] = dia_scaled_size(scaling, start) +
                      (draw->flip[axis] ? scaling.lost - column->shift[axis] : column->shift[axis]);
        if (draw->flip[axis])
            dia_narrow(&to, axis, to.shape[axis] - 1, to.shape[axis], -1);
    }
    if (self->image.bgr && dia_is_scaled(self, column) && from.shape[DIA_GRID_C] == 3)
        dia_narrow(&from, DIA_GRID_C, 2, 3, -1);
    dia_warp warp = dia_warp_of(self, column, draw);
    dia_place_window(column, &from, size, first, to.shape, &warp);
    dia_scale_array(self, column, &warp);
    dia_warp_grid(&to, &from, &warp);
}

void dia_fill_array(const dia_dataset *self, const dia_column *column, const dia_item *items, const dia_draw *draw,
                    const int64_t *window, dia_tensor to) {
    const dia_tensor *item = dia_item_of(self, items, column)->tensor;
    if (dia_is_gridded(column)) {
        fill_window(self, column, items, draw, window, to);
    } else if (dia_is_scaled(self, column)) {
        dia_tensor from = dia_item_grid(self, column, item);
        dia_warp warp = dia_plain_warp(&from);
        dia_scale_array(self, column, &warp);
        dia_warp_grid(&to, &from, &warp);
    } else {
        dia_tensor place = dia_tensor_dense(to.dtype, item->rank, item->shape, to.data);
        dia_convert(&place, item);
    }
    float *labels = to.data;
    for (int64_t i = 0, count = column->classes ? dia_tensor_count(&to) : 0; i < count; i++)
        labels[i] = labels[i] == DIA_IGNORED ? (float)self->loss.ignored_label : labels[i];
}
