/* A matrix product is a convolution of one tap. The result's axis 1 decides which factor is the weight. */

#include "ops/matmul.h"

#include "gl/lower/lowerings.h"
#include "gl/product.h"
#include "gl/work.h"
#include "ops/ops.h"

static dia_window one_tap(int rank, int64_t width) {
    return (dia_window){rank, false, {1, 1, width}, {1, 1, width}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
}

/* A factor as [count, rows, columns], where the count is 1 or that of the products. */
static dia_gl_view stacked(dia_gl_lowering *lowering, const dia_gl_view *factor, const dia_tensor *products) {
    dia_gl_view view = *factor;
    dia_tensor like = *products;
    int64_t rows = view.tensor.shape[view.tensor.rank - 2], columns = view.tensor.shape[view.tensor.rank - 1];
    like.shape[like.rank - 2] = rows;
    like.shape[like.rank - 1] = columns;
    if (dia_tensor_count(&view.tensor) > rows * columns)
        view.tensor = dia_broadcast(&view.tensor, &like);
    return dia_gl_reshaped(lowering, &view, 3,
                           (int64_t[]){dia_tensor_count(&view.tensor) / (rows * columns), rows, columns});
}

static dia_gl_view multiply(dia_gl_lowering *lowering, const dia_gl_view *left, const dia_gl_view *right,
                            const dia_tensor *products, bool is_last) {
    dia_gl_view weight = stacked(lowering, left, products), x = stacked(lowering, right, products);
    int64_t rows = weight.tensor.shape[1], depth = x.tensor.shape[1], columns = x.tensor.shape[2];
    int64_t count = dia_max(weight.tensor.shape[0], x.tensor.shape[0]);
    dia_gl_product product = {one_tap(1, columns),
                              .result = dia_tensor_dense(DIA_F32, 3, (int64_t[]){count, rows, columns}, NULL),
                              .shares_x = x.tensor.shape[0] == 1};
    /* A few rows, as in a classifier's head, are samples, and the columns are their channels. */
    if (count == 1 && (products->rank == 2 ? rows < 16 : rows < 4)) {
        dia_gl_view samples = dia_gl_reshaped(lowering, &weight, 2, (int64_t[]){rows, depth});
        weight = x;
        weight.tensor = dia_permuted(&x.tensor, (int[]){0, 2, 1});
        x = samples;
        product =
            (dia_gl_product){one_tap(0, 1), .result = dia_tensor_dense(DIA_F32, 2, (int64_t[]){rows, columns}, NULL)};
    }
    weight =
        dia_gl_reshaped(lowering, &weight, 4, (int64_t[]){weight.tensor.shape[0], weight.tensor.shape[1], 1, depth});
    product.is_last = is_last;
    product.x = dia_gl_laid_out(lowering, &x);
    product.weight = dia_gl_laid_out(lowering, &weight);
    return dia_gl_multiply(lowering, &product);
}

/* alpha y + beta C */
static dia_gl_view scale_and_add(dia_gl_lowering *lowering, const dia_gl_view *product, double alpha, double beta) {
    const dia_tensor *like = dia_node_output(lowering->node, 0);
    dia_gl_view y = dia_gl_reshaped(lowering, product, like->rank, like->shape),
                factor = dia_gl_scalar(lowering, alpha);
    dia_gl_work work;
    dia_gl_start_work(&work, &y);
    dia_gl_then(&work, DIA_FN_MUL, &factor);
    if (beta != 0) {
        dia_gl_view c = dia_gl_node_input(lowering, 2);
        factor = dia_gl_scalar(lowering, beta);
        int scaled = dia_gl_result_slot(&work), addend = dia_gl_add_operand(&work, &c);
        dia_gl_add_link(&work, DIA_FN_ADD, scaled,
                        dia_gl_add_link(&work, DIA_FN_MUL, addend, dia_gl_add_operand(&work, &factor)));
    }
    return dia_gl_draw_work(lowering, &work, like, true);
}

void dia_gl_lower_matmul(dia_gl_lowering *lowering, const dia_node *node) {
    dia_gl_view factors[2];
    for (int i = 0; i < 2; i++) {
        factors[i] = dia_gl_node_input(lowering, i);
        factors[i].tensor = dia_as_matrices(node, &factors[i].tensor, i);
    }
    dia_tensor products;
    dia_product_shape(factors[0].tensor, factors[1].tensor, &products);
    double alpha = dia_product_factor(node);
    double beta = dia_node_input(node, 2) ? dia_real_attribute(node, "beta", 1) : 0;
    bool has_more = alpha != 1 || beta != 0;
    dia_gl_view y = multiply(lowering, &factors[0], &factors[1], &products, !has_more);
    if (has_more)
        y = scale_and_add(lowering, &y, alpha, beta);
    dia_gl_set_output(lowering, 0, &y);
}
