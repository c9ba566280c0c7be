/* Gradients of the operators that gather many elements into one. */

#include "ops/gradients/backward.h"
#include "ops/gradients/internal.h"
#include "ops/lines.h"
#include "ops/reduce.h"

/* The product of the others, which is zero if any other is, without dividing by zero. */
static dia_value *product_of_others(dia_backward *b, dia_value *x, unsigned axes) {
    dia_value *is_zero = dia_is_zero(b, x), *safe = dia_plus(b, x, is_zero);
    dia_value *no_other_zero = dia_equals(b, is_zero, dia_reduced(b, &dia_op_reduce_sum, is_zero, axes));
    return dia_times(b, dia_over(b, dia_reduced(b, &dia_op_reduce_prod, safe, axes), safe), no_other_zero);
}

/* Equal extremes share the gradient evenly, and a norm of zero has none. */
dia_value *dia_reduction_gradient(dia_backward *b, int input) {
    unsigned axes = dia_reduced_axes(b->node);
    dia_value *x = b->x[input], *dy = dia_reshaped_like(b, b->dy, x, axes), *y = dia_reshaped_like(b, b->y, x, axes);
    switch (dia_reduction_of(b->node)) {
    case DIA_REDUCE_SUM: return dy;
    case DIA_REDUCE_MEAN:
        return dia_scaled(b, dy,
                          (double)dia_tensor_count(&b->y->tensor) / (double)dia_max(dia_tensor_count(&x->tensor), 1));
    case DIA_REDUCE_PROD: return dia_times(b, product_of_others(b, x, axes), dy);
    case DIA_REDUCE_L1: return dia_times(b, DIA_BUILD(b, sign, NULL, x), dy);
    case DIA_REDUCE_L2: return dia_times(b, x, dia_over(b, dy, dia_plus(b, y, dia_is_zero(b, y))));
    case DIA_REDUCE_SUM_SQUARE: return dia_times(b, x, dia_scaled(b, dy, 2));
    case DIA_REDUCE_MAX:
    case DIA_REDUCE_MIN: break;
    }
    dia_value *is_extreme = dia_equals(b, x, y);
    return dia_times(b, is_extreme, dia_over(b, dy, dia_reduced(b, &dia_op_reduce_sum, is_extreme, axes)));
}

dia_value *dia_softmax_gradient(dia_backward *b, int input) {
    (void)input;
    return dia_output_of(dia_build_node(b, &dia_op_softmax_gradient, NULL, (dia_value *[]){b->dy, b->y}, 2, 1), 0);
}

/* For each input of a cumulative operator, the sum of `u` over the outputs that it reaches. */
static dia_value *summed_back(dia_backward *b, dia_value *u) {
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_INT("exclusive", dia_int_attribute(b->node, "exclusive", 0)),
                                                     DIA_INT("reverse", !dia_int_attribute(b->node, "reverse", 0)));
    return DIA_BUILD(b, cum_sum, attributes, u, b->x[1]);
}

dia_value *dia_cum_sum_gradient(dia_backward *b, int input) {
    (void)input;
    return summed_back(b, b->dy);
}

/* The sum of dy y / x. The first zero of a line takes the products with a one in its place, and all after it get 0. */
dia_value *dia_cum_prod_gradient(dia_backward *b, int input) {
    dia_value *x = b->x[input], *is_zero = dia_is_zero(b, x);
    const dia_attribute *before =
        DIA_ATTRIBUTES(DIA_INT("exclusive", 1), DIA_INT("reverse", dia_int_attribute(b->node, "reverse", 0)));
    dia_value *is_first = dia_times(b, is_zero, dia_is_zero(b, DIA_BUILD(b, cum_sum, before, is_zero, b->x[1])));
    dia_value *others = DIA_BUILD(b, cum_prod, b->node->attributes, dia_plus(b, x, is_first), b->x[1]);
    dia_value *usual = dia_over(b, summed_back(b, dia_times(b, b->dy, b->y)), dia_plus(b, x, is_zero));
    return dia_plus(b, usual, dia_times(b, is_first, summed_back(b, dia_times(b, b->dy, others))));
}

/* (dy - sum(dy y) dnorm/dx) / norm, and 0 for a norm of 0. */
dia_value *dia_lp_normalization_gradient(dia_backward *b, int input) {
    unsigned axes = 1U << dia_axis_attribute(b->node, -1);
    bool is_euclidean = dia_int_attribute(b->node, "p", 2) == 2;
    dia_value *x = b->x[input], *slope = is_euclidean ? b->y : DIA_BUILD(b, sign, NULL, x);
    dia_value *norm = dia_reduced(b, &dia_op_reduce_sum, dia_times(b, x, slope), axes);
    dia_value *along = dia_reduced(b, &dia_op_reduce_sum, dia_times(b, b->dy, b->y), axes);
    dia_value *inverse = dia_over(b, DIA_BUILD(b, sign, NULL, norm), dia_plus(b, norm, dia_is_zero(b, norm)));
    return dia_times(b, dia_minus(b, b->dy, dia_times(b, slope, along)), inverse);
}

/* The sum over channels c - before to c + after, divided by `size`. */
static dia_value *channel_mean(dia_backward *b, dia_value *u, int64_t before, int64_t after, int64_t size) {
    const dia_tensor *x = &b->x[0]->tensor;
    before = dia_min(before, x->shape[1]);
    after = dia_min(after, x->shape[1]);
    const int64_t stack[] = {x->shape[0], 1, x->shape[1], dia_shape_product(x, 2, x->rank)};
    const int64_t kernel[] = {before + after + 1, 1}, pads[] = {before, 0, after, 0};
    const dia_attribute *window =
        DIA_ATTRIBUTES(DIA_INTS("kernel_shape", kernel, 2), DIA_INTS("pads", pads, 4), DIA_INT("count_include_pad", 1));
    dia_value *mean = DIA_BUILD(b, average_pool, window, dia_reshaped(b, u, 4, stack));
    return dia_scaled(b, dia_reshaped_like(b, mean, b->x[0], 0), (double)kernel[0] / (double)size);
}

/* With y = x base^-beta: dx = dy base^-beta - 2 alpha beta x mean(dy y / base), over the mirrored window. */
dia_value *dia_lrn_gradient(dia_backward *b, int input) {
    int64_t size = dia_int_attribute(b->node, "size", 1);
    double alpha = dia_real_attribute(b->node, "alpha", 1e-4F), beta = dia_real_attribute(b->node, "beta", 0.75);
    dia_value *x = b->x[input], *squares = channel_mean(b, dia_times(b, x, x), (size - 1) / 2, size / 2, size);
    dia_value *base = dia_shifted(b, dia_scaled(b, squares, alpha), dia_real_attribute(b->node, "bias", 1));
    dia_value *shares = channel_mean(b, dia_over(b, dia_times(b, b->dy, b->y), base), size / 2, (size - 1) / 2, size);
    dia_value *direct = dia_times(b, b->dy, DIA_BUILD(b, pow, NULL, base, dia_number(b, x, -beta)));
    return dia_minus(b, direct, dia_times(b, x, dia_scaled(b, shares, 2 * alpha * beta)));
}
