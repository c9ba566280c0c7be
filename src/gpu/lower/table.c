#include "cpu/lower/lowerings.h"
#include "gpu/lower/lowerings.h"
#include "gpu/program.h"
#include "ops/conv.h"
#include "ops/ops.h"
#include "ops/update.h"
#include "passes/passes.h"

/* Unless a row takes `any_type`, its operator's data must be float32. Those of the CPU's lowerings that add only copies
 * and chains serve here too. */
static const struct row {
    const dia_operator *op;
    dia_lower_function *lower;
    bool any_type;
} LOWERINGS[] = {
    {&dia_op_concat, dia_lower_concat},
    {&dia_op_elementwise, dia_lower_elementwise},

    /* Products */
    {&dia_op_conv, dia_gpu_lower_conv},
    {&dia_op_conv_transpose, dia_gpu_lower_conv},
    {&dia_op_conv_weight_gradient, dia_gpu_lower_conv_weight_gradient},
    {&dia_op_gemm, dia_gpu_lower_matmul},
    {&dia_op_matmul, dia_gpu_lower_matmul},

    /* Normalisations, reductions and attention */

    /* Moves, pooling and the rest */

    /* Losses and updates */
    {&dia_op_clip_factor, dia_gpu_lower_clip_factor},
    {&dia_op_descent, dia_gpu_lower_descent},
    {&dia_op_running_statistic, dia_gpu_lower_running_statistic, true},
};

static struct row row_of(const dia_operator *op) {
    for (int i = 0; i < DIA_COUNT_OF(LOWERINGS); i++)
        if (LOWERINGS[i].op == op)
            return LOWERINGS[i];
    return (struct row){op, op->view ? dia_lower_view : NULL};
}

static bool has_only_floats(const dia_node *node) {
    bool has = dia_node_output(node, 0) == NULL || dia_node_output(node, 0)->dtype == DIA_F32;
    for (int i = 0; i < dia_node_read_count(node); i++)
        has &= !*dia_node_read(node, i) || (*dia_node_read(node, i))->tensor.dtype == DIA_F32 ||
               (i < node->input_count && dia_decides_shape(node, i));
    return has;
}

const char *dia_gpu_lower_node(dia_lowering *lowering, const dia_node *node) {
    dia_gpu_lowering *gpu = dia_gpu_lowering_of(lowering);
    struct row row = row_of(node->op);
    if (!row.any_type && !has_only_floats(node))
        return "shaders take only float32 for it";
    if (!row.lower)
        return "the operator has no shader";
    if (!row.lower(lowering, node))
        dia_gpu_refuse(lowering, "its shader does not take this form of the operator");
    const char *refusal = gpu->refusal;
    gpu->refusal = NULL;
    return refusal;
}
