#include "tensor/view.h"

#include "base/memory.h"

#include <string.h>

void dia_make_dense(dia_tensor *tensor, const int *order) {
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        tensor->strides[axis] = stride;
        stride = dia_saturating_mul(stride, dia_max(tensor->shape[axis], 1));
    }
}

dia_tensor dia_tensor_dense(dia_dtype dtype, int rank, const int64_t *shape, void *data) {
    static const dia_tensor EMPTY;
    dia_tensor tensor = EMPTY;
    tensor.data = data;
    tensor.dtype = dtype;
    tensor.rank = shape || !rank ? rank : -1;
    int64_t stride = 1;
    for (int axis = tensor.rank <= DIA_MAX_RANK ? tensor.rank - 1 : -1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = stride;
        stride = dia_saturating_mul(stride, dia_max(shape[axis], 1));
    }
    return tensor;
}

dia_tensor *dia_tensor_new_unset(dia_dtype dtype, int rank, const int64_t *shape, dia_error *error) {
    dia_tensor described = dia_tensor_dense(dtype, rank, shape, NULL);
    if (dia_tensor_check(&described, error) != DIA_OK)
        return NULL;
    size_t head = (size_t)dia_round_up(sizeof described, DIA_ALIGNMENT);
    dia_tensor *tensor = dia_alloc(NULL, head + dia_tensor_bytes(&described));
    if (!tensor) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    *tensor = described;
    tensor->data = (char *)tensor + head;
    return tensor;
}

dia_tensor *dia_tensor_new(dia_dtype dtype, int rank, const int64_t *shape, dia_error *error) {
    dia_tensor *tensor = dia_tensor_new_unset(dtype, rank, shape, error);
    if (tensor)
        memset(tensor->data, 0, dia_tensor_bytes(tensor));
    return tensor;
}

void dia_tensor_free(dia_tensor *tensor) {
    dia_free(tensor);
}

bool dia_is_dense(const dia_tensor *tensor, const int *order) {
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        if (tensor->shape[axis] != 1 && tensor->strides[axis] != stride)
            return dia_tensor_count(tensor) == 0;
        stride *= tensor->shape[axis];
    }
    return true;
}

/* An axis of size one has no stride that matters, and sorts as the slowest. */
static int64_t sorting_stride(const dia_tensor *tensor, int axis) {
    return tensor->shape[axis] == 1 ? INT64_MAX : dia_abs(tensor->strides[axis]);
}

bool dia_same_strides(const dia_tensor *a, const dia_tensor *b) {
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

void dia_memory_order(const dia_tensor *tensor, int *order) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        int place = axis;
        for (; place > 0 && sorting_stride(tensor, order[place - 1]) < sorting_stride(tensor, axis); place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
}

dia_tensor dia_permuted(const dia_tensor *tensor, const int *order) {
    dia_tensor view = *tensor;
    for (int axis = 0; axis < tensor->rank; axis++) {
        view.shape[axis] = tensor->shape[order[axis]];
        view.strides[axis] = tensor->strides[order[axis]];
    }
    return view;
}

dia_tensor dia_broadcast(const dia_tensor *tensor, const dia_tensor *like) {
    dia_tensor view = {.data = tensor->data, .dtype = tensor->dtype, .rank = like->rank};
    for (int axis = 0, own = tensor->rank - like->rank; axis < like->rank; axis++, own++) {
        view.shape[axis] = like->shape[axis];
        view.strides[axis] = own >= 0 && tensor->shape[own] != 1 ? tensor->strides[own] : 0;
    }
    return view;
}

int64_t dia_narrow_shape(dia_tensor *tensor, int axis, int64_t start, int64_t count, int64_t step) {
    int64_t moved = count > 0 && start ? start * tensor->strides[axis] : 0;
    tensor->shape[axis] = count;
    if (count > 1)
        tensor->strides[axis] *= step;
    return moved;
}

void dia_narrow(dia_tensor *tensor, int axis, int64_t start, int64_t count, int64_t step) {
    int64_t moved = dia_narrow_shape(tensor, axis, start, count, step);
    if (tensor->data && dia_tensor_count(tensor))
        tensor->data = dia_address(tensor, moved);
}

/* From the last axis back, each new axis is cut from a run of old axes that step evenly. */
bool dia_reshape(dia_tensor *tensor, int rank, const int64_t *shape) {
    dia_tensor view = dia_tensor_dense(tensor->dtype, rank, shape, tensor->data);
    int old = tensor->rank - 1;
    int64_t left = 1, stride = 1;
    for (int axis = dia_tensor_count(tensor) ? rank - 1 : -1; axis >= 0; axis--) {
        for (; left % shape[axis]; old--) {
            if (tensor->shape[old] == 1)
                continue;
            if (left == 1)
                stride = tensor->strides[old];
            else if (tensor->strides[old] != stride * left)
                return false;
            left *= tensor->shape[old];
        }
        view.strides[axis] = stride;
        stride *= shape[axis];
        left /= shape[axis];
    }
    *tensor = view;
    return true;
}
