#ifndef DIA_OPS_GRADIENTS_RULES_H
#define DIA_OPS_GRADIENTS_RULES_H

#include "graph/operator.h"

/* clang-format off */
dia_gradient_rule
    dia_function_gradient, dia_clip_gradient, dia_mean_gradient, dia_mod_gradient, dia_where_gradient,
    dia_conv_gradient, dia_conv_transpose_gradient, dia_gemm_gradient, dia_matmul_gradient,
    dia_batch_norm_gradient, dia_max_pool_gradient, dia_reduction_gradient, dia_softmax_gradient,
    dia_dft_gradient,
    dia_same_gradient, dia_reshape_gradient, dia_transpose_gradient, dia_blocks_gradient,
    dia_concat_gradient, dia_split_gradient, dia_tile_gradient,
    dia_separable_gradient, dia_slice_gradient, dia_pad_gradient, dia_grid_sample_gradient,
    dia_gather_gradient, dia_gather_elements_gradient, dia_gather_nd_gradient,
    dia_top_k_gradient, dia_max_unpool_gradient, dia_scatter_gradient,
    dia_instance_norm_gradient, dia_group_norm_gradient, dia_layer_norm_gradient,
    dia_cum_prod_gradient,
    dia_lp_normalization_gradient, dia_lrn_gradient, dia_cum_sum_gradient, dia_dropout_gradient;
/* clang-format on */

#endif
