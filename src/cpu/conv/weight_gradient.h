#ifndef DIA_CPU_CONV_WEIGHT_GRADIENT_H
#define DIA_CPU_CONV_WEIGHT_GRADIENT_H

/* The weight gradient is a product over pixels, of input channels by output channels.
 *
 * Large weights are shared out in blocks. Small ones are summed in several slabs of pixels, which are
 * added up afterwards. Slabs and boxes follow from shapes alone, so threads do not change the result. */

#include "cpu/conv/problem.h"

/* One block of the weight, over the boxes [first_box, end_box). */
typedef struct dia_weight_block {
    const float *x, *dy; /* at the block's first channels */
    int64_t inputs, outputs, first_box, end_box;
    float *sums; /* receives [input][tap][block_outputs] */
    float *scratch;
    dia_prefetch result; /* where the sums go next, for the last box to ask for */
    bool keeps_inputs;   /* the scratch is as a block with the same x left it */
} dia_weight_block;

typedef struct dia_weight_gradient {
    dia_grid grid;
    int64_t groups, inputs, outputs;
    bool is_depthwise; /* then the groups count as the outputs of one group, with one input */
    int64_t x_strides[DIA_CONV_RANK], dy_strides[DIA_CONV_RANK];

    /* Set by the method. */
    const char *name;
    void (*sum)(const struct dia_weight_gradient *plan, const dia_kernels *kernels, const dia_weight_block *block);
    const void *details;
    int64_t block_inputs, block_outputs, box_count, slabs, scratch_floats;
    bool keeps_inputs; /* there is one box, and blocks that differ only in their outputs share the work on x */
} dia_weight_gradient;

/* Each is false if memory ran out. The second also declines, and leaves `sum` NULL, where it would be slower. */
bool dia_sum_directly(dia_lowering *lowering, dia_weight_gradient *plan, const dia_cpu_view *views);
bool dia_sum_by_winograd(dia_lowering *lowering, dia_weight_gradient *plan, dia_cpu_view *views);

/* Even blocks, of whole cache lines of channels, and of at most so many of them. */
void dia_cut_weight(dia_weight_gradient *g, const dia_kernels *kernels, int64_t inputs, int64_t outputs);

/* Sets the slabs, of about `pixels` or more, from the blocks and boxes. Then makes blocks smaller if the threads need
 * that, which changes no sum. */
void dia_share_weight(const dia_lowering *lowering, dia_weight_gradient *g, int64_t pixels);

/* Whether x and dy, the first two views, are worth prefetching. */
static inline bool dia_outgrows_cache(const dia_cpu_view *views) {
    return dia_tensor_bytes(&views[0].tensor) + dia_tensor_bytes(&views[1].tensor) > 6 * (size_t)DIA_CACHE_SHARE;
}

#endif
