/* Operators that keep the elements in their order. */

#include "ops/operands.h"

static int64_t same_view(const dia_node *node, int index, dia_tensor *view) {
    (void)node, (void)index, (void)view;
    return 0;
}

static dia_status infer_reshape(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_list asked;
    DIA_TRY(dia_read_list(call->node, 1, DIA_MAX_RANK, &asked, call->error));
    bool copies_zeros = !dia_int_attribute(call->node, "allowzero", 0), is_valid = true;
    int64_t shape[DIA_MAX_RANK], known = 1, count = dia_tensor_count(x);
    int free_axis = -1;
    for (int axis = 0; axis < asked.count; axis++) {
        shape[axis] = asked.items[axis];
        if (!shape[axis] && copies_zeros)
            shape[axis] = axis < x->rank ? x->shape[axis] : -2;
        if (shape[axis] == -1 && free_axis < 0)
            free_axis = axis;
        else if (shape[axis] < 0)
            is_valid = false;
        else
            known = dia_saturating_mul(known, shape[axis]);
    }
    if (!is_valid || (free_axis < 0 ? known != count : !known || count % known))
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" of shape %s cannot take shape %s",
                        dia_input_name(call, 0), dia_shape_of(x).text, dia_list_text(asked.items, asked.count).text);
    if (free_axis >= 0)
        shape[free_axis] = count / known;
    return dia_set_output(call, 0, x->dtype, asked.count, shape);
}

static dia_status infer_flatten(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    int64_t given = dia_int_attribute(call->node, "axis", 1);
    int axis = x->rank;
    if (given != x->rank)
        DIA_TRY(dia_check_axis(given, x->rank, &axis, call->error));
    int64_t shape[] = {dia_shape_product(x, 0, axis), dia_shape_product(x, axis, x->rank)};
    return dia_set_output(call, 0, x->dtype, 2, shape);
}

static bool lists(const dia_list *list, int item) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == item)
            return true;
    return false;
}

static dia_status infer_squeeze(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_list axes, shape = {0};
    DIA_TRY(dia_read_axes(call->node, 1, x->rank, 0, &axes, call->error));
    for (int axis = 0; axis < x->rank; axis++) {
        if (dia_call_input(call, 1) ? !lists(&axes, axis) : x->shape[axis] != 1)
            shape.items[shape.count++] = x->shape[axis];
        else if (x->shape[axis] != 1)
            return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected size 1 on axis %d",
                            dia_input_name(call, 0), dia_shape_of(x).text, axis);
    }
    return dia_set_output(call, 0, x->dtype, shape.count, shape.items);
}

static dia_status infer_unsqueeze(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_list axes, shape = {0};
    DIA_TRY(dia_read_list(call->node, 1, DIA_MAX_RANK, &axes, call->error));
    int rank = x->rank + axes.count;
    DIA_TRY(dia_read_axes(call->node, 1, rank, 0, &axes, call->error));
    for (int axis = 0, own = 0; axis < rank; axis++)
        shape.items[axis] = lists(&axes, axis) ? 1 : x->shape[own++];
    return dia_set_output(call, 0, x->dtype, rank, shape.items);
}

/* An axis follows one that starts at the same place in the order of the elements, if one size divides the other. */
static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    const dia_tensor *x = dia_node_input(node, input), *y = dia_node_output(node, output);
    if (dia_same_shape(x, y)) {
        dia_keep_axes(rules, (1U << y->rank) - 1);
        return;
    }
    for (int axis = 0; axis < y->rank; axis++)
        for (int own = 0; own < x->rank && rules[axis].axis == DIA_NO_AXIS; own++) {
            int64_t in = x->shape[own], out = y->shape[axis], more = dia_max(in, out), fewer = dia_min(in, out);
            if (dia_shape_product(x, 0, own) == dia_shape_product(y, 0, axis) &&
                (fewer > 1 ? more % fewer == 0 : more == 1))
                rules[axis] = dia_in_runs(own, more / fewer, out > in);
        }
}

#define RESHAPING(name, min_inputs, max_inputs, attributes, trait, infer_rule)                                         \
    {                                                                                                                  \
        name, min_inputs, max_inputs, 1, attributes,                                                                   \
            .shape_inputs = 2, .flags = DIA_ONLY_MOVES | (trait), .infer = (infer_rule), .view = same_view,            \
            .gradient = DIA_IF_TRAINING(dia_reshape_gradient), .axes = axis_rules                                      \
    }

const dia_operator dia_op_identity = RESHAPING("Identity", 1, 1, "", DIA_COPIES, dia_infer_same);
const dia_operator dia_op_detach = RESHAPING("Detach", 1, 1, "", DIA_STOPS_GRADIENT, dia_infer_same);
const dia_operator dia_op_reshape = RESHAPING("Reshape", 2, 2, "allowzero:i", DIA_RESHAPES, infer_reshape);
const dia_operator dia_op_flatten = RESHAPING("Flatten", 1, 1, "axis:i", DIA_RESHAPES, infer_flatten);
const dia_operator dia_op_squeeze = RESHAPING("Squeeze", 1, 2, "", DIA_RESHAPES, infer_squeeze);
const dia_operator dia_op_unsqueeze = RESHAPING("Unsqueeze", 2, 2, "", DIA_RESHAPES, infer_unsqueeze);
