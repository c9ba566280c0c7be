/* Operators that cut along axes, and join again. */

#include "ops/elementwise.h"

static int64_t narrow_to_slice(dia_tensor *view, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = view->shape[axis], back = step < 0;
    start = dia_clamp(start < 0 ? start + size : start, 0, size - back);
    end = dia_clamp(end < 0 ? end + size : end, -back, size - back);
    step = dia_clamp(step, -size - 1, size + 1);
    int64_t count = dia_max(dia_ceil_div(back ? start - end : end - start, dia_max(dia_abs(step), 1)), 0);
    return dia_narrow_shape(view, axis, start, count, step);
}

static dia_status apply_slice(const dia_node *node, dia_tensor *view, int64_t *moved, dia_error *error) {
    dia_list starts, ends, axes, steps;
    DIA_TRY(dia_read_list(node, 1, view->rank, &starts, error));
    DIA_TRY(dia_read_exactly(node, 2, starts.count, &ends, error));
    DIA_TRY(dia_read_exactly(node, 3, starts.count, &axes, error));
    DIA_TRY(dia_read_axes(node, 3, view->rank, starts.count, &axes, error));
    DIA_TRY(dia_read_exactly(node, 4, starts.count, &steps, error));
    for (int i = 0; i < starts.count; i++) {
        int64_t step = steps.count ? steps.items[i] : 1;
        if (!step)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "the step on axis %" PRId64 " must not be 0", axes.items[i]);
        *moved += narrow_to_slice(view, (int)axes.items[i], starts.items[i], ends.items[i], step);
    }
    return DIA_OK;
}

static dia_status infer_slice(const dia_call *call) {
    dia_tensor y = call->inputs[0];
    int64_t moved = 0;
    DIA_TRY(apply_slice(call->node, &y, &moved, call->error));
    return dia_set_output(call, 0, y.dtype, y.rank, y.shape);
}

static int64_t sliced(const dia_node *node, int index, dia_tensor *view) {
    (void)index;
    int64_t moved = 0;
    apply_slice(node, view, &moved, NULL);
    return moved;
}

static dia_status read_axis(const dia_node *node, int *axis, dia_error *error) {
    return dia_check_axis(dia_int_attribute(node, "axis", 0), dia_node_input(node, 0)->rank, axis, error);
}

static int64_t part_size(const dia_node *node, int64_t size, int index) {
    const dia_tensor *sizes = dia_node_input(node, 1);
    int64_t even = dia_ceil_div(size, node->output_count);
    return sizes ? dia_get_int(sizes, index) : dia_clamp(size - index * even, 0, even);
}

static dia_status infer_split(const dia_call *call) {
    const dia_node *node = call->node;
    dia_tensor y = call->inputs[0];
    int axis = 0;
    int64_t parts = node->output_count, asked = dia_int_attribute(node, "num_outputs", parts);
    DIA_TRY(read_axis(node, &axis, call->error));
    DIA_TRY(dia_check_integer(call, 1));
    DIA_TRY(dia_check_shape(call, 1, 1, &parts));
    if (asked != parts)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT,
                        "attribute \"num_outputs\" is %" PRId64 ", but the node has %d outputs", asked,
                        node->output_count);
    int64_t size = y.shape[axis], total = 0;
    for (int i = 0; i < node->output_count; i++) {
        y.shape[axis] = part_size(node, size, i);
        if (y.shape[axis] < 0)
            return dia_fail(call->error, DIA_ERROR_SHAPE, "part %d has the negative size %" PRId64, i, y.shape[axis]);
        total = dia_saturating_add(total, y.shape[axis]);
        DIA_TRY(dia_set_output(call, i, y.dtype, y.rank, y.shape));
    }
    if (total != size)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "the parts add up to %" PRId64 ", expected axis %d of \"%s\" of shape %s", total, axis,
                        dia_input_name(call, 0), dia_shape_of(&call->inputs[0]).text);
    return DIA_OK;
}

static int64_t split_part(const dia_node *node, int index, dia_tensor *view) {
    int axis = 0;
    read_axis(node, &axis, NULL);
    int64_t size = view->shape[axis], start = 0;
    if (!dia_node_input(node, 1))
        start = dia_min(index * part_size(node, size, 0), size);
    for (int i = 0; dia_node_input(node, 1) && i < index; i++)
        start += part_size(node, size, i);
    return dia_narrow_shape(view, axis, start, part_size(node, size, index), 1);
}

static dia_status infer_concat(const dia_call *call) {
    dia_tensor y = call->inputs[0];
    int axis = 0;
    if (!dia_find_attribute(call->node->attributes, "axis"))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"axis\" is required");
    DIA_TRY(read_axis(call->node, &axis, call->error));
    DIA_TRY(dia_check_same_types(call));
    int64_t total = 0;
    for (int i = 0; i < call->node->input_count; i++) {
        DIA_TRY(dia_check_rank(call, i, y.rank, y.rank));
        y.shape[axis] = call->inputs[i].shape[axis];
        DIA_TRY(dia_check_shape(call, i, y.rank, y.shape));
        total = dia_saturating_add(total, y.shape[axis]);
    }
    y.shape[axis] = total;
    return dia_set_output(call, 0, y.dtype, y.rank, y.shape);
}

static dia_status concat(const dia_call *call) {
    int axis = 0;
    DIA_TRY(read_axis(call->node, &axis, call->error));
    int64_t start = 0;
    for (int i = 0; i < call->node->input_count; i++) {
        dia_tensor part = call->outputs[0];
        dia_narrow(&part, axis, start, call->inputs[i].shape[axis], 1);
        dia_convert(&part, &call->inputs[i]);
        start += part.shape[axis];
    }
    return DIA_OK;
}

/* A part of the input starts somewhere on each axis, and takes steps along it. */
static void part_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    const dia_tensor *x = dia_node_input(node, input);
    dia_tensor part = *x;
    int64_t starts[DIA_MAX_RANK];
    dia_unravel(node->op->view(node, output, &part), x->shape, x->rank, starts);
    for (int axis = 0; axis < x->rank; axis++)
        rules[axis] = (dia_axis_rule){axis, part.strides[axis] / x->strides[axis], starts[axis], 1};
}

static void concat_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    int axis = 0;
    read_axis(node, &axis, NULL);
    dia_keep_axes(rules, (1U << dia_node_output(node, output)->rank) - 1);
    for (int i = 0; i < input; i++)
        rules[axis].offset -= dia_node_input(node, i)->shape[axis];
}

const dia_operator dia_op_slice = {
    "Slice",
    3,
    5,
    1,
    "",
    .shape_inputs = 0x1E,
    .flags = DIA_ONLY_MOVES | DIA_PADS | DIA_RUNS_IN_BANDS | DIA_BLENDS,
    .infer = infer_slice,
    .view = sliced,
    .gradient = DIA_IF_TRAINING(dia_slice_gradient),
    .axes = part_rules,
};

const dia_operator dia_op_split = {
    "Split",
    1,
    2,
    DIA_VARIADIC,
    "axis:i num_outputs:i",
    .shape_inputs = 2,
    .flags = DIA_ONLY_MOVES | DIA_BLENDS,
    .infer = infer_split,
    .view = split_part,
    .gradient = DIA_IF_TRAINING(dia_split_gradient),
    .axes = part_rules,
};

const dia_operator dia_op_concat = {
    "Concat",
    1,
    DIA_VARIADIC,
    1,
    "axis:i",
    .flags = DIA_ONLY_MOVES | DIA_JOINS | DIA_RUNS_IN_BANDS | DIA_BLENDS,
    .infer = infer_concat,
    .reference = concat,
    .gradient = DIA_IF_TRAINING(dia_concat_gradient),
    .axes = concat_rules,
};
