#include "ops/softmax.h"

#include "ops/gradients/internal.h"
#include "ops/lines.h"

#include <math.h>

static dia_status infer(const dia_call *call) {
    int axis = 0;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_axis_attribute(call, -1, &axis));
    return dia_infer_same(call);
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_axis_lines lines = dia_axis_lines_of(x, dia_axis_attribute(call->node, -1));
    for (int64_t line = 0; line < lines.count; line++) {
        int64_t start = dia_line_start(&lines, line), end = start + lines.length * lines.step;
        double largest = -INFINITY, sum = 0;
        for (int64_t at = start; at < end; at += lines.step)
            largest = fmax(largest, dia_get_real(x, at));
        for (int64_t at = start; at < end; at += lines.step)
            sum += exp(dia_get_real(x, at) - largest);
        for (int64_t at = start; at < end; at += lines.step) {
            double shifted = dia_get_real(x, at) - largest;
            dia_set_real(call->outputs, at, dia_takes_log(call->node) ? shifted - log(sum) : exp(shifted) / sum);
        }
    }
    return DIA_OK;
}

/* A maximum, a difference, an exponential, a sum and a quotient. */
static double flops(const dia_node *node) {
    return 5.0 * (double)dia_tensor_count(dia_node_input(node, 0));
}

#define SHARED                                                                                                         \
    .flags = DIA_SQUASHES | DIA_IS_SOFTMAX | DIA_KEEPS_CHANNELS, .infer = infer, .reference = reference,               \
    .flops = flops, .gradient = DIA_IF_TRAINING(dia_softmax_gradient), .axes = dia_line_axes

const dia_operator dia_op_softmax = {"Softmax", 1, 1, 1, "axis:i", SHARED, .variant = DIA_SOFTMAX};
const dia_operator dia_op_log_softmax = {"LogSoftmax", 1, 1, 1, "axis:i", SHARED, .variant = DIA_LOG_SOFTMAX};

static dia_status gradient(const dia_call *call) {
    const dia_tensor *dy = &call->inputs[0], *y = &call->inputs[1];
    bool takes_log = dia_takes_log(call->node->forward);
    dia_axis_lines lines = dia_axis_lines_of(y, dia_axis_attribute(call->node->forward, -1));
    for (int64_t line = 0; line < lines.count; line++) {
        int64_t start = dia_line_start(&lines, line), end = start + lines.length * lines.step;
        double sum = 0;
        for (int64_t at = start; at < end; at += lines.step)
            sum += dia_get_real(dy, at) * (takes_log ? 1 : dia_get_real(y, at));
        for (int64_t at = start; at < end; at += lines.step) {
            double own = dia_get_real(dy, at), result = dia_get_real(y, at);
            dia_set_real(call->outputs, at, takes_log ? own - exp(result) * sum : result * (own - sum));
        }
    }
    return DIA_OK;
}

const dia_operator dia_op_softmax_gradient = {
    "SoftmaxGradient", 2, 2, 1, .infer = dia_infer_same, .reference = gradient, .flops = flops,
};
