#ifndef DIA_TENSOR_VIEW_H
#define DIA_TENSOR_VIEW_H

#include "tensor/shape.h"

/* Other views of the same elements. Arguments are trusted: check them first. */

/* Sets dense strides, with `order[0]` the slowest axis. NULL is ONNX's order. */
void dia_make_dense(dia_tensor *tensor, const int *order);

/* Whether the strides are those of dia_make_dense(), on every axis where it matters. */
bool dia_is_dense(const dia_tensor *tensor, const int *order);

/* Whether two tensors of one shape have the same stride on every axis where it matters. */
bool dia_same_strides(const dia_tensor *a, const dia_tensor *b);

/* The axes from the largest stride to the smallest. */
void dia_memory_order(const dia_tensor *tensor, int *order);

/* Axis i of the result is axis `order[i]` of `tensor`. */
dia_tensor dia_permuted(const dia_tensor *tensor, const int *order);

/* `tensor` with `like`'s shape, and zero strides where it is repeated. */
dia_tensor dia_broadcast(const dia_tensor *tensor, const dia_tensor *like);

/* Keeps `count` positions of an axis, and returns how many elements the start moves. */
int64_t dia_narrow_shape(dia_tensor *tensor, int axis, int64_t start, int64_t count, int64_t step);

/* As dia_narrow_shape(), and moves `data`. */
void dia_narrow(dia_tensor *tensor, int axis, int64_t start, int64_t count, int64_t step);

/* Gives `tensor` another shape of the same count. False, with no change, if that needs a copy. */
bool dia_reshape(dia_tensor *tensor, int rank, const int64_t *shape);

/* The address of the element `offset` elements past `tensor->data`. */
static inline void *dia_address(const dia_tensor *tensor, int64_t offset) {
    return (char *)tensor->data + offset * (int64_t)dia_dtype_size(tensor->dtype);
}

/* dia_tensor_new() without the zeros. */
dia_tensor *dia_tensor_new_unset(dia_dtype dtype, int rank, const int64_t *shape, dia_error *error);

/* dia_tensor_copy() without the checks. */
void dia_convert(const dia_tensor *to, const dia_tensor *from);

#endif
