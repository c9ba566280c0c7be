/* Runs the windows in reading order, and hands on each part of a result as soon as no later window adds to it.
 *
 * Blending keeps a sum for just one window, with the weights as a last channel. What the next window along an axis
 * will overlap waits in that axis's carry, so the largest buffer is one overlap thick. */

#include "tensor/element.h"
#include "tensor/view.h"
#include "tiling/tiler.h"

#include <math.h>

/* Of the Gaussian, as a share of the window. */
#define SIGMA 0.125

typedef struct blender {
    dia_tensor sum, carries[DIA_TILE_AXES]; /* [channels + 1, spatial axes...] */
    float *weights;
} blender;

/* Where in an output window number `index` begins. The last moves back to end with the extent. */
static int64_t origin_of(const dia_windowing *w, const dia_axis_mapping *mapping, int64_t index) {
    return dia_min(index * w->step, w->extent - w->window) / mapping->down * mapping->up;
}

static bool blends(const dia_tiler *self, const dia_tile_output *output) {
    return self->is_blended && (dia_is_float(output->like.dtype) || output->holds_levels);
}

/* The carry of an axis, or for DIA_NO_AXIS the sum, without data. */
static dia_tensor buffer_of(const dia_tiler *self, const dia_tile_output *output, int along) {
    int64_t shape[1 + DIA_TILE_AXES] = {dia_tensor_count(&output->like)};
    for (int axis = 0; axis < self->rank; axis++) {
        const dia_windowing *w = &self->windows[axis];
        const dia_axis_mapping *mapping = &output->laid[axis];
        int64_t last = origin_of(w, mapping, w->count - 1);
        shape[0] /= output->like.shape[mapping->axis];
        shape[1 + axis] = output->count[axis];
        if (axis == along)
            shape[1 + axis] -= w->count > 1 ? last - origin_of(w, mapping, w->count - 2) : output->count[axis];
        else if (axis > along && along != DIA_NO_AXIS)
            shape[1 + axis] += last;
    }
    shape[0]++;
    return dia_tensor_dense(DIA_F32, 1 + self->rank, shape, NULL);
}

double dia_blending_bytes(const dia_tiler *self) {
    double bytes = 0;
    DIA_EACH_TILE_OUTPUT (output, self)
        for (int along = DIA_NO_AXIS; blends(self, output) && dia_tile_count(self) > 1 && along < self->rank; along++) {
            dia_tensor buffer = buffer_of(self, output, along);
            bytes += dia_tensor_check(&buffer, NULL) == DIA_OK ? (double)dia_tensor_bytes(&buffer) : INFINITY;
        }
    return bytes;
}

static bool start_blending(const dia_tiler *self, const dia_tile_output *output, dia_arena *arena, blender *b) {
    for (int along = DIA_NO_AXIS; along < self->rank; along++) {
        dia_tensor *buffer = along == DIA_NO_AXIS ? &b->sum : &b->carries[along];
        *buffer = buffer_of(self, output, along);
        if (dia_tensor_check(buffer, NULL) != DIA_OK ||
            !(buffer->data = dia_arena_buffer(arena, dia_tensor_bytes(buffer))))
            return false;
    }
    int64_t plane = b->sum.strides[0], filled = 1;
    if (!(b->weights = DIA_NEW(arena, float, plane)))
        return false;
    b->weights[0] = 1;
    for (int axis = self->rank - 1; axis >= 0; filled *= output->count[axis--])
        for (int64_t count = output->count[axis], p = count - 1; p >= 0; p--) {
            double distance = ((double)p - (double)(count - 1) / 2) / (SIGMA * (double)count);
            float weight = (float)exp(-distance * distance / 2);
            for (int64_t i = 0; i < filled; i++)
                b->weights[p * filled + i] = weight * b->weights[i];
        }
    for (int64_t i = 0; i < plane; i++)
        b->weights[i] = b->weights[i] > self->least_weight ? b->weights[i] : self->least_weight;
    return true;
}

/* Adds a box to another of its shape, or divides by it. Both have dense rows. */
static void combine(const dia_tensor *to, const dia_tensor *from, bool divides) {
    int last = to->rank - 1;
    int64_t index[1 + DIA_TILE_AXES] = {0}, count = to->shape[last];
    for (bool more = dia_tensor_count(to); more; more = dia_next_index(index, to->shape, last)) {
        float *restrict row = (float *)to->data + dia_offset_of(index, to->strides, last);
        const float *restrict other = (float *)from->data + dia_offset_of(index, from->strides, last);
        for (int64_t i = 0; i < count; i++)
            row[i] = divides ? row[i] / other[i] : row[i] + other[i];
    }
}

/* The sum with the axes of `values`. */
static dia_tensor as_output(const dia_tiler *self, const dia_tile_output *output, const dia_tensor *sum,
                            const dia_tensor *values) {
    dia_tensor view = *values;
    view.data = sum->data;
    view.dtype = DIA_F32;
    int64_t step = sum->strides[0];
    for (int own = view.rank - 1; own >= 0; own--) {
        int axis = 0;
        while (axis < self->rank && output->laid[axis].axis != own)
            axis++;
        view.strides[own] = axis < self->rank ? sum->strides[1 + axis] : step;
        step *= axis < self->rank ? 1 : view.shape[own];
    }
    return view;
}

/* Adds a window's values, and gives their means, which are final up to where the next windows begin. */
static dia_tensor blend(const dia_tiler *self, const dia_tile_output *output, const blender *b, const int64_t *index,
                        const dia_tensor *values) {
    dia_tensor sum = b->sum, means = as_output(self, output, &sum, values);
    dia_convert(&means, values);
    int64_t plane = sum.strides[0], channels = sum.shape[0] - 1;
    for (int64_t c = 0; c <= channels; c++) {
        float *restrict at = (float *)sum.data + c * plane;
        for (int64_t i = 0; i < plane; i++)
            at[i] = c < channels ? at[i] * b->weights[i] : b->weights[i];
    }
    for (int axis = self->rank - 1; axis >= 0; axis--) {
        const dia_windowing *w = &self->windows[axis];
        int64_t count = output->count[axis], origin = origin_of(w, &output->laid[axis], index[axis]);
        dia_tensor carry = b->carries[axis], part = sum;
        for (int later = axis + 1; w->count > 1 && later < self->rank; later++)
            dia_narrow(&carry, 1 + later, origin_of(&self->windows[later], &output->laid[later], index[later]),
                       sum.shape[1 + later], 1);
        if (index[axis] > 0) {
            part.shape[1 + axis] = count - origin + origin_of(w, &output->laid[axis], index[axis] - 1);
            combine(&part, &carry, false);
        }
        if (index[axis] + 1 < w->count) {
            int64_t gap = origin_of(w, &output->laid[axis], index[axis] + 1) - origin;
            dia_narrow(&part, 1 + axis, gap, carry.shape[1 + axis] = count - gap, 1);
            dia_convert(&carry, &part);
            sum.shape[1 + axis] = gap;
        }
    }
    dia_tensor totals = sum;
    totals.data = (float *)sum.data + channels * plane;
    totals.strides[0] = 0;
    sum.shape[0] = channels;
    combine(&sum, &totals, true);
    return means;
}

static dia_status join(const dia_tiler *self, size_t request, const blender *b, const int64_t *index,
                       const dia_tile_client *client, dia_error *error) {
    const dia_tile_output *output = &self->outputs[request];
    dia_tensor values = *dia_session_output(self->session, output->index), expected = output->like;
    for (int axis = 0; axis < self->rank; axis++)
        expected.shape[output->laid[axis].axis] = output->count[axis];
    if (values.rank == DIA_FREE || !dia_same_shape(&values, &expected))
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" does not follow the input's size: expected shape %s",
                        self->names[request], dia_shape_of(&expected).text);
    if (b->weights)
        values = blend(self, output, b, index, &values);
    int64_t start[DIA_TILE_AXES] = {0};
    for (int axis = 0; axis < self->rank; axis++) {
        const dia_windowing *w = &self->windows[axis];
        const dia_axis_mapping *mapping = &output->laid[axis];
        int64_t origin = origin_of(w, mapping, index[axis]), cut = b->weights ? 0 : output->cut[axis];
        int64_t first = output->first[axis], begin = dia_max(index[axis] ? origin + cut : 0, first);
        int64_t end = first + output->size[axis];
        if (index[axis] + 1 < w->count)
            end = dia_min(end, origin_of(w, mapping, index[axis] + 1) + cut);
        if (end <= begin)
            return DIA_OK;
        dia_narrow(&values, mapping->axis, begin - origin, end - begin, 1);
        start[axis] = begin - first;
    }
    return client->take(client->user, request, start, &values, error);
}

static dia_status run_windows(dia_tiler *self, const dia_tile_client *client, dia_arena *arena, dia_error *error) {
    size_t lanes = (size_t)dia_max(client->lanes, 1), outputs = self->output_count;
    blender *blenders = dia_arena_alloc(arena, lanes, outputs * sizeof *blenders);
    for (size_t i = 0; blenders && i < lanes * outputs; i++) {
        const dia_tile_output *output = &self->outputs[i % outputs];
        if (blends(self, output) && !start_blending(self, output, arena, &blenders[i]))
            blenders = NULL;
    }
    if (!blenders)
        return dia_fail_memory(error);
    int64_t index[DIA_TILE_AXES] = {0}, counts[DIA_TILE_AXES] = {0}, start[DIA_TILE_AXES], size[DIA_TILE_AXES];
    do {
        for (int axis = 0; axis < self->rank; axis++) {
            const dia_windowing *w = &self->windows[axis];
            start[axis] = dia_min(index[axis] * w->step, w->extent - w->window) - w->before;
            size[axis] = w->window;
            counts[axis] = w->count;
        }
        for (size_t lane = 0; lane < lanes; lane++) {
            self->lane = (int64_t)lane;
            DIA_TRY(client->show(client->user, start, size, error));
            DIA_TRY(dia_session_run(self->session, error));
            for (size_t i = 0; i < outputs; i++)
                DIA_TRY(join(self, i, &blenders[lane * outputs + i], index, client, error));
            self->runs_done++;
        }
    } while (dia_next_index(index, counts, (int)dia_min(self->rank, DIA_TILE_AXES)));
    return DIA_OK;
}

dia_status dia_tiler_run(dia_tiler *self, const dia_tile_client *client, dia_error *error) {
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    dia_status status = run_windows(self, client, &arena, error);
    dia_arena_clear(&arena);
    return status;
}
