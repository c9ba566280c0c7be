/* sum (x - x0) s (w - w0) t = s t sum (x - x0) (w - w0), where s and t do not vary along what is summed. */

#include "graph/traits.h"
#include "ops/conv.h"
#include "ops/gradients/backward.h"
#include "ops/integer_products.h"
#include "ops/matmul.h"
#include "ops/quantize_linear.h"
#include "passes/integers/integers.h"
#include "passes/pattern.h"

enum { X, WEIGHT, SUMS, BIAS };

typedef struct factor {
    dia_value *integers, *scale, *zero;
    int axis;           /* along which the scale varies, as the product sees it, or -1 */
    bool is_transposed; /* a matrix that the product reads by columns */
} factor;

static bool is_all_zeros(const dia_value *value) {
    for (int64_t i = 0; value->tensor.data && i < dia_tensor_count(&value->tensor); i++)
        if (dia_get_int(&value->tensor, i))
            return false;
    return value->tensor.data != NULL;
}

static dia_value *unless_zeros(const dia_node *node, int input) {
    return dia_node_input(node, input) && !is_all_zeros(node->inputs[input]) ? node->inputs[input] : NULL;
}

static bool transposes_matrix(const dia_node *node) {
    if (!node || node->op != &dia_op_transpose || node->inputs[0]->tensor.rank != 2)
        return false;
    const dia_attribute *order = dia_find_attribute(node->attributes, "perm");
    return !order || !order->count || order->integers[0] == 1;
}

static bool find_factor(const dia_node *product, int input, factor *f) {
    const dia_value *value = product->inputs[input];
    bool is_turned = transposes_matrix(value->producer);
    value = is_turned ? value->producer->inputs[0] : value;
    if (!dia_is_dequantised(value) || !dia_joins_floats_to_narrow(value->producer))
        return false;
    const dia_node *node = value->producer;
    dia_quantiser q = dia_quantiser_of(node);
    is_turned ^= product->op == &dia_op_gemm && dia_int_attribute(product, input ? "transB" : "transA", 0);
    *f = (factor){node->inputs[DIA_QUANTISER_X], node->inputs[DIA_QUANTISER_SCALE],
                  unless_zeros(node, DIA_QUANTISER_ZERO), is_turned && q.axis >= 0 ? 1 - q.axis : q.axis, is_turned};
    return !q.block && dia_is_byte(f->integers->tensor.dtype) && dia_tensor_count(&value->tensor);
}

/* The axis of the weight that has the result's channels, or -1. */
static int channel_axis(const dia_node *product) {
    int rank = dia_node_input(product, 1)->rank;
    return product->op->window ? product->op->variant == DIA_CONV_WIDE : rank > 1 ? rank - 1 : -1;
}

static bool has_byte_factors(const dia_match *m) {
    const dia_node *node = m->root;
    factor x, weight;
    return dia_integer_product(node->op) && dia_tensor_count(dia_node_output(node, 0)) && find_factor(node, 0, &x) &&
           find_factor(node, 1, &weight) && x.axis < 0 && (weight.axis < 0 || weight.axis == channel_axis(node)) &&
           dia_largest_sum(node, x.integers, x.zero, weight.integers, weight.zero) <= INT32_MAX;
}

static dia_value *integers_of(dia_backward *b, const factor *f) {
    return f->is_transposed ? dia_transposed(b, f->integers, (int64_t[]){1, 0}) : f->integers;
}

/* A list of one value, or of one for each channel, in a shape that broadcasts to the result. */
static dia_value *by_channel(dia_backward *b, dia_value *list) {
    int64_t shape[DIA_MAX_RANK] = {dia_tensor_count(&list->tensor), 1, 1, 1, 1};
    int rank = shape[0] == 1 ? 0 : dia_is_convolution(b->node) ? b->y->tensor.rank - 1 : 1;
    return dia_folded(b->graph, dia_reshaped(b, list, rank, shape));
}

static dia_value *integer_product(const dia_match *m) {
    const dia_node *node = m->root;
    dia_graph *graph = m->graph;
    dia_backward *b = &(dia_backward){graph, node->name, (dia_node *)node, node->inputs, node->outputs[0]};
    bool is_gemm = node->op == &dia_op_gemm;
    factor x, weight;
    if (!find_factor(node, 0, &x) || !find_factor(node, 1, &weight))
        return NULL;
    dia_value *scale = weight.scale, *bias = node->input_count > 2 ? node->inputs[2] : NULL;
    int64_t groups = node->op == &dia_op_conv_transpose && weight.axis >= 0 ? dia_int_attribute(node, "group", 1) : 1;
    if (groups > 1) /* they share the scales */
        scale = dia_folded(graph, DIA_BUILD(b, tile, NULL, scale, dia_graph_ints(graph, &groups, 1)));
    if (!scale)
        return NULL;
    scale = dia_folded(graph, dia_times(b, by_channel(b, scale), by_channel(b, x.scale)));
    if (is_gemm) {
        double beta = dia_real_attribute(node, "beta", 1);
        scale = dia_folded(graph, dia_scaled(b, scale, dia_product_factor(node)));
        bias = beta == 0 ? NULL : beta == 1 ? bias : dia_folded(graph, dia_scaled(b, bias, beta));
    } else if (bias) {
        bias = by_channel(b, bias);
    }
    dia_value *sums = DIA_EMIT(graph, dia_integer_product(node->op), node->name, node->attributes, integers_of(b, &x),
                               integers_of(b, &weight), x.zero, weight.zero);
    return dia_plus(b, dia_times(b, sums, scale), bias);
}

static const dia_rule OF_DEQUANTISED = {DIA_OP_WITH(DIA_IS_PRODUCT, DIA_ANY(X), DIA_ANY(WEIGHT)), has_byte_factors,
                                        integer_product};

/* ConvInteger and MatMulInteger are tuned where their sums become floats, or where floats hold them exactly. */

static bool is_tuned_up_to(const dia_node *node, double limit) {
    dia_value *zeros[] = {unless_zeros(node, DIA_X_ZERO), unless_zeros(node, DIA_WEIGHT_ZERO)};
    const dia_tensor *weight_zero = zeros[1] ? &zeros[1]->tensor : NULL;
    return dia_tensor_count(dia_node_input(node, 0)) && dia_tensor_count(dia_node_output(node, 0)) &&
           (!zeros[0] || dia_tensor_count(&zeros[0]->tensor) == 1) &&
           (!weight_zero || dia_tensor_count(weight_zero) == 1 ||
            (weight_zero->rank == 1 && channel_axis(node) >= 0)) &&
           dia_largest_sum(node, node->inputs[0], zeros[0], node->inputs[1], zeros[1]) <= limit;
}

static dia_value *sums_as_floats(const dia_match *m, const dia_node *node) {
    return DIA_EMIT(m->graph, dia_integer_product(dia_float_product(node->op)), node->name, node->attributes,
                    node->inputs[0], node->inputs[1], unless_zeros(node, DIA_X_ZERO),
                    unless_zeros(node, DIA_WEIGHT_ZERO));
}

static bool casts_to_floats(const dia_match *m) {
    return dia_node_output(m->root, 0)->dtype == DIA_F32 && is_tuned_up_to(dia_maker(m, SUMS), INT32_MAX);
}

static dia_value *cast_sums(const dia_match *m) {
    dia_backward *b = &(dia_backward){m->graph, m->root->name};
    dia_value *bias = dia_folded(m->graph, dia_cast_to(b, m->values[BIAS], DIA_F32));
    return dia_plus(b, sums_as_floats(m, dia_maker(m, SUMS)), bias);
}

DIA_DEFINE_PATTERN(INTEGER_PRODUCT, DIA_OP(conv_integer, DIA_ANY(X)), DIA_OP(matmul_integer, DIA_ANY(X)));
DIA_DEFINE_PATTERN(INTEGER_SUMS, DIA_NAMED(SUMS, INTEGER_PRODUCT));
DIA_DEFINE_PATTERN(BIASED_SUMS, INTEGER_SUMS, DIA_OP(add, INTEGER_SUMS, DIA_ANY(BIAS)));

static const dia_rule CAST_SUMS = {DIA_OP(cast, BIASED_SUMS), casts_to_floats, cast_sums};

static bool floats_are_exact(const dia_match *m) {
    return is_tuned_up_to(m->root, DIA_LARGEST_EXACT_FLOAT);
}

static dia_value *through_floats(const dia_match *m) {
    return DIA_REPLACE(m, cast, DIA_ATTRIBUTES(DIA_INT("to", DIA_I32)), sums_as_floats(m, m->root));
}

static const dia_rule SMALL_SUMS = {INTEGER_PRODUCT, floats_are_exact, through_floats};

void dia_multiply_integers(dia_graph *graph) {
    dia_rewrite(graph, NULL, (const dia_rule *[]){&OF_DEQUANTISED, &CAST_SUMS}, 2);
    dia_rewrite(graph, NULL, (const dia_rule *[]){&SMALL_SUMS}, 1);
}
