#ifndef DIA_CPU_KERNELS_SOFTMAX_GRADIENT_H
#define DIA_CPU_KERNELS_SOFTMAX_GRADIENT_H

#include <stdbool.h>
#include <stdint.h>

/* `count` lines of `length` floats that are `step` apart. With a step of 1 one line follows another, and
 * otherwise they lie side by side. `dx` may be `y` or `dy`. */
typedef struct dia_softmax_lines {
    float *dx;
    const float *y, *dy;
    int64_t count, length, step;
    bool takes_log;
} dia_softmax_lines;

/* dx = y (dy - sum(dy y)), or if it takes the log, dy - exp(y) sum(dy). */
typedef void dia_softmax_gradient_kernel(const dia_softmax_lines *lines);

#endif
