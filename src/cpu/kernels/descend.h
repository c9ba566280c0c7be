#ifndef DIA_CPU_KERNELS_DESCEND_H
#define DIA_CPU_KERNELS_DESCEND_H

#include "graph/descent.h"

#include <stdint.h>

/* All of the rule but the average. `first` and `second` may be NULL. */
typedef void dia_descend_kernel(const dia_descent *rule, float *weights, const float *gradient, float *first,
                                float *second, int64_t count);

typedef float dia_sum_squares_kernel(const float *values, int64_t count);

#endif
