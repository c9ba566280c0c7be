#include "ops/normalization.h"

#include "ops/lines.h"
#include "ops/reduce.h"

#include <math.h>

/* The first axis that a run spans. */
static int first_axis(const dia_node *node) {
    return node->op->variant == DIA_BY_LAYER ? dia_axis_attribute(node, -1) : node->op->variant == DIA_BY_GROUP ? 1 : 2;
}

dia_normalization dia_normalization_of(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    int axis = first_axis(node);
    int64_t groups = node->op->variant == DIA_BY_GROUP ? dia_int_attribute(node, "num_groups", 1) : 1;
    return (dia_normalization){dia_saturating_mul(dia_shape_product(x, 0, axis), groups),
                               dia_shape_product(x, axis, x->rank) / groups,
                               dia_real_attribute(node, "epsilon", 1e-5F)};
}

dia_tensor dia_spread_parameter(const dia_node *node, const dia_tensor *parameter) {
    const dia_tensor *x = &node->inputs[0]->tensor;
    dia_tensor aligned = *parameter;
    while (node->op->variant < DIA_BY_LAYER && aligned.rank < x->rank - 1)
        aligned.shape[aligned.rank++] = 1;
    return dia_broadcast(&aligned, x);
}

int dia_row_axis(const dia_node *reduction) {
    const dia_tensor *x = dia_node_input(reduction, 0);
    unsigned axes = dia_reduced_axes(reduction);
    if (__builtin_popcount(axes) != 1 || dia_node_output(reduction, 0)->rank != x->rank || !dia_tensor_count(x))
        return -1;
    int axis = __builtin_ctz(axes);
    return x->shape[axis] >= DIA_SHORTEST_ROW && x->shape[axis] <= DIA_LONGEST_ROW ? axis : -1;
}

static dia_status infer_per_channel(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    DIA_TRY(dia_check_rank(call, 0, 2, DIA_MAX_RANK));
    for (int i = 0; i < 3; i++)
        DIA_TRY(dia_check_float(call, i));
    DIA_TRY(dia_check_shape(call, 1, 1, &x->shape[1]));
    DIA_TRY(dia_check_shape(call, 2, 1, &x->shape[1]));
    int64_t groups = call->node->op->variant == DIA_BY_GROUP ? dia_int_attribute(call->node, "num_groups", 0) : 1;
    if (groups < 1 || x->shape[1] % groups)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "num_groups (%" PRId64 ") must divide the %" PRId64 " channels of \"%s\" of shape %s", groups,
                        x->shape[1], dia_input_name(call, 0), dia_shape_of(x).text);
    return dia_infer_same(call);
}

static dia_status infer_layer(const dia_call *call) {
    dia_tensor statistics = call->inputs[0];
    int axis = 0;
    DIA_TRY(dia_check_axis_attribute(call, -1, &axis));
    for (int i = 0; i < call->node->input_count; i++) {
        DIA_TRY(dia_check_float(call, i));
        if (dia_call_input(call, i) && !dia_broadcasts_to(&call->inputs[i], &statistics))
            return dia_fail(call->error, DIA_ERROR_SHAPE,
                            "input \"%s\" has shape %s, which does not broadcast to \"%s\" of shape %s",
                            dia_input_name(call, i), dia_shape_of(&call->inputs[i]).text, dia_input_name(call, 0),
                            dia_shape_of(&statistics).text);
    }
    int64_t stash = dia_int_attribute(call->node, "stash_type", DIA_F32);
    if (stash < 0 || stash > DIA_BF16 || !dia_is_float((dia_dtype)stash))
        return dia_fail(call->error, DIA_ERROR_TYPE, "stash_type is %" PRId64 ", expected a float type", stash);
    while (axis < statistics.rank)
        statistics.shape[axis++] = 1;
    DIA_TRY(dia_set_output(call, 1, (dia_dtype)stash, statistics.rank, statistics.shape));
    DIA_TRY(dia_set_output(call, 2, (dia_dtype)stash, statistics.rank, statistics.shape));
    return dia_infer_same(call);
}

static double mean_of(const dia_tensor *x, int64_t start, int64_t length, double centre, bool is_squared) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++) {
        double value = dia_get_real(x, start + i) - centre;
        sum += is_squared ? value * value : value;
    }
    return length ? sum / (double)length : NAN;
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = dia_call_output(call, 0);
    dia_normalization runs = dia_normalization_of(call->node);
    dia_tensor scale = dia_spread_parameter(call->node, &call->inputs[1]), bias = {0};
    if (dia_node_input(call->node, 2))
        bias = dia_spread_parameter(call->node, &call->inputs[2]);
    int64_t index[DIA_MAX_RANK] = {0};
    for (int64_t run = 0; run < runs.count; run++) {
        int64_t start = run * runs.length;
        double mean = mean_of(x, start, runs.length, 0, false);
        double inverse = 1 / sqrt(mean_of(x, start, runs.length, mean, true) + runs.epsilon);
        for (int64_t at = start; y && at < start + runs.length; at++, dia_next_index(index, x->shape, x->rank)) {
            double gain = inverse * dia_get_real(&scale, dia_offset_of(index, scale.strides, x->rank));
            double shift = bias.data ? dia_get_real(&bias, dia_offset_of(index, bias.strides, x->rank)) : 0;
            dia_set_real(y, at, (dia_get_real(x, at) - mean) * gain + shift);
        }
        if (dia_call_output(call, 1))
            dia_set_real(&call->outputs[1], run, mean);
        if (dia_call_output(call, 2))
            dia_set_real(&call->outputs[2], run, inverse);
    }
    return DIA_OK;
}

/* Four for the statistics, and three to apply them. */
static double flops(const dia_node *node) {
    return 7.0 * (double)dia_tensor_count(dia_node_input(node, 0));
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    if (!input)
        dia_keep_axes(rules, (1U << first_axis(node)) - 1);
    else if (node->op->variant == DIA_BY_LAYER)
        dia_broadcast_axes(node, output, input, rules);
    else
        rules[1] = dia_same_positions(0);
}

#define SHARED(kind, traits)                                                                                           \
    .flags = DIA_IS_NORMALISATION | DIA_TAKES_CHAIN | (traits), .variant = (kind), .reference = reference,             \
    .flops = flops, .weight_inputs = 1 << 1 | 1 << 2, .axes = axis_rules

const dia_operator dia_op_instance_normalization = {"InstanceNormalization",
                                                    3,
                                                    3,
                                                    1,
                                                    "epsilon:f",
                                                    .infer = infer_per_channel,
                                                    SHARED(DIA_BY_INSTANCE, DIA_KEEPS_CHANNELS),
                                                    .gradient = DIA_IF_TRAINING(dia_instance_norm_gradient)};
const dia_operator dia_op_group_normalization = {"GroupNormalization",
                                                 3,
                                                 3,
                                                 1,
                                                 "epsilon:f num_groups:i stash_type:i",
                                                 .infer = infer_per_channel,
                                                 SHARED(DIA_BY_GROUP, 0),
                                                 .gradient = DIA_IF_TRAINING(dia_group_norm_gradient)};
const dia_operator dia_op_layer_normalization = {"LayerNormalization",
                                                 2,
                                                 3,
                                                 3,
                                                 "axis:i epsilon:f stash_type:i",
                                                 .infer = infer_layer,
                                                 SHARED(DIA_BY_LAYER, 0),
                                                 .gradient = DIA_IF_TRAINING(dia_layer_norm_gradient)};

#define ALONG_AXIS(kind)                                                                                               \
    2, 3, 1, .flags = DIA_TAKES_CHAIN, .variant = (kind), .infer = dia_infer_same, .flops = flops,                     \
             .gradient = DIA_IF_TRAINING(dia_layer_norm_gradient)

const dia_operator dia_op_axis_layer_norm = {"LayerNormalization", ALONG_AXIS(DIA_BY_AXIS)};
const dia_operator dia_op_axis_rms_norm = {"RMSNormalization", ALONG_AXIS(DIA_BY_AXIS_UNCENTRED)};
