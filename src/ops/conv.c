#include "ops/conv.h"

#include "ops/checks.h"

static dia_status read_gradient_shape(const dia_node *node, dia_conv_shape *shape, dia_error *error) {
    const dia_tensor *x = dia_node_input(node, 0), *dy = dia_node_input(node, 1);
    int64_t groups = dia_int_attribute(node, "group", 1);
    if (groups < 1 || x->rank < 3 || x->rank != dy->rank || x->shape[0] != dy->shape[0] || x->shape[1] % groups || dy->shape[1] % groups)
        return dia_fail(error, DIA_ERROR_SHAPE, "shapes %s and %s are not those of a convolution with %" PRId64 " groups",
                        dia_shape_of(x).text, dia_shape_of(dy).text, groups);
    *shape = (dia_conv_shape){.batch = x->shape[0], groups, x->shape[1] / groups, dy->shape[1] / groups};
    DIA_TRY(dia_window_of(node, NULL, false, &shape->window, error));
    for (int axis = 2; axis < dy->rank; axis++)
        shape->window.out[axis + DIA_WINDOW_AXES - dy->rank] = dy->shape[axis];
    return DIA_OK;
}

static dia_status read_shape(const dia_node *node, dia_conv_shape *shape, dia_error *error) {
    if (node->op == &dia_op_conv_weight_gradient)
        return read_gradient_shape(node, shape, error);
    const dia_tensor *x = dia_node_input(node, 0), *w = dia_node_input(node, 1);
    bool is_transposed = node->op == &dia_op_conv_transpose;
    int64_t groups = dia_int_attribute(node, "group", 1), channels = x->shape[1];
    if (groups < 1 || channels % groups)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "groups (%" PRId64 ") must divide the %" PRId64 " channels of \"%s\" of shape %s", groups,
                        channels, node->inputs[0]->name, dia_shape_of(x).text);
    if (!is_transposed && w->shape[0] % groups)
        return dia_fail(error, DIA_ERROR_SHAPE, "groups (%" PRId64 ") must divide the %" PRId64 " output channels",
                        groups, w->shape[0]);
    *shape = (dia_conv_shape){.batch = x->shape[0], .groups = groups, .inputs = channels / groups};
    shape->outputs = is_transposed ? w->shape[1] : w->shape[0] / groups;
    return dia_window_of(node, w->shape + 2, is_transposed, &shape->window, error);
}

dia_conv_shape dia_conv_shape_of(const dia_node *node) {
    dia_conv_shape shape = {0};
    read_shape(node, &shape, NULL);
    return shape;
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_type(call, 1, x->dtype));
    DIA_TRY(dia_check_type(call, 2, x->dtype));
    DIA_TRY(dia_check_rank(call, 0, 3, DIA_WINDOW_AXES + 2));
    if (call->inputs[1].rank != x->rank)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "input \"%s\" has shape %s, expected rank %d for \"%s\" of shape %s", dia_input_name(call, 1),
                        dia_shape_of(&call->inputs[1]).text, x->rank, dia_input_name(call, 0), dia_shape_of(x).text);
    dia_conv_shape shape;
    DIA_TRY(read_shape(call->node, &shape, call->error));
    dia_tensor weight = call->inputs[1];
    if (shape.window.is_transposed)
        weight.shape[0] = x->shape[1];
    else
        weight.shape[1] = shape.inputs;
    int64_t channels = dia_saturating_mul(shape.groups, shape.outputs);
    DIA_TRY(dia_check_shape(call, 1, weight.rank, weight.shape));
    DIA_TRY(dia_check_shape(call, 2, 1, &channels));
    return dia_set_window_output(call, 0, x->dtype, channels, &shape.window);
}

/* The input position that `tap` joins to `out`, as an offset in a channel, or -1. */
static int64_t source_of(const dia_window *w, const int64_t *out, const int64_t *tap) {
    int64_t offset = 0;
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        int64_t shift = tap[axis] * w->dilation[axis] - w->pad_begin[axis], stride = w->stride[axis];
        int64_t in = w->is_transposed ? (out[axis] - shift) / stride : out[axis] * stride + shift;
        if (in < 0 || in >= w->in[axis] || (w->is_transposed && in * stride + shift != out[axis]))
            return -1;
        offset = offset * w->in[axis] + in;
    }
    return offset;
}

static double sum_at(const dia_call *call, const dia_conv_shape *s, int64_t sample, int64_t channel,
                     const int64_t *out) {
    const dia_window *w = &s->window;
    int64_t taps = dia_volume(w->kernel), plane = dia_volume(w->in), group = channel / s->outputs;
    int64_t x_start = (sample * s->groups + group) * s->inputs * plane;
    int64_t w_start = (w->is_transposed ? group * s->inputs * s->outputs + channel % s->outputs : channel * s->inputs);
    int64_t w_step = w->is_transposed ? s->outputs : 1, tap[DIA_WINDOW_AXES] = {0};
    double sum = dia_call_input(call, 2) ? dia_get_real(&call->inputs[2], channel) : 0;
    for (int64_t t = 0; t < taps; t++, dia_next_index(tap, w->kernel, DIA_WINDOW_AXES)) {
        int64_t source = source_of(w, out, tap);
        for (int64_t i = 0; source >= 0 && i < s->inputs; i++)
            sum += dia_get_real(&call->inputs[0], x_start + i * plane + source) *
                   dia_get_real(&call->inputs[1], (w_start + i * w_step) * taps + t);
    }
    return sum;
}

static dia_status reference(const dia_call *call) {
    dia_conv_shape shape = dia_conv_shape_of(call->node);
    dia_tensor y = dia_as_volume(&call->outputs[0]);
    int64_t index[DIA_MAX_RANK] = {0}, flat = 0;
    do
        dia_set_real(&y, flat++, sum_at(call, &shape, index[0], index[1], index + 2));
    while (dia_next_index(index, y.shape, y.rank));
    return DIA_OK;
}

static dia_status infer_weight_gradient(const dia_call *call) {
    dia_conv_shape s;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_type(call, 1, call->inputs[0].dtype));
    DIA_TRY(read_gradient_shape(call->node, &s, call->error));
    int64_t shape[DIA_MAX_RANK] = {s.groups * s.outputs, s.inputs};
    for (int i = 0; i < s.window.rank; i++)
        shape[i + 2] = s.window.kernel[i + DIA_WINDOW_AXES - s.window.rank];
    return dia_set_output(call, 0, call->inputs[0].dtype, s.window.rank + 2, shape);
}

static dia_status weight_gradient(const dia_call *call) {
    dia_conv_shape s = dia_conv_shape_of(call->node);
    dia_tensor dw = dia_as_volume(&call->outputs[0]);
    int64_t index[DIA_MAX_RANK] = {0}, flat = 0, plane = dia_volume(s.window.in), positions = dia_volume(s.window.out);
    do {
        int64_t input = index[0] / s.outputs * s.inputs + index[1], out[DIA_WINDOW_AXES] = {0};
        double sum = 0;
        for (int64_t p = 0; p < positions; p++, dia_next_index(out, s.window.out, DIA_WINDOW_AXES)) {
            int64_t source = source_of(&s.window, out, index + 2);
            for (int64_t n = 0; source >= 0 && n < s.batch; n++)
                sum += dia_get_real(&call->inputs[0], (n * s.groups * s.inputs + input) * plane + source) *
                       dia_get_real(&call->inputs[1], (n * s.groups * s.outputs + index[0]) * positions + p);
        }
        dia_set_real(&dw, flat++, sum);
    } while (dia_next_index(index, dw.shape, dw.rank));
    return DIA_OK;
}

static double flops(const dia_node *node) {
    dia_conv_shape s = dia_conv_shape_of(node);
    int64_t positions = dia_volume(s.window.is_transposed ? s.window.in : s.window.out);
    return 2.0 * (double)s.batch * (double)positions * (double)(s.groups * s.inputs * s.outputs * dia_volume(s.window.kernel));
}

const dia_operator dia_op_conv = {
    "Conv",
    2,
    3,
    1,
    DIA_WINDOW_ATTRIBUTES " group:i",
    .flags = DIA_TAKES_CHAIN,
    .infer = infer,
    .reference = reference,
    .flops = flops,
    .gradient = dia_conv_gradient,
};

const dia_operator dia_op_conv_transpose = {
    "ConvTranspose",
    2,
    3,
    1,
    DIA_WINDOW_ATTRIBUTES " group:i output_padding:I output_shape:I",
    .flags = DIA_TAKES_CHAIN,
    .infer = infer,
    .reference = reference,
    .flops = flops,
    .gradient = dia_conv_transpose_gradient,
};

const dia_operator dia_op_conv_weight_gradient = {
    "ConvWeightGradient", 2, 2, 1, DIA_WINDOW_ATTRIBUTES " group:i",
    .infer = infer_weight_gradient, .reference = weight_gradient, .flops = flops,
};
