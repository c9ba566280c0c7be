#include "ops/gradients/backward.h"

const dia_node *dia_build_node(dia_backward *b, const dia_operator *op, const dia_attribute *attributes,
                               dia_value **inputs, int input_count, int output_count) {
    if (attributes)
        attributes = dia_graph_check(b->graph, dia_copy_attributes(&b->graph->arena, attributes));
    return dia_graph_add(b->graph,
                         &(dia_node){op, b->name, attributes, input_count, output_count, inputs, .forward = b->node});
}

dia_value *dia_number(dia_backward *b, const dia_value *like, double number) {
    return like ? dia_graph_scalar(b->graph, like->tensor.dtype, number) : NULL;
}

dia_value *dia_equals(dia_backward *b, dia_value *u, dia_value *v) {
    return u ? dia_cast_to(b, DIA_BUILD(b, equal, NULL, u, v), u->tensor.dtype) : NULL;
}

dia_value *dia_is_zero(dia_backward *b, dia_value *u) {
    return dia_equals(b, u, dia_number(b, u, 0));
}

dia_value *dia_scaled(dia_backward *b, dia_value *u, double factor) {
    return u && factor != 1 ? dia_times(b, u, dia_number(b, u, factor)) : u;
}

dia_value *dia_shifted(dia_backward *b, dia_value *u, double term) {
    return u && term != 0 ? DIA_BUILD(b, add, NULL, u, dia_number(b, u, term)) : u;
}

dia_value *dia_cast_to(dia_backward *b, dia_value *u, dia_dtype dtype) {
    return u && u->tensor.dtype != dtype ? DIA_BUILD(b, cast, DIA_ATTRIBUTES(DIA_INT("to", dtype)), u) : u;
}

dia_value *dia_reshaped(dia_backward *b, dia_value *u, int rank, const int64_t *shape) {
    dia_tensor wanted = dia_tensor_dense(DIA_F32, rank, shape, NULL);
    if (!u || dia_same_shape(&u->tensor, &wanted))
        return u;
    return DIA_BUILD(b, reshape, DIA_ATTRIBUTES(DIA_INT("allowzero", 1)), u, dia_graph_ints(b->graph, shape, rank));
}

dia_value *dia_reshaped_like(dia_backward *b, dia_value *u, const dia_value *like, unsigned ones) {
    if (!like)
        return NULL;
    dia_tensor wanted = like->tensor;
    for (int axis = 0; axis < wanted.rank; axis++)
        if (ones >> axis & 1)
            wanted.shape[axis] = 1;
    return dia_reshaped(b, u, wanted.rank, wanted.shape);
}

static dia_value *one_int(dia_backward *b, int64_t value) {
    return dia_graph_ints(b->graph, &value, 1);
}

dia_value *dia_narrowed(dia_backward *b, dia_value *u, int axis, int64_t start, int64_t count) {
    if (!u || u->tensor.shape[axis] == count)
        return u;
    return DIA_BUILD(b, slice, NULL, u, one_int(b, start), one_int(b, start + count), one_int(b, axis));
}

dia_value *dia_transposed(dia_backward *b, dia_value *u, const int64_t *order) {
    for (int axis = 0; u && axis < u->tensor.rank; axis++)
        if (order[axis] != axis)
            return DIA_BUILD(b, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", order, u->tensor.rank)), u);
    return u;
}

dia_value *dia_reduced(dia_backward *b, const dia_operator *op, dia_value *u, unsigned axes) {
    int64_t list[DIA_MAX_RANK];
    int count = 0;
    for (int axis = 0; u && axis < u->tensor.rank; axis++)
        if (axes >> axis & 1 && u->tensor.shape[axis] != 1)
            list[count++] = axis;
    return count ? DIA_EMIT(b->graph, op, b->name, NULL, u, dia_graph_ints(b->graph, list, count)) : u;
}

dia_value *dia_fitted(dia_backward *b, dia_value *u, const dia_value *like) {
    if (!u || !like)
        return NULL;
    const dia_tensor *wanted = &like->tensor;
    int extra = u->tensor.rank - wanted->rank;
    unsigned summed = 0;
    for (int axis = 0; axis < u->tensor.rank; axis++)
        summed |= (unsigned)(axis < extra || wanted->shape[axis - extra] == 1) << axis;
    u = dia_reduced(b, &dia_op_reduce_sum, u, summed);
    if (u && extra > 0)
        u = dia_reshaped(b, u, wanted->rank, u->tensor.shape + extra);
    u = dia_cast_to(b, u, wanted->dtype);
    if (u && !dia_same_shape(&u->tensor, wanted))
        u = DIA_BUILD(b, expand, NULL, u, dia_graph_ints(b->graph, wanted->shape, wanted->rank));
    return u;
}
