#ifndef DIA_CPU_KERNELS_ROW_NORM_H
#define DIA_CPU_KERNELS_ROW_NORM_H

#include <stdbool.h>
#include <stdint.h>

/* `count` runs of `length` floats. y may be x. The other arrays have a value for each column. */
typedef struct dia_row_block {
    float *y;
    const float *x, *scale, *bias, *mean;
    int64_t count, length, y_step, x_step;
    float epsilon;
    bool is_centred;
} dia_row_block;

typedef void dia_row_kernel(const dia_row_block *block);

/* y = d / sqrt(mean(d^2) + epsilon) scale + bias, where d is a row of x, less its own mean if `is_centred`. */
typedef dia_row_kernel dia_normalise_rows_kernel;

/* y = (x - mean) scale + bias */
typedef dia_row_kernel dia_rescale_rows_kernel;

/* The backward of normalise_rows, for dense rows. It adds to the sums, and dx may be x or dy. */
typedef struct dia_row_gradient {
    float *dx, *dscale, *dbias;
    const float *x, *dy, *scale;
    int64_t count, length;
    float epsilon;
    bool is_centred;
} dia_row_gradient;

typedef void dia_row_norm_gradient_kernel(const dia_row_gradient *rows);

#endif
