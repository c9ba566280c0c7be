#ifndef DIA_CPU_CONV_WINOGRAD_H
#define DIA_CPU_CONV_WINOGRAD_H

/* Winograd's method. A box of tiles goes through the input transform, and then for each panel of outputs through one
 * product for each point, the output transform and the post-ops, while it is in cache. Tiles with outliers are redone
 * before the post-ops. */

#include "cpu/conv/outliers.h"
#include "cpu/conv/post_ops.h"
#include "cpu/conv/winograd_weights.h"

/* The form in which a step finds its weights. Tasks make the later forms a chunk of inputs at a time. */
typedef enum dia_weight_stage { DIA_STORED_WEIGHTS, DIA_PACKED_WEIGHTS, DIA_TRANSFORMED_WEIGHTS } dia_weight_stage;

typedef struct dia_winograd_plan {
    dia_grid grid, tiles;
    dia_tiling tiling, unfolded; /* outliers are judged and redone in the second */
    dia_boxes boxes;
    dia_post_ops post_ops;
    dia_tiled_weights weights;
    dia_weight_stage stage;
    int64_t groups, inputs, outputs, x_strides[DIA_CONV_RANK];
    bool is_signed;
    int64_t width, panels, parts; /* of a panel; of a group; and the items that share out a box's panels */
    int64_t panel_words;          /* once transformed */
    int64_t patch_panels;         /* whose outputs go through the post-ops together */
    bool is_held;                 /* they wait in scratch for their layout or type to change */
    bool prefetches;              /* pixels */
    uint32_t *filters;            /* for each phase and point, as a product takes them */
    int64_t block_step, row_step, scale_step, sum_step;
    int64_t phase_step; /* of the sums, or 0 where the phases take turns in one place */
    unsigned probes[2];
} dia_winograd_plan;

/* What a task knows of the box and the panel that it is at. */
typedef struct dia_winograd_item {
    const dia_winograd_plan *plan;
    const dia_cpu_task *task;
    dia_box box; /* of tiles */
    dia_box_points points;
    float *scales, *sums, *row, *packed;
    dia_prefetch prefetch;
} dia_winograd_item;

/* Whether the weights of a tile that is redone must be packed first. */
static inline bool dia_redoes_from_stored(const dia_winograd_plan *plan) {
    return plan->stage != DIA_PACKED_WEIGHTS || plan->tiling.filters.is_folded;
}

dia_status dia_run_winograd(const dia_cpu_task *task);

/* Bytes, before those of the post-ops. */
int64_t dia_winograd_scratch(const dia_winograd_plan *plan, const dia_kernels *kernels);

/* Sees that the item has the sums of one phase of a panel, which is numbered over all groups. The phases come in order.
 * `done` counts the words of transformed weights that the earlier ones took, and this one's are added. */
void dia_multiply_points(dia_winograd_item *item, int64_t panel, int phase, int64_t *done);

#endif
