#include "ops/elementwise.h"

#include <math.h>

static dia_status infer_pow(const dia_call *call) {
    DIA_TRY(dia_check_number(call, 0));
    DIA_TRY(dia_check_number(call, 1));
    return dia_set_broadcast_output(call, call->inputs[0].dtype);
}

static int64_t wrapping_power(int64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (uint64_t square = (uint64_t)base; exponent; exponent /= 2, square *= square)
        if (exponent % 2)
            result *= square;
    return (int64_t)result;
}

static dia_status pow_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    (void)context;
    dia_dtype base_type = call->inputs[0].dtype, exponent_type = call->inputs[1].dtype;
    if (dia_is_float(base_type) || dia_is_float(exponent_type)) {
        double base = dia_real_operand(call, 0, index), exponent = dia_real_operand(call, 1, index);
        dia_set_real(&call->outputs[0], flat, dia_evaluate(DIA_FN_POW, base, exponent, 0, 0));
        return DIA_OK;
    }
    int64_t base = dia_int_operand(call, 0, index), exponent = dia_int_operand(call, 1, index);
    /* Negative powers truncate to zero, but for those of 1 and -1, which follow the exponent's parity. */
    bool is_unit = base == 1 || (base == -1 && base_type != DIA_U64);
    bool is_fraction = dia_is_less(exponent_type, exponent, 0) && !is_unit;
    dia_set_int(&call->outputs[0], flat, is_fraction ? 0 : wrapping_power(base, (uint64_t)exponent));
    return DIA_OK;
}

static dia_status power(const dia_call *call) {
    return dia_each_element(call, pow_element, NULL);
}

static dia_status infer_mod(const dia_call *call) {
    if (!dia_int_attribute(call->node, "fmod", 0) && dia_is_float(call->inputs[0].dtype))
        return dia_fail(call->error, DIA_ERROR_TYPE, "input \"%s\" has type %s, for which attribute \"fmod\" must be 1",
                        dia_input_name(call, 0), dia_dtype_name(call->inputs[0].dtype));
    return dia_infer_numbers(call);
}

static dia_status mod_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    const dia_tensor *y = &call->outputs[0];
    if (dia_is_float(y->dtype)) {
        dia_set_real(y, flat, fmod(dia_real_operand(call, 0, index), dia_real_operand(call, 1, index)));
        return DIA_OK;
    }
    int64_t a = dia_int_operand(call, 0, index), b = dia_int_operand(call, 1, index);
    if (!b)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "the integer divisor \"%s\" holds a zero",
                        dia_input_name(call, 1));
    int64_t rest = y->dtype == DIA_U64 ? (int64_t)((uint64_t)a % (uint64_t)b) : b == -1 ? 0 : a % b;
    bool takes_sign_of_divisor = *(const bool *)context && y->dtype != DIA_U64;
    dia_set_int(y, flat, takes_sign_of_divisor && rest && (rest < 0) != (b < 0) ? rest + b : rest);
    return DIA_OK;
}

static dia_status mod(const dia_call *call) {
    bool takes_sign_of_divisor = !dia_int_attribute(call->node, "fmod", 0);
    return dia_each_element(call, mod_element, &takes_sign_of_divisor);
}

#define OF_NUMBERS(name, inputs, function)                                                                             \
    DIA_FUNCTION_OPERATOR(name, inputs, "", function, dia_infer_numbers, dia_link_variant)
#define OF_FLOAT(name, function) DIA_FUNCTION_OPERATOR(name, 1, "", function, dia_infer_floats, dia_link_variant)
#define FOLD(name, function, infer_rule, link_rule, gradient_rule)                                                     \
    name, 1, DIA_VARIADIC, 1, "", .variant = (function), .infer = (infer_rule), .reference = dia_run_link,             \
                                  .link = (link_rule), .gradient = DIA_IF_TRAINING(gradient_rule),                     \
                                  .axes = dia_broadcast_axes

const dia_operator dia_op_add = {OF_NUMBERS("Add", 2, DIA_FN_ADD),
                                 .flags = DIA_SHIFTS | DIA_COMMUTES | DIA_KEEPS_MAGNITUDE, .weight_inputs = 3};
const dia_operator dia_op_sub = {OF_NUMBERS("Sub", 2, DIA_FN_SUB), .flags = DIA_SHIFTS};
const dia_operator dia_op_mul = {OF_NUMBERS("Mul", 2, DIA_FN_MUL),
                                 .flags = DIA_SCALES | DIA_COMMUTES | DIA_KEEPS_MAGNITUDE, .weight_inputs = 3};
const dia_operator dia_op_div = {OF_NUMBERS("Div", 2, DIA_FN_DIV), .flags = DIA_SCALES | DIA_KEEPS_MAGNITUDE};
const dia_operator dia_op_neg = {OF_NUMBERS("Neg", 1, DIA_FN_NEG)};
const dia_operator dia_op_abs = {OF_NUMBERS("Abs", 1, DIA_FN_ABS), .flags = DIA_KEEPS_MAGNITUDE};
const dia_operator dia_op_sign = {OF_NUMBERS("Sign", 1, DIA_FN_SIGN)};
const dia_operator dia_op_erf = {OF_NUMBERS("Erf", 1, DIA_FN_ERF)};
const dia_operator dia_op_sqrt = {OF_FLOAT("Sqrt", DIA_FN_SQRT), .flags = DIA_KEEPS_MAGNITUDE};
const dia_operator dia_op_reciprocal = {OF_FLOAT("Reciprocal", DIA_FN_RECIPROCAL)};
const dia_operator dia_op_exp = {OF_FLOAT("Exp", DIA_FN_EXP)};
const dia_operator dia_op_log = {OF_FLOAT("Log", DIA_FN_LOG)};
const dia_operator dia_op_sin = {OF_FLOAT("Sin", DIA_FN_SIN), .flags = DIA_IS_SINUSOID};
const dia_operator dia_op_cos = {OF_FLOAT("Cos", DIA_FN_COS), .flags = DIA_IS_SINUSOID};
const dia_operator dia_op_atan = {OF_FLOAT("Atan", DIA_FN_ATAN)};
const dia_operator dia_op_floor = {OF_FLOAT("Floor", DIA_FN_FLOOR)};
const dia_operator dia_op_ceil = {OF_FLOAT("Ceil", DIA_FN_CEIL)};
const dia_operator dia_op_round = {OF_FLOAT("Round", DIA_FN_ROUND)};
const dia_operator dia_op_min = {FOLD("Min", DIA_FN_MIN, dia_infer_numbers, dia_link_variant, dia_function_gradient)};
const dia_operator dia_op_max = {FOLD("Max", DIA_FN_MAX, dia_infer_numbers, dia_link_variant, dia_function_gradient),
                                 .flags = DIA_KEEPS_MAGNITUDE};
const dia_operator dia_op_sum = {FOLD("Sum", DIA_FN_ADD, dia_infer_numbers, dia_link_variant, dia_function_gradient)};
const dia_operator dia_op_mean = {FOLD("Mean", DIA_FN_ADD, dia_infer_floats, NULL, dia_mean_gradient)};

const dia_operator dia_op_pow = {
    "Pow",
    2,
    2,
    1,
    "",
    .flags = DIA_KEEPS_MAGNITUDE,
    .variant = DIA_FN_POW,
    .infer = infer_pow,
    .reference = power,
    .link = dia_link_variant,
    .gradient = DIA_IF_TRAINING(dia_function_gradient),
    .axes = dia_broadcast_axes,
};

const dia_operator dia_op_mod = {"Mod",
                                 2,
                                 2,
                                 1,
                                 "fmod:i",
                                 .infer = infer_mod,
                                 .reference = mod,
                                 .gradient = DIA_IF_TRAINING(dia_mod_gradient),
                                 .axes = dia_broadcast_axes};
