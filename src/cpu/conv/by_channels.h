#ifndef DIA_CPU_CONV_BY_CHANNELS_H
#define DIA_CPU_CONV_BY_CHANNELS_H

/* The direct method for all but thin layers, in every type of product. A tile is pixels by output channels, and each
 * phase of a transposed convolution, or each zone of a widely padded one, is a product of its own.
 *
 * An item of work is a box of pixels by a part of the panels. It takes a block of panels at a time, and of that a run
 * of the sum. Those weights stay in the second-level cache while the rows stream past, and the next are prefetched. */

#include "cpu/conv/panels.h"
#include "cpu/conv/post_ops.h"
#include "cpu/conv/staging.h"

typedef struct dia_phase {
    int64_t index[DIA_GRID_AXES];
    const dia_box *zone; /* or NULL for the whole grid */
    int64_t segments;
    int64_t *a_segments, *b_segments;
} dia_phase;

typedef struct dia_direct_plan {
    dia_grid grid;
    dia_boxes boxes;
    dia_staging staging;
    dia_post_ops post_ops;
    dia_phase *phases;
    int64_t phase_count;
    int64_t groups, inputs, outputs;
    dia_dtype dtype; /* of x */
    dia_channel_runs runs;
    int64_t runs_at_once; /* in one product, whose segments repeat for each */
    int64_t merged;       /* taps in a segment */
    int64_t a_run, b_run; /* floats from one run to the next */
    int64_t b_tap;        /* and from one tap to the next */
    int vectors;
    int64_t width, panels, panel_floats;
    int64_t parts, block; /* parts of a group's panels, and the most panels in a block */
    dia_panels weights;
    bool prefetches, streams_weights;
    int64_t late_floats;                /* of a panel that is packed in scratch, or 0 */
    int64_t held_floats, held_channels; /* of a patch that waits in scratch for its layout or type to change */
} dia_direct_plan;

dia_cpu_task_function dia_run_direct;

/* The bytes that it needs on each thread. */
int64_t dia_direct_scratch(const dia_direct_plan *plan);

#endif
