#include "ops/checks.h"
#include "ops/gradients/backward.h"

#include <float.h>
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

/* Gaussian elimination with partial pivoting, in place. A NaN is the first choice of pivot, so it passes through.
 * Rows are `width` long, and `least` stands for a pivot of zero. */
static double determinant(double *m, int64_t n, int64_t width, double least) {
    double product = 1;
    for (int64_t k = 0; k < n; k++) {
        double *top = m + k * width, *best = top;
        for (double *row = top + width; row < m + n * width; row += width)
            best = fabs(row[k]) > fabs(best[k]) || isnan(row[k]) ? row : best;
        for (int64_t i = k; best != top && i < width; i++) {
            double displaced = top[i];
            top[i] = best[i];
            best[i] = -displaced; /* which undoes the swap's change of sign */
        }
        top[k] = top[k] == 0 ? least : top[k];
        product *= top[k];
        for (double *row = top + width; row < m + n * width; row += width) {
            double factor = top[k] == 0 ? 0 : row[k] / top[k];
            for (int64_t i = k + 1; i < width; i++)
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
        dia_set_real(call->outputs, place, determinant(matrix, n, n, 0));
    }
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    return order_of(node) * order_of(node) * (int64_t)sizeof(double);
}

static double flops(const dia_node *node) {
    return 2.0 / 3 * (double)order_of(node) * (double)dia_tensor_count(dia_node_input(node, 0));
}

/* The cofactors are the determinant times the inverse, transposed. They are continuous, so for a singular matrix one
 * within a rounding error of it will do. */
static void find_cofactors(const dia_call *call, int64_t first, int64_t n) {
    double *m = call->scratch, least = 0x1p-500;
    for (int64_t i = 0; i < n * n; i++) {
        double *element = m + i / n * 2 * n + i % n;
        element[0] = dia_get_real(call->inputs, first + i);
        element[n] = i / n == i % n;
        least = fmax(least, fabs(*element) * DBL_EPSILON);
    }
    double product = determinant(m, n, 2 * n, least);
    for (int64_t k = n - 1; k >= 0; k--)
        for (int64_t column = 0; column < n; column++) {
            double *row = m + k * 2 * n, sum = product * row[n + column];
            for (int64_t i = k + 1; i < n; i++)
                sum -= row[i] * m[i * 2 * n + n + column];
            row[n + column] = sum / row[k];
            dia_set_real(call->outputs, first + column * n + k, row[n + column]);
        }
}

static dia_status cofactors(const dia_call *call) {
    int64_t n = order_of(call->node);
    for (int64_t first = 0, count = dia_tensor_count(call->inputs); first < count; first += n * n)
        find_cofactors(call, first, n);
    return DIA_OK;
}

static int64_t scratch_of_cofactors(const dia_node *node) {
    return 2 * scratch(node);
}

static const dia_operator COFACTORS = {
    "Cofactors", 1, 1, 1, .infer = dia_infer_same, .reference = cofactors, .scratch = scratch_of_cofactors,
};

static dia_value *gradient(dia_backward *b, int input) {
    dia_value *x = b->x[input], *dy = dia_reshaped_like(b, b->dy, x, 3U << (x->tensor.rank - 2));
    return dia_times(b, DIA_EMIT(b->graph, &COFACTORS, b->name, NULL, x), dy);
}

const dia_operator dia_op_det = {
    "Det",
    1,
    1,
    1,
    "",
    .infer = infer,
    .reference = reference,
    .scratch = scratch,
    .flops = flops,
    .gradient = DIA_IF_TRAINING(gradient),
};
