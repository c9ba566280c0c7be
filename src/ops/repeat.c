#include "ops/elementwise.h"

static dia_status infer_expand(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_list sizes;
    DIA_TRY(dia_read_list(call->node, 1, DIA_MAX_RANK, &sizes, call->error));
    dia_tensor y = dia_tensor_dense(x->dtype, sizes.count, sizes.items, NULL);
    if (!dia_broadcast_shape(&y, x))
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, which does not broadcast with %s",
                        dia_input_name(call, 0), dia_shape_of(x).text, dia_shape_of(&y).text);
    return dia_set_output(call, 0, y.dtype, y.rank, y.shape);
}

static int64_t expanded(const dia_node *node, int index, dia_tensor *view) {
    *view = dia_broadcast(view, dia_node_output(node, index));
    return 0;
}

static dia_status infer_tile(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_list repeats;
    DIA_TRY(dia_read_exactly(call->node, 1, x->rank, &repeats, call->error));
    int64_t shape[DIA_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        if (repeats.items[axis] < 0)
            return dia_fail(call->error, DIA_ERROR_ARGUMENT, "the repeats %s must not be negative",
                            dia_list_text(repeats.items, repeats.count).text);
        shape[axis] = dia_saturating_mul(x->shape[axis], repeats.items[axis]);
    }
    return dia_set_output(call, 0, x->dtype, x->rank, shape);
}

static dia_status tile_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    (void)context;
    const dia_tensor *x = &call->inputs[0];
    int64_t offset = 0;
    for (int axis = 0; axis < x->rank; axis++)
        offset += index[axis] % x->shape[axis] * x->strides[axis];
    dia_move(&call->outputs[0], flat, x, offset, 1);
    return DIA_OK;
}

static dia_status tile(const dia_call *call) {
    return dia_each_element(call, tile_element, NULL);
}

const dia_operator dia_op_expand = {
    "Expand",
    2,
    2,
    1,
    "",
    .shape_inputs = 2,
    .flags = DIA_ONLY_MOVES,
    .infer = infer_expand,
    .view = expanded,
    .gradient = DIA_IF_TRAINING(dia_same_gradient),
    .axes = dia_broadcast_axes,
};

const dia_operator dia_op_tile = {
    "Tile",
    2,
    2,
    1,
    "",
    .shape_inputs = 2,
    .flags = DIA_ONLY_MOVES,
    .infer = infer_tile,
    .reference = tile,
    .gradient = DIA_IF_TRAINING(dia_tile_gradient),
    .axes = dia_broadcast_axes,
};
