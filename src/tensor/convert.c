#include "tensor/element.h"
#include "tensor/half.h"
#include "tensor/walk.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static inline void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                                 int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step * size, from + i * from_step * size, (size_t)size);
}

static void copy_run(void *to, int64_t to_step, const void *from, int64_t from_step, int64_t count, size_t size) {
    if (to_step == 1 && from_step == 1)
        memcpy(to, from, (size_t)count * size);
    else if (size == 1)
        copy_elements(to, to_step, from, from_step, count, 1);
    else if (size == 2)
        copy_elements(to, to_step, from, from_step, count, 2);
    else if (size == 4)
        copy_elements(to, to_step, from, from_step, count, 4);
    else
        copy_elements(to, to_step, from, from_step, count, 8);
}

/* All the weights of a half-precision model pass through here. */
static void widen_run(float *to, int64_t to_step, const uint16_t *from, int64_t from_step, int64_t count,
                      dia_dtype dtype) {
    for (int64_t i = 0; i < count; i++)
        to[i * to_step] =
            dtype == DIA_F16 ? dia_f16_to_float(from[i * from_step]) : dia_bf16_to_float(from[i * from_step]);
}

void dia_convert(const dia_tensor *to, const dia_tensor *from) {
    if (!dia_tensor_count(to))
        return;
    dia_walk walk;
    dia_walk_init(&walk, (dia_tensor[]){*to, *from}, 2);
    int last = walk.rank - 1;
    int64_t count = walk.shape[last], to_step = walk.strides[0][last], from_step = walk.strides[1][last];
    int64_t index[DIA_MAX_RANK] = {0};
    do {
        int64_t to_start = dia_offset_of(index, walk.strides[0], last);
        int64_t from_start = dia_offset_of(index, walk.strides[1], last);
        if (to->dtype == from->dtype)
            copy_run(dia_address(to, to_start), to_step, dia_address(from, from_start), from_step, count,
                     dia_dtype_size(to->dtype));
        else if (to->dtype == DIA_F32 && dia_is_half(from->dtype))
            widen_run(dia_address(to, to_start), to_step, dia_address(from, from_start), from_step, count, from->dtype);
        else if (dia_is_float(from->dtype) || dia_is_float(to->dtype))
            for (int64_t i = 0; i < count; i++)
                dia_set_real(to, to_start + i * to_step, dia_get_real(from, from_start + i * from_step));
        else
            for (int64_t i = 0; i < count; i++)
                dia_set_int(to, to_start + i * to_step, dia_get_int(from, from_start + i * from_step));
    } while (dia_next_index(index, walk.shape, last));
}

dia_status dia_tensor_copy(const dia_tensor *to, const dia_tensor *from, dia_error *error) {
    DIA_TRY(dia_check_argument(to, "to", error));
    DIA_TRY(dia_check_argument(from, "from", error));
    if (!dia_same_shape(to, from))
        return dia_fail(error, DIA_ERROR_SHAPE, "cannot copy shape %s to shape %s", dia_shape_of(from).text,
                        dia_shape_of(to).text);
    dia_convert(to, from);
    return DIA_OK;
}

/* Equal integers agree both as int64, which is exact, and as doubles, which tell -1 from 2^64 - 1. */
static bool survives(const dia_tensor *to, int64_t to_offset, const dia_tensor *from, int64_t from_offset) {
    double before = dia_get_real(from, from_offset), after = dia_get_real(to, to_offset);
    if (dia_is_float(from->dtype))
        return dia_is_float(to->dtype) ? !isfinite(before) || isfinite(after) : before == after;
    return before == after && dia_get_int(from, from_offset) == dia_get_int(to, to_offset);
}

dia_status dia_tensor_copy_checked(const dia_tensor *to, const dia_tensor *from, dia_error *error) {
    DIA_TRY(dia_tensor_copy(to, from, error));
    int64_t index[DIA_MAX_RANK] = {0}, count = to->dtype == from->dtype ? 0 : dia_tensor_count(to);
    double largest = 0, largest_kept = 0;
    for (int64_t i = 0; i < count; i++, dia_next_index(index, to->shape, to->rank)) {
        int64_t to_offset = dia_offset_of(index, to->strides, to->rank);
        int64_t from_offset = dia_offset_of(index, from->strides, from->rank);
        if (!survives(to, to_offset, from, from_offset))
            return dia_fail(error, DIA_ERROR_TYPE, "%s cannot hold element %" PRId64 ", which is %.15g",
                            dia_dtype_name(to->dtype), i, dia_get_real(from, from_offset));
        largest = fmax(largest, fabs(dia_get_real(from, from_offset)));
        largest_kept = fmax(largest_kept, fabs(dia_get_real(to, to_offset)));
    }
    if (largest > 0 && largest_kept == 0)
        return dia_fail(error, DIA_ERROR_TYPE, "%s cannot hold values of at most %.3g, which would all be zero",
                        dia_dtype_name(to->dtype), largest);
    return DIA_OK;
}
