#include "ops/elementwise.h"

#include <float.h>
#include <math.h>
#include <string.h>

static bool set_link(const dia_node *node, dia_link *link, double alpha, double beta) {
    link->function = (dia_function)node->op->variant;
    link->alpha = alpha;
    link->beta = beta;
    return true;
}

static bool link_relu(const dia_node *node, dia_link *link) {
    return set_link(node, link, 0, INFINITY);
}

/* The defaults of attributes are floats in ONNX, whatever the tensor's type. */
static bool link_leaky_relu(const dia_node *node, dia_link *link) {
    return set_link(node, link, dia_real_attribute(node, "alpha", 0.01F), 0);
}

static bool link_elu(const dia_node *node, dia_link *link) {
    return set_link(node, link, dia_real_attribute(node, "alpha", 1), 1);
}

static bool link_selu(const dia_node *node, dia_link *link) {
    return set_link(node, link, dia_real_attribute(node, "alpha", 1.67326319F),
                    dia_real_attribute(node, "gamma", 1.05070102F));
}

static bool link_hard_sigmoid(const dia_node *node, dia_link *link) {
    return set_link(node, link, dia_real_attribute(node, "alpha", 0.2F), dia_real_attribute(node, "beta", 0.5));
}

static bool link_hard_swish(const dia_node *node, dia_link *link) {
    return set_link(node, link, 1.0 / 6, 0.5);
}

static dia_status infer_gelu(const dia_call *call) {
    int form;
    DIA_TRY(dia_check_word(call->node, "approximate", "none tanh", &form, call->error));
    return dia_infer_floats(call);
}

static bool link_gelu(const dia_node *node, dia_link *link) {
    set_link(node, link, 0, 0);
    if (!strcmp(dia_text_attribute(node, "approximate", "none"), "tanh"))
        link->function = DIA_FN_GELU_TANH;
    return true;
}

static dia_status infer_prelu(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *slope = &call->inputs[1];
    if (!dia_broadcasts_to(slope, x))
        return dia_fail(call->error, DIA_ERROR_SHAPE, "slope \"%s\" has shape %s, which does not broadcast to %s",
                        dia_input_name(call, 1), dia_shape_of(slope).text, dia_shape_of(x).text);
    return dia_infer_numbers(call);
}

static dia_status infer_clip(const dia_call *call) {
    DIA_TRY(dia_check_number(call, 0));
    DIA_TRY(dia_check_same_types(call));
    DIA_TRY(dia_check_single(call, 1));
    DIA_TRY(dia_check_single(call, 2));
    return dia_infer_same(call);
}

/* An omitted bound is the type's largest finite number. */
static double clip_bound(const dia_tensor *bound, dia_dtype dtype, double sign) {
    double largest = dtype == DIA_F64 ? DBL_MAX : dtype == DIA_F32 ? FLT_MAX : dtype == DIA_F16 ? 65504 : 0x1.FEp127;
    return bound ? dia_get_real(bound, 0) : sign * largest;
}

static bool link_clip(const dia_node *node, dia_link *link) {
    const dia_tensor *low = dia_node_input(node, 1), *high = dia_node_input(node, 2);
    dia_dtype dtype = dia_node_input(node, 0)->dtype;
    if ((low && !low->data) || (high && !high->data))
        return false;
    return set_link(node, link, clip_bound(low, dtype, -1), clip_bound(high, dtype, 1));
}

static dia_status clip(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *low = dia_call_input(call, 1), *high = dia_call_input(call, 2);
    double alpha = clip_bound(low, x->dtype, -1), beta = clip_bound(high, x->dtype, 1);
    for (int64_t i = 0, count = dia_tensor_count(x); i < count; i++) {
        if (dia_is_float(x->dtype)) {
            dia_set_real(&call->outputs[0], i, dia_evaluate(DIA_FN_CLIP, dia_get_real(x, i), 0, alpha, beta));
            continue;
        }
        int64_t value = dia_get_int(x, i);
        if (low)
            value = dia_evaluate_int(DIA_FN_MAX, x->dtype, value, dia_get_int(low, 0));
        if (high)
            value = dia_evaluate_int(DIA_FN_MIN, x->dtype, value, dia_get_int(high, 0));
        dia_set_int(&call->outputs[0], i, value);
    }
    return DIA_OK;
}

#define ACTIVATION(name, attributes, function, link_rule)                                                              \
    DIA_FUNCTION_OPERATOR(name, 1, attributes, function, dia_infer_floats, link_rule)

const dia_operator dia_op_relu = {DIA_FUNCTION_OPERATOR("Relu", 1, "", DIA_FN_CLIP, dia_infer_numbers, link_relu)};
const dia_operator dia_op_prelu = {DIA_FUNCTION_OPERATOR("PRelu", 2, "", DIA_FN_PRELU, infer_prelu, dia_link_variant),
                                   .weight_inputs = 1 << 1};
const dia_operator dia_op_gelu = {
    DIA_FUNCTION_OPERATOR("Gelu", 1, "approximate:s", DIA_FN_GELU, infer_gelu, link_gelu)};
const dia_operator dia_op_leaky_relu = {ACTIVATION("LeakyRelu", "alpha:f", DIA_FN_LEAKY_RELU, link_leaky_relu)};
const dia_operator dia_op_elu = {ACTIVATION("Elu", "alpha:f", DIA_FN_SELU, link_elu)};
const dia_operator dia_op_selu = {ACTIVATION("Selu", "alpha:f gamma:f", DIA_FN_SELU, link_selu)};
const dia_operator dia_op_hard_sigmoid = {
    ACTIVATION("HardSigmoid", "alpha:f beta:f", DIA_FN_HARD_SIGMOID, link_hard_sigmoid), .flags = DIA_SQUASHES};
const dia_operator dia_op_hard_swish = {ACTIVATION("HardSwish", "", DIA_FN_HARD_SWISH, link_hard_swish)};
const dia_operator dia_op_sigmoid = {ACTIVATION("Sigmoid", "", DIA_FN_SIGMOID, dia_link_variant),
                                     .flags = DIA_SQUASHES};
const dia_operator dia_op_mish = {ACTIVATION("Mish", "", DIA_FN_MISH, dia_link_variant)};
const dia_operator dia_op_softplus = {ACTIVATION("Softplus", "", DIA_FN_SOFTPLUS, dia_link_variant)};
const dia_operator dia_op_tanh = {ACTIVATION("Tanh", "", DIA_FN_TANH, dia_link_variant)};

const dia_operator dia_op_clip = {
    "Clip",
    1,
    3,
    1,
    "",
    .flags = DIA_BLENDS | DIA_KEEPS_MAGNITUDE,
    .variant = DIA_FN_CLIP,
    .infer = infer_clip,
    .reference = clip,
    .link = link_clip,
    .gradient = DIA_IF_TRAINING(dia_clip_gradient),
    .axes = dia_broadcast_axes,
};
