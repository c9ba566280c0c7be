#ifndef DIA_CPU_KERNELS_FOURIER_H
#define DIA_CPU_KERNELS_FOURIER_H

#include <stdint.h>

/* The discrete Fourier transform of any length, of one signal in each lane.
 *
 * `points` holds a vector of real parts and one of imaginary parts for each sample, and `spare` has as
 * much room. Samples are first weighted by `window`, unless it is NULL. `turns` holds the cosine and
 * sine of -2 pi k / length for each k. Returns the one of the two buffers that has the result. */
typedef float *dia_fourier_kernel(float *points, float *spare, const float *window, const float *turns, int64_t length);

#endif
