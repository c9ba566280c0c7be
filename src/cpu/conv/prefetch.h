#ifndef DIA_CPU_CONV_PREFETCH_H
#define DIA_CPU_CONV_PREFETCH_H

#include "cpu/conv/post_ops.h"

/* Whether a problem's input and output outgrow the second-level cache. */
bool dia_is_worth_prefetching(const dia_conv_problem *problem);

/* The input that a box of positions reads, in `channels` channels from the one at `x`. */
void dia_prefetch_inputs(dia_prefetch *prefetch, const dia_grid *grid, const dia_box *box, const float *x,
                         const int64_t *strides, int64_t channels);

/* A patch of y, and of the residual if there is one. */
void dia_prefetch_outputs(dia_prefetch *prefetch, const dia_post_ops *post_ops, void *const *data,
                          const dia_patch *patch);

/* Spreads what has been asked for over so many register tiles. */
void dia_pace_prefetch(dia_prefetch *prefetch, int64_t tiles);

#endif
