/* What a batch of volumes, sounds or arrays looks like. The tiler's geometry tells how outputs lie on the input. */

#include "data/samples.h"
#include "runtime/model.h"
#include "tiling/tiler.h"
#include "train/loss.h"
#include "volume/session.h"

#include <inttypes.h>
#include <math.h>

/* Volumes and sounds of one size are learned whole up to so many positions. */
enum { LARGEST_WHOLE = 1 << 20, FINEST_GRID = 4 };

/* The positions of a crop of one, two and three sizes; and of one whose target is of all of it. */
static const double USUAL_CROPS[] = {1 << 15, 256 * 256, 64 * 64 * 64}, LARGEST_CROP = 1 << 21;

#define EACH_COLUMN(column, self)                                                                                      \
    for (dia_column *column = (self)->columns; column < (self)->columns + (self)->column_count; column++)

/* Lists the axes on which an input has sizes: all but the batch, the channels and those that are fixed at 1. */
static int list_axes(const dia_dataset *self, const dia_tensor_info *info, int *channels, int *axes) {
    int count = 0;
    *channels = info->rank < 3 ? 0 : dia_takes_channels_last(info, info->rank, self->image.layout) ? info->rank - 1 : 1;
    for (int axis = 1; axis < info->rank; axis++)
        if (axis != *channels && info->shape[axis] != 1)
            axes[count++] = axis;
    return count;
}

/* Makes an input gridded if its first example can be. */
static void grid_input(const dia_dataset *self, dia_column *column) {
    int channels, axes[DIA_MAX_RANK];
    if (list_axes(self, column->info, &channels, axes) != self->axis_count)
        return;
    for (int i = 0; i < self->axis_count; i++)
        column->axes[dia_grid_axis(self, i)] = axes[i];
    column->axes[DIA_GRID_C] = channels;
    column->channels = channels ? column->info->shape[channels] : 1;
    const dia_tensor *first = &column->first;
    if (column->channels == DIA_FREE)
        column->channels = first->rank <= self->axis_count
                               ? 1
                               : first->shape[channels > 1 || column->source.kind == DIA_SOURCE_VOLUME
                                                  ? first->rank - 1
                                                  : first->rank - 1 - self->axis_count];
    column->is_gridded = true;
    column->is_gridded = dia_item_grid(self, column, first).rank;
}

dia_tensor dia_windowed_input(const dia_column *column, const int64_t *window) {
    int64_t shape[DIA_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        shape[column->axes[axis]] = window[axis];
    shape[column->axes[DIA_GRID_C]] = column->channels;
    shape[0] = dia_max(column->info->shape[0], 1);
    return dia_tensor_dense(column->info->dtype, column->info->rank, shape, NULL);
}

/* The tiler has the sizes in an example's order. */
static void to_tiler(const dia_dataset *self, const int64_t *sizes, int64_t *ordered) {
    for (int i = 0; i < DIA_TILE_AXES; i++)
        ordered[i] = i < self->axis_count ? sizes[dia_grid_axis(self, i)] : 1;
}

static dia_status open_tiler(dia_dataset *self, dia_tiler *tiler, dia_error *error) {
    DIA_TRY(dia_tiler_init(tiler, self->model, &self->arena.allocator, error));
    const dia_column *lead = self->first_array;
    tiler->rank = self->axis_count;
    tiler->lifts_sizes = self->model->options.free_shapes;
    for (int i = 0; i < tiler->rank; i++)
        tiler->fixed[i] = tiler->lifts_sizes ? DIA_FREE : lead->info->shape[lead->axes[dia_grid_axis(self, i)]];
    EACH_COLUMN(column, self) {
        dia_tensor bound;
        if (column->is_target) {
            DIA_TRY(dia_tiler_request(tiler, column->info->name, error));
        } else if (column->is_gridded) {
            int axes[DIA_TILE_AXES];
            for (int i = 0; i < DIA_TILE_AXES; i++)
                axes[i] = i < tiler->rank ? column->axes[dia_grid_axis(self, i)] : DIA_NO_AXIS;
            bound = dia_windowed_input(column, self->window);
            dia_tiler_set_tiled(tiler, column->port, &bound, axes);
        } else {
            DIA_TRY(dia_plain_input(column, &bound, error));
            DIA_TRY(dia_tiler_set_tensor(tiler, column->port, &bound, error));
        }
    }
    if (!self->first_target && dia_model_output_count(self->model))
        DIA_TRY(dia_tiler_request(tiler, dia_model_output(self->model, 0)->name, error));
    int64_t near[DIA_TILE_AXES];
    to_tiler(self, self->window, near);
    return dia_find_tile_geometry(tiler, near, error);
}

/* Makes a target gridded if its output has just the input's sizes, in their order, and channels. */
static void grid_target(const dia_dataset *self, dia_column *column, const dia_tile_output *output) {
    dia_tensor rest = output->like;
    for (int i = 0, before = 0; i < self->axis_count; before = output->mappings[i++].axis) {
        const dia_axis_mapping *mapping = &output->mappings[i];
        int axis = dia_grid_axis(self, i);
        if (mapping->axis <= before)
            return;
        rest.shape[column->axes[axis] = mapping->axis] = 0;
        column->scaling[axis] = (dia_scaling){mapping->up, mapping->down, mapping->lost};
        column->shift[axis] = mapping->shift;
    }
    int *channels = &column->axes[DIA_GRID_C];
    for (int axis = 1; axis < rest.rank; axis++) {
        if (rest.shape[axis] > 1 && *channels && rest.shape[*channels] > 1)
            return;
        *channels = rest.shape[axis] > (*channels ? rest.shape[*channels] : 0) ? axis : *channels;
    }
    column->channels = *channels ? rest.shape[*channels] : 1;
    int asked = self->loss.class_axis < 0 ? self->loss.class_axis + rest.rank : self->loss.class_axis;
    /* Without an axis of classes, other losses would take a size for it. */
    column->is_gridded = (!asked || asked == *channels) &&
                         (*channels || !dia_loss_has_classes(self->loss.kind) || self->loss.kind == DIA_LOSS_BCE);
    column->is_gridded = column->is_gridded && dia_item_grid(self, column, &column->first).rank;
}

/* Whether the first example's target has sizes that only a run on all of the example gives. */
static bool fits_only_whole(const dia_dataset *self, const dia_column *column, dia_tiler *tiler) {
    dia_tensor grid = dia_item_grid(self, column, &column->first);
    int64_t size[DIA_TILE_AXES];
    bool fits = true;
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        fits &= dia_relate(column, axis, grid.shape[axis], self->window[axis]) != DIA_MISFIT;
    to_tiler(self, self->window, size);
    if (fits || dia_tiler_plan(tiler, size, NULL) != DIA_OK)
        return false;
    const dia_tensor *output = dia_session_output(tiler->session, column->port);
    fits = output->rank != DIA_FREE;
    for (int axis = 0; fits && axis < DIA_GRID_AXES; axis++)
        fits = !column->axes[axis] || output->shape[column->axes[axis]] == grid.shape[axis];
    return fits;
}

/* A crop keeps a class, and what a sound is like, but no place in a picture or a volume. */
static const char *grid_targets(dia_dataset *self, dia_tiler *tiler) {
    const dia_tile_output *output = tiler->outputs;
    if (!tiler->has_base)
        return "no other size was found that the model takes";
    EACH_COLUMN(column, self) {
        if (!column->is_target)
            continue;
        if (output->follows)
            grid_target(self, column, output);
        bool is_class = dia_loss_has_classes(self->loss.kind) && output->like.rank == 2;
        if (column->is_gridded ? fits_only_whole(self, column, tiler)
                               : output->follows || (self->axis_count > 1 && !is_class))
            return "a target neither lies on the input nor is its class";
        self->is_spatial |= column->is_gridded;
        for (int axis = 0; column->is_gridded && axis < DIA_GRID_AXES; axis++)
            self->grains[axis] = dia_max(self->grains[axis], column->scaling[axis].down);
        output++;
    }
    self->is_spatial |= !self->first_target && tiler->output_count && output->follows;
    return NULL;
}

/* Shares the positions of a crop among its free sizes, of which the most limited choose first. */
static void preferred_window(const dia_dataset *self, const dia_tiler *tiler, int64_t *size) {
    double room = self->is_spatial ? USUAL_CROPS[self->axis_count - 1] : LARGEST_CROP, limits[DIA_TILE_AXES];
    int open = 0;
    for (int i = 0; i < self->axis_count; i++) {
        int axis = dia_grid_axis(self, i);
        int64_t asked = dia_asked_side(&self->options, axis);
        size[i] = asked != DIA_FREE ? asked : tiler->is_rigid ? tiler->base[i] : tiler->fixed[i];
        limits[i] = self->is_spatial       ? fmax((double)self->smallest[axis], self->mean_size[axis] / 2)
                    : self->axis_count > 1 ? (double)self->largest[axis]
                                           : self->mean_size[axis];
        open += size[i] == DIA_FREE;
        room /= (double)dia_max(size[i], 1);
    }
    for (; open; open--) {
        int next = -1;
        for (int i = 0; i < self->axis_count; i++)
            next = size[i] == DIA_FREE && (next < 0 || limits[i] < limits[next]) ? i : next;
        int64_t base = tiler->base[next], stride = tiler->stride[next];
        int64_t most =
            llround(fmin(limits[next], fmax(pow(room, 1.0 / open), 4.0 * (double)dia_tile_border(tiler, next))));
        int64_t below = base + dia_floor_div(most - base, stride) * stride;
        size[next] = below > 0 && self->is_spatial ? below : dia_max(most, 1);
        room /= (double)size[next];
    }
}

static dia_status choose_crop(dia_dataset *self, dia_tiler *tiler, int64_t *size, dia_error *error) {
    preferred_window(self, tiler, size);
    DIA_TRY(dia_accept_size(tiler, size, error));
    for (int i = 0; i < self->axis_count; i++) {
        int64_t asked = dia_asked_side(&self->options, dia_grid_axis(self, i));
        if (asked != DIA_FREE && asked != size[i])
            return dia_fail(
                error, DIA_ERROR_SHAPE, "the model does not take a crop with a side of %" PRId64 ": %s %" PRId64, asked,
                tiler->fixed[i] == DIA_FREE ? "the next that fits is" : "without `free_shapes` it takes only", size[i]);
    }
    return DIA_OK;
}

/* It is `is_final` once all examples have been seen. */
static dia_status choose_window(dia_dataset *self, dia_tiler *tiler, bool is_final, dia_error *error) {
    int64_t size[DIA_TILE_AXES];
    to_tiler(self, self->largest, size);
    bool is_uniform = true, is_asked = false, is_fixed = true;
    double positions = 1;
    for (int i = 0; i < self->axis_count; i++) {
        int axis = dia_grid_axis(self, i);
        is_uniform &= self->smallest[axis] == self->largest[axis];
        is_asked |= dia_asked_side(&self->options, axis) != DIA_FREE;
        is_fixed &= tiler->is_rigid || tiler->fixed[i] != DIA_FREE;
        positions *= (double)size[i];
    }
    dia_source_kind kind = self->first_array->source.kind;
    bool is_small = kind == DIA_SOURCE_TENSOR || positions <= LARGEST_WHOLE || is_fixed;
    bool is_whole = is_uniform && !is_asked && is_small && dia_tiler_plan(tiler, size, NULL) == DIA_OK;
    bool is_clip = self->axis_count == 1 && (kind == DIA_SOURCE_SOUND || !is_uniform);
    if (!is_whole)
        DIA_TRY(choose_crop(self, tiler, size, error));
    if (!is_whole && is_final && is_fixed && !self->is_spatial && !is_asked && !is_clip)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "the examples, of which the first has shape %s, do not all have the size that input \"%s\" "
                        "takes: resize them, or give that size as `crop`",
                        dia_shape_of(&self->first_array->first).text, self->first_array->info->name);
    self->framing = is_whole && !dia_warps(&self->options) && !self->options.turns ? DIA_STRETCHED : DIA_CROPPED;
    self->is_free = !is_fixed;
    for (int i = 0; i < self->axis_count; i++) {
        int axis = dia_grid_axis(self, i);
        self->window[axis] = size[i];
        self->grid[axis] = dia_min(dia_ceil_div(self->smallest[axis], size[i]), FINEST_GRID >> (self->axis_count > 2));
    }
    return DIA_OK;
}

static dia_status try_grids(dia_dataset *self, dia_tiler *tiler, dia_error *error) {
    dia_column *lead = self->first_array;
    dia_tensor first = dia_item_grid(self, lead, &lead->first);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        self->mean_size[axis] =
            (double)(self->window[axis] = self->smallest[axis] = self->largest[axis] = first.shape[axis]);
    EACH_COLUMN(column, self) {
        if (column->is_target || column == lead)
            continue;
        grid_input(self, column);
        dia_tensor grid = column->is_gridded ? dia_item_grid(self, column, &column->first) : first;
        for (int axis = 0; axis < DIA_GRID_AXES; axis++)
            column->is_gridded &= grid.shape[axis] == first.shape[axis];
    }
    DIA_TRY(open_tiler(self, tiler, error));
    self->obstacle = grid_targets(self, tiler);
    return self->obstacle ? DIA_OK : choose_window(self, tiler, false, error);
}

dia_status dia_find_grids(dia_dataset *self, dia_error *error) {
    dia_column *lead = self->first_array;
    int channels, axes[DIA_MAX_RANK], count = list_axes(self, lead->info, &channels, axes);
    self->axis_count = lead->info->rank <= 2 + DIA_GRID_AXES ? count : 0;
    if (self->axis_count)
        grid_input(self, lead);
    bool is_row = lead->info->rank == 2 && lead->info->shape[1] != DIA_FREE && lead->source.kind != DIA_SOURCE_SOUND;
    dia_tiler tiler = {0};
    dia_status status = lead->is_gridded && !is_row ? try_grids(self, &tiler, error) : DIA_OK;
    dia_tiler_clear(&tiler);
    bool has_grids = lead->is_gridded && !is_row && !self->obstacle;
    EACH_COLUMN(column, self) {
        column->is_gridded &= has_grids;
        for (int axis = 0; !column->is_gridded && column != lead && axis <= DIA_GRID_C; axis++)
            column->axes[axis] = 0;
    }
    for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
        self->smallest[axis] = INT64_MAX;
        self->mean_size[axis] = (double)(self->largest[axis] = 0);
    }
    self->is_spatial &= has_grids;
    return status;
}

dia_status dia_choose_array_window(dia_dataset *self, dia_error *error) {
    dia_tiler tiler;
    dia_status status = open_tiler(self, &tiler, error);
    if (status == DIA_OK)
        status = choose_window(self, &tiler, true, error);
    dia_tiler_clear(&tiler);
    if (self->framing == DIA_CROPPED) {
        self->info.window[DIA_Y] = self->window[DIA_Y];
        self->info.window[DIA_X] = self->window[DIA_X];
        self->info.depth = self->axis_count > 2 ? self->window[DIA_Z] : 0;
    }
    return status;
}
