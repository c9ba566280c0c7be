/* Gradients of the operators that only move elements. */

#include "ops/gradients/backward.h"
#include "ops/lines.h"
#include "ops/transpose.h"

/* For Cast and Expand, where fitting to the input is all there is to do. */
dia_value *dia_same_gradient(dia_backward *b, int input) {
    return input ? NULL : b->dy;
}

dia_value *dia_reshape_gradient(dia_backward *b, int input) {
    return dia_reshaped_like(b, b->dy, b->x[input], 0);
}

dia_value *dia_transpose_gradient(dia_backward *b, int input) {
    const dia_attribute *perm = dia_find_attribute(b->node->attributes, "perm");
    int64_t inverse[DIA_MAX_RANK] = {0};
    for (int i = 0, rank = b->x[input]->tensor.rank; i < rank; i++)
        inverse[perm ? (perm->integers[i] + rank) % rank : rank - 1 - i] = i;
    return dia_transposed(b, b->dy, inverse);
}

dia_value *dia_blocks_gradient(dia_backward *b, int input) {
    (void)input;
    const dia_operator *op = b->node->op->variant == DIA_TO_SPACE ? &dia_op_space_to_depth : &dia_op_depth_to_space;
    return DIA_EMIT(b->graph, op, b->name, b->node->attributes, b->dy);
}

dia_value *dia_concat_gradient(dia_backward *b, int input) {
    int axis = dia_axis_attribute(b->node, 0);
    while (b->node->input_count - b->passed > input)
        b->passed_size += b->x[b->node->input_count - ++b->passed]->tensor.shape[axis];
    int64_t start = b->y->tensor.shape[axis] - b->passed_size;
    return dia_narrowed(b, b->dy, axis, start, b->x[input]->tensor.shape[axis]);
}

dia_value *dia_split_gradient(dia_backward *b, int input) {
    int count = b->node->output_count;
    dia_value **parts = dia_graph_check(b->graph, DIA_NEW(&b->graph->arena, dia_value *, count));
    for (int i = 0; parts && i < count; i++) {
        dia_value part = *b->x[input];
        b->node->op->view(b->node, i, &part.tensor);
        parts[i] = b->dys[i] ? b->dys[i] : dia_fitted(b, dia_number(b, &part, 0), &part);
    }
    const dia_attribute *axis = DIA_ATTRIBUTES(DIA_INT("axis", dia_axis_attribute(b->node, 0)));
    return dia_graph_emit(b->graph, &dia_op_concat, b->name, axis, parts, count);
}

dia_value *dia_tile_gradient(dia_backward *b, int input) {
    const dia_tensor *x = &b->x[input]->tensor, *y = &b->dy->tensor;
    if (!dia_tensor_count(x))
        return dia_number(b, b->dy, 0);
    dia_value *dx = b->dy;
    for (int axis = 0; axis < x->rank; axis++) {
        const int64_t parts[] = {dia_shape_product(x, 0, axis), y->shape[axis] / x->shape[axis],
                                 x->shape[axis] * dia_shape_product(y, axis + 1, y->rank)};
        if (parts[1] != 1)
            dx = dia_reduced(b, &dia_op_reduce_sum, dia_reshaped(b, dx, 3, parts), 1U << 1);
    }
    return dia_reshaped_like(b, dx, b->x[input], 0);
}
