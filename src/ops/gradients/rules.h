#ifndef DIA_OPS_GRADIENTS_RULES_H
#define DIA_OPS_GRADIENTS_RULES_H

#include "graph/operator.h"

/* clang-format off */
dia_gradient_rule
    dia_function_gradient, dia_clip_gradient, dia_mean_gradient, dia_mod_gradient, dia_where_gradient,
    dia_conv_gradient, dia_conv_transpose_gradient, dia_gemm_gradient, dia_matmul_gradient,
    dia_batch_norm_gradient, dia_max_pool_gradient, dia_reduction_gradient, dia_softmax_gradient,
    dia_same_gradient, dia_reshape_gradient, dia_transpose_gradient, dia_blocks_gradient,
    dia_concat_gradient, dia_split_gradient;
/* clang-format on */

#endif
