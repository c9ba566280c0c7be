#ifndef DIA_CPU_KERNELS_FUNCTION_H
#define DIA_CPU_KERNELS_FUNCTION_H

#include "graph/chain.h"

/* out[i] = the link's function of a[i] and b[i], for `count` floats. `out` may be `a` or `b`. */
typedef void dia_function_kernel(const dia_link *link, float *out, const float *a, const float *b, int64_t count);

#endif
