#include "cpu/lower/lowerings.h"
#include "ops/col2im.h"
#include "ops/conv.h"
#include "ops/formulas.h"
#include "ops/gradients/internal.h"
#include "ops/gradients/separable.h"
#include "ops/integer_products.h"
#include "ops/normalization.h"
#include "ops/ops.h"
#include "ops/quantize_linear.h"
#include "ops/random.h"
#include "ops/tiled_attention.h"
#include "passes/bands/bands.h"
#include "passes/passes.h"

static const struct {
    const dia_operator *op;
    dia_lower_function *lower;
} LOWERINGS[] = {
    {&dia_op_abs, dia_lower_integers},
    {&dia_op_add, dia_lower_integers},
    {&dia_op_and, dia_lower_connective},
    {&dia_op_arg_max, dia_lower_arg_extreme},
    {&dia_op_arg_min, dia_lower_arg_extreme},
    {&dia_op_average_pool, dia_lower_pooling},
    {&dia_op_axis_layer_norm, dia_lower_layer_normalization},
    {&dia_op_axis_rms_norm, dia_lower_layer_normalization},
    {&dia_op_bands, dia_lower_bands},
    {&dia_op_batch_normalization, dia_lower_batch_norm},
    {&dia_op_cast, dia_lower_cast},
    {&dia_op_col2im, dia_lower_col2im},
    {&dia_op_col2im_gradient, dia_lower_col2im},
    {&dia_op_concat, dia_lower_concat},
    {&dia_op_dequantize_linear, dia_lower_quantiser},
    {&dia_op_dynamic_range, dia_lower_dynamic_range},
    {&dia_op_quantize_linear, dia_lower_quantiser},
    {&dia_op_dft, dia_lower_dft},
    {&dia_op_elementwise, dia_lower_elementwise},
    {&dia_op_equal, dia_lower_comparison},
    {&dia_op_gather, dia_lower_gather},
    {&dia_op_gather_elements, dia_lower_gather},
    {&dia_op_gather_nd, dia_lower_gather},
    {&dia_op_global_average_pool, dia_lower_reduce},
    {&dia_op_global_max_pool, dia_lower_reduce},
    {&dia_op_greater, dia_lower_comparison},
    {&dia_op_greater_or_equal, dia_lower_comparison},
    {&dia_op_grid_sample, dia_lower_grid_sample},
    {&dia_op_group_normalization, dia_lower_group_normalization},
    {&dia_op_gru, dia_lower_recurrent},
    {&dia_op_instance_normalization, dia_lower_group_normalization},
    {&dia_op_is_nan, dia_lower_comparison},
    {&dia_op_layer_normalization, dia_lower_layer_normalization},
    {&dia_op_less, dia_lower_comparison},
    {&dia_op_less_or_equal, dia_lower_comparison},
    {&dia_op_log_softmax, dia_lower_softmax},
    {&dia_op_lp_normalization, dia_lower_lp_normalization},
    {&dia_op_lrn, dia_lower_lrn},
    {&dia_op_lstm, dia_lower_recurrent},
    {&dia_op_max, dia_lower_fold},
    {&dia_op_max_pool, dia_lower_pooling},
    {&dia_op_max_roi_pool, dia_lower_region_pooling},
    {&dia_op_mean, dia_lower_fold},
    {&dia_op_min, dia_lower_fold},
    {&dia_op_mul, dia_lower_integers},
    {&dia_op_neg, dia_lower_integers},
    {&dia_op_non_max_suppression, dia_lower_suppression},
    {&dia_op_non_zero, dia_lower_non_zero},
    {&dia_op_normal_draws, dia_lower_draws},
    {&dia_op_not, dia_lower_connective},
    {&dia_op_or, dia_lower_connective},
    {&dia_op_pad, dia_lower_pad},
    {&dia_op_reduce_l1, dia_lower_reduce},
    {&dia_op_reduce_l2, dia_lower_reduce},
    {&dia_op_reduce_max, dia_lower_reduce},
    {&dia_op_reduce_mean, dia_lower_reduce},
    {&dia_op_reduce_min, dia_lower_reduce},
    {&dia_op_reduce_prod, dia_lower_reduce},
    {&dia_op_reduce_sum, dia_lower_reduce},
    {&dia_op_reduce_sum_square, dia_lower_reduce},
    {&dia_op_moments, dia_lower_moments},
    {&dia_op_norm_gradient, dia_lower_norm_gradient},
    {&dia_op_max_pool_gradient, dia_lower_max_pool_gradient},
    {&dia_op_rnn, dia_lower_recurrent},
    {&dia_op_roi_align, dia_lower_region_pooling},
    {&dia_op_scatter_elements, dia_lower_scatter},
    {&dia_op_separable_gradient, dia_lower_separable_gradient},
    {&dia_op_softmax_gradient, dia_lower_softmax_gradient},
    {&dia_op_dropout, dia_lower_dropout},
    {&dia_op_resize, dia_lower_resize},
    {&dia_op_scatter_nd, dia_lower_scatter},
    {&dia_op_softmax, dia_lower_softmax},
    {&dia_op_stft, dia_lower_stft},
    {&dia_op_sub, dia_lower_integers},
    {&dia_op_sum, dia_lower_fold},
    {&dia_op_tile, dia_lower_tile},
    {&dia_op_tiled_attention, dia_lower_attention},
    {&dia_op_top_k, dia_lower_top_k},
    {&dia_op_trilu, dia_lower_trilu},
    {&dia_op_uniform_draws, dia_lower_draws},
    {&dia_op_where, dia_lower_where},
    {&dia_op_conv, dia_lower_conv},
    {&dia_op_conv_transpose, dia_lower_conv},
    {&dia_op_conv_weight_gradient, dia_lower_conv_weight_gradient},
    {&dia_op_integer_conv, dia_lower_conv},
    {&dia_op_integer_conv_transpose, dia_lower_conv},
    {&dia_op_integer_matmul, dia_lower_matmul},
    {&dia_op_gemm, dia_lower_matmul},
    {&dia_op_matmul, dia_lower_matmul},
    {&dia_op_xor, dia_lower_connective},
};

dia_lower_function *dia_find_lowering(const dia_operator *op) {
    for (int i = 0; i < DIA_COUNT_OF(LOWERINGS); i++)
        if (LOWERINGS[i].op == op)
            return LOWERINGS[i].lower;
    return op->view ? dia_lower_view : dia_formula_loop(op) ? dia_lower_formula : NULL;
}
