#ifndef DIA_CPU_KERNELS_LINES_H
#define DIA_CPU_KERNELS_LINES_H

/* Kernels that make each position of a line from positions of another, as Pad, Gather and Resize do.
 * A position holds a run of neighbouring elements, such as a pixel's channels. */

#include <stdint.h>

/* Position p of line r starts r * line_step + p * step elements past `to` or `from`. */
typedef struct dia_lines {
    void *to;
    const void *from;
    int64_t to_step, from_step, run;
    int64_t size; /* positions in a line of `from`, all of which may be read */
    int64_t count, to_line_step, from_line_step;
    const void *fill; /* the element for a position that has no source */
} dia_lines;

/* Copies position sources[i] to position i of each line, or the fill for -1. NULL copies position i.
 * Elements have four bytes, and keep their bits. */
typedef void dia_gather_lines_kernel(const dia_lines *lines, const int32_t *sources, int64_t positions);

/* Position i is the sum of weights[t * weight_step + i] times position first[i] + t, for t below
 * counts[i], which is at most `most`. With a count of zero it is the fill. In both blends, a weight of zero
 * reads nothing. */
typedef struct dia_taps {
    const int32_t *first, *counts;
    const float *weights;
    int64_t weight_step;
    int most;
} dia_taps;

/* Blends the first of `lines`. */
typedef void dia_blend_line_kernel(const dia_lines *lines, const dia_taps *taps, int64_t positions);

/* Position i of the first of `lines` is the sum of weights[t] times position i of the line that
 * starts offsets[t] floats past `from`. */
typedef void dia_blend_across_kernel(const dia_lines *lines, const int64_t *offsets, const float *weights, int count,
                                     int64_t positions);

#endif
