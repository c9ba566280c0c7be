/* Activations that other elementwise operators spell. */

#include "ops/elementwise.h"
#include "ops/spelling.h"

static dia_status softsign(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_float(call, 0));
    results[0] = dia_over(b, b->x[0], dia_shifted(b, DIA_BUILD(b, abs, NULL, b->x[0]), 1));
    return DIA_OK;
}

static dia_status swish(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_float(call, 0));
    double alpha = dia_real_attribute(call->node, "alpha", 1);
    dia_value *x = alpha == 1 ? b->x[0] : dia_widened(b, b->x[0]);
    dia_value *y = dia_times(b, x, DIA_BUILD(b, sigmoid, NULL, dia_scaled(b, x, alpha)));
    results[0] = dia_cast_to(b, y, call->inputs[0].dtype);
    return DIA_OK;
}

/* x above zero, and alpha (exp(x / alpha) - 1) below. */
static dia_status celu(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_float(call, 0));
    double alpha = dia_real_attribute(call->node, "alpha", 1);
    if (alpha == 0)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"alpha\" is a divisor, and must not be 0");
    dia_value *x = dia_widened(b, b->x[0]), *ratio = dia_scaled(b, x, 1 / alpha);
    dia_value *y = dia_scaled(
        b, alpha > 0 ? DIA_BUILD(b, elu, NULL, ratio) : dia_shifted(b, DIA_BUILD(b, exp, NULL, ratio), -1), alpha);
    if (alpha < 0)
        y = DIA_BUILD(b, where, NULL, DIA_BUILD(b, greater, NULL, x, dia_number(b, x, 0)), x, y);
    results[0] = dia_cast_to(b, y, call->inputs[0].dtype);
    return DIA_OK;
}

static dia_value *where_above(dia_backward *b, dia_value *x, double threshold, dia_value *chosen) {
    dia_value *is_above = DIA_BUILD(b, greater, NULL, x, dia_number(b, x, threshold));
    return DIA_BUILD(b, where, NULL, is_above, chosen, dia_number(b, x, 0));
}

static dia_status thresholded_relu(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_float(call, 0));
    dia_value *x = dia_widened(b, b->x[0]);
    results[0] =
        dia_cast_to(b, where_above(b, x, dia_real_attribute(call->node, "alpha", 1), x), call->inputs[0].dtype);
    return DIA_OK;
}

static dia_status shrink(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_number(call, 0));
    double lambda = dia_real_attribute(call->node, "lambd", 0.5), bias = dia_real_attribute(call->node, "bias", 0);
    dia_value *x = dia_as_reals(b, b->x[0]), *is_below = DIA_BUILD(b, less, NULL, x, dia_number(b, x, -lambda));
    dia_value *rest = where_above(b, x, lambda, dia_shifted(b, x, -bias));
    results[0] =
        dia_cast_to(b, DIA_BUILD(b, where, NULL, is_below, dia_shifted(b, x, bias), rest), call->inputs[0].dtype);
    return DIA_OK;
}

const dia_operator dia_op_celu = {"Celu", 1, 1, 1, "alpha:f", .define = celu};
const dia_operator dia_op_shrink = {"Shrink", 1, 1, 1, "bias:f lambd:f", .define = shrink};
const dia_operator dia_op_softsign = {"Softsign", 1, 1, 1, "", .define = softsign};
const dia_operator dia_op_swish = {"Swish", 1, 1, 1, "alpha:f", .define = swish};
const dia_operator dia_op_thresholded_relu = {"ThresholdedRelu", 1, 1, 1, "alpha:f", .define = thresholded_relu};
