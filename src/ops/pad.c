#include "ops/pad.h"

#include "ops/elementwise.h"

static dia_status read_padding(const dia_node *node, dia_padding *padding, dia_error *error) {
    const dia_tensor *x = dia_node_input(node, 0);
    dia_list axes, pads;
    int mode = 0;
    DIA_TRY(dia_check_word(node, "mode", "constant reflect edge wrap", &mode, error));
    DIA_TRY(dia_read_axes(node, 3, x->rank, x->rank, &axes, error));
    DIA_TRY(dia_read_exactly(node, 1, 2 * axes.count, &pads, error));
    padding->mode = (dia_pad_mode)mode;
    for (int axis = 0; axis < x->rank; axis++)
        padding->axes[axis] = (dia_pad_axis){.kept = x->shape[axis], .size = x->shape[axis]};
    for (int i = 0; i < axes.count; i++) {
        int64_t begin = pads.items[i], end = pads.items[axes.count + i], axis = axes.items[i], size = x->shape[axis];
        if (dia_min(begin, end) < -DIA_MAX_BYTES || dia_max(begin, end) > DIA_MAX_BYTES || size + begin + end < 0)
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "pads %" PRId64 " and %" PRId64 " are out of range for axis %" PRId64 " of shape %s", begin,
                            end, axis, dia_shape_of(x).text);
        int64_t kept = dia_max(size + dia_min(begin, 0) + dia_min(end, 0), 0);
        padding->axes[axis] = (dia_pad_axis){dia_max(-begin, 0), kept, dia_max(begin, 0), size + begin + end};
        if (!kept && size + begin + end && mode != DIA_PAD_CONSTANT)
            return dia_fail(error, DIA_ERROR_SHAPE, "nothing is left on axis %" PRId64 " of shape %s to pad with", axis,
                            dia_shape_of(x).text);
    }
    return DIA_OK;
}

dia_padding dia_padding_of(const dia_node *node) {
    dia_padding padding = {0};
    read_padding(node, &padding, NULL);
    return padding;
}

int64_t dia_pad_source(const dia_padding *padding, int axis, int64_t position) {
    const dia_pad_axis *a = &padding->axes[axis];
    int64_t at = position - a->before;
    if (at >= 0 && at < a->kept)
        return a->first + at;
    if (padding->mode == DIA_PAD_CONSTANT)
        return -1;
    if (padding->mode == DIA_PAD_EDGE || a->kept == 1)
        return a->first + dia_clamp(at, 0, a->kept - 1);
    int64_t period = padding->mode == DIA_PAD_WRAP ? a->kept : 2 * (a->kept - 1);
    at -= dia_floor_div(at, period) * period;
    return a->first + (at < a->kept ? at : period - at);
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_padding padding;
    DIA_TRY(dia_check_type(call, 2, x->dtype));
    DIA_TRY(dia_check_single(call, 2));
    DIA_TRY(read_padding(call->node, &padding, call->error));
    int64_t shape[DIA_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        shape[axis] = padding.axes[axis].size;
    return dia_set_output(call, 0, x->dtype, x->rank, shape);
}

static dia_status pad_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    const dia_tensor *x = &call->inputs[0], *y = &call->outputs[0], *constant = dia_call_input(call, 2);
    int64_t offset = 0;
    for (int axis = 0; axis < x->rank && offset >= 0; axis++) {
        int64_t source = dia_pad_source(context, axis, index[axis]);
        offset = source < 0 ? -1 : offset + source * x->strides[axis];
    }
    if (offset >= 0)
        dia_move(y, flat, x, offset, 1);
    else if (constant)
        dia_move(y, flat, constant, 0, 1);
    else
        dia_set_int(y, flat, 0);
    return DIA_OK;
}

static dia_status reference(const dia_call *call) {
    dia_padding padding = dia_padding_of(call->node);
    return dia_each_element(call, pad_element, &padding);
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    static const dia_edge EDGES[DIA_PAD_WRAP + 1] = {
        [DIA_PAD_REFLECT] = DIA_EDGE_MIRRORS, [DIA_PAD_EDGE] = DIA_EDGE_REPEATS};
    dia_padding padding = dia_padding_of(node);
    for (int axis = 0; !input && axis < dia_node_output(node, output)->rank; axis++) {
        const dia_pad_axis *a = &padding.axes[axis];
        int64_t added = dia_max(a->before, a->size - a->kept - a->before);
        bool reaches_other_end =
            padding.mode == DIA_PAD_WRAP ? added : padding.mode == DIA_PAD_REFLECT && added >= a->kept;
        if (!reaches_other_end)
            rules[axis] = (dia_axis_rule){axis, 1, a->first - a->before, 1, .edge = EDGES[padding.mode]};
    }
}

const dia_operator dia_op_pad = {
    "Pad",
    2,
    4,
    1,
    "mode:s",
    .shape_inputs = 0xA,
    .flags = DIA_ONLY_MOVES | DIA_PADS | DIA_RUNS_IN_BANDS | DIA_BLENDS | DIA_KEEPS_CHANNELS,
    .infer = infer,
    .reference = reference,
    .gradient = DIA_IF_TRAINING(dia_pad_gradient),
    .axes = axis_rules,
};
