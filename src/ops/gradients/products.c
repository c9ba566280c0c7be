/* Gradients of convolutions and matrix products. */

#include "ops/conv.h"
#include "ops/gradients/backward.h"
#include "ops/gradients/internal.h"

/* With a window's geometry, the other kind of convolution runs it backwards. */
static dia_value *emit_windowed(dia_backward *b, const dia_operator *op, dia_value *u, dia_value *v) {
    dia_conv_shape shape = dia_conv_shape_of(b->node);
    const dia_window *w = &shape.window;
    int rank = w->rank, first = DIA_WINDOW_AXES - rank;
    int64_t pads[2 * DIA_WINDOW_AXES], unreached[DIA_WINDOW_AXES];
    for (int i = 0, axis = first; i < rank; i++, axis++) {
        pads[i] = w->pad_begin[axis];
        pads[rank + i] = dia_max(w->pad_end[axis], 0);
        int64_t reach = (w->out[axis] - 1) * w->stride[axis] + (w->kernel[axis] - 1) * w->dilation[axis] + 1;
        unreached[i] = w->in[axis] + pads[i] + pads[rank + i] - reach;
    }
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("group", shape.groups), DIA_INTS("kernel_shape", w->kernel + first, rank),
                       DIA_INTS("strides", w->stride + first, rank), DIA_INTS("dilations", w->dilation + first, rank),
                       DIA_INTS("pads", pads, 2 * rank),
                       DIA_INTS("output_padding", unreached, op->variant == DIA_CONV_WIDE ? rank : 0));
    return DIA_EMIT(b->graph, op, b->name, attributes, u, v);
}

/* Batch statistics take out any constant of a channel, so their dx sums to zero over it. */
static bool sums_to_zero(const dia_value *dy) {
    const dia_node *node = dy->producer;
    if (!node || node->op != &dia_op_norm_gradient || dy != node->outputs[DIA_NG_DX])
        return false;
    dia_norm_gradient_form form = dia_norm_gradient_form_of(node);
    return !form.is_stored && form.axes & 2;
}

static dia_value *bias_gradient(dia_backward *b) {
    if (sums_to_zero(b->dy))
        return dia_number(b, b->dy, 0);
    return dia_reshaped_like(b, dia_reduced(b, &dia_op_reduce_sum, b->dy, ~2U), b->x[2], 0);
}

static bool has_no_positions(const dia_backward *b) {
    int rank = b->dy->tensor.rank;
    return !dia_shape_product(&b->dy->tensor, 1, rank) || !dia_shape_product(&b->x[0]->tensor, 1, rank);
}

dia_value *dia_conv_gradient(dia_backward *b, int input) {
    if (input == 2)
        return bias_gradient(b);
    if (has_no_positions(b))
        return dia_number(b, b->dy, 0);
    return input ? emit_windowed(b, &dia_op_conv_weight_gradient, b->x[0], b->dy)
                 : emit_windowed(b, &dia_op_conv_transpose, b->dy, b->x[1]);
}

dia_value *dia_conv_transpose_gradient(dia_backward *b, int input) {
    if (input == 2)
        return bias_gradient(b);
    if (has_no_positions(b))
        return dia_number(b, b->dy, 0);
    if (input)
        return emit_windowed(b, &dia_op_conv_weight_gradient, b->dy, b->x[0]);
    /* An output that was extended by a stride or more gives positions past x's end. */
    dia_value *dx = emit_windowed(b, &dia_op_conv, b->dy, b->x[1]);
    for (int axis = 2; axis < b->x[0]->tensor.rank; axis++)
        dx = dia_narrowed(b, dx, axis, 0, b->x[0]->tensor.shape[axis]);
    return dx;
}

static dia_value *gemm(dia_backward *b, dia_value *u, bool flips_u, dia_value *v, bool flips_v) {
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_REAL("alpha", dia_real_attribute(b->node, "alpha", 1)),
                                                     DIA_INT("transA", flips_u), DIA_INT("transB", flips_v));
    return DIA_BUILD(b, gemm, attributes, u, v);
}

dia_value *dia_gemm_gradient(dia_backward *b, int input) {
    bool flips_a = dia_int_attribute(b->node, "transA", 0), flips_b = dia_int_attribute(b->node, "transB", 0);
    if (input == 0)
        return flips_a ? gemm(b, b->x[1], flips_b, b->dy, true) : gemm(b, b->dy, false, b->x[1], !flips_b);
    if (input == 1)
        return flips_b ? gemm(b, b->dy, true, b->x[0], flips_a) : gemm(b, b->x[0], !flips_a, b->dy, false);
    return dia_scaled(b, dia_fitted(b, b->dy, b->x[2]), dia_real_attribute(b->node, "beta", 1));
}

static dia_value *flipped(dia_backward *b, dia_value *matrices) {
    if (!matrices)
        return NULL;
    int64_t order[DIA_MAX_RANK], rank = matrices->tensor.rank;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return dia_transposed(b, matrices, order);
}

static dia_value *as_rows(dia_backward *b, dia_value *stack) {
    if (!stack)
        return NULL;
    const dia_tensor *t = &stack->tensor;
    return dia_reshaped(b, stack, 2, (int64_t[]){dia_shape_product(t, 0, t->rank - 1), t->shape[t->rank - 1]});
}

dia_value *dia_matmul_gradient(dia_backward *b, int input) {
    dia_value *left = b->x[0], *right = b->x[1];
    if (left->tensor.rank == 1)
        left = dia_reshaped(b, left, 2, (int64_t[]){1, left->tensor.shape[0]});
    if (right->tensor.rank == 1)
        right = dia_reshaped(b, right, 2, (int64_t[]){right->tensor.shape[0], 1});
    if (!left || !right)
        return NULL;
    dia_tensor product = b->dy->tensor;
    product.rank = (int)dia_max(left->tensor.rank, right->tensor.rank);
    product.shape[product.rank - 2] = left->tensor.shape[left->tensor.rank - 2];
    product.shape[product.rank - 1] = right->tensor.shape[right->tensor.rank - 1];
    dia_value *dy = dia_reshaped(b, b->dy, product.rank, product.shape), *gradient;
    if (!input)
        gradient = DIA_BUILD(b, matmul, NULL, dy, flipped(b, right));
    else if (right->tensor.rank == 2) /* one product sums over the whole stack */
        gradient = DIA_BUILD(b, matmul, NULL, flipped(b, as_rows(b, left)), as_rows(b, dy));
    else
        gradient = DIA_BUILD(b, matmul, NULL, flipped(b, left), dy);
    return dia_reshaped_like(b, dia_fitted(b, gradient, input ? right : left), b->x[input], 0);
}
