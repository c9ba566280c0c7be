#include "ops/operands.h"

dia_status dia_check_single(const dia_call *call, int input) {
    const dia_tensor *tensor = dia_call_input(call, input);
    if (tensor && dia_tensor_count(tensor) != 1)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected a single value",
                        dia_input_name(call, input), dia_shape_of(tensor).text);
    return DIA_OK;
}

dia_status dia_read_list(const dia_node *node, int input, int limit, dia_list *list, dia_error *error) {
    const dia_tensor *tensor = dia_node_input(node, input);
    *list = (dia_list){0};
    if (!tensor)
        return DIA_OK;
    if (tensor->dtype != DIA_I64 && tensor->dtype != DIA_I32)
        return dia_fail(error, DIA_ERROR_TYPE, "input \"%s\" has type %s, expected int64", node->inputs[input]->name,
                        dia_dtype_name(tensor->dtype));
    if (tensor->rank > 1 || dia_tensor_count(tensor) > limit)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected a list of at most %d integers",
                        node->inputs[input]->name, dia_shape_of(tensor).text, limit);
    list->count = (int)dia_tensor_count(tensor);
    for (int i = 0; i < list->count; i++)
        list->items[i] = dia_get_int(tensor, i);
    return DIA_OK;
}

dia_status dia_read_exactly(const dia_node *node, int input, int count, dia_list *list, dia_error *error) {
    const dia_tensor *tensor = dia_node_input(node, input);
    if (tensor && dia_tensor_count(tensor) != count)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected [%d]", node->inputs[input]->name,
                        dia_shape_of(tensor).text, count);
    return dia_read_list(node, input, count, list, error);
}

dia_status dia_read_axes(const dia_node *node, int input, int rank, int absent, dia_list *axes, dia_error *error) {
    DIA_TRY(dia_read_list(node, input, DIA_MAX_RANK, axes, error));
    for (; !dia_node_input(node, input) && axes->count < absent; axes->count++)
        axes->items[axes->count] = axes->count;
    unsigned seen = 0;
    for (int i = 0, axis = 0; i < axes->count; i++) {
        DIA_TRY(dia_check_axis(axes->items[i], rank, &axis, error));
        if (seen >> axis & 1)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "axis %d is named twice", axis);
        seen |= 1U << axis;
        axes->items[i] = axis;
    }
    return DIA_OK;
}
