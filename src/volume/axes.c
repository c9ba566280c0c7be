/* Which axes of a volume are space, channels and slices, by what the model's input takes. */
#include "runtime/model.h"
#include "tensor/shape.h"
#include "volume/session.h"

#include <inttypes.h>
#include <string.h>

enum { FEW_CHANNELS = 4, MANY_CHANNELS = 512 };

static int64_t declared(const dia_tensor_info *info, int axis) {
    return axis == DIA_NO_AXIS ? 1 : info->rank == DIA_FREE ? DIA_FREE : info->shape[axis];
}

bool dia_takes_channels_last(const dia_tensor_info *info, int rank, dia_image_layout layout) {
    if (layout != DIA_LAYOUT_AUTO)
        return layout == DIA_LAYOUT_LAST;
    int64_t first = declared(info, 1), last = declared(info, rank - 1);
    bool is_last = last != DIA_FREE && last <= MANY_CHANNELS && (first == DIA_FREE || first > FEW_CHANNELS);
    for (int axis = 1; axis < rank - 1; axis++)
        is_last &= declared(info, axis) == DIA_FREE || declared(info, axis) > last;
    return is_last;
}

/* An input that declares no rank takes the volume's axes, after a batch and channels unless it has those. */
static int rank_taken(const dia_tensor_info *info, const dia_region_source *source) {
    int own = source->tensor.rank;
    return info->rank != DIA_FREE ? info->rank : source->has_channels ? own + 1 : own > 3 ? own : own + 2;
}

static dia_volume_axes axes_taken(const dia_tensor_info *info, int rank, dia_image_layout layout) {
    dia_volume_axes axes = {rank > 2 ? rank - 2 : 1, .channel = DIA_NO_AXIS, .item = rank > 1 ? 0 : DIA_NO_AXIS};
    bool is_last = rank > 2 && dia_takes_channels_last(info, rank, layout);
    if (rank > 2)
        axes.channel = is_last ? rank - 1 : 1;
    for (int axis = 0; axis < axes.rank; axis++)
        axes.spatial[axis] = rank - axes.rank - is_last + axis;
    return axes;
}

/* The first or the last axis that is longer than 1, if it can be the channels. */
static int find_channel_axis(const dia_region_source *source, int64_t channels, int space, bool prefers_last) {
    const dia_tensor *volume = &source->tensor;
    int first = 0, last = volume->rank - 1, long_axes = 0;
    if (source->has_channels && (volume->shape[last] > 1 || channels <= 1))
        return last;
    for (int axis = 0; axis < volume->rank; axis++)
        long_axes += volume->shape[axis] > 1;
    while (first < last && volume->shape[first] == 1)
        first++;
    while (last > first && volume->shape[last] == 1)
        last--;
    if (channels == DIA_FREE) { /* For a model of two axes, a third that is not short is one of slices. */
        channels = dia_min(volume->shape[first], volume->shape[last]);
        if (long_axes <= space || (space == 2 && long_axes == 3 && channels > FEW_CHANNELS))
            return DIA_NO_AXIS;
    }
    if (channels == 1 || volume->rank <= space)
        return DIA_NO_AXIS;
    bool is_first = volume->shape[first] == channels, is_last = volume->shape[last] == channels;
    return is_last && (prefers_last || !is_first) ? last : is_first ? first : DIA_NO_AXIS;
}

static bool match(dia_volume_input *input, const dia_tensor_info *info, int rank) {
    const dia_tensor *volume = &input->source.tensor;
    const dia_volume_axes *taken = &input->taken;
    int64_t channels = declared(info, taken->channel), batch = declared(info, taken->item);
    dia_volume_axes *own = &input->own;
    *own = *taken;
    if (!input->source.has_channels && volume->rank == rank &&
        (channels == DIA_FREE || channels == dia_size_along(volume, taken->channel))) {
        if (dia_size_along(volume, own->item) == 1 && batch <= 1)
            own->item = DIA_NO_AXIS;
        return true;
    }
    own->channel = find_channel_axis(&input->source, channels, taken->rank, taken->channel > 1);
    int rest[DIA_MAX_RANK], count = 0;
    for (int axis = 0; axis < volume->rank; axis++)
        if (axis != own->channel)
            rest[count++] = axis;
    /* Axes of size 1 go from the outside in. A stack of one slice is still a stack. */
    bool is_stack = input->source.has_channels && own->channel == volume->rank - 1 && taken->rank == 2;
    for (int pass = 0; pass < 3; pass++)
        for (int i = pass == 1 ? count - 1 : 0; count > taken->rank + is_stack && i >= 0 && i < count;) {
            if (volume->shape[rest[i]] != 1 && pass < 2)
                break;
            if (volume->shape[rest[i]] == 1)
                memmove(rest + i, rest + i + 1, (size_t)(--count - i) * sizeof *rest);
            else
                i++;
            i -= pass == 1;
        }
    bool has_items = count == taken->rank + 1 && taken->rank < 3;
    int sliced = has_items ? input->source.slice_axis : count;
    if ((count != taken->rank && !has_items) || sliced < 0 || sliced > taken->rank)
        return false;
    own->item = has_items ? rest[sliced] : DIA_NO_AXIS;
    for (int axis = 0; axis < taken->rank; axis++)
        own->spatial[axis] = rest[axis + (axis >= sliced)];
    return channels == DIA_FREE || channels == dia_size_along(volume, own->channel);
}

static dia_status match_input(dia_volume_session *self, size_t index, dia_error *error) {
    dia_volume_input *input = &self->inputs[index];
    const dia_tensor_info *info = dia_model_input(self->tiler.model, index);
    const dia_tensor *volume = &input->source.tensor;
    int rank = rank_taken(info, &input->source);
    if (rank < 1 || rank > 2 + DIA_TILE_AXES || !dia_tensor_count(volume))
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "input \"%s\" has rank %d and is given shape %s: windows need a rank from 1 to 5, and voxels",
                        info->name, rank, dia_shape_of(volume).text);
    input->taken = axes_taken(info, rank, self->options.layout);
    int64_t channels = dia_max(declared(info, input->taken.channel), 1);
    if (!match(input, info, rank))
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "input \"%s\" has shape %s, expected %d spatial ax%s and %" PRId64 " channel%s", info->name,
                        dia_shape_of(volume).text, input->taken.rank, input->taken.rank == 1 ? "is" : "es", channels,
                        channels == 1 ? "" : "s");
    return dia_check_means(&self->options, dia_size_along(volume, input->own.channel), error);
}

/* Fills the tiler's record of a matched input. False unless its sizes are whole multiples or fractions of the lead's.
 */
static bool describe(const dia_volume_session *self, size_t index, dia_tile_input *tiled) {
    const dia_volume_input *input = &self->inputs[index], *lead = self->lead;
    const dia_tensor_info *info = dia_model_input(self->tiler.model, index);
    const dia_tensor *volume = &input->source.tensor;
    int64_t shape[DIA_MAX_RANK] = {dia_max(declared(info, input->taken.item), 1)};
    if (input->taken.channel != DIA_NO_AXIS)
        shape[input->taken.channel] = dia_size_along(volume, input->own.channel);
    *tiled = (dia_tile_input){.is_tiled = true};
    int64_t items = dia_size_along(volume, input->own.item);
    bool suits = input->taken.rank == lead->taken.rank && (items == 1 || items == dia_item_count(self)),
         is_spread = false;
    for (int axis = 0; suits && axis < lead->taken.rank; axis++) {
        int64_t own = volume->shape[input->own.spatial[axis]],
                whole = lead->source.tensor.shape[lead->own.spatial[axis]];
        tiled->axes[axis] = input->taken.spatial[axis];
        tiled->up[axis] = dia_max(own / whole, 1);
        tiled->down[axis] = dia_max(whole / own, 1);
        shape[tiled->axes[axis]] = 1;
        suits = own * tiled->down[axis] == whole * tiled->up[axis];
        is_spread |= own > 1 || input == lead;
    }
    tiled->tensor = dia_tensor_dense(info->dtype, rank_taken(info, &input->source), shape, NULL);
    return suits && is_spread;
}

/* The geometry holds for as long as the inputs differ only in their spatial sizes. */
static void inform_tiler(dia_tiler *tiler, size_t index, const dia_tile_input *tiled) {
    const dia_tile_input *known = &tiler->inputs[index];
    bool is_same = known->is_tiled && !memcmp(known->axes, tiled->axes, sizeof known->axes) &&
                   !memcmp(known->up, tiled->up, sizeof known->up) &&
                   !memcmp(known->down, tiled->down, sizeof known->down);
    dia_tensor before = known->tensor;
    for (int axis = 0; axis < tiler->rank; axis++)
        before.shape[tiled->axes[axis]] = 1;
    tiler->has_geometry &= is_same && dia_same_shape(&before, &tiled->tensor);
    tiler->inputs[index] = *tiled;
}

/* A stated tile lifts the sizes that the file declares, which are often only those at which it was exported. */
static void find_fixed_sizes(dia_volume_session *self) {
    dia_tiler *tiler = &self->tiler;
    const dia_tensor_info *info = dia_model_input(tiler->model, (size_t)(self->lead - self->inputs));
    tiler->rank = self->lead->taken.rank;
    tiler->lifts_sizes = tiler->model->options.free_shapes;
    for (int axis = 0; dia_states_tile(&self->options) && axis < tiler->rank; axis++)
        tiler->lifts_sizes |= declared(info, self->lead->taken.spatial[axis]) > self->options.tile;
    for (int axis = 0; axis < tiler->rank; axis++)
        tiler->fixed[axis] = tiler->lifts_sizes ? DIA_FREE : declared(info, self->lead->taken.spatial[axis]);
}

dia_status dia_match_volumes(dia_volume_session *self, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    self->lead = NULL;
    for (size_t i = 0, highest = 0; i < tiler->input_count; i++) {
        const dia_volume_input *input = &self->inputs[i];
        size_t rank = (size_t)rank_taken(dia_model_input(tiler->model, i), &input->source);
        if (input->source.tensor.dtype && (!self->lead || rank > highest)) {
            self->lead = input;
            highest = rank;
        }
    }
    if (!self->lead || !tiler->output_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "set a volume and request an output before running");
    DIA_TRY(match_input(self, (size_t)(self->lead - self->inputs), error));
    find_fixed_sizes(self);
    for (size_t i = 0; i < tiler->input_count; i++) {
        dia_volume_input *input = &self->inputs[i];
        const dia_tensor *volume = &input->source.tensor;
        const dia_tensor_info *info = dia_model_input(tiler->model, i);
        if (!volume->dtype)
            continue;
        dia_tile_input tiled;
        dia_error cause;
        dia_status status = match_input(self, i, &cause);
        if ((input->is_tiled = status == DIA_OK && describe(self, i, &tiled)))
            inform_tiler(tiler, i, &tiled);
        else if (volume->data && !input->source.has_channels && volume->rank == rank_taken(info, &input->source))
            DIA_TRY(dia_tiler_set_tensor(tiler, i, volume, error));
        else if (status != DIA_OK)
            return dia_fail(error, status, "%s", cause.message);
        else
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "input \"%s\" has shape %s, which does not cover the volume of shape %s", info->name,
                            dia_shape_of(volume).text, dia_shape_of(&self->lead->source.tensor).text);
    }
    return DIA_OK;
}
