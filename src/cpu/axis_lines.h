#ifndef DIA_CPU_AXIS_LINES_H
#define DIA_CPU_AXIS_LINES_H

/* The loop nest around the kernels of kernels/axis_lines.h. */

#include "cpu/lowering.h"

typedef struct dia_line_work {
    const char *name;
    dia_line_kernel *kernel;
    dia_line_options options;
    double cycles; /* for each element */
    int axis;
    /* 0 if a line gives a line. Otherwise each `piece` elements give this many neighbouring words. */
    int results;
    int64_t piece;
    bool is_never_along;
} dia_line_work;

/* One step. `to` has the shape of `from`, but if there are results one position on the axis for each piece. */
void dia_lower_lines(dia_lowering *lowering, const dia_line_work *work, const dia_cpu_view *to,
                     const dia_cpu_view *from);

/* Joins those of the `axes` (a set of bits) that step evenly, so that all but one of each run have
 * size 1. Returns the longest that is left, or -1 if the set is empty. */
int dia_join_axes(dia_tensor *tensor, unsigned axes);

/* Writes `value`, which has the axes of `like`, in the same layout. */
dia_cpu_view dia_lower_output_like(dia_lowering *lowering, const dia_value *value, const dia_cpu_view *like);

/* The output of a reduction in x's layout, with x's rank even where the node drops the reduced axes. */
dia_cpu_view dia_lower_reduced_output(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *x,
                                      unsigned axes);

/* [N, C, ...] as [N, groups, C / groups, ...]. */
dia_cpu_view dia_grouped(dia_cpu_view view, int64_t groups);

#endif
