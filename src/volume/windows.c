/* Fills the model's inputs from a window of the volumes. */
#include "tensor/element.h"
#include "tensor/view.h"
#include "volume/session.h"

#include <math.h>

enum { PADDING = -1 };

/* A window of one volume, and the box of it that has been read. */
typedef struct window {
    const dia_volume_input *input;
    dia_tensor box, values;
    int64_t start[DIA_TILE_AXES]; /* In the box. */
    bool mirrors;
} window;

/* Where in the box a position of the window lies. */
static int64_t source_of(const window *w, int axis, int64_t index) {
    int64_t size = w->box.shape[w->input->own.spatial[axis]], position = w->start[axis] + index;
    if (position >= 0 && position < size)
        return position;
    return w->mirrors ? dia_clamp(position < 0 ? -position : 2 * (size - 1) - position, 0, size - 1) : PADDING;
}

static dia_status fill_row(const window *w, int64_t to, int64_t from, double scale, double mean, double std,
                           dia_error *error) {
    int last = w->input->own.rank - 1, along = w->input->taken.spatial[last];
    int64_t step = w->box.strides[w->input->own.spatial[last]];
    bool is_f32 = w->box.dtype == DIA_F32, is_outside = from == INT64_MIN;
    for (int64_t i = 0; i < w->values.shape[along]; i++, to += w->values.strides[along]) {
        int64_t position = is_outside ? PADDING : source_of(w, last, i);
        double value = 0;
        if (position != PADDING) {
            int64_t at = from + position * step;
            value = ((is_f32 ? ((const float *)w->box.data)[at] : dia_get_real(&w->box, at)) * scale - mean) / std;
        }
        if (w->values.dtype == DIA_F32) {
            ((float *)w->values.data)[to] = (float)value;
            continue;
        }
        value = dia_is_float(w->values.dtype) ? value : round(value);
        dia_set_real(&w->values, to, value);
        double kept = dia_get_real(&w->values, to);
        if (dia_is_float(w->values.dtype) ? isfinite(value) && !isfinite(kept) : kept != value)
            return dia_fail(error, DIA_ERROR_TYPE, "%s cannot hold the value %g: give `scale`",
                            dia_dtype_name(w->values.dtype), value);
    }
    return DIA_OK;
}

static dia_status fill(const window *w, const dia_image_options *options, dia_error *error) {
    const dia_volume_axes *own = &w->input->own, *taken = &w->input->taken;
    int64_t channels = dia_size_along(&w->box, own->channel), shape[DIA_TILE_AXES] = {channels};
    int64_t index[DIA_TILE_AXES] = {0};
    for (int axis = 0; axis < own->rank - 1; axis++)
        shape[1 + axis] = w->values.shape[taken->spatial[axis]];
    do {
        int64_t c = index[0], given = options->bgr && c < 3 && channels > 2 ? 2 - c : c;
        int64_t to = c * dia_step_along(&w->values, taken->channel),
                from = given * dia_step_along(&w->box, own->channel);
        for (int axis = 0; axis < own->rank - 1; axis++) {
            int64_t position = source_of(w, axis, index[1 + axis]);
            to += index[1 + axis] * w->values.strides[taken->spatial[axis]];
            from = from == INT64_MIN || position == PADDING ? INT64_MIN
                                                            : from + position * w->box.strides[own->spatial[axis]];
        }
        DIA_TRY(fill_row(w, to, from, dia_scale_for(options, true), dia_mean_of(options, c), dia_std_of(options, c),
                         error));
    } while (dia_next_index(index, shape, own->rank));
    return DIA_OK;
}

/* A border that the model loses is made up by mirroring, as in the first U-Net. Other padding is zeros, as in MONAI. */
static dia_status show_input(dia_volume_session *self, size_t index, const int64_t *start, const int64_t *size,
                             dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    dia_volume_input *input = &self->inputs[index];
    const dia_tile_input *tiled = &tiler->inputs[index];
    const dia_tensor *volume = &input->source.tensor;
    window w = {input, .values = dia_tiled_input(tiler, index, size)};
    int64_t corner[DIA_MAX_RANK] = {0};
    dia_tensor part = *volume;
    for (int axis = 0; axis < tiler->rank; axis++) {
        int own = input->own.spatial[axis];
        int64_t first = start[axis] / tiled->down[axis] * tiled->up[axis];
        corner[own] = dia_clamp(first, 0, volume->shape[own] - 1);
        part.shape[own] =
            dia_clamp(first + w.values.shape[tiled->axes[axis]], corner[own] + 1, volume->shape[own]) - corner[own];
        w.start[axis] = first - corner[own];
        w.mirrors |= dia_tile_border(tiler, axis) > 0;
    }
    if (input->own.item != DIA_NO_AXIS) {
        corner[input->own.item] = dia_min(self->item, volume->shape[input->own.item] - 1);
        part.shape[input->own.item] = 1;
    }
    const dia_allocator *allocator = self->options.allocator;
    DIA_TRY(dia_source_box(&input->source, corner, part.shape, allocator, &input->held, &w.box, error));
    int64_t batch = dia_size_along(&w.values, input->taken.item); /* A fixed batch repeats the window. */
    DIA_TRY(dia_grow(allocator, &input->buffer, dia_tensor_bytes(&w.values) / (size_t)batch, error));
    w.values.data = input->buffer.data;
    w.values.strides[0] = batch > 1 ? 0 : w.values.strides[0];
    dia_status status = fill(&w, &self->options, error);
    if (status != DIA_OK)
        dia_error_prefix(error, "input \"%s\"", dia_model_input(tiler->model, index)->name);
    return status == DIA_OK ? dia_tiler_bind(tiler, index, &w.values, error) : status;
}

dia_status dia_show_voxels(void *session, const int64_t *start, const int64_t *size, dia_error *error) {
    dia_volume_session *self = session;
    for (size_t i = 0; i < self->tiler.input_count; i++)
        if (self->inputs[i].is_tiled)
            DIA_TRY(show_input(self, i, start, size, error));
    return DIA_OK;
}
