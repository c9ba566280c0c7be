#ifndef DIA_CPU_KERNELS_ROUTE_MAXIMA_H
#define DIA_CPU_KERNELS_ROUTE_MAXIMA_H

#include <stdint.h>

/* A run of pooling windows of one shape, with channels adjacent. Tap t of window p lies at
 * x[p * x_step + x_taps[t]], and likewise in dx, where a negative offset is a tap to leave alone. */
typedef struct dia_maxima_run {
    float *dx;
    const float *x, *dy;
    int64_t windows, channels, x_step, dx_step, dy_step;
    const int64_t *x_taps, *dx_taps;
    int taps; /* at least 1 */
} dia_maxima_run;

/* Adds each window's dy to dx at its largest tap, window by window. NaN is the largest, and the first wins a tie. */
typedef void dia_route_maxima_kernel(const dia_maxima_run *run);

#endif
