#include "ops/elementwise.h"

dia_status dia_set_broadcast_output(const dia_call *call, dia_dtype dtype) {
    dia_tensor result = call->inputs[0];
    for (int i = 1; i < call->node->input_count; i++)
        if (!dia_broadcast_shape(&result, &call->inputs[i]))
            return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, which does not broadcast with %s",
                            dia_input_name(call, i), dia_shape_of(&call->inputs[i]).text, dia_shape_of(&result).text);
    return dia_set_output(call, 0, dtype, result.rank, result.shape);
}

dia_status dia_check_same_types(const dia_call *call) {
    for (int i = 1; i < call->node->input_count; i++)
        DIA_TRY(dia_check_type(call, i, call->inputs[0].dtype));
    return DIA_OK;
}

dia_status dia_check_number(const dia_call *call, int input) {
    if (call->inputs[input].dtype == DIA_BOOL)
        return dia_fail(call->error, DIA_ERROR_TYPE, "input \"%s\" has type bool, expected a float or integer type",
                        dia_input_name(call, input));
    return DIA_OK;
}

dia_status dia_infer_numbers(const dia_call *call) {
    DIA_TRY(dia_check_number(call, 0));
    DIA_TRY(dia_check_same_types(call));
    return dia_set_broadcast_output(call, call->inputs[0].dtype);
}

dia_status dia_infer_floats(const dia_call *call) {
    DIA_TRY(dia_check_float(call, 0));
    return dia_infer_numbers(call);
}

dia_status dia_each_element(const dia_call *call, dia_element_function *function, const void *context) {
    const dia_tensor *y = &call->outputs[0];
    int64_t index[DIA_MAX_RANK] = {0}, flat = 0;
    do
        DIA_TRY(function(call, context, index, flat++));
    while (dia_next_index(index, y->shape, y->rank));
    return DIA_OK;
}

static int64_t operand_offset(const dia_call *call, int input, const int64_t *index) {
    const dia_tensor *x = &call->inputs[input];
    int64_t offset = 0;
    for (int axis = 0, skipped = call->outputs[0].rank - x->rank; axis < x->rank; axis++)
        if (x->shape[axis] != 1)
            offset += index[skipped + axis] * x->strides[axis];
    return offset;
}

double dia_real_operand(const dia_call *call, int input, const int64_t *index) {
    return dia_get_real(&call->inputs[input], operand_offset(call, input, index));
}

int64_t dia_int_operand(const dia_call *call, int input, const int64_t *index) {
    return dia_get_int(&call->inputs[input], operand_offset(call, input, index));
}

int64_t dia_evaluate_int(dia_function function, dia_dtype dtype, int64_t a, int64_t b) {
    uint64_t x = (uint64_t)a, y = (uint64_t)b;
    bool is_negative = dia_is_less(dtype, a, 0);
    switch (function) {
    case DIA_FN_ADD: return (int64_t)(x + y);
    case DIA_FN_SUB: return (int64_t)(x - y);
    case DIA_FN_MUL: return (int64_t)(x * y);
    case DIA_FN_DIV: return dtype == DIA_U64 ? (int64_t)(x / y) : b == -1 ? (int64_t)-x : a / b;
    case DIA_FN_MIN: return dia_is_less(dtype, a, b) ? a : b;
    case DIA_FN_MAX: return dia_is_less(dtype, a, b) ? b : a;
    case DIA_FN_PRELU: return is_negative ? (int64_t)(x * y) : a;
    case DIA_FN_CLIP: return is_negative ? 0 : a;
    case DIA_FN_NEG: return (int64_t)-x;
    case DIA_FN_ABS: return is_negative ? (int64_t)-x : a;
    case DIA_FN_SIGN: return is_negative ? -1 : a != 0;
    default: return (int64_t)dia_evaluate(function, dtype == DIA_U64 ? (double)x : (double)a, 0, 0, 0);
    }
}

bool dia_link_variant(const dia_node *node, dia_link *link) {
    link->function = (dia_function)node->op->variant;
    link->alpha = link->beta = 0;
    return node->input_count == (dia_is_binary(link->function) ? 2 : 1);
}

static dia_status real_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    const dia_link *link = context;
    double value = dia_real_operand(call, 0, index);
    if (!dia_is_binary(link->function))
        value = dia_evaluate(link->function, value, value, link->alpha, link->beta);
    for (int i = 1; i < call->node->input_count; i++)
        value = dia_evaluate(link->function, value, dia_real_operand(call, i, index), link->alpha, link->beta);
    dia_set_real(&call->outputs[0], flat, call->node->op == &dia_op_mean ? value / call->node->input_count : value);
    return DIA_OK;
}

static dia_status int_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    dia_function function = ((const dia_link *)context)->function;
    dia_dtype dtype = call->outputs[0].dtype;
    int64_t value = dia_int_operand(call, 0, index);
    if (!dia_is_binary(function))
        value = dia_evaluate_int(function, dtype, value, value);
    for (int i = 1; i < call->node->input_count; i++) {
        int64_t other = dia_int_operand(call, i, index);
        if (function == DIA_FN_DIV && !other)
            return dia_fail(call->error, DIA_ERROR_ARGUMENT, "the integer divisor \"%s\" holds a zero",
                            dia_input_name(call, i));
        value = dia_evaluate_int(function, dtype, value, other);
    }
    dia_set_int(&call->outputs[0], flat, value);
    return DIA_OK;
}

dia_status dia_run_link(const dia_call *call) {
    const dia_operator *op = call->node->op;
    dia_link link = {.function = (dia_function)op->variant};
    if (op->link)
        op->link(call->node, &link);
    return dia_each_element(call, dia_is_float(call->outputs[0].dtype) ? real_element : int_element, &link);
}
