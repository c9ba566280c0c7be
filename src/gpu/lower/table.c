#include "cpu/lower/lowerings.h"
#include "gpu/lower/lowerings.h"
#include "gpu/program.h"
#include "ops/col2im.h"
#include "ops/conv.h"
#include "ops/formulas.h"
#include "ops/gradients/internal.h"
#include "ops/gradients/separable.h"
#include "ops/normalization.h"
#include "ops/ops.h"
#include "ops/random.h"
#include "ops/tiled_attention.h"
#include "ops/update.h"
#include "passes/passes.h"
#include "tensor/element.h"

/* Unless a row takes `any_type`, its operator's data must be float32. Those of the CPU's lowerings that add only
 * the steps of cpu/accelerator.h serve here too. */
static const struct row {
    const dia_operator *op;
    dia_lower_function *lower;
    bool any_type;
} LOWERINGS[] = {
    {&dia_op_concat, dia_lower_concat, true},
    {&dia_op_elementwise, dia_lower_elementwise, true},

    /* Products */
    {&dia_op_conv, dia_gpu_lower_conv},
    {&dia_op_conv_transpose, dia_gpu_lower_conv},
    {&dia_op_conv_weight_gradient, dia_gpu_lower_conv_weight_gradient},
    {&dia_op_gemm, dia_gpu_lower_matmul},
    {&dia_op_matmul, dia_gpu_lower_matmul},

    /* Normalisations, reductions and attention */
    {&dia_op_arg_max, dia_gpu_lower_reduce, true},
    {&dia_op_arg_min, dia_gpu_lower_reduce, true},
    {&dia_op_attention_gradient, dia_gpu_lower_attention_gradient},
    {&dia_op_axis_layer_norm, dia_gpu_lower_normalization},
    {&dia_op_axis_rms_norm, dia_gpu_lower_normalization},
    {&dia_op_batch_normalization, dia_gpu_lower_batch_norm, true},
    {&dia_op_global_average_pool, dia_gpu_lower_reduce},
    {&dia_op_global_max_pool, dia_gpu_lower_reduce},
    {&dia_op_group_normalization, dia_gpu_lower_normalization},
    {&dia_op_instance_normalization, dia_gpu_lower_normalization},
    {&dia_op_layer_normalization, dia_gpu_lower_normalization},
    {&dia_op_log_softmax, dia_gpu_lower_softmax},
    {&dia_op_lp_normalization, dia_gpu_lower_lp_normalization},
    {&dia_op_lrn, dia_gpu_lower_lrn},
    {&dia_op_moments, dia_gpu_lower_moments},
    {&dia_op_norm_gradient, dia_gpu_lower_norm_gradient, true},
    {&dia_op_reduce_l1, dia_gpu_lower_reduce},
    {&dia_op_reduce_l2, dia_gpu_lower_reduce},
    {&dia_op_reduce_max, dia_gpu_lower_reduce},
    {&dia_op_reduce_mean, dia_gpu_lower_reduce},
    {&dia_op_reduce_min, dia_gpu_lower_reduce},
    {&dia_op_reduce_prod, dia_gpu_lower_reduce},
    {&dia_op_reduce_sum, dia_gpu_lower_reduce},
    {&dia_op_reduce_sum_square, dia_gpu_lower_reduce},
    {&dia_op_row_norm_gradient, dia_gpu_lower_row_norm_gradient},
    {&dia_op_softmax, dia_gpu_lower_softmax},
    {&dia_op_softmax_gradient, dia_gpu_lower_softmax_gradient},
    {&dia_op_tiled_attention, dia_gpu_lower_attention},

    /* Moves, pooling and the rest */
    {&dia_op_abs, dia_gpu_lower_arithmetic, true},
    {&dia_op_add, dia_gpu_lower_arithmetic, true},
    {&dia_op_and, dia_gpu_lower_connective, true},
    {&dia_op_average_pool, dia_gpu_lower_pooling, true},
    {&dia_op_cast, dia_gpu_lower_cast, true},
    {&dia_op_col2im, dia_gpu_lower_col2im},
    {&dia_op_col2im_gradient, dia_gpu_lower_col2im},
    {&dia_op_cum_prod, dia_gpu_lower_cumulative, true},
    {&dia_op_cum_sum, dia_gpu_lower_cumulative, true},
    {&dia_op_dequantize_linear, dia_gpu_lower_quantiser, true},
    {&dia_op_dft, dia_gpu_lower_dft},
    {&dia_op_dropout, dia_gpu_lower_dropout, true},
    {&dia_op_equal, dia_gpu_lower_comparison, true},
    {&dia_op_gather, dia_lower_gather, true},
    {&dia_op_gather_elements, dia_lower_gather, true},
    {&dia_op_gather_nd, dia_lower_gather, true},
    {&dia_op_greater, dia_gpu_lower_comparison, true},
    {&dia_op_greater_or_equal, dia_gpu_lower_comparison, true},
    {&dia_op_grid_sample, dia_gpu_lower_grid_sample},
    {&dia_op_grid_sample_gradient, dia_gpu_lower_grid_sample_gradient},
    {&dia_op_is_nan, dia_gpu_lower_comparison, true},
    {&dia_op_less, dia_gpu_lower_comparison, true},
    {&dia_op_less_or_equal, dia_gpu_lower_comparison, true},
    {&dia_op_max, dia_gpu_lower_arithmetic, true},
    {&dia_op_max_pool, dia_gpu_lower_pooling, true},
    {&dia_op_max_pool_gradient, dia_gpu_lower_max_pool_gradient},
    {&dia_op_mean, dia_gpu_lower_arithmetic, true},
    {&dia_op_min, dia_gpu_lower_arithmetic, true},
    {&dia_op_mul, dia_gpu_lower_arithmetic, true},
    {&dia_op_neg, dia_gpu_lower_arithmetic, true},
    {&dia_op_normal_draws, dia_gpu_lower_draws, true},
    {&dia_op_not, dia_gpu_lower_connective, true},
    {&dia_op_or, dia_gpu_lower_connective, true},
    {&dia_op_pad, dia_lower_pad, true},
    {&dia_op_quantize_linear, dia_gpu_lower_quantiser, true},
    {&dia_op_resize, dia_lower_resize, true},
    {&dia_op_scatter_elements, dia_lower_scatter, true},
    {&dia_op_scatter_nd, dia_lower_scatter, true},
    {&dia_op_separable_gradient, dia_gpu_lower_separable_gradient},
    {&dia_op_stft, dia_gpu_lower_stft},
    {&dia_op_sub, dia_gpu_lower_arithmetic, true},
    {&dia_op_sum, dia_gpu_lower_arithmetic, true},
    {&dia_op_tile, dia_lower_tile, true},
    {&dia_op_trilu, dia_gpu_lower_trilu, true},
    {&dia_op_uniform_draws, dia_gpu_lower_draws, true},
    {&dia_op_where, dia_gpu_lower_where, true},
    {&dia_op_xor, dia_gpu_lower_connective, true},

    /* Losses and updates */
    {&dia_op_clip_factor, dia_gpu_lower_clip_factor},
    {&dia_op_descent, dia_gpu_lower_descent},
    {&dia_op_running_statistic, dia_gpu_lower_running_statistic, true},
};

static struct row row_of(const dia_operator *op) {
    for (int i = 0; i < DIA_COUNT_OF(LOWERINGS); i++)
        if (LOWERINGS[i].op == op)
            return LOWERINGS[i];
    return (struct row){op,
                        op->view               ? dia_lower_view
                        : dia_formula_loop(op) ? dia_gpu_lower_formula
                                               : NULL,
                        op->view != NULL};
}

bool dia_gpu_has_lowering(const dia_operator *op) {
    return row_of(op).lower != NULL;
}

static bool has_only_floats(const dia_node *node) {
    bool has = dia_node_output(node, 0) == NULL || dia_node_output(node, 0)->dtype == DIA_F32;
    for (int i = 0; i < dia_node_read_count(node); i++)
        has &= !*dia_node_read(node, i) || (*dia_node_read(node, i))->tensor.dtype == DIA_F32 ||
               (i < node->input_count && dia_decides_shape(node, i));
    return has;
}

/* Sizes, counters and conditions are mostly wanted on the host again. */
static bool is_bookkeeping(dia_lowering *lowering, const dia_node *node) {
    enum { FEW = 256 };
    const dia_tensor *y = dia_node_output(node, 0);
    bool is = y && !dia_is_float(y->dtype) && dia_tensor_count(y) <= FEW;
    for (int i = 0; is && i < dia_node_read_count(node); i++) {
        dia_cpu_view x = dia_lower_input(lowering, *dia_node_read(node, i));
        is = !x.buffer || (dia_tensor_count(&x.tensor) <= FEW && dia_gpu_is_on_host(lowering, &x));
    }
    return is;
}

const char *dia_gpu_lower_node(dia_lowering *lowering, const dia_node *node) {
    dia_gpu_lowering *gpu = dia_gpu_lowering_of(lowering);
    struct row row = row_of(node->op);
    if (is_bookkeeping(lowering, node))
        return "it makes a few integers from what the host has";
    if (!row.any_type && row.lower && !has_only_floats(node))
        return DIA_GPU_ONLY_FLOATS;
    if (!row.lower)
        return "the operator has no shader";
    if (!row.lower(lowering, node))
        dia_gpu_refuse(lowering, "its shader does not take this form of the operator");
    const char *refusal = gpu->refusal;
    gpu->refusal = NULL;
    return refusal;
}
