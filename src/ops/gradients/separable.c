#include "ops/gradients/separable.h"

#include "ops/checks.h"
#include "ops/pooling.h"

#include <string.h>

dia_separable dia_separable_of(const dia_node *node) {
    dia_separable s = {node};
    if (node->op->window) {
        s.kind = DIA_SEPARABLE_POOLING;
        s.window = node->op->window(node);
    } else if (node->op->view) {
        s.kind = DIA_SEPARABLE_SLICE;
        dia_find_axis_rules(node, 0, 0, s.slices);
    } else if (node->op->flags & DIA_PADS) {
        s.kind = DIA_SEPARABLE_PAD;
        s.padding = dia_padding_of(node);
    } else {
        s.kind = DIA_SEPARABLE_RESIZE;
        s.resize = dia_resize_of(node);
    }
    return s;
}

static int window_axis(const dia_separable *s, int axis) {
    return axis - 2 + DIA_WINDOW_AXES - s->window.rank;
}

bool dia_separable_keeps_axis(const dia_separable *s, int axis) {
    if (s->kind == DIA_SEPARABLE_RESIZE)
        return dia_resize_keeps_axis(&s->resize, axis);
    if (s->kind == DIA_SEPARABLE_POOLING)
        return axis < 2;
    int64_t size = dia_node_input(s->node, 0)->shape[axis];
    return dia_node_output(s->node, 0)->shape[axis] == size &&
           (s->kind == DIA_SEPARABLE_PAD ? s->padding.axes[axis].kept == size : s->slices[axis].stride == 1);
}

int64_t dia_separable_max_taps(const dia_separable *s, int axis) {
    if (s->kind == DIA_SEPARABLE_RESIZE)
        return dia_resize_max_taps(&s->resize, axis);
    if (s->kind != DIA_SEPARABLE_POOLING || axis < 2)
        return 1;
    return dia_min(s->window.kernel[window_axis(s, axis)], s->window.in[window_axis(s, axis)]);
}

static dia_tap_span pooling_taps(const dia_separable *s, int axis, int64_t out, double *weights) {
    dia_pooling_span span = dia_pooling_span_of(&s->window, axis, out);
    int64_t divisor = dia_int_attribute(s->node, "count_include_pad", 0) ? span.padded_count : span.count;
    for (int64_t t = 0; t < span.count; t++)
        weights[t] = 1 / (double)divisor;
    return (dia_tap_span){span.first, s->window.dilation[axis], span.count};
}

dia_tap_span dia_separable_taps(const dia_separable *s, int axis, int64_t out, double *weights) {
    dia_tap_span span = {out, 1, 1};
    weights[0] = 1;
    if (dia_separable_keeps_axis(s, axis))
        return span;
    if (s->kind == DIA_SEPARABLE_POOLING)
        return pooling_taps(s, window_axis(s, axis), out, weights);
    if (s->kind == DIA_SEPARABLE_RESIZE)
        span.count = dia_resize_taps(&s->resize, axis, out, &span.first, weights);
    else if (s->kind == DIA_SEPARABLE_PAD)
        span.first = dia_pad_source(&s->padding, axis, out);
    else
        span.first = s->slices[axis].offset + out * s->slices[axis].stride;
    return span;
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = dia_node_input(call->node->forward, 0);
    return dia_set_output(call, 0, call->inputs[0].dtype, x->rank, x->shape);
}

static int64_t scratch(const dia_node *node) {
    dia_separable s = dia_separable_of(node->forward);
    int64_t taps = 0;
    for (int axis = 0; axis < dia_node_input(node, 0)->rank; axis++)
        taps += dia_separable_max_taps(&s, axis);
    return taps * (int64_t)sizeof(double);
}

/* Adds `share` to the inputs of the output at `index`, through the axes from `axis` on. */
static void scatter(const dia_separable *s, const dia_tensor *dx, const int64_t *index, int axis, int64_t offset,
                    double share, double *weights) {
    if (axis == dx->rank) {
        dia_set_real(dx, offset, dia_get_real(dx, offset) + share);
        return;
    }
    dia_tap_span span = dia_separable_taps(s, axis, index[axis], weights);
    for (int64_t t = 0; t < span.count; t++)
        if (weights[t] != 0)
            scatter(s, dx, index, axis + 1, offset + (span.first + t * span.step) * dx->strides[axis],
                    share * weights[t], weights + span.count);
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *dy = &call->inputs[0], *dx = &call->outputs[0];
    dia_separable s = dia_separable_of(call->node->forward);
    int64_t index[DIA_MAX_RANK] = {0}, flat = 0;
    memset(dx->data, 0, dia_tensor_bytes(dx));
    do
        scatter(&s, dx, index, 0, 0, dia_get_real(dy, flat++), call->scratch);
    while (dia_next_index(index, dy->shape, dy->rank));
    return DIA_OK;
}

const dia_operator dia_op_separable_gradient = {
    "SeparableGradient", 1, 1, 1, .infer = infer, .reference = reference, .scratch = scratch,
};
