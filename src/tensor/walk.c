#include "tensor/walk.h"

static bool continues_last_axis(const dia_walk *walk, const dia_tensor *tensors, int axis) {
    for (int t = 0; t < walk->tensor_count; t++)
        if (walk->strides[t][walk->rank - 1] != tensors[t].strides[axis] * tensors[0].shape[axis])
            return false;
    return true;
}

void dia_walk_init(dia_walk *walk, const dia_tensor *tensors, int tensor_count) {
    int order[DIA_MAX_RANK];
    dia_memory_order(&tensors[0], order);
    walk->rank = 0;
    walk->tensor_count = tensor_count;
    for (int i = 0; i < tensors[0].rank; i++) {
        int axis = order[i];
        if (tensors[0].shape[axis] == 1)
            continue;
        if (!walk->rank || !continues_last_axis(walk, tensors, axis))
            walk->shape[walk->rank++] = 1;
        walk->shape[walk->rank - 1] *= tensors[0].shape[axis];
        for (int t = 0; t < tensor_count; t++)
            walk->strides[t][walk->rank - 1] = tensors[t].strides[axis];
    }
    if (walk->rank >= 2)
        return;
    walk->shape[1] = walk->rank ? walk->shape[0] : 1;
    walk->shape[0] = 1;
    for (int t = 0; t < tensor_count; t++) {
        walk->strides[t][1] = walk->rank ? walk->strides[t][0] : 1;
        walk->strides[t][0] = 0;
    }
    walk->rank = 2;
}
