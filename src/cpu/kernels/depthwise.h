#ifndef DIA_CPU_KERNELS_DEPTHWISE_H
#define DIA_CPU_KERNELS_DEPTHWISE_H

#include "cpu/kernels/epilogue.h"

enum { DIA_MAX_TAP_RUN = 5 };

/* Taps that read neighbouring pixels of one input row. Longer than one only for strides 1 and 2. */
typedef struct dia_tap_run {
    int64_t row;     /* offset of the row's first pixel in `in` */
    int64_t shift;   /* the first tap of output pixel p reads input pixel p stride + shift */
    int64_t weights; /* offset of the first tap's weights; each next tap's lie `weight_step` further */
    int length;
} dia_tap_run;

/* A row of a depthwise convolution, channels last. Input pixels outside [0, in_pixels) are zero. */
typedef struct dia_depthwise {
    int64_t pixels, channels, stride, in_pixels;
    const dia_tap_run *runs;
    int run_count;
    const float *in, *weights, *residual;
    float *out;
    int64_t in_step, out_step, residual_step; /* from pixel to pixel */
    int64_t weight_step;
    const dia_epilogue *epilogue;
} dia_depthwise;

typedef void dia_depthwise_kernel(const dia_depthwise *row);

/* The depthwise weight gradient, over rows of pixels with channels last:
 *   sums[t sum_step + c] += sum over r, p of x[x_rows[r] + taps[t] + p x_step + c] dy[dy_rows[r] + p dy_step + c] */
typedef struct dia_tap_sums {
    int64_t rows, pixels, channels, tap_count;
    const float *x, *dy;
    float *sums;
    const int64_t *x_rows, *dy_rows, *taps;
    int64_t x_step, dy_step, sum_step;
} dia_tap_sums;

typedef void dia_tap_sums_kernel(const dia_tap_sums *job);

#endif
