#ifndef DIA_CPU_KERNELS_OVERLAPS_H
#define DIA_CPU_KERNELS_OVERLAPS_H

#include <stdbool.h>
#include <stdint.h>

/* A dia_overlap_test, with the results of dia_overlaps(). See ops/suppression.h. */
typedef bool dia_overlaps_kernel(const float *box, const float *others, int64_t step, int64_t count, float threshold);

#endif
