/* The backward of the normalisations, on BatchNorm's stages. */

#include "cpu/barrier.h"
#include "cpu/batch_norm.h"
#include "cpu/lower/lowerings.h"
#include "ops/batch_norm.h"
#include "ops/gradients/internal.h"

typedef struct stage {
    dia_norm_plan plan;
    int count;
    dia_norm_role roles[DIA_NORM_ROLES]; /* of the step's views */
    int64_t count_place;                 /* if not 0: where in dbeta's list all ranks' count of values lies */
} stage;

static dia_status run_stage(const dia_cpu_task *task) {
    const stage *s = task->params;
    void *data[DIA_NORM_ROLES] = {0};
    for (int i = 0; i < s->count; i++)
        data[s->roles[i]] = task->data[i];
    dia_norm_plan plan = s->plan;
    if (s->count_place && data[DIA_NORM_DBETA])
        plan.count = ((const double *)data[DIA_NORM_DBETA])[s->count_place];
    dia_norm_run(&plan, data, task->pool, task->scratch);
    return DIA_OK;
}

static unsigned written_roles(unsigned stages) {
    return (stages & DIA_NORM_STATISTICS ? 1U << DIA_NORM_MEAN | 1U << DIA_NORM_VAR : 0) |
           (stages & DIA_NORM_SUMS ? 1U << DIA_NORM_DGAMMA | 1U << DIA_NORM_DBETA : 0) |
           (stages & DIA_NORM_GRADIENT ? 1U << DIA_NORM_OUT : 0);
}

/* One step for the job's stages, on those of `by_role` that are present. */
static void lower_stages(dia_lowering *lowering, const char *kernel, dia_norm_job job, const dia_cpu_view *by_role,
                         int64_t count_place) {
    stage s = {.count_place = count_place};
    dia_cpu_view views[DIA_NORM_ROLES];
    int reads = 0;
    for (unsigned is_written = 0; is_written < 2; is_written++) {
        reads = s.count;
        for (dia_norm_role role = 0; role < DIA_NORM_ROLES; role++)
            if (by_role[role].buffer && (written_roles(job.stages) >> role & 1) == is_written) {
                job.tensors[role] = &by_role[role].tensor;
                views[s.count] = by_role[role];
                s.roles[s.count++] = role;
            }
    }
    dia_norm_prepare(&s.plan, &job, dia_norm_kernels(lowering));
    /* With one position, a parameter may have x's strides too. */
    bool is_in_place = job.stages & DIA_NORM_GRADIENT && s.plan.position_count > 1;
    dia_lower_step(lowering,
                   &(dia_step_request){kernel, run_stage, &s, sizeof s, views, reads, s.count - reads, 1,
                                       dia_norm_scratch(&s.plan, dia_lowering_threads(lowering)), is_in_place});
}

bool dia_lower_moments(dia_lowering *lowering, const dia_node *node) {
    const dia_cpu_view views[DIA_NORM_ROLES] = {
        [DIA_NORM_X] = dia_lower_input(lowering, node->inputs[0]),
        [DIA_NORM_MEAN] = dia_lower_dense_output(lowering, node->outputs[0], NULL),
        [DIA_NORM_VAR] = dia_lower_dense_output(lowering, node->outputs[1], NULL),
    };
    dia_norm_job job = {.axes = (unsigned)dia_int_attribute(node, "axes", 0), .stages = DIA_NORM_STATISTICS};
    if (views[DIA_NORM_X].buffer)
        lower_stages(lowering, "mean and variance", job, views, 0);
    return true;
}

/* Both passes run along x's fastest axis, so a dy that lies otherwise is copied once. */
static dia_cpu_view gradient_in_order(dia_lowering *lowering, const dia_value *dy, const int *order) {
    dia_cpu_view view = dia_lower_input(lowering, dy);
    bool has_runs = view.tensor.strides[order[view.tensor.rank - 1]] == 1;
    return has_runs ? view : dia_lower_dense_input(lowering, dy, order);
}

bool dia_lower_norm_gradient(dia_lowering *lowering, const dia_node *node) {
    dia_norm_gradient_form form = dia_norm_gradient_form_of(node);
    dia_cpu_view views[DIA_NORM_ROLES] = {
        [DIA_NORM_X] = dia_lower_input(lowering, node->inputs[DIA_NG_X]),
        [DIA_NORM_GAMMA] = dia_lower_input(lowering, node->inputs[DIA_NG_GAMMA]),
        [DIA_NORM_BETA] = dia_lower_input(lowering, form.rectifies ? node->inputs[DIA_NG_BETA] : NULL),
        [DIA_NORM_MEAN] = dia_lower_input(lowering, node->inputs[DIA_NG_MEAN]),
        [DIA_NORM_VAR] = dia_lower_input(lowering, node->inputs[DIA_NG_VAR]),
        [DIA_NORM_DGAMMA] = dia_lower_dense_output(lowering, node->outputs[DIA_NG_DGAMMA], NULL),
        [DIA_NORM_DBETA] = dia_lower_dense_output(lowering, node->outputs[DIA_NG_DBETA], NULL),
    };
    int order[DIA_MAX_RANK];
    dia_memory_order(&views[DIA_NORM_X].tensor, order);
    views[DIA_NORM_DY] = gradient_in_order(lowering, node->inputs[DIA_NG_DY], order);
    dia_rectifier rectifier = {form.slope, form.low, form.high};
    dia_norm_job job = {.axes = form.axes,
                        .stages = DIA_NORM_SUMS,
                        .epsilon = form.epsilon,
                        .has_stored_statistics = form.is_stored,
                        .rectifier = form.rectifies ? &rectifier : NULL};
    /* Sums over a batch get a step of their own, after which those of other ranks can join them. */
    bool needs_dx = node->outputs[DIA_NG_DX]->uses, spans_batch = !form.is_stored && !(form.axes & 1);
    if (spans_batch || !needs_dx)
        lower_stages(lowering, "norm gradient sums", job, views, 0);
    if (needs_dx) {
        int64_t channels = dia_tensor_count(&views[DIA_NORM_DBETA].tensor);
        bool is_synchronised = spans_batch && channels && dia_is_synchronised(node);
        if (is_synchronised)
            dia_lower_sums_barrier(lowering, &views[DIA_NORM_DGAMMA], &views[DIA_NORM_DBETA],
                                   (double)dia_tensor_count(&views[DIA_NORM_X].tensor) / (double)channels);
        views[DIA_NORM_OUT] = dia_lower_output(lowering, node->outputs[DIA_NG_DX], order);
        job.stages = DIA_NORM_GRADIENT | (spans_batch ? 0 : DIA_NORM_SUMS);
        lower_stages(lowering, "norm gradient", job, views, is_synchronised ? channels : 0);
    }
    return true;
}
