#include "ops/matmul.h"

#include "ops/checks.h"

#include <math.h>

static bool is_transposed(const dia_node *node, int input) {
    return node->op->variant == DIA_GEMM && dia_int_attribute(node, input ? "transB" : "transA", 0);
}

double dia_product_factor(const dia_node *node) {
    return node->op->variant == DIA_GEMM ? dia_real_attribute(node, "alpha", 1) : 1;
}

dia_tensor dia_as_matrices(const dia_node *node, const dia_tensor *tensor, int input) {
    dia_tensor matrices = *tensor;
    if (tensor->rank == 1)
        dia_reshape(&matrices, 2, (int64_t[]){input ? tensor->shape[0] : 1, input ? 1 : tensor->shape[0]});
    else if (is_transposed(node, input))
        matrices = dia_permuted(tensor, (int[]){1, 0});
    return matrices;
}

bool dia_product_shape(dia_tensor a, dia_tensor b, dia_tensor *y) {
    bool fits = a.shape[a.rank - 1] == b.shape[b.rank - 2];
    a.shape[a.rank - 1] = b.shape[b.rank - 2] = 1;
    *y = a;
    return fits && dia_broadcast_shape(y, &b);
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *a = &call->inputs[0], *b = &call->inputs[1], *c = dia_call_input(call, 2);
    bool is_gemm = call->node->op->variant == DIA_GEMM;
    for (int i = 0; i < 2; i++) {
        DIA_TRY(dia_check_rank(call, i, is_gemm ? 2 : 1, is_gemm ? 2 : DIA_MAX_RANK));
        DIA_TRY(dia_check_type(call, i + 1, a->dtype));
    }
    dia_tensor y, left = dia_as_matrices(call->node, a, 0), right = dia_as_matrices(call->node, b, 1);
    if (!dia_product_shape(left, right, &y))
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "\"%s\" as matrices of shape %s cannot be multiplied by \"%s\" as matrices of shape %s",
                        dia_input_name(call, 0), dia_shape_of(&left).text, dia_input_name(call, 1),
                        dia_shape_of(&right).text);
    if (c && !dia_broadcasts_to(c, &y))
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "input \"%s\" has shape %s, which does not broadcast to the product's %s",
                        dia_input_name(call, 2), dia_shape_of(c).text, dia_shape_of(&y).text);
    if (a->rank == 1)
        y.shape[y.rank - 2] = y.shape[y.rank - 1];
    return dia_set_output(call, 0, a->dtype, y.rank - (a->rank == 1) - (b->rank == 1), y.shape);
}

/* Its elements for the product at `index` are `step` apart from dia_offset_of(index, spread.strides). */
typedef struct factor {
    dia_tensor spread;
    int64_t step;
} factor;

static factor factor_of(dia_tensor matrices, int summed_axis, const dia_tensor *y) {
    matrices.shape[summed_axis] = 1;
    return (factor){dia_broadcast(&matrices, y), matrices.strides[summed_axis]};
}

static bool is_whole(double value) {
    return fabs(value) < 0x1p63 && value == floor(value);
}

static dia_status reference(const dia_call *call) {
    dia_tensor left = dia_as_matrices(call->node, &call->inputs[0], 0),
               right = dia_as_matrices(call->node, &call->inputs[1], 1), y, c = {0};
    dia_product_shape(left, right, &y);
    factor a = factor_of(left, left.rank - 1, &y), b = factor_of(right, right.rank - 2, &y);
    if (dia_call_input(call, 2))
        c = dia_broadcast(&call->inputs[2], &y);
    double alpha = dia_product_factor(call->node);
    double beta = c.data ? dia_real_attribute(call->node, "beta", 1) : 0;
    bool is_exact = !dia_is_float(y.dtype) && is_whole(alpha) && is_whole(beta);
    int64_t index[DIA_MAX_RANK] = {0}, place = 0, depth = left.shape[left.rank - 1];
    do {
        int64_t i = dia_offset_of(index, a.spread.strides, y.rank), j = dia_offset_of(index, b.spread.strides, y.rank);
        int64_t added = dia_offset_of(index, c.strides, y.rank);
        if (is_exact) {
            uint64_t sum = 0, bias = beta != 0 ? (uint64_t)dia_get_int(&c, added) : 0;
            for (int64_t k = 0; k < depth; k++)
                sum += (uint64_t)dia_get_int(&left, i + k * a.step) * (uint64_t)dia_get_int(&right, j + k * b.step);
            dia_set_int(call->outputs, place++,
                        (int64_t)((uint64_t)(int64_t)alpha * sum + (uint64_t)(int64_t)beta * bias));
        } else {
            double sum = 0, bias = beta != 0 ? dia_get_real(&c, added) : 0;
            for (int64_t k = 0; k < depth; k++)
                sum += dia_get_real(&left, i + k * a.step) * dia_get_real(&right, j + k * b.step);
            dia_set_real(call->outputs, place++, alpha * sum + beta * bias);
        }
    } while (dia_next_index(index, y.shape, y.rank));
    return DIA_OK;
}

static double flops(const dia_node *node) {
    dia_tensor left = dia_as_matrices(node, dia_node_input(node, 0), 0);
    const dia_tensor *y = dia_node_output(node, 0);
    return y ? 2.0 * (double)dia_tensor_count(y) * (double)left.shape[left.rank - 1] : 0;
}

/* The axis of a factor that is not summed over: its rows for input 0, and its columns for input 1. */
static int free_axis(const dia_node *node, int input, int rank) {
    return rank - 2 + (input != is_transposed(node, input));
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    if (input == 2) {
        dia_broadcast_axes(node, output, input, rules);
        return;
    }
    const dia_tensor *x = dia_node_input(node, input), *y = dia_node_output(node, output);
    int stacked = y->rank - (dia_node_input(node, 0)->rank > 1) - (dia_node_input(node, 1)->rank > 1);
    for (int axis = stacked - 1, own = x->rank - 3; own >= 0; axis--, own--)
        if (x->shape[own] == y->shape[axis])
            rules[axis] = dia_same_positions(own);
    if (x->rank > 1)
        rules[input ? y->rank - 1 : stacked] = dia_same_positions(free_axis(node, input, x->rank));
}

static dia_weight_form weight_form(const dia_node *node, int input, const dia_tensor *weight) {
    int own = free_axis(node, input, weight->rank), summed = 2 * weight->rank - 3 - own;
    return (dia_weight_form){own, node->op->variant == DIA_GEMM ? 1 : -1, (double)weight->shape[summed]};
}

#define SHARED                                                                                                         \
    .flags = DIA_IS_PRODUCT | DIA_TAKES_CHAIN, .infer = infer, .reference = reference, .flops = flops,                 \
    .weight_inputs = 7, .axes = axis_rules, .weight_form = weight_form

const dia_operator dia_op_gemm = {"Gemm",
                                  2,
                                  3,
                                  1,
                                  "alpha:f beta:f transA:i transB:i",
                                  SHARED,
                                  .variant = DIA_GEMM,
                                  .gradient = DIA_IF_TRAINING(dia_gemm_gradient)};
const dia_operator dia_op_matmul = {
    "MatMul", 2, 2, 1, SHARED, .variant = DIA_MATMUL, .gradient = DIA_IF_TRAINING(dia_matmul_gradient)};
