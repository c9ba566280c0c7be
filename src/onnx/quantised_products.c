#include "onnx/quantised.h"

#include "graph/node.h"
#include "ops/ops.h"

#include <string.h>

enum { X, X_SCALE, X_ZERO, WEIGHT, WEIGHT_SCALE, WEIGHT_ZERO };

static dia_value *as_floats(dia_draft *draft, dia_value *x) {
    return DIA_DRAFT_EMIT(draft, cast, DIA_ATTRIBUTES(DIA_INT("to", DIA_F32)), x);
}

/* A bias counts in steps of the product of the two scales. */
static dia_value *bias_of(dia_draft *draft, dia_value *integers, dia_value **x) {
    if (!integers)
        return NULL;
    dia_value *step = DIA_DRAFT_EMIT(draft, mul, NULL, as_floats(draft, x[X_SCALE]), as_floats(draft, x[WEIGHT_SCALE]));
    return DIA_DRAFT_EMIT(draft, mul, NULL, as_floats(draft, integers), step);
}

void dia_rewrite_qlinear_conv(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { RESULT = 6, BIAS = 8, USUAL_RANK = 4 };
    const dia_operator *op = dia_find_operator(draft->type + strlen("QLinear"));
    bool is_last = dia_int_attribute(&draft->node, "channels_last", 0);
    int rank = x[WEIGHT]->tensor.data ? x[WEIGHT]->tensor.rank : USUAL_RANK;
    dia_value *floats = is_last ? dia_draft_move_channels(draft, x[X], rank, false) : x[X];
    floats = dia_draft_dequantised(draft, floats, x + X_SCALE, 1);
    dia_value *weight = dia_draft_dequantised(draft, x[WEIGHT], x + WEIGHT_SCALE, op == &dia_op_conv_transpose);
    floats =
        DIA_EMIT(draft->graph, op, draft->node.name, draft->attributes, floats, weight, bias_of(draft, x[BIAS], x));
    y[0] = dia_draft_quantised(draft, floats, x + RESULT, x[X]);
    y[0] = is_last ? dia_draft_move_channels(draft, y[0], rank, true) : y[0];
}

/* A list of scales lies along `axis`. A stack of such lists is one block along the other axis of the matrices. */
static dia_value *factor_of(dia_draft *draft, dia_value **x, int64_t axis) {
    if (!x[X_SCALE]->tensor.data || x[X_SCALE]->tensor.rank < 2)
        return dia_draft_dequantised(draft, x[X], x + X_SCALE, axis);
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("axis", -3 - axis), DIA_INT("block_size", INT64_MAX), DIA_INT("output_dtype", DIA_F32));
    return DIA_DRAFT_EMIT(draft, dequantize_linear, attributes, x[X], x[X_SCALE], x[X_ZERO]);
}

void dia_rewrite_qlinear_matmul(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { RESULT = 6 };
    dia_value *left = factor_of(draft, x + X, -2), *right = factor_of(draft, x + WEIGHT, -1);
    y[0] = dia_draft_quantised(draft, DIA_DRAFT_EMIT(draft, matmul, NULL, left, right), x + RESULT, x[X]);
}

void dia_rewrite_qgemm(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { BIAS = 6, RESULT };
    dia_value *left =
        dia_draft_dequantised(draft, x[X], x + X_SCALE, dia_int_attribute(&draft->node, "transA", 0) != 0);
    dia_value *right =
        dia_draft_dequantised(draft, x[WEIGHT], x + WEIGHT_SCALE, !dia_int_attribute(&draft->node, "transB", 0));
    dia_draft_set(draft, (dia_attribute)DIA_REAL("beta", dia_real_attribute(&draft->node, "alpha", 1)));
    y[0] = DIA_DRAFT_EMIT(draft, gemm, draft->attributes, left, right, bias_of(draft, x[BIAS], x));
    y[0] = x[RESULT] ? dia_draft_quantised(draft, y[0], x + RESULT, x[X]) : y[0];
}

/* In the type of the weight's scale. */
static dia_value *scaled_product(dia_draft *draft, dia_value *const *x) {
    dia_value *sums = DIA_DRAFT_EMIT(draft, matmul_integer, NULL, x[X], x[WEIGHT], x[X_ZERO], x[WEIGHT_ZERO]);
    dia_value *step = DIA_DRAFT_EMIT(draft, mul, NULL, as_floats(draft, x[X_SCALE]), as_floats(draft, x[WEIGHT_SCALE]));
    dia_value *floats = DIA_DRAFT_EMIT(draft, mul, NULL, as_floats(draft, sums), step);
    return DIA_DRAFT_EMIT(draft, cast_like, NULL, floats, x[WEIGHT_SCALE]);
}

void dia_rewrite_matmul_to_float(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
    dia_value *factors[] = {x[A], x[A_SCALE], x[A_ZERO], x[B], x[B_SCALE], x[B_ZERO]};
    y[0] = dia_draft_plus(draft, scaled_product(draft, factors), x[BIAS]);
}

void dia_rewrite_dynamic_matmul(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { A, B, B_SCALE, B_ZERO, BIAS };
    const dia_node *left =
        dia_graph_add(draft->graph, &(dia_node){&dia_op_dynamic_quantize_linear, draft->node.name, NULL, 1, 3, x});
    if (!left)
        return;
    dia_value *const *a = left->outputs, *factors[] = {a[X], a[X_SCALE], a[X_ZERO], x[B], x[B_SCALE], x[B_ZERO]};
    y[0] = dia_draft_plus(draft, scaled_product(draft, factors), x[BIAS]);
}

void dia_rewrite_qattention(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { A, B, BIAS, A_SCALE, B_SCALE, MASK, A_ZERO, B_ZERO, PAST };
    dia_value *factors[] = {x[A], x[A_SCALE], x[A_ZERO], x[B], x[B_SCALE], x[B_ZERO]};
    dia_value *projected = dia_draft_plus(draft, scaled_product(draft, factors), x[BIAS]);
    dia_draft_attend(draft, (dia_value *[]){projected, x[MASK], x[PAST], NULL, NULL}, y);
}

/* The weights are stored by columns, with scales for each direction or for each of its columns. */
static dia_value *lstm_weight(dia_draft *draft, dia_value *integers, dia_value **parameters) {
    dia_value *shape = dia_graph_ints(draft->graph, (int64_t[]){0, 1, -1}, 3);
    dia_value *scale = DIA_DRAFT_EMIT(draft, reshape, NULL, parameters[0], shape);
    dia_value *zero = as_floats(draft, DIA_DRAFT_EMIT(draft, reshape, NULL, parameters[1], shape));
    dia_value *floats = DIA_DRAFT_EMIT(draft, sub, NULL, as_floats(draft, integers), zero);
    floats = DIA_DRAFT_EMIT(draft, mul, NULL, floats, scale);
    return DIA_DRAFT_EMIT(draft, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", ((int64_t[]){0, 2, 1}), 3)), floats);
}

void dia_rewrite_dynamic_lstm(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { W = 1, R, W_SCALE = 8, R_SCALE = 10 };
    x[W] = lstm_weight(draft, x[W], x + W_SCALE);
    x[R] = lstm_weight(draft, x[R], x + R_SCALE);
    dia_draft_emit_all(draft, &dia_op_lstm, draft->attributes, x, W_SCALE, y, 3);
}
