#include "ops/update.h"

#include "ops/batch_norm.h"
#include "ops/checks.h"

#include <math.h>

static dia_status infer_factor(const dia_call *call) {
    return dia_set_output(call, 0, DIA_F32, 0, NULL);
}

static dia_status clip_factor(const dia_call *call) {
    const float *squares = call->inputs[0].data;
    double sum = 0;
    for (int64_t i = 0, count = dia_tensor_count(&call->inputs[0]); i < count; i++)
        sum += squares[i];
    double factor = fmin(dia_real_attribute(call->node, "norm", INFINITY) / (sqrt(sum) + 1e-6), 1);
    *(float *)call->outputs[0].data = isfinite(sum) ? (float)factor : NAN;
    return DIA_OK;
}

const dia_operator dia_op_clip_factor = {
    "ClipFactor", 1, 1, 1, "norm:f", .infer = infer_factor, .reference = clip_factor};

const dia_descent DIA_ADDITION = {.scale = 1, .shrink = 1, .rate = -1};

static dia_status infer_descent(const dia_call *call) {
    for (int i = 0; i < DIA_DESCENT_STATES; i++)
        DIA_TRY(dia_set_output(call, i, DIA_F32, call->inputs->rank, call->inputs->shape));
    return DIA_OK;
}

static void descend_one(const dia_descent *r, const dia_call *call, double gradient, double *state) {
    double g = gradient * r->scale + state[DIA_DESCENT_WEIGHTS] * r->decay, move = g;
    if (dia_call_input(call, DIA_DESCENT_FIRST))
        move = state[DIA_DESCENT_FIRST] = state[DIA_DESCENT_FIRST] * r->first_keeps + g * r->first_takes;
    if (dia_call_input(call, DIA_DESCENT_SECOND)) {
        state[DIA_DESCENT_SECOND] = state[DIA_DESCENT_SECOND] * r->second_keeps + g * g * r->second_takes;
        move /= sqrt(state[DIA_DESCENT_SECOND]) * r->root_scale + r->epsilon;
    }
    state[DIA_DESCENT_WEIGHTS] = state[DIA_DESCENT_WEIGHTS] * r->shrink - move * r->rate;
    state[DIA_DESCENT_AVERAGE] += (state[DIA_DESCENT_WEIGHTS] - state[DIA_DESCENT_AVERAGE]) * r->average_takes;
}

static dia_status descend(const dia_call *call) {
    const dia_tensor *in = call->inputs;
    const dia_descent *rule = (const dia_descent *)in[DIA_DESCENT_RULES].data + dia_int_attribute(call->node, "row", 0);
    double factor = dia_get_real(&in[DIA_DESCENT_FACTOR], 0);
    for (int64_t i = 0, count = dia_tensor_count(in); i < count; i++) {
        double state[DIA_DESCENT_STATES];
        for (int k = 0; k < DIA_DESCENT_STATES; k++)
            state[k] = dia_call_input(call, k) ? dia_get_real(&in[k], i) : 0;
        if (!isnan(factor))
            descend_one(rule, call, factor * dia_get_real(&in[DIA_DESCENT_GRADIENT], i), state);
        for (int k = 0; k < DIA_DESCENT_STATES; k++)
            if (dia_call_output(call, k))
                dia_set_real(&call->outputs[k], i, state[k]);
    }
    return DIA_OK;
}

const dia_operator dia_op_descent = {
    "Descent", 1, DIA_DESCENT_INPUTS, DIA_DESCENT_STATES, "row:i", .infer = infer_descent, .reference = descend};

dia_value *dia_add_in_place(dia_graph *graph, dia_value *sum, dia_value *term) {
    dia_tensor rule =
        dia_tensor_dense(DIA_F32, 1, (int64_t[]){sizeof DIA_ADDITION / sizeof(float)}, (void *)&DIA_ADDITION);
    dia_value *inputs[DIA_DESCENT_INPUTS] = {sum, [DIA_DESCENT_GRADIENT] = term, dia_graph_borrow(graph, "rule", &rule),
                                             dia_graph_scalar(graph, DIA_F32, 1)};
    const dia_node *node = dia_graph_add(graph, &(dia_node){&dia_op_descent, sum ? sum->name : "", NULL,
                                                            DIA_DESCENT_INPUTS, DIA_DESCENT_STATES, inputs, inputs});
    return node ? node->outputs[0] : NULL;
}

static dia_status move_statistic(const dia_call *call) {
    const float *old = call->inputs[DIA_RUNNING_OLD].data;
    const double *batch = call->inputs[DIA_RUNNING_BATCH].data;
    const dia_tensor *factor = dia_call_input(call, DIA_RUNNING_FACTOR);
    const dia_tensor *corrections = dia_call_input(call, DIA_RUNNING_CORRECTIONS);
    double momentum = factor && isnan(dia_get_real(factor, 0)) ? 1 : dia_real_attribute(call->node, "momentum", 1);
    double correction = corrections ? dia_get_real(corrections, dia_int_attribute(call->node, "row", 0)) : 1;
    float *next = call->outputs[0].data;
    for (int64_t c = 0, channels = dia_tensor_count(call->outputs); c < channels; c++)
        next[c] = isfinite(batch[c]) ? (float)dia_batch_norm_blend(old[c], batch[c] * correction, momentum) : old[c];
    return DIA_OK;
}

const dia_operator dia_op_running_statistic = {
    "RunningStatistic",         2, DIA_RUNNING_INPUTS, 1, "momentum:f row:i", .infer = dia_infer_same,
    .reference = move_statistic};
