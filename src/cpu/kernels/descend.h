#ifndef DIA_CPU_KERNELS_DESCEND_H
#define DIA_CPU_KERNELS_DESCEND_H

#include <stdint.h>

/* One update of weights w by their gradient, for all optimisers:
 *   g = scale gradient + decay w
 *   first = first_keeps first + first_takes g             or just g, without `first`
 *   second = second_keeps second + second_takes g^2
 *   w = shrink w - rate first / (root_scale sqrt(second) + epsilon)    or no division, without `second`
 */
typedef struct dia_descent {
    float scale, decay, first_keeps, first_takes, second_keeps, second_takes, shrink, rate, root_scale, epsilon;
} dia_descent;

/* `first` and `second` may be NULL. */
typedef void dia_descend_kernel(const dia_descent *rule, float *weights, const float *gradient, float *first,
                                float *second, int64_t count);

typedef float dia_sum_squares_kernel(const float *values, int64_t count);

#endif
