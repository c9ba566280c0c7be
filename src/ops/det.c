#include "ops/checks.h"

#include <math.h>

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_rank(call, 0, 2, DIA_MAX_RANK));
    if (x->shape[x->rank - 2] != x->shape[x->rank - 1])
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected square matrices",
                        dia_input_name(call, 0), dia_shape_of(x).text);
    return dia_set_output(call, 0, x->dtype, x->rank - 2, x->shape);
}

/* Gaussian elimination with partial pivoting, in place. A NaN is the first choice of pivot, so it passes through. */
static double determinant(double *m, int64_t n) {
    double product = 1;
    for (int64_t k = 0; k < n; k++) {
        double *top = m + k * n, *best = top;
        for (double *row = top + n; row < m + n * n; row += n)
            best = fabs(row[k]) > fabs(best[k]) || isnan(row[k]) ? row : best;
        for (int64_t i = k; best != top && i < n; i++) {
            double displaced = top[i];
            top[i] = best[i];
            best[i] = -displaced; /* which undoes the swap's change of sign */
        }
        product *= top[k];
        for (double *row = top + n; row < m + n * n; row += n) {
            double factor = top[k] == 0 ? 0 : row[k] / top[k];
            for (int64_t i = k + 1; i < n; i++)
                row[i] -= factor * top[i];
        }
    }
    return product;
}

static int64_t order_of(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    return dia_tensor_count(x) ? x->shape[x->rank - 1] : 0;
}

static dia_status reference(const dia_call *call) {
    double *matrix = call->scratch;
    int64_t n = order_of(call->node);
    for (int64_t place = 0, count = dia_tensor_count(call->outputs); place < count; place++) {
        for (int64_t i = 0; i < n * n; i++)
            matrix[i] = dia_get_real(call->inputs, place * n * n + i);
        dia_set_real(call->outputs, place, determinant(matrix, n));
    }
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    return order_of(node) * order_of(node) * (int64_t)sizeof(double);
}

static double flops(const dia_node *node) {
    return 2.0 / 3 * (double)order_of(node) * (double)dia_tensor_count(dia_node_input(node, 0));
}

const dia_operator dia_op_det = {"Det",         1, 1, 1, "", .infer = infer, .reference = reference, .scratch = scratch,
                                 .flops = flops};
