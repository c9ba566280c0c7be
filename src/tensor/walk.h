#ifndef DIA_TENSOR_WALK_H
#define DIA_TENSOR_WALK_H

#include "tensor/view.h"

#define DIA_WALK_MAX_TENSORS 9

/* A loop nest over tensors of one shape, with as few and as long loops as their strides allow.
 *
 * Axes follow the first tensor's memory order, and neighbours that step evenly in all tensors are
 * merged. The rank is at least 2: the last two axes are the rows and columns of a sheet.
 */
typedef struct dia_walk {
    int rank, tensor_count;
    int64_t shape[DIA_MAX_RANK];
    int64_t strides[DIA_WALK_MAX_TENSORS][DIA_MAX_RANK];
} dia_walk;

void dia_walk_init(dia_walk *walk, const dia_tensor *tensors, int tensor_count);

#endif
