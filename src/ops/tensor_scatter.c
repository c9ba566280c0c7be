#include "ops/lines.h"
#include "ops/spelling.h"

enum { CACHE, UPDATE, STARTS };

static dia_status check(const dia_call *call, int *axis) {
    const dia_tensor *cache = &call->inputs[CACHE], *update = &call->inputs[UPDATE];
    DIA_TRY(dia_check_axis_attribute(call, -2, axis));
    if (!*axis)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "axis 0 is the batch, and cannot be the sequence");
    DIA_TRY(dia_check_type(call, UPDATE, cache->dtype));
    DIA_TRY(dia_check_rank(call, UPDATE, cache->rank, cache->rank));
    dia_tensor expected = *cache;
    expected.shape[*axis] = dia_min(update->shape[*axis], cache->shape[*axis]);
    DIA_TRY(dia_check_shape(call, UPDATE, expected.rank, expected.shape));
    DIA_TRY(dia_check_type(call, STARTS, DIA_I64));
    return dia_check_shape(call, STARTS, 1, cache->shape);
}

static dia_status tensor_scatter(dia_backward *b, const dia_call *call, dia_value **results) {
    const dia_tensor *update = &call->inputs[UPDATE];
    int axis = 0, is_circular = 0;
    DIA_TRY(dia_check_word(call->node, "mode", "linear circular", &is_circular, call->error));
    DIA_TRY(check(call, &axis));
    dia_value *places = dia_counting(b, update->rank, axis, 0, update->shape[axis]);
    places = dia_plus(b, places, dia_reshaped_like(b, b->x[STARTS], b->x[UPDATE], ~1U));
    if (is_circular)
        places = DIA_BUILD(b, mod, NULL, places, dia_graph_ints(b->graph, &call->inputs[CACHE].shape[axis], 1));
    places = DIA_BUILD(b, expand, NULL, places, dia_graph_ints(b->graph, update->shape, update->rank));
    results[0] =
        DIA_BUILD(b, scatter_elements, DIA_ATTRIBUTES(DIA_INT("axis", axis)), b->x[CACHE], places, b->x[UPDATE]);
    return DIA_OK;
}

const dia_operator dia_op_tensor_scatter = {"TensorScatter", 2, 3, 1, "axis:i mode:s", .define = tensor_scatter};
