#ifndef DIA_TENSOR_SHAPE_H
#define DIA_TENSOR_SHAPE_H

#include "base/error.h"
#include "base/integers.h"

#include <diabolo/tensor.h>

/* "[1, 3, 224, 224]". `dia_shape_of(t).text` lives to the end of the statement, as for a message. */
typedef struct dia_shape_text {
    char text[DIA_MAX_RANK * 22 + 3];
} dia_shape_text;

dia_shape_text dia_list_text(const int64_t *values, int count);

static inline dia_shape_text dia_shape_of(const dia_tensor *tensor) {
    return dia_list_text(tensor->shape, tensor->rank);
}

/* The product of the sizes of axes [from, to). */
int64_t dia_shape_product(const dia_tensor *tensor, int from, int to);

bool dia_same_shape(const dia_tensor *a, const dia_tensor *b);

/* Widens `result`'s shape so that `other` broadcasts to it, by NumPy's rule. False if they clash. */
bool dia_broadcast_shape(dia_tensor *result, const dia_tensor *other);

/* Whether `from` broadcasts to `to`'s shape as it is. */
bool dia_broadcasts_to(const dia_tensor *from, const dia_tensor *to);

/* Checks the tensor called `name` that a caller gave, and that it has data unless it is empty. */
dia_status dia_check_argument(const dia_tensor *tensor, const char *name, dia_error *error);

/* Moves `index` to the next position in `shape`, last axis first. False after the last position. */
static inline bool dia_next_index(int64_t *index, const int64_t *shape, int rank) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (++index[axis] < shape[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

/* The position of element number `flat` in a shape that is not empty. */
static inline void dia_unravel(int64_t flat, const int64_t *shape, int rank, int64_t *index) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        index[axis] = flat ? flat % shape[axis] : 0;
        flat = flat ? flat / shape[axis] : 0;
    }
}

static inline int64_t dia_offset_of(const int64_t *index, const int64_t *strides, int rank) {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++)
        offset += index[axis] * strides[axis];
    return offset;
}

#endif
