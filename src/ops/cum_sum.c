/* CumSum and CumProd. The `variant` is the function that they accumulate. */

#include "ops/elementwise.h"
#include "ops/lines.h"

static dia_status infer(const dia_call *call) {
    DIA_TRY(dia_check_rank(call, 0, 1, DIA_MAX_RANK));
    DIA_TRY(dia_check_one_integer(call, 1));
    return dia_infer_same(call);
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = &call->outputs[0];
    bool excludes = dia_int_attribute(call->node, "exclusive", 0);
    bool reverses = dia_int_attribute(call->node, "reverse", 0);
    dia_function function = (dia_function)call->node->op->variant;
    int axis = 0;
    DIA_TRY(dia_check_axis(dia_get_int(&call->inputs[1], 0), x->rank, &axis, call->error));
    dia_axis_lines lines = dia_axis_lines_of(x, axis);
    for (int64_t line = 0; line < lines.count; line++) {
        int64_t integer = function == DIA_FN_MUL;
        double real = (double)integer;
        for (int64_t i = 0, start = dia_line_start(&lines, line); i < lines.length; i++) {
            int64_t at = start + (reverses ? lines.length - 1 - i : i) * lines.step;
            if (dia_is_float(x->dtype)) {
                double next = function == DIA_FN_MUL ? real * dia_get_real(x, at) : real + dia_get_real(x, at);
                dia_set_real(y, at, excludes ? real : next);
                real = next;
            } else {
                int64_t next = dia_evaluate_int(function, x->dtype, integer, dia_get_int(x, at));
                dia_set_int(y, at, excludes ? integer : next);
                integer = next;
            }
        }
    }
    return DIA_OK;
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    const dia_tensor *given = dia_node_input(node, 1);
    int rank = dia_node_output(node, output)->rank, axis = 0;
    if (!input && given->data && dia_check_axis(dia_get_int(given, 0), rank, &axis, NULL) == DIA_OK)
        dia_keep_axes(rules, ((1U << rank) - 1) & ~(1U << axis));
}

#define CUMULATIVE(name, function, gradient_rule)                                                                      \
    {                                                                                                                  \
        name, 2, 2, 1, "exclusive:i reverse:i", .variant = (function), .infer = infer, .reference = reference,         \
                                                .gradient = DIA_IF_TRAINING(gradient_rule), .axes = axis_rules         \
    }

const dia_operator dia_op_cum_prod = CUMULATIVE("CumProd", DIA_FN_MUL, dia_cum_prod_gradient);
const dia_operator dia_op_cum_sum = CUMULATIVE("CumSum", DIA_FN_ADD, dia_cum_sum_gradient);
