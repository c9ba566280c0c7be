#include "tensor/shape.h"

#include <inttypes.h>
#include <stdio.h>

dia_shape_text dia_list_text(const int64_t *values, int count) {
    dia_shape_text list = {"["};
    size_t length = 1;
    for (int i = 0; i < count && i < DIA_MAX_RANK; i++)
        length +=
            (size_t)snprintf(list.text + length, sizeof list.text - length, "%s%" PRId64, i ? ", " : "", values[i]);
    list.text[length] = ']';
    return list;
}

int64_t dia_shape_product(const dia_tensor *tensor, int from, int to) {
    int64_t product = 1;
    for (int axis = from; axis < to; axis++)
        product = dia_saturating_mul(product, tensor->shape[axis]);
    return product;
}

int64_t dia_tensor_count(const dia_tensor *tensor) {
    return dia_shape_product(tensor, 0, tensor->rank);
}

size_t dia_tensor_bytes(const dia_tensor *tensor) {
    return (size_t)dia_tensor_count(tensor) * dia_dtype_size(tensor->dtype);
}

bool dia_same_shape(const dia_tensor *a, const dia_tensor *b) {
    for (int axis = 0; a->rank == b->rank && axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis])
            return false;
    return a->rank == b->rank;
}

static int64_t size_from_end(const dia_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->shape[tensor->rank - back] : 1;
}

bool dia_broadcast_shape(dia_tensor *result, const dia_tensor *other) {
    dia_tensor wider = *result;
    wider.rank = (int)dia_max(result->rank, other->rank);
    for (int back = 1; back <= wider.rank; back++) {
        int64_t a = size_from_end(result, back), b = size_from_end(other, back);
        if (a != b && a != 1 && b != 1)
            return false;
        wider.shape[wider.rank - back] = a == 1 ? b : a;
    }
    *result = wider;
    return true;
}

bool dia_broadcasts_to(const dia_tensor *from, const dia_tensor *to) {
    for (int back = 1; back <= from->rank; back++)
        if (size_from_end(from, back) != 1 && size_from_end(from, back) != size_from_end(to, back))
            return false;
    return from->rank <= to->rank;
}

dia_status dia_tensor_check(const dia_tensor *tensor, dia_error *error) {
    if (!tensor)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the tensor is NULL");
    int64_t element = (int64_t)dia_dtype_size(tensor->dtype);
    if (!element)
        return dia_fail(error, DIA_ERROR_TYPE, "element type %d is not supported", (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > DIA_MAX_RANK)
        return dia_fail(error, DIA_ERROR_SHAPE, "the rank must be 0 to %d, not %d", DIA_MAX_RANK, tensor->rank);
    /* An empty axis counts as one, so that every partial product of the sizes is bounded too. */
    int64_t bytes = element, reach = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = tensor->shape[axis], stride = dia_max(tensor->strides[axis], -INT64_MAX);
        if (size < 0)
            return dia_fail(error, DIA_ERROR_SHAPE, "shape %s has a negative size", dia_shape_of(tensor).text);
        bytes = dia_saturating_mul(bytes, dia_max(size, 1));
        reach = dia_saturating_add(reach, dia_saturating_mul(dia_max(size - 1, 0), dia_abs(stride)));
    }
    if (bytes > DIA_MAX_BYTES)
        return dia_fail(error, DIA_ERROR_LIMIT, "shape %s is too large to address", dia_shape_of(tensor).text);
    if (reach > DIA_MAX_BYTES / element)
        return dia_fail(error, DIA_ERROR_LIMIT, "strides %s are too large to address with shape %s",
                        dia_list_text(tensor->strides, tensor->rank).text, dia_shape_of(tensor).text);
    if ((uintptr_t)tensor->data % (uintptr_t)element)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the data is not aligned for %s", dia_dtype_name(tensor->dtype));
    return DIA_OK;
}

dia_status dia_check_argument(const dia_tensor *tensor, const char *name, dia_error *error) {
    dia_status status = dia_tensor_check(tensor, error);
    if (status == DIA_OK && !tensor->data && dia_tensor_count(tensor))
        status = dia_fail(error, DIA_ERROR_ARGUMENT, "the data is NULL");
    if (status != DIA_OK)
        dia_error_prefix(error, "%s", name);
    return status;
}
