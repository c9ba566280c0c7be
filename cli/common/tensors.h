#ifndef CLI_COMMON_TENSORS_H
#define CLI_COMMON_TENSORS_H

#include <diabolo/model.h>

static inline bool is_float(dia_dtype dtype) {
    return dtype == DIA_F32 || dtype == DIA_F64 || dtype == DIA_F16 || dtype == DIA_BF16;
}

static inline int64_t element_count(const dia_tensor_info *variable) {
    dia_tensor shape = dia_tensor_dense(variable->dtype, variable->rank, variable->shape, NULL);
    return dia_tensor_count(&shape);
}

/* A new dense copy, with elements of the given type. */
static inline dia_tensor *converted(const dia_tensor *tensor, dia_dtype dtype, dia_error *error) {
    dia_tensor *copy = dia_tensor_new(dtype, tensor->rank, tensor->shape, error);
    if (copy && dia_tensor_copy(copy, tensor, error) != DIA_OK) {
        dia_tensor_free(copy);
        return NULL;
    }
    return copy;
}

#endif
