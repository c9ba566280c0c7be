#ifndef DIA_CPU_CONV_BY_PLANES_H
#define DIA_CPU_CONV_BY_PLANES_H

/* What the methods share whose vectors run along pixels. */

#include "cpu/conv/problem.h"

/* The width of tile with the fewest `cycles` for one vector of pixels, one input and all `rows`. A vector's load counts
 * as `loads` scalar ones. */
int dia_plane_vectors(const dia_kernels *kernels, int64_t rows, double loads, double *cycles);

/* Whether the pixels of each row of y are neighbours, or will be made so. */
bool dia_writes_planes(const dia_lowering *lowering, const dia_conv_problem *problem);

#endif
