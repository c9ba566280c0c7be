#include "gl/formulas.h"
#include "gl/lower/lowerings.h"
#include "ops/ops.h"
#include "passes/passes.h"

typedef struct entry {
    const dia_operator *op;
    dia_gl_lower_function *lower;
    dia_gl_objection_function *objection;
} entry;

static const entry LOWERINGS[] = {
    {&dia_op_average_pool, dia_gl_lower_pooling, dia_gl_pooling_objection},
    {&dia_op_batch_normalization, dia_gl_lower_batch_norm},
    {&dia_op_clip, dia_gl_lower_clip},
    {&dia_op_concat, dia_gl_lower_concat},
    {&dia_op_conv, dia_gl_lower_conv, dia_gl_conv_objection},
    {&dia_op_conv_transpose, dia_gl_lower_conv, dia_gl_conv_objection},
    {&dia_op_elementwise, dia_gl_lower_elementwise},
    {&dia_op_gather, dia_gl_lower_gather, dia_gl_gather_objection},
    {&dia_op_gemm, dia_gl_lower_matmul},
    {&dia_op_global_average_pool, dia_gl_lower_reduce},
    {&dia_op_global_max_pool, dia_gl_lower_reduce},
    {&dia_op_group_normalization, dia_gl_lower_normalization},
    {&dia_op_instance_normalization, dia_gl_lower_normalization},
    {&dia_op_layer_normalization, dia_gl_lower_normalization},
    {&dia_op_log_softmax, dia_gl_lower_softmax},
    {&dia_op_matmul, dia_gl_lower_matmul},
    {&dia_op_max, dia_gl_lower_fold},
    {&dia_op_max_pool, dia_gl_lower_pooling, dia_gl_pooling_objection},
    {&dia_op_mean, dia_gl_lower_fold},
    {&dia_op_min, dia_gl_lower_fold},
    {&dia_op_pad, dia_gl_lower_pad, dia_gl_remap_objection},
    {&dia_op_reduce_l1, dia_gl_lower_reduce},
    {&dia_op_reduce_l2, dia_gl_lower_reduce},
    {&dia_op_reduce_max, dia_gl_lower_reduce},
    {&dia_op_reduce_mean, dia_gl_lower_reduce},
    {&dia_op_reduce_min, dia_gl_lower_reduce},
    {&dia_op_reduce_prod, dia_gl_lower_reduce},
    {&dia_op_reduce_sum, dia_gl_lower_reduce},
    {&dia_op_reduce_sum_square, dia_gl_lower_reduce},
    {&dia_op_resize, dia_gl_lower_resize, dia_gl_resize_objection},
    {&dia_op_softmax, dia_gl_lower_softmax},
    {&dia_op_sum, dia_gl_lower_fold},
    {&dia_op_tile, dia_gl_lower_tile, dia_gl_remap_objection},
};

static entry entry_of(const dia_operator *op) {
    for (int i = 0; i < DIA_COUNT_OF(LOWERINGS); i++)
        if (LOWERINGS[i].op == op)
            return LOWERINGS[i];
    return (entry){op, op->view ? dia_gl_lower_view : NULL};
}

bool dia_gl_has_lowering(const dia_operator *op) {
    return entry_of(op).lower != NULL;
}

/* Half of the capacity is kept for padding. */
static const char *tensor_objection(dia_gl_lowering *lowering, const dia_tensor *tensor) {
    if (tensor->dtype != DIA_F32) {
        const char *reason = dia_arena_format(&lowering->graph->arena, "it has %s values, and shaders take float32",
                                              dia_dtype_name(tensor->dtype));
        return dia_graph_check(lowering->graph, reason) ? reason : "";
    }
    if (!dia_tensor_count(tensor))
        return "it has an empty tensor";
    return dia_gl_texel_count(tensor, 1) > dia_gl_capacity(&lowering->target.limits) / 2
               ? "it has a tensor too large for the GPU"
               : NULL;
}

/* Inputs that only say which elements to take never reach the GPU. */
static bool is_data(const dia_node *node, int index) {
    if (index >= node->input_count)
        return true;
    return node->inputs[index] && !(index < 32 && node->op->shape_inputs >> index & 1) &&
           !(node->op == &dia_op_gather && index == 1);
}

/* A function that is in no chain, like a Cast, was kept out by its types. */
static const char *objection_to(dia_gl_lowering *lowering, const dia_node *node, const entry *found) {
    static const char NO_SHADER[] = "the operator has no shader";
    const char *reason = found->lower || node->op->link || node->op->flags & DIA_COPIES ? NULL : NO_SHADER;
    for (int i = 0; !reason && i < dia_node_read_count(node); i++)
        reason = is_data(node, i) ? tensor_objection(lowering, &(*dia_node_read(node, i))->tensor) : NULL;
    for (int i = 0; !reason && i < node->output_count; i++)
        reason = dia_gl_needs_output(node, i) ? tensor_objection(lowering, dia_node_output(node, i)) : NULL;
    for (int i = 0; !reason && node->fusion && i < node->fusion->chain.link_count; i++)
        reason = dia_gl_has_formula(node->fusion->chain.links[i].function) ? NULL : "a gradient has no shader";
    if (!reason && !dia_gl_has_lowering(node->op))
        return NO_SHADER;
    return reason || !found->objection ? reason : found->objection(node);
}

dia_gl_lower_function *dia_gl_find_lowering(dia_gl_lowering *lowering, const dia_node *node, const char **reason) {
    entry found = entry_of(node->op);
    *reason = objection_to(lowering, node, &found);
    return *reason ? NULL : found.lower;
}
