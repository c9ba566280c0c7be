#ifndef DIA_CPU_CONV_TAPS_H
#define DIA_CPU_CONV_TAPS_H

/* The window of a depthwise convolution as its kernel takes it: rows of taps, each cut into the same runs. */

#include "cpu/conv/problem.h"

typedef struct dia_outer_tap {
    int64_t shifts[DIA_GRID_X];
    intptr_t weights; /* offset in a panel */
} dia_outer_tap;

/* Both lists are sorted by phase, of the outer axes and of x. Phase i has the items [first[i], first[i + 1]). */
typedef struct dia_tap_lists {
    dia_outer_tap *rows;
    dia_tap_run *runs;
    int64_t *first_rows, *first_runs;
} dia_tap_lists;

/* False if memory ran out. */
bool dia_sort_taps(dia_lowering *lowering, dia_tap_lists *taps, const dia_conv_problem *problem);

dia_cpu_view dia_pack_depthwise(dia_lowering *lowering, const dia_conv_problem *problem);

/* Bytes for the kernel's rows, and after them for its scratch. */
static inline int64_t dia_taps_scratch(const dia_grid *grid) {
    int64_t width = grid->axes[DIA_GRID_X].taps;
    return dia_round_up(grid->taps / width * (int64_t)sizeof(dia_tap_row) + width * (int64_t)sizeof(uint32_t), 64);
}

/* What all rows of a convolution share. */
static inline dia_depthwise dia_depthwise_of(const dia_grid *grid, int64_t channels, const float *weights,
                                             void *scratch) {
    const dia_grid_axis *x = &grid->axes[DIA_GRID_X];
    int64_t rows = grid->axes[1].taps * grid->axes[2].taps;
    return (dia_depthwise){.channels = channels,
                           .stride = x->step,
                           .in_pixels = x->in,
                           .rows = scratch,
                           .weights = weights,
                           .taps = grid->taps,
                           .scratch = (uint32_t *)((dia_tap_row *)scratch + rows)};
}

#endif
