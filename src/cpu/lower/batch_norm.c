#include "cpu/batch_norm.h"

#include "cpu/barrier.h"
#include "cpu/conv/moments.h"
#include "cpu/lower/lowerings.h"
#include "ops/batch_norm.h"

#include <math.h>

/* In training, a first step finds the batch's statistics: its means and then its variances, in f64. The step that
 * normalises reads the node's inputs and those, and writes the node's outputs. */
enum { STATISTICS = DIA_BN_INPUTS, OUTPUTS, VIEWS = OUTPUTS + DIA_BN_OUTPUTS };

typedef struct params {
    dia_norm_plan plan;
    dia_batch_norm_form form;
    dia_dtype dtypes[VIEWS];
} params;

static dia_status report(const dia_cpu_task *task, const double *mean, const double *variance) {
    const params *p = task->params;
    for (int64_t c = 0; c < p->form.channels; c++)
        if (isnan(variance[c]))
            return dia_batch_norm_refuse(c, task->error);
    dia_batch_norm_form whole = p->form;
    if (whole.is_synchronised) {
        whole.batch = (int64_t)variance[whole.channels];
        whole.plane = 1;
    }
    if (whole.is_unbiased && whole.batch * whole.plane == 1)
        return dia_fail(task->error, DIA_ERROR_SHAPE,
                        "an unbiased variance needs more than one value per channel, but all ranks together have one");
    dia_tensor tensors[VIEWS];
    for (int i = 0; i < DIA_COUNT_OF(tensors); i++)
        tensors[i] = (dia_tensor){task->data[i], p->dtypes[i]};
    for (int64_t c = 0; c < p->form.channels; c++)
        dia_batch_norm_report(&whole, tensors, tensors + OUTPUTS, c, mean[c], variance[c]);
    return DIA_OK;
}

static dia_status measure(const dia_cpu_task *task) {
    const params *p = task->params;
    double *mean = task->data[1];
    void *data[DIA_NORM_ROLES] = {
        [DIA_NORM_X] = task->data[0], [DIA_NORM_MEAN] = mean, [DIA_NORM_VAR] = mean + p->form.channels};
    dia_norm_run(&p->plan, data, task->pool, task->scratch);
    return DIA_OK;
}

static dia_status normalise(const dia_cpu_task *task) {
    const params *p = task->params;
    bool is_training = p->form.is_training;
    double *mean = task->data[STATISTICS], *variance = is_training ? mean + p->form.channels : NULL;
    void *data[DIA_NORM_ROLES] = {
        [DIA_NORM_X] = task->data[DIA_BN_X],
        [DIA_NORM_OUT] = task->data[OUTPUTS + DIA_BN_Y],
        [DIA_NORM_GAMMA] = task->data[DIA_BN_GAMMA],
        [DIA_NORM_BETA] = task->data[DIA_BN_BETA],
        [DIA_NORM_MEAN] = is_training ? mean : task->data[DIA_BN_MEAN],
        [DIA_NORM_VAR] = is_training ? variance : task->data[DIA_BN_VAR],
    };
    dia_norm_run(&p->plan, data, task->pool, task->scratch);
    return is_training ? report(task, mean, variance) : DIA_OK;
}

static bool takes_rectifier(dia_lowering *lowering, const dia_node *node, dia_rectifier *rectifier) {
    dia_chain chain;
    dia_cpu_view operands[DIA_MAX_OPERANDS];
    const dia_chain *fused = node->fusion ? &node->fusion->chain : NULL;
    return fused && fused->link_count == 1 && fused->links[0].a == 0 && dia_rectifier_of(fused->links, rectifier) &&
           dia_lower_take_fusion(lowering, &chain, operands);
}

/* Y lies as X does, unless it only leaves the graph. */
static void find_views(dia_lowering *lowering, const dia_node *node, dia_cpu_view *views) {
    int order[DIA_MAX_RANK];
    views[DIA_BN_X] = dia_lower_input(lowering, node->inputs[DIA_BN_X]);
    dia_memory_order(&views[DIA_BN_X].tensor, order);
    for (int i = DIA_BN_GAMMA; i < DIA_BN_INPUTS; i++)
        views[i] = dia_lower_dense_input(lowering, node->inputs[i], NULL);
    const dia_value *y = node->outputs[DIA_BN_Y];
    views[OUTPUTS] = dia_lower_output(lowering, y, dia_lower_only_leaves(lowering, y) ? NULL : order);
    for (int i = DIA_BN_RUNNING_MEAN; i < DIA_BN_OUTPUTS; i++)
        views[OUTPUTS + i] = dia_lower_dense_output(lowering, i < node->output_count ? node->outputs[i] : NULL, NULL);
}

/* `list` has the type and shape of the means. */
static dia_cpu_view lower_statistics(dia_lowering *lowering, const dia_value *x, params p, const dia_tensor *list) {
    dia_tensor both = dia_tensor_dense(DIA_F64, 1, (int64_t[]){2 * p.form.channels}, NULL);
    dia_cpu_view views[] = {dia_lower_input(lowering, x), dia_lower_temporary(lowering, &both, NULL)};
    if (dia_lower_merge_moments(lowering, x, &views[1]))
        return views[1];
    const dia_norm_job job = {
        .tensors = {[DIA_NORM_X] = &views[0].tensor, [DIA_NORM_MEAN] = list, [DIA_NORM_VAR] = list},
        .axes = p.form.axes,
        .stages = DIA_NORM_STATISTICS,
        .epsilon = p.form.epsilon,
    };
    dia_norm_prepare(&p.plan, &job, dia_norm_kernels(lowering));
    dia_lower_step(lowering, &(dia_step_request){"batch statistics", measure, &p, sizeof p, views, 1, 1, 1,
                                                 dia_norm_scratch(&p.plan, dia_lowering_threads(lowering))});
    return views[1];
}

bool dia_lower_batch_norm(dia_lowering *lowering, const dia_node *node) {
    params p = {.form = dia_batch_norm_form_of(node)};
    bool is_training = p.form.is_training;
    if (!node->outputs[DIA_BN_Y] || (!is_training && node->output_count > 1))
        return false;
    dia_cpu_view views[VIEWS] = {0};
    find_views(lowering, node, views);
    if (!views[DIA_BN_X].buffer || !views[OUTPUTS].buffer)
        return true; /* the graph has failed */
    for (int i = 0; i < DIA_COUNT_OF(views); i++)
        p.dtypes[i] = views[i].tensor.dtype;
    dia_tensor statistics = views[DIA_BN_MEAN].tensor;
    statistics.dtype = DIA_F64;
    if (is_training)
        views[STATISTICS] = lower_statistics(lowering, node->inputs[DIA_BN_X], p, &statistics);
    if (is_training && p.form.is_synchronised)
        views[STATISTICS] =
            dia_lower_statistics_barrier(lowering, &views[STATISTICS], (double)p.form.batch * (double)p.form.plane);
    dia_rectifier rectifier;
    const dia_norm_job job = {
        .tensors[DIA_NORM_X] = &views[DIA_BN_X].tensor,
        .tensors[DIA_NORM_OUT] = &views[OUTPUTS].tensor,
        .tensors[DIA_NORM_GAMMA] = &views[DIA_BN_GAMMA].tensor,
        .tensors[DIA_NORM_BETA] = &views[DIA_BN_BETA].tensor,
        .tensors[DIA_NORM_MEAN] = is_training ? &statistics : &views[DIA_BN_MEAN].tensor,
        .tensors[DIA_NORM_VAR] = is_training ? &statistics : &views[DIA_BN_VAR].tensor,
        .axes = p.form.axes,
        .stages = DIA_NORM_NORMALISE,
        .epsilon = p.form.epsilon,
        .rectifier = takes_rectifier(lowering, node, &rectifier) ? &rectifier : NULL,
    };
    dia_norm_prepare(&p.plan, &job, dia_norm_kernels(lowering));
    int64_t scratch = dia_norm_scratch(&p.plan, dia_lowering_threads(lowering));
    /* At rank 1 a parameter may have Y's strides too. */
    dia_lower_step(lowering, &(dia_step_request){is_training ? "batch norm, training" : "batch norm", normalise, &p,
                                                 sizeof p, views, OUTPUTS, DIA_BN_OUTPUTS, 1, scratch,
                                                 .is_in_place = views[DIA_BN_X].tensor.rank > 1});
    return true;
}
