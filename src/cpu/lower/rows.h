#ifndef DIA_CPU_LOWER_ROWS_H
#define DIA_CPU_LOWER_ROWS_H

/* The loop nest around the kernels of kernels/row_norm.h. */

#include "cpu/lowering.h"

enum { DIA_ROW_X, DIA_ROW_SCALE, DIA_ROW_BIAS, DIA_ROW_MEAN, DIA_ROW_INPUTS };

typedef struct dia_row_work {
    const char *name;
    dia_row_kernel *kernel;
    unsigned axes; /* as bits: those that a row spans */
    float epsilon;
    bool is_centred;
    dia_cpu_view inputs[DIA_ROW_INPUTS]; /* they broadcast to x. An absent scale is 1, and an absent bias 0 */
} dia_row_work;

/* One step that writes the node's output, and does its fused work on each block of rows while that is in the cache.
 * False, with no step, unless the rows of the inputs are runs, and neighbouring rows share all but x. */
bool dia_lower_rows(dia_lowering *lowering, const dia_node *node, const dia_row_work *work);

#endif
