/* LRN and LpNormalization divide each element by a norm of its neighbours along one axis. */

#include "ops/lines.h"

#include <math.h>

static double sum_of_powers(const dia_tensor *x, int64_t start, int64_t count, int64_t step, int64_t power) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = dia_get_real(x, start + i * step);
        sum += power == 1 ? fabs(value) : value * value;
    }
    return sum;
}

static dia_status infer_lrn(const dia_call *call) {
    int64_t size = dia_int_attribute(call->node, "size", 0);
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_rank(call, 0, 2, DIA_MAX_RANK));
    if (size < 1)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "size is %" PRId64 ", expected at least 1", size);
    return dia_infer_same(call);
}

static dia_status lrn(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    int64_t size = dia_int_attribute(call->node, "size", 1);
    double alpha = dia_real_attribute(call->node, "alpha", 1e-4F) / (double)size;
    double beta = dia_real_attribute(call->node, "beta", 0.75), bias = dia_real_attribute(call->node, "bias", 1);
    dia_axis_lines lines = dia_axis_lines_of(x, 1);
    for (int64_t line = 0; line < lines.count; line++) {
        for (int64_t c = 0, start = dia_line_start(&lines, line); c < lines.length; c++) {
            int64_t first = dia_max(c - (size - 1) / 2, 0), end = dia_min(c + size / 2 + 1, lines.length);
            int64_t at = start + c * lines.step;
            double sum = sum_of_powers(x, start + first * lines.step, end - first, lines.step, 2);
            dia_set_real(call->outputs, at, dia_get_real(x, at) / pow(bias + alpha * sum, beta));
        }
    }
    return DIA_OK;
}

static double lrn_flops(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    return (double)(2 * dia_min(dia_int_attribute(node, "size", 1), x->shape[1]) + 4) * (double)dia_tensor_count(x);
}

static void lrn_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    int64_t size = dia_min(dia_int_attribute(node, "size", 1), 2 * dia_node_input(node, input)->shape[1]);
    dia_broadcast_axes(node, output, input, rules);
    rules[1] = (dia_axis_rule){1, 1, -((size - 1) / 2), size};
}

static dia_status infer_lp(const dia_call *call) {
    int64_t power = dia_int_attribute(call->node, "p", 2);
    int axis = 0;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_axis_attribute(call, -1, &axis));
    if (power != 1 && power != 2)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "p is %" PRId64 ", expected 1 or 2", power);
    return dia_infer_same(call);
}

static dia_status lp(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    int64_t power = dia_int_attribute(call->node, "p", 2);
    dia_axis_lines lines = dia_axis_lines_of(x, dia_axis_attribute(call->node, -1));
    for (int64_t line = 0; line < lines.count; line++) {
        int64_t at = dia_line_start(&lines, line);
        double sum = sum_of_powers(x, at, lines.length, lines.step, power), norm = power == 1 ? sum : sqrt(sum);
        for (int64_t i = 0; i < lines.length; i++, at += lines.step)
            dia_set_real(call->outputs, at, norm == 0 ? 0 : dia_get_real(x, at) / norm);
    }
    return DIA_OK;
}

static double lp_flops(const dia_node *node) {
    return 3.0 * (double)dia_tensor_count(dia_node_input(node, 0));
}

const dia_operator dia_op_lrn = {"LRN",
                                 1,
                                 1,
                                 1,
                                 "alpha:f beta:f bias:f size:i",
                                 .infer = infer_lrn,
                                 .reference = lrn,
                                 .flops = lrn_flops,
                                 .gradient = DIA_IF_TRAINING(dia_lrn_gradient),
                                 .axes = lrn_rules};
const dia_operator dia_op_lp_normalization = {"LpNormalization",
                                              1,
                                              1,
                                              1,
                                              "axis:i p:i",
                                              .infer = infer_lp,
                                              .reference = lp,
                                              .flops = lp_flops,
                                              .gradient = DIA_IF_TRAINING(dia_lp_normalization_gradient),
                                              .axes = dia_line_axes};
