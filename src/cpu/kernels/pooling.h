#ifndef DIA_CPU_KERNELS_POOLING_H
#define DIA_CPU_KERNELS_POOLING_H

#include <stdbool.h>
#include <stdint.h>

/* A run of pixels whose windows have one shape. Channel c of pixel p is y[p * y_step + c], and has
 * the taps x[p * x_step + c + i * tap_steps[0] + j * tap_steps[1] + k * tap_steps[2]]. */
typedef struct dia_pooling_run {
    float *y;
    const float *x;
    int64_t pixels, channels, x_step, y_step;
    int64_t taps[3], tap_steps[3];
    bool takes_max;
    float scale; /* of the sum, where it does not take the maximum */
} dia_pooling_run;

typedef void dia_pool_run_kernel(const dia_pooling_run *run);

/* The maxima of bytes, which `y` and `x` give in place of the run's own. */
typedef void dia_pool_bytes_kernel(const dia_pooling_run *run, uint8_t *y, const uint8_t *x, bool is_signed);

#endif
