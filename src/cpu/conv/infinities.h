#ifndef DIA_CPU_CONV_INFINITIES_H
#define DIA_CPU_CONV_INFINITIES_H

/* 16-bit operands cannot hold an infinity, and make NaN of each sum that it enters. Those sums are done again plainly.
 */

#include "cpu/conv/grid.h"

typedef struct dia_plain_sums {
    const dia_grid *grid;
    const dia_box *box;
    const int64_t *phase;
    const float *x, *weight; /* at the group, and at the first column */
    const int64_t *x_strides, *weight_strides;
    int64_t inputs, columns;
    float *c;
    const int64_t *c_rows; /* for each position of the box */
} dia_plain_sums;

void dia_restore_infinities(const dia_plain_sums *sums);

#endif
