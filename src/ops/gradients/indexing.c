/* Gradients of the operators that read or write where indices say. */

#include "ops/gather.h"
#include "ops/gradients/backward.h"
#include "ops/lines.h"
#include "ops/pooling.h"

static dia_value *zeros_like(dia_backward *b, const dia_value *like) {
    return dia_fitted(b, dia_number(b, like, 0), like);
}

static dia_value *flattened(dia_backward *b, dia_value *u) {
    return u ? dia_reshaped(b, u, 1, (int64_t[]){dia_tensor_count(&u->tensor)}) : NULL;
}

/* `size` zero slices, with slice i of `updates` added to the one that element i of `places` names. */
static dia_value *added_at(dia_backward *b, dia_value *updates, dia_value *places, int64_t size) {
    if (!updates || !places)
        return NULL;
    dia_value whole = *updates;
    whole.tensor.shape[0] = size;
    places = dia_reshaped(b, places, 2, (int64_t[]){updates->tensor.shape[0], 1});
    return DIA_BUILD(b, scatter_nd, DIA_ATTRIBUTES(DIA_TEXT("reduction", "add")), zeros_like(b, &whole), places,
                     updates);
}

dia_value *dia_gather_gradient(dia_backward *b, int input) {
    const dia_tensor *x = &b->x[input]->tensor;
    int axis = dia_gather_axis(b->node);
    const int64_t swap[] = {1, 0, 2}, parts[] = {dia_shape_product(x, 0, axis), dia_tensor_count(&b->x[1]->tensor),
                                                 dia_shape_product(x, axis + 1, x->rank)};
    dia_value *slices = dia_transposed(b, dia_reshaped(b, b->dy, 3, parts), swap);
    return dia_reshaped_like(b, dia_transposed(b, added_at(b, slices, b->x[1], x->shape[axis]), swap), b->x[input], 0);
}

/* Each position's own number, on the first `rank` axes of the node's input. */
static dia_value *numbering(dia_backward *b, int rank) {
    int64_t count = dia_shape_product(&b->x[0]->tensor, 0, rank);
    dia_tensor numbers = dia_tensor_dense(count <= INT32_MAX ? DIA_I32 : DIA_I64, rank, b->x[0]->tensor.shape, NULL);
    numbers.data = dia_graph_check(b->graph, dia_arena_buffer(&b->graph->arena, dia_tensor_bytes(&numbers)));
    for (int64_t i = 0; numbers.data && i < count; i++)
        dia_set_int(&numbers, i, i);
    return dia_graph_borrow(b->graph, b->name, &numbers);
}

/* For an output whose slices `op` gathers from the first `rank` axes. Gathering their numbers tells from where. */
static dia_value *sent_back(dia_backward *b, const dia_operator *op, const dia_attribute *attributes,
                            dia_value *indices, int rank) {
    const dia_tensor *x = &b->x[0]->tensor;
    if (!dia_tensor_count(x))
        return dia_number(b, b->dy, 0);
    dia_value *sources = DIA_EMIT(b->graph, op, b->name, attributes, numbering(b, rank), indices);
    int64_t size = dia_shape_product(x, rank, x->rank);
    dia_value *slices = dia_reshaped(b, b->dy, 2, (int64_t[]){dia_tensor_count(&b->dy->tensor) / size, size});
    return dia_reshaped_like(b, added_at(b, slices, sources, dia_shape_product(x, 0, rank)), b->x[0], 0);
}

dia_value *dia_gather_elements_gradient(dia_backward *b, int input) {
    return sent_back(b, b->node->op, b->node->attributes, b->x[1], b->x[input]->tensor.rank);
}

dia_value *dia_gather_nd_gradient(dia_backward *b, int input) {
    (void)input;
    const dia_tensor *indices = &b->x[1]->tensor;
    int64_t rank = dia_int_attribute(b->node, "batch_dims", 0) + indices->shape[indices->rank - 1];
    return sent_back(b, b->node->op, b->node->attributes, b->x[1], (int)rank);
}

dia_value *dia_top_k_gradient(dia_backward *b, int input) {
    const dia_attribute *axis = DIA_ATTRIBUTES(DIA_INT("axis", dia_axis_attribute(b->node, -1)));
    return sent_back(b, &dia_op_gather_elements, axis, dia_graph_need_output(b->graph, b->node, 1),
                     b->x[input]->tensor.rank);
}

/* Unpooling the inputs' numbers, from 1, tells which stays at each place, also where overlapping windows share one. */
dia_value *dia_max_unpool_gradient(dia_backward *b, int input) {
    const dia_tensor *x = &b->x[input]->tensor;
    dia_value *inputs[DIA_UNPOOL_INDEXED + 1] = {dia_shifted(b, numbering(b, x->rank), 1)};
    for (int i = 1; i < b->node->input_count; i++)
        inputs[i] = b->x[i];
    dia_value *sources =
        dia_graph_emit(b->graph, b->node->op, b->name, b->node->attributes, inputs, b->node->input_count);
    dia_value *sums = added_at(b, flattened(b, b->dy), sources, dia_tensor_count(x) + 1);
    return dia_reshaped_like(b, dia_narrowed(b, sums, 0, 1, dia_tensor_count(x)), b->x[input], 0);
}

/* What lies in `u` where the scatter writes. */
static dia_value *picked(dia_backward *b, dia_value *u) {
    const dia_operator *op = b->node->op->variant == DIA_INDEXES_TUPLES ? &dia_op_gather_nd : &dia_op_gather_elements;
    return DIA_EMIT(b->graph, op, b->name, DIA_ATTRIBUTES(DIA_INT("axis", dia_int_attribute(b->node, "axis", 0))), u,
                    b->x[1]);
}

/* The same scatter, of other values. */
static dia_value *placed(dia_backward *b, const char *reduction, dia_value *data, dia_value *updates) {
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_TEXT("reduction", reduction), DIA_INT("axis", dia_int_attribute(b->node, "axis", 0)));
    return DIA_EMIT(b->graph, b->node->op, b->name, attributes, data, b->x[1], updates);
}

/* The product of the other factors, without dividing by zero. */
static dia_value *factor_gradient(dia_backward *b) {
    dia_value *is_zero = dia_is_zero(b, b->x[2]), *safe = dia_plus(b, b->x[2], is_zero);
    dia_value *product = picked(b, placed(b, "mul", dia_times(b, b->dy, b->x[0]), safe));
    dia_value *zeros = picked(b, placed(b, "add", zeros_like(b, b->dy), is_zero));
    return dia_times(b, dia_over(b, product, safe), dia_equals(b, zeros, is_zero));
}

/* Equal extremes share the gradient evenly. */
static dia_value *extreme_gradient(dia_backward *b, int input) {
    dia_value *data_wins = dia_equals(b, b->x[0], b->y), *update_wins = dia_equals(b, b->x[2], picked(b, b->y));
    dia_value *share = dia_over(b, b->dy, placed(b, "add", data_wins, update_wins));
    return input ? dia_times(b, picked(b, share), update_wins) : dia_times(b, share, data_wins);
}

dia_value *dia_scatter_gradient(dia_backward *b, int input) {
    dia_function function;
    if (!dia_scatter_function(b->node, &function))
        return input ? picked(b, b->dy) : placed(b, "none", b->dy, zeros_like(b, b->x[2]));
    if (function == DIA_FN_ADD)
        return input ? picked(b, b->dy) : b->dy;
    if (function == DIA_FN_MUL)
        return input ? factor_gradient(b) : placed(b, "mul", b->dy, b->x[2]);
    return extreme_gradient(b, input);
}
