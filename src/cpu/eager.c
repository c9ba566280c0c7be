/* Eager nodes become the jobs that their lowerings would, and run at once. */

#include "base/memory.h"
#include "cpu/backend.h"
#include "cpu/batch_norm.h"
#include "ops/batch_norm.h"
#include "ops/gradients/internal.h"
#include "ops/ops.h"

static void describe_forward(const dia_node *node, dia_norm_job *job) {
    bool is_training = dia_int_attribute(node, "training_mode", 0) != 0;
    const dia_tensor **tensors = job->tensors;
    tensors[DIA_NORM_X] = dia_node_input(node, DIA_BN_X);
    tensors[DIA_NORM_GAMMA] = dia_node_input(node, DIA_BN_GAMMA);
    tensors[DIA_NORM_BETA] = dia_node_input(node, DIA_BN_BETA);
    tensors[DIA_NORM_MEAN] = is_training ? dia_node_output(node, DIA_BN_BATCH_MEAN) : dia_node_input(node, DIA_BN_MEAN);
    tensors[DIA_NORM_VAR] = is_training ? dia_node_output(node, DIA_BN_BATCH_VAR) : dia_node_input(node, DIA_BN_VAR);
    tensors[DIA_NORM_OUT] = dia_node_output(node, DIA_BN_Y);
    job->stages = (is_training ? DIA_NORM_STATISTICS : 0) | (tensors[DIA_NORM_OUT] ? DIA_NORM_NORMALISE : 0);
}

static void describe_gradient(const dia_node *node, dia_norm_job *job) {
    const dia_tensor **tensors = job->tensors;
    tensors[DIA_NORM_X] = dia_node_input(node, DIA_NG_X);
    tensors[DIA_NORM_DY] = dia_node_input(node, DIA_NG_DY);
    tensors[DIA_NORM_GAMMA] = dia_node_input(node, DIA_NG_GAMMA);
    tensors[DIA_NORM_MEAN] = dia_node_input(node, DIA_NG_MEAN);
    tensors[DIA_NORM_VAR] = dia_node_input(node, DIA_NG_VAR);
    tensors[DIA_NORM_OUT] = dia_node_output(node, DIA_NG_DX);
    tensors[DIA_NORM_DGAMMA] = dia_node_output(node, DIA_NG_DGAMMA);
    tensors[DIA_NORM_DBETA] = dia_node_output(node, DIA_NG_DBETA);
    job->has_stored_statistics = dia_int_attribute(node, "stored", 0) != 0;
    bool needs_sums = tensors[DIA_NORM_DGAMMA] || tensors[DIA_NORM_DBETA] || !job->has_stored_statistics;
    job->stages = (needs_sums ? DIA_NORM_SUMS : 0) | (tensors[DIA_NORM_OUT] ? DIA_NORM_GRADIENT : 0);
}

dia_status dia_cpu_run_eagerly(const dia_node *node, dia_pool *pool, dia_error *error) {
    const dia_kernels *kernels = NULL;
    DIA_TRY(dia_choose_kernels(&kernels, error));
    dia_norm_job job = {.axes = (unsigned)dia_int_attribute(node, "axes", 0),
                        .epsilon = dia_real_attribute(node, "epsilon", 0)};
    (node->op == &dia_op_batch_normalization ? describe_forward : describe_gradient)(node, &job);
    dia_norm_plan plan;
    dia_norm_prepare(&plan, &job, kernels);
    void *data[DIA_NORM_ROLES];
    for (int role = 0; role < DIA_NORM_ROLES; role++)
        data[role] = job.tensors[role] ? job.tensors[role]->data : NULL;
    void *scratch = dia_alloc(NULL, (size_t)dia_norm_scratch(&plan, dia_pool_threads(pool)));
    if (!scratch)
        return dia_fail_memory(error);
    dia_norm_run(&plan, data, pool, scratch);
    dia_free(scratch);
    return DIA_OK;
}
