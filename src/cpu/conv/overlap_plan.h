#ifndef DIA_CPU_CONV_OVERLAP_PLAN_H
#define DIA_CPU_CONV_OVERLAP_PLAN_H

/* The geometry of the overlap-add method, for layers that step by one through their input.
 *
 * Vectors run along input pixels. A product's rows are the pairs of an output channel and a tap along x, and it sums
 * over the input channels and the taps along y and z. Each result is a tap's share in one output, and the shares are
 * then added at their shifts. So even one output channel fills a tile, no load is shifted, and no weight is a zero. */

#include "cpu/conv/problem.h"

enum { DIA_OVERLAP_Z, DIA_OVERLAP_Y, DIA_OVERLAP_X, DIA_OVERLAP_AXES };

/* An axis of the grid without its origin: position q gives the outputs from q phases on. */
typedef struct dia_overlap_axis {
    int64_t size, in, out, taps, phases, gap;
    int64_t lowest, halo; /* of the taps' shifts */
} dia_overlap_axis;

typedef struct dia_overlap_plan {
    dia_overlap_axis axes[DIA_OVERLAP_AXES];
    int64_t block;   /* output channels in one product */
    dia_grid grid;   /* of the positions, for cutting */
    dia_boxes boxes; /* each within one slice of one sample */
    /* The input of a box is staged as [channel][slice][row][pitch], without padding along x. */
    int64_t slices, pitch, slice_step, channel_step;
} dia_overlap_plan;

/* For at least `boxes` boxes, where that is possible. False if the method does not apply. */
bool dia_plan_overlap(dia_overlap_plan *plan, const dia_conv_problem *problem, int64_t boxes, int64_t threads);

/* `axis` is one of the grid's. Shifts count from the lowest. */
dia_phase_taps dia_taps_of_phase(const dia_grid_axis *axis, int64_t phase);

double dia_overlap_cost(const dia_lowering *lowering, const dia_conv_problem *problem);

#endif
