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
    switch ((dia_reduction)b->node->op->variant) {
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
    unsigned axes = 1U << dia_axis_attribute(b->node, -1);
    if (b->node->op == &dia_op_log_softmax) {
        dia_value *sum = dia_reduced(b, &dia_op_reduce_sum, b->dy, axes);
        return dia_minus(b, b->dy, dia_times(b, DIA_BUILD(b, exp, NULL, b->y), sum));
    }
    dia_value *weighted = dia_times(b, b->y, b->dy);
    return dia_minus(b, weighted, dia_times(b, b->y, dia_reduced(b, &dia_op_reduce_sum, weighted, axes)));
}

dia_value *dia_max_pool_gradient(dia_backward *b, int input) {
    return dia_output_of(dia_build_node(b, &dia_op_max_pool_gradient, NULL, (dia_value *[]){b->dy, b->x[input]}, 2, 1),
                         0);
}
