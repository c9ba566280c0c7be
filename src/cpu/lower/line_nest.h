#ifndef DIA_CPU_LOWER_LINE_NEST_H
#define DIA_CPU_LOWER_LINE_NEST_H

/* The loops of a step that changes some axes of a tensor and keeps its layout. */

#include "cpu/lowering.h"

enum { DIA_NEST_AXES = DIA_MAX_RANK + 2 };

/* Loops in memory order, at least two. The last runs along a line, and the unchanged axes that are
 * faster still make each position's run. */
typedef struct dia_line_nest {
    int rank;
    int axes[DIA_NEST_AXES]; /* the tensor's axis, or -1 for a loop over unchanged ones */
    int64_t shape[DIA_NEST_AXES], to_strides[DIA_NEST_AXES], from_strides[DIA_NEST_AXES];
    int64_t run, size; /* `size` is the length of a line that is read */
    int64_t positions; /* in all the lines that are written */
} dia_line_nest;

/* Bit i of `changed` is axis i. */
dia_line_nest dia_line_nest_of(const dia_tensor *to, const dia_tensor *from, unsigned changed);

/* The first line of the tensors at `to` and `from`. */
dia_lines dia_nest_lines(const dia_line_nest *nest, void *to, const void *from, const void *fill);

/* Whether the positions on each axis of input 0 and output 0 can be numbered in 32 bits. */
bool dia_fits_tables(const dia_node *node);

/* A value whose fastest axis has stride 1, for which it is copied if need be, and its order. */
dia_cpu_view dia_lower_ordered_input(dia_lowering *lowering, const dia_value *value, int *order);

#endif
