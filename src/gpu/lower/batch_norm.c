#include "ops/batch_norm.h"
#include "cpu/axis_lines.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/normalization.h"
#include "gpu/program.h"

#include <math.h>

/* The node's outputs from `first` on are the mean and the variance. */
static void lower_moments(dia_lowering *lowering, const dia_node *node, unsigned axes, int first, dia_cpu_view *views) {
    dia_gpu_fold f = {"mean and variance", {0}, axes, &dia_gpu_moments, NULL, DIA_MOMENT_TERMS, DIA_SETTLE_MOMENTS};
    dia_gpu_begin_norm(lowering, &f, node);
    for (int i = 0; i < 2; i++)
        views[i] = dia_gpu_statistic(lowering, &f, first ? DIA_F64 : DIA_F32, node, first + i);
    dia_gpu_add_mean(&f, DIA_GPU_ROW_RESULT, views[0]);
    dia_gpu_fold_add(&f, DIA_GPU_ROW_RESULT, "variance", views[1]);
    dia_gpu_lower_fold(lowering, &f);
}

bool dia_gpu_lower_moments(dia_lowering *lowering, const dia_node *node) {
    lower_moments(lowering, node, ~(unsigned)dia_int_attribute(node, "axes", 0), 0, (dia_cpu_view[2]){0});
    return true;
}

static dia_status check_variances(const dia_cpu_task *task) {
    for (int64_t c = 0; c < *(const int64_t *)task->params; c++)
        if (isnan(((const double *)task->data[0])[c]))
            return dia_batch_norm_refuse(c, task->error);
    return DIA_OK;
}

/* See dia_batch_norm_report(). `statistics` are the mean and the variance that normalised x. */
static void lower_report(dia_lowering *lowering, const dia_node *node, const dia_batch_norm_form *form,
                         const dia_cpu_view *statistics) {
    static const char NAMES[][14] = {"", "running_mean", "running_var", "saved_mean", "saved_var"};
    dia_gpu_fold f = {"running statistics", statistics->tensor,
                      .settle = DIA_INVERSE "let tracked = variance * correction; let saved_mean = mean;\n"
                                            "let saved_var = select(inverse, tracked, is_unbiased.x != 0.);\n"
                                            "let running_mean = select(old_mean * keep, vec4f(), keep.x == 0.) + "
                                            "select(mean * take, vec4f(), take.x == 0.);\n"
                                            "let running_var = select(old_var * keep, vec4f(), keep.x == 0.) + "
                                            "select(tracked * take, vec4f(), take.x == 0.);"};
    bool is_wanted = false;
    for (int i = DIA_BN_RUNNING_MEAN; i < DIA_BN_BATCH_MEAN; i++) {
        dia_gpu_add_row_output(lowering, &f, NAMES[i], node, i);
        is_wanted |= dia_used_output(node, i) != NULL;
    }
    if (!is_wanted)
        return;
    double count = form->is_training ? (double)form->batch * (double)form->plane : 0;
    double momentum = form->is_training ? form->momentum : 1;
    dia_gpu_fold_add(&f, DIA_GPU_READ, "mean", statistics[0]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "variance", statistics[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "old_mean", dia_gpu_input_on(lowering, &f, ~0U, node->inputs[DIA_BN_MEAN]));
    dia_gpu_fold_add(&f, DIA_GPU_READ, "old_var", dia_gpu_input_on(lowering, &f, ~0U, node->inputs[DIA_BN_VAR]));
    dia_gpu_fold_number(&f, "epsilon", form->epsilon);
    dia_gpu_fold_number(&f, "is_unbiased", form->is_unbiased);
    dia_gpu_fold_number(&f, "correction", form->is_unbiased && count > 1 ? count / (count - 1) : 1);
    dia_gpu_fold_number(&f, "keep", momentum);
    dia_gpu_fold_number(&f, "take", 1 - momentum);
    dia_gpu_lower_fold(lowering, &f);
}

/* Training normalises with the same shader as a layer that recomputes from its statistics, so both give the same bits.
 * A trainer finds a NaN in the loss or the gradients, and is spared the wait for a check here. */
bool dia_gpu_lower_batch_norm(dia_lowering *lowering, const dia_node *node) {
    dia_batch_norm_form form = dia_batch_norm_form_of(node);
    dia_gpu_fold f = {form.is_training ? "batch norm, training" : "batch norm", .axes = ~form.axes,
                      .prepare = DIA_INVERSE "let gain = gamma * inverse;",
                      .map = DIA_CENTRED "let y = centred * gain + beta;"};
    dia_cpu_view x = dia_gpu_begin_norm(lowering, &f, node), statistics[2];
    if (form.is_training)
        lower_moments(lowering, node, f.axes, DIA_BN_BATCH_MEAN, statistics);
    for (int i = 0; !form.is_training && i < 2; i++)
        statistics[i] = dia_gpu_input_on(lowering, &f, form.axes, node->inputs[DIA_BN_MEAN + i]);
    if (form.is_training && !dia_gpu_lowering_of(lowering)->is_training)
        dia_lower_step(lowering, &(dia_step_request){"check", check_variances, &form.channels, sizeof form.channels,
                                                     &statistics[1], 1, 0, 1});
    lower_report(lowering, node, &form, statistics);
    dia_gpu_add_mean(&f, DIA_GPU_READ, statistics[0]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "variance", statistics[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "gamma", dia_gpu_input_on(lowering, &f, form.axes, node->inputs[DIA_BN_GAMMA]));
    dia_gpu_fold_add(&f, DIA_GPU_READ, "beta", dia_gpu_input_on(lowering, &f, form.axes, node->inputs[DIA_BN_BETA]));
    dia_gpu_fold_number(&f, "epsilon", form.epsilon);
    dia_gpu_fold_fuse(lowering, &f, dia_lower_output_like(lowering, node->outputs[DIA_BN_Y], &x));
    if (node->outputs[DIA_BN_Y])
        dia_gpu_lower_fold(lowering, &f);
    return form.is_training || node->output_count <= DIA_BN_BATCH_MEAN;
}
