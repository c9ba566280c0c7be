#ifndef DIA_CPU_KERNELS_DEPTHWISE_H
#define DIA_CPU_KERNELS_DEPTHWISE_H

#include "cpu/kernels/epilogue.h"

enum { DIA_MAX_TAP_RUN = 7 };

/* The most taps in a run, where they are neighbours. `is_few` says that the channels fill no vector. */
static inline int dia_longest_tap_run(int64_t stride, bool is_few) {
    return is_few || stride > 2 ? 1 : stride == 2 ? DIA_MAX_TAP_RUN - 1 : DIA_MAX_TAP_RUN;
}

/* Taps along a row that read neighbouring pixels. */
typedef struct dia_tap_run {
    int64_t shift; /* the first tap of output pixel p reads input pixel p stride + shift */
    int64_t tap;   /* the number of the first, within its row of weights */
    int length;
} dia_tap_run;

/* A row of the input, and the weights that it meets. */
typedef struct dia_tap_row {
    const float *in;
    intptr_t weights; /* offset in a panel */
} dia_tap_row;

/* A row of a depthwise convolution, channels last. Each run applies to each input row. Taps outside [0, in_pixels)
 * are left out. */
typedef struct dia_depthwise {
    int64_t pixels, channels, stride, in_pixels;
    const dia_tap_run *runs;
    const dia_tap_row *rows;
    int64_t run_count, row_count;
    const float *residual;
    float *out;
    int64_t in_step, out_step, residual_step; /* from pixel to pixel */
    const float
        *weights; /* [panel][`taps`][lanes]. The last panel has the last channels, even if the one before has some */
    int64_t taps;
    const dia_epilogue *epilogue;
    int64_t first;     /* the number of the first pixel, which is the one at `out` */
    uint32_t *scratch; /* a word for each run */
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
