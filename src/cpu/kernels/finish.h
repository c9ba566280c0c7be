#ifndef DIA_CPU_KERNELS_FINISH_H
#define DIA_CPU_KERNELS_FINISH_H

#include "cpu/kernels/epilogue.h"

#include <diabolo/tensor.h>

/* An epilogue for sums that have left the registers, as a narrow product's do. Columns are channels, and neighbours.
 * `out` and the residual are f32, u8 or i8; an 8-bit `out` is saturated. `out` may be the sums. */
typedef struct dia_finish {
    int64_t rows, columns, channel;
    const dia_epilogue *epilogue;
    const float *sums;
    void *out;
    const void *residual;
    int64_t sums_step, out_step, residual_step; /* in elements, from row to row */
    dia_dtype out_type, residual_type;
} dia_finish;

typedef void dia_finish_kernel(const dia_finish *finish);

/* The same, and faster, for the common lists of stages that end in bytes. For any other it does nothing, and returns
 * false. */
typedef bool dia_requantise_kernel(const dia_finish *finish);

#endif
