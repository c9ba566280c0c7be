#include "ops/logic.h"

#include "ops/definition.h"
#include "ops/elementwise.h"

#include <math.h>

static dia_status infer_comparison(const dia_call *call) {
    if (call->node->op->variant == DIA_UNORDERED)
        DIA_TRY(dia_check_float(call, 0));
    else if (call->node->op->variant != DIA_EQUAL)
        DIA_TRY(dia_check_number(call, 0));
    DIA_TRY(dia_check_same_types(call));
    return dia_set_broadcast_output(call, DIA_BOOL);
}

static int standing(const dia_call *call, const int64_t *index) {
    dia_dtype dtype = call->inputs[0].dtype;
    int last = call->node->input_count - 1;
    if (dia_is_float(dtype)) {
        double a = dia_real_operand(call, 0, index), b = dia_real_operand(call, last, index);
        return a == b ? DIA_EQUAL : a < b ? DIA_LESS : a > b ? DIA_GREATER : DIA_UNORDERED;
    }
    int64_t a = dia_int_operand(call, 0, index), b = dia_int_operand(call, last, index);
    return a == b ? DIA_EQUAL : dia_is_less(dtype, a, b) ? DIA_LESS : DIA_GREATER;
}

static dia_status comparison_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    (void)context;
    dia_set_int(&call->outputs[0], flat, call->node->op->variant & standing(call, index));
    return DIA_OK;
}

static dia_status compare(const dia_call *call) {
    return dia_each_element(call, comparison_element, NULL);
}

static dia_status infer_connective(const dia_call *call) {
    DIA_TRY(dia_check_type(call, 0, DIA_BOOL));
    DIA_TRY(dia_check_same_types(call));
    return dia_set_broadcast_output(call, DIA_BOOL);
}

/* Bit n of a connective's `variant` is its result when n of its inputs are true. */
static dia_status connective_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    (void)context;
    int64_t truths = 0;
    for (int i = 0; i < call->node->input_count; i++)
        truths += dia_int_operand(call, i, index);
    dia_set_int(&call->outputs[0], flat, call->node->op->variant >> truths & 1);
    return DIA_OK;
}

static dia_status connect(const dia_call *call) {
    return dia_each_element(call, connective_element, NULL);
}

static dia_status infer_where(const dia_call *call) {
    DIA_TRY(dia_check_type(call, 0, DIA_BOOL));
    DIA_TRY(dia_check_type(call, 2, call->inputs[1].dtype));
    return dia_set_broadcast_output(call, call->inputs[1].dtype);
}

static dia_status where_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    (void)context;
    const dia_tensor *y = &call->outputs[0];
    int chosen = dia_int_operand(call, 0, index) ? 1 : 2;
    if (dia_is_float(y->dtype))
        dia_set_real(y, flat, dia_real_operand(call, chosen, index));
    else
        dia_set_int(y, flat, dia_int_operand(call, chosen, index));
    return DIA_OK;
}

static dia_status where(const dia_call *call) {
    return dia_each_element(call, where_element, NULL);
}

static dia_status is_inf(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_float(call, 0));
    bool positive = dia_int_attribute(call->node, "detect_positive", 1);
    bool negative = dia_int_attribute(call->node, "detect_negative", 1);
    dia_value *x = positive && negative ? DIA_BUILD(b, abs, NULL, b->x[0]) : b->x[0];
    results[0] = DIA_BUILD(b, equal, NULL, x, dia_number(b, x, positive ? INFINITY : negative ? -INFINITY : NAN));
    return DIA_OK;
}

#define COMPARISON(name, inputs, standings)                                                                            \
    {                                                                                                                  \
        name, inputs, inputs, 1, "", .variant = (standings), .infer = infer_comparison, .reference = compare,          \
                                     .axes = dia_broadcast_axes                                                        \
    }
#define CONNECTIVE(name, inputs, table)                                                                                \
    {                                                                                                                  \
        name, inputs, inputs, 1, "", .variant = (table), .infer = infer_connective, .reference = connect,              \
                                     .axes = dia_broadcast_axes                                                        \
    }

const dia_operator dia_op_equal = COMPARISON("Equal", 2, DIA_EQUAL);
const dia_operator dia_op_greater = COMPARISON("Greater", 2, DIA_GREATER);
const dia_operator dia_op_greater_or_equal = COMPARISON("GreaterOrEqual", 2, DIA_GREATER | DIA_EQUAL);
const dia_operator dia_op_less = COMPARISON("Less", 2, DIA_LESS);
const dia_operator dia_op_less_or_equal = COMPARISON("LessOrEqual", 2, DIA_LESS | DIA_EQUAL);
const dia_operator dia_op_is_nan = COMPARISON("IsNaN", 1, DIA_UNORDERED);
const dia_operator dia_op_is_inf = {"IsInf", 1, 1, 1, "detect_negative:i detect_positive:i", .define = is_inf};
const dia_operator dia_op_not = CONNECTIVE("Not", 1, 1 << 0);
const dia_operator dia_op_or = CONNECTIVE("Or", 2, 1 << 1 | 1 << 2);
const dia_operator dia_op_xor = CONNECTIVE("Xor", 2, 1 << 1);
const dia_operator dia_op_and = CONNECTIVE("And", 2, 1 << 2);
const dia_operator dia_op_where = {"Where",
                                   3,
                                   3,
                                   1,
                                   "",
                                   .infer = infer_where,
                                   .reference = where,
                                   .gradient = DIA_IF_TRAINING(dia_where_gradient),
                                   .axes = dia_broadcast_axes};
