#ifndef DIA_CPU_KERNELS_QUANTISE_H
#define DIA_CPU_KERNELS_QUANTISE_H

/* Between floats and integers of 8 or 16 bits. */

#include <diabolo/tensor.h>

/* Element (r, c) is data[r * row_step + c * column_step], and stands for (element - zero) scale. */
typedef struct dia_quantised_sheet {
    void *data;
    dia_dtype dtype;
    int64_t row_step, column_step;
    float scale, zero;
} dia_quantised_sheet;

/* The floats are dense, and apart from the integers. Quantising divides, rounds halves to even, adds the zero point and
 * saturates. NaN gives the lowest value. */
typedef void dia_quantise_kernel(const dia_quantised_sheet *to, const float *from, int64_t rows, int64_t columns);
typedef void dia_dequantise_kernel(float *to, const dia_quantised_sheet *from, int64_t rows, int64_t columns);

/* Widens the range from range[0] to range[1] so that it holds each of `x`. A NaN makes NaN of range[1]. */
typedef void dia_widen_range_kernel(float *range, const float *x, int64_t count);

#endif
