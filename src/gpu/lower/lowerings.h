#ifndef DIA_GPU_LOWER_LOWERINGS_H
#define DIA_GPU_LOWER_LOWERINGS_H

/* A function that lowers a node to shaders is a dia_lower_function. It returns false, or calls dia_gpu_refuse() with a
 * better reason, to leave the node to the CPU, and may do so at any point. */

#include "cpu/accelerator.h"
#include "gpu/shader.h"

/* The accelerator's functions. */
const char *dia_gpu_lower_node(dia_lowering *lowering, const dia_node *node);
bool dia_gpu_lower_chain(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain,
                         const dia_cpu_view *operands);
void dia_gpu_lower_remap(dia_lowering *lowering, const struct dia_remap *remap);
void dia_gpu_lower_blend(dia_lowering *lowering, const struct dia_blend *blend);
dia_cpu_view dia_gpu_lower_places(dia_lowering *lowering, const struct dia_index_form *form,
                                  const dia_cpu_view *indices, const dia_cpu_view *checked);
void dia_gpu_lower_scatter(dia_lowering *lowering, const dia_cpu_view *y, const dia_cpu_view *places,
                           const dia_cpu_view *updates, const dia_link *link);

/* Products */
dia_lower_function dia_gpu_lower_conv, dia_gpu_lower_conv_weight_gradient, dia_gpu_lower_matmul;

/* Normalisations, reductions and attention */
dia_lower_function dia_gpu_lower_attention, dia_gpu_lower_attention_gradient;
dia_lower_function dia_gpu_lower_batch_norm, dia_gpu_lower_moments, dia_gpu_lower_normalization;
dia_lower_function dia_gpu_lower_norm_gradient, dia_gpu_lower_row_norm_gradient;
dia_lower_function dia_gpu_lower_lp_normalization, dia_gpu_lower_lrn, dia_gpu_lower_reduce;
dia_lower_function dia_gpu_lower_softmax, dia_gpu_lower_softmax_gradient;

/* Moves, pooling and the rest */
dia_lower_function dia_gpu_lower_arithmetic, dia_gpu_lower_cast, dia_gpu_lower_comparison, dia_gpu_lower_connective,
    dia_gpu_lower_formula, dia_gpu_lower_quantiser, dia_gpu_lower_where;
dia_lower_function dia_gpu_lower_col2im, dia_gpu_lower_cumulative, dia_gpu_lower_trilu;
dia_lower_function dia_gpu_lower_dft, dia_gpu_lower_stft;
dia_lower_function dia_gpu_lower_draws, dia_gpu_lower_dropout;
dia_lower_function dia_gpu_lower_grid_sample, dia_gpu_lower_grid_sample_gradient;
dia_lower_function dia_gpu_lower_max_pool_gradient, dia_gpu_lower_pooling, dia_gpu_lower_separable_gradient;

/* Losses and updates */
dia_lower_function dia_gpu_lower_clip_factor, dia_gpu_lower_descent, dia_gpu_lower_running_statistic;

#endif
