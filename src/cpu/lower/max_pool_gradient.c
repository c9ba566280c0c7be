/* Each task owns a band of dx's slices along the slowest spatial axis, and runs all the windows that
 * reach it. So an element gets its parts in the order of the windows, however the bands are cut. */

#include "cpu/lower/lowerings.h"
#include "cpu/sweep.h"
#include "ops/pooling.h"

enum { DY, X, START, DX, VIEWS };
enum { LAST = DIA_WINDOW_AXES - 1, MOST_TAPS = 1 << 20 };

typedef struct routing {
    dia_window window;
    dia_tensor views[VIEWS]; /* as volumes; dx begins as a copy of START */
    int axis;                /* of the window, along which bands are cut */
    int64_t most_taps;
} routing;

typedef struct band {
    int64_t sample, begin, end;
} band;

static float *address_of(const dia_cpu_task *task, int view, int64_t sample, const int64_t *position) {
    const dia_tensor *t = &((const routing *)task->params)->views[view];
    return (float *)task->data[view] + sample * t->strides[0] +
           dia_offset_of(position, t->strides + 2, DIA_WINDOW_AXES);
}

static void begin_slices(const dia_cpu_task *task, int64_t sample, int64_t begin, int64_t end) {
    const routing *r = task->params;
    int64_t position[DIA_WINDOW_AXES] = {0};
    position[r->axis] = begin;
    dia_tensor parts[] = {r->views[START], r->views[DX]};
    for (int i = 0; i < 2 && begin < end; i++) {
        parts[i].data = address_of(task, START + i, sample, position);
        parts[i].shape[0] = 1;
        parts[i].shape[2 + r->axis] = end - begin;
    }
    if (begin < end)
        dia_copy_floats(task->kernels, &parts[1], &parts[0]);
}

/* Runs the windows from `out` on along the last axis that have its shape, and returns their number. */
static int64_t route_run(const dia_cpu_task *task, const band *b, const int64_t *out) {
    const routing *r = task->params;
    const dia_window *w = &r->window;
    int64_t first[DIA_WINDOW_AXES], counts[DIA_WINDOW_AXES], tap[DIA_WINDOW_AXES] = {0};
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        dia_pooling_span span = dia_pooling_span_of(w, axis, out[axis]);
        first[axis] = span.first;
        counts[axis] = span.count;
    }
    int64_t room = w->in[LAST] - 1 - first[LAST] - (counts[LAST] - 1) * w->dilation[LAST];
    int64_t windows =
        counts[LAST] == w->kernel[LAST] ? dia_min(room / w->stride[LAST] + 1, w->out[LAST] - out[LAST]) : 1;
    int64_t *x_taps = task->scratch, *dx_taps = x_taps + r->most_taps;
    int taps = (int)dia_volume(counts);
    for (int t = 0; t < taps; t++, dia_next_index(tap, counts, DIA_WINDOW_AXES)) {
        const int64_t shift[] = {tap[0] * w->dilation[0], tap[1] * w->dilation[1], tap[2] * w->dilation[2]};
        int64_t slice = first[r->axis] + shift[r->axis];
        x_taps[t] = dia_offset_of(shift, r->views[X].strides + 2, DIA_WINDOW_AXES);
        dx_taps[t] =
            slice >= b->begin && slice < b->end ? dia_offset_of(shift, r->views[DX].strides + 2, DIA_WINDOW_AXES) : -1;
    }
    int64_t stride = windows > 1 ? w->stride[LAST] : 0;
    dia_maxima_run run = {address_of(task, DX, b->sample, first),
                          address_of(task, X, b->sample, first),
                          address_of(task, DY, b->sample, out),
                          windows,
                          r->views[X].shape[1],
                          stride * r->views[X].strides[2 + LAST],
                          stride * r->views[DX].strides[2 + LAST],
                          r->views[DY].strides[2 + LAST],
                          x_taps,
                          dx_taps,
                          taps};
    if (taps)
        task->kernels->route_maxima(&run);
    return windows;
}

/* Slices are begun only as windows reach them, so that they are still in the cache. */
static void route_band(const dia_cpu_task *task, const band *b) {
    const routing *r = task->params;
    const dia_window *w = &r->window;
    int axis = r->axis;
    int64_t stride = w->stride[axis], pad = w->pad_begin[axis], reach = (w->kernel[axis] - 1) * w->dilation[axis];
    int64_t begun = b->begin, out[DIA_WINDOW_AXES] = {0},
            end = dia_min(dia_ceil_div(b->end + pad, stride), w->out[axis]);
    for (int64_t row = dia_max(dia_ceil_div(b->begin + pad - reach, stride), 0); row < end; row++) {
        int64_t reached = dia_clamp(row * stride - pad + reach + 1, begun, b->end);
        begin_slices(task, b->sample, begun, reached);
        begun = reached;
        for (int64_t line = 0; line < (axis ? 1 : w->out[1]); line++) {
            out[1] = line;
            out[axis] = row;
            for (out[LAST] = 0; out[LAST] < w->out[LAST];)
                out[LAST] += route_run(task, b, out);
        }
    }
    begin_slices(task, b->sample, begun, b->end);
}

/* Bands are cut at multiples of the stride, where windows that do not overlap are not shared. */
static int64_t cuts_of(const routing *r) {
    return dia_ceil_div(r->window.in[r->axis], r->window.stride[r->axis]);
}

static dia_status route(const dia_cpu_task *task) {
    const routing *r = task->params;
    int64_t cuts = cuts_of(r), total = r->views[X].shape[0] * cuts, stride = r->window.stride[r->axis];
    for (int64_t at = dia_task_begin(task, total), end = dia_task_end(task, total), count; at < end; at += count) {
        count = dia_min(cuts - at % cuts, end - at);
        route_band(
            task, &(band){at / cuts, at % cuts * stride, dia_min((at % cuts + count) * stride, r->window.in[r->axis])});
    }
    return DIA_OK;
}

static dia_cpu_view with_channels_adjacent(dia_lowering *lowering, const dia_value *value) {
    dia_cpu_view view = dia_lower_input(lowering, value);
    bool fits = view.tensor.strides[1] == 1 || view.tensor.shape[1] == 1;
    return fits ? view : dia_lower_dense_input(lowering, value, dia_channels_last(view.tensor.rank));
}

/* Zero, or the gradient from a skip connection where that is all that is fused. */
static dia_cpu_view start_of(dia_lowering *lowering, const dia_node *node) {
    const dia_chain *fused = node->fusion ? &node->fusion->chain : NULL;
    dia_chain chain;
    dia_cpu_view operands[DIA_MAX_OPERANDS];
    bool only_adds =
        fused && fused->link_count == 1 && fused->operand_count == 2 && fused->links[0].function == DIA_FN_ADD;
    return only_adds && dia_lower_take_fusion(lowering, &chain, operands) ? operands[1] : dia_lower_scalar(lowering, 0);
}

bool dia_lower_max_pool_gradient(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *dx = dia_node_output(node, 0);
    routing r = {dia_pooling_window_of(node->forward), .most_taps = 1};
    r.axis = r.window.rank == DIA_WINDOW_AXES ? 0 : 1;
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++)
        r.most_taps *= dia_min(r.window.kernel[axis], r.window.in[axis]);
    if (dx->dtype != DIA_F32 || r.most_taps > MOST_TAPS)
        return false;
    dia_cpu_view views[VIEWS];
    views[DY] = with_channels_adjacent(lowering, node->inputs[DY]);
    views[X] = with_channels_adjacent(lowering, node->inputs[X]);
    views[START] = start_of(lowering, node);
    views[START].tensor = dia_broadcast(&views[START].tensor, dx);
    views[DX] = dia_lower_output(lowering, node->outputs[0], dia_channels_last(dx->rank));
    for (int i = 0; i < VIEWS; i++)
        r.views[i] = dia_as_volume(&views[i].tensor);
    double cycles =
        0.3 * (double)dia_tensor_count(dx) + 0.3 * (double)r.most_taps * (double)dia_tensor_count(&r.views[DY]);
    dia_lower_step(lowering, &(dia_step_request){"max pool gradient", route, &r, sizeof r, views, DX, 1,
                                                 dia_lower_task_count(lowering, cycles, dx->shape[0] * cuts_of(&r)),
                                                 2 * r.most_taps * (int64_t)sizeof(int64_t)});
    return true;
}
