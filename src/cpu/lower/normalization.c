/* Instance, Group, Layer and RMS normalisation. In general they are BatchNorm's statistics over other axes, then a
 * chain. Where channels lie side by side, a kernel for rows does the second, or both. */

#include "ops/normalization.h"
#include "cpu/axis_lines.h"
#include "cpu/batch_norm.h"
#include "cpu/lower/lowerings.h"
#include "cpu/lower/rows.h"
#include "ops/lines.h"

static dia_status measure(const dia_cpu_task *task) {
    void *data[DIA_NORM_ROLES] = {
        [DIA_NORM_X] = task->data[0], [DIA_NORM_MEAN] = task->data[1], [DIA_NORM_VAR] = task->data[2]};
    dia_norm_run(task->params, data, task->pool, task->scratch);
    return DIA_OK;
}

/* `views` are x, its mean and its variance, which are over the `axes`, as bits. */
static void lower_statistics(dia_lowering *lowering, const dia_cpu_view *views, unsigned axes) {
    dia_norm_job job = {
        {[DIA_NORM_X] = &views[0].tensor, [DIA_NORM_MEAN] = &views[1].tensor, [DIA_NORM_VAR] = &views[2].tensor},
        ~axes & ((1U << views[0].tensor.rank) - 1),
        DIA_NORM_STATISTICS};
    dia_norm_plan plan;
    dia_norm_prepare(&plan, &job, dia_lowering_kernels(lowering));
    dia_lower_step(lowering, &(dia_step_request){"mean and variance", measure, &plan, sizeof plan, views, 1, 2, 1,
                                                 dia_norm_scratch(&plan, dia_lowering_threads(lowering))});
}

static dia_cpu_view parameter(dia_lowering *lowering, const dia_node *node, int input) {
    dia_cpu_view view = dia_lower_input(lowering, node->inputs[input]);
    view.tensor = dia_spread_parameter(node, &view.tensor);
    return view;
}

static double epsilon_of(const dia_node *node) {
    return dia_real_attribute(node, "epsilon", 1e-5F);
}

/* gain = scale / sqrt(variance + epsilon). Without a scale it is 1. */
static void lower_gain(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *gain,
                       const dia_cpu_view *variance, const dia_cpu_view *scale) {
    dia_cpu_view epsilon = dia_lower_scalar(lowering, (float)epsilon_of(node));
    dia_cpu_view operands[] = {*variance, epsilon, scale ? *scale : *variance};
    dia_link last = {scale ? DIA_FN_DIV : DIA_FN_RECIPROCAL, scale ? 2 : DIA_LINK_SLOT(1), DIA_LINK_SLOT(1)};
    dia_chain chain = {scale ? 3 : 2, 3, {{DIA_FN_ADD, 0, 1}, {DIA_FN_SQRT, DIA_LINK_SLOT(0), DIA_LINK_SLOT(0)}, last}};
    dia_lower_chain(lowering, gain, &chain, operands);
}

/* (x - mean) gain, times input 1 if the gain lacks it, plus input 2. By rows if the channels lie side by side. */
static void lower_result(dia_lowering *lowering, const dia_node *node, dia_cpu_view *operands, int first_input) {
    dia_row_work work = {"rows", dia_lowering_kernels(lowering)->rescale_rows, 1U << 1,
                         .inputs = {operands[0], operands[2], [DIA_ROW_MEAN] = operands[1]}};
    if (dia_node_input(node, 2))
        work.inputs[DIA_ROW_BIAS] = parameter(lowering, node, 2);
    const dia_tensor *x = &operands[0].tensor;
    if (first_input == 2 && x->rank > 1 && x->shape[1] >= 2 * DIA_SHORTEST_ROW && dia_lower_rows(lowering, node, &work))
        return;
    dia_chain chain = {3, 2, {{DIA_FN_SUB, 0, 1}, {DIA_FN_MUL, DIA_LINK_SLOT(0), 2}}};
    for (int input = first_input; dia_node_input(node, input); input++, chain.link_count++, chain.operand_count++) {
        operands[chain.operand_count] = parameter(lowering, node, input);
        chain.links[chain.link_count] =
            (dia_link){input == 1 ? DIA_FN_MUL : DIA_FN_ADD, (uint8_t)DIA_LINK_SLOT(chain.link_count - 1),
                       (uint8_t)chain.operand_count};
    }
    dia_cpu_view y = dia_lower_output_like(lowering, node->outputs[0], &operands[0]);
    dia_lower_chain_then_fusion(lowering, &y, &chain, operands);
}

static bool is_tuned(const dia_node *node) {
    for (int i = 0; i < 3; i++) {
        const dia_tensor *input = dia_node_input(node, i), *output = dia_node_output(node, i);
        if ((input && input->dtype != DIA_F32) || (output && output->dtype != DIA_F32))
            return false;
    }
    return dia_node_output(node, 0);
}

/* One position on the `axes`. */
static dia_cpu_view cut(dia_cpu_view view, unsigned axes) {
    for (int axis = 0; axis < view.tensor.rank; axis++)
        view.tensor.shape[axis] = axes >> axis & 1 ? 1 : view.tensor.shape[axis];
    return view;
}

static dia_cpu_view statistic(dia_lowering *lowering, const dia_node *node, int output, const dia_cpu_view *x,
                              unsigned axes) {
    dia_cpu_view like = cut(*x, axes);
    int order[DIA_MAX_RANK];
    dia_memory_order(&x->tensor, order);
    return dia_node_output(node, output) ? dia_lower_output(lowering, node->outputs[output], order)
                                         : dia_lower_temporary(lowering, &like.tensor, order);
}

static bool lower_by_rows(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *x, unsigned axes) {
    dia_cpu_view starts = cut(*x, axes);
    int64_t length = dia_tensor_count(&x->tensor) / dia_tensor_count(&starts.tensor);
    if (dia_node_output(node, 1) || dia_node_output(node, 2) || length < DIA_SHORTEST_ROW || length > DIA_LONGEST_ROW)
        return false;
    dia_row_work work = {"rows",
                         dia_lowering_kernels(lowering)->normalise_rows,
                         axes,
                         (float)epsilon_of(node),
                         node->op->variant != DIA_BY_AXIS_UNCENTRED,
                         {*x}};
    const dia_tensor *scale = dia_node_input(node, 1);
    if (!scale->data || dia_tensor_count(scale) > 1 || *(const float *)scale->data != 1)
        work.inputs[DIA_ROW_SCALE] = parameter(lowering, node, 1);
    if (dia_node_input(node, 2))
        work.inputs[DIA_ROW_BIAS] = parameter(lowering, node, 2);
    return dia_lower_rows(lowering, node, &work);
}

/* Without a mean to subtract, the squares are one reduction's work. */
static void lower_mean_square(dia_lowering *lowering, const dia_cpu_view *views, int axis) {
    int64_t length = views[0].tensor.shape[axis];
    dia_line_work work = {
        "mean square", dia_lowering_kernels(lowering)->reduce_lines, {DIA_FOLD_SQUARES, (float)length}, 0.2, axis, 1,
        length};
    dia_lower_lines(lowering, &work, &views[2], &views[0]);
}

bool dia_lower_layer_normalization(dia_lowering *lowering, const dia_node *node) {
    if (!is_tuned(node))
        return false;
    int axis = dia_axis_attribute(node, -1);
    unsigned axes = node->op->variant == DIA_BY_LAYER ? ~0U << axis : 1U << axis;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    if (lower_by_rows(lowering, node, &x, axes))
        return true;
    dia_cpu_view views[DIA_MAX_OPERANDS] = {x, statistic(lowering, node, 1, &x, axes),
                                            statistic(lowering, node, 2, &x, axes)};
    if (node->op->variant == DIA_BY_AXIS_UNCENTRED) {
        views[1] = dia_lower_scalar(lowering, 0);
        lower_mean_square(lowering, views, axis);
    } else {
        lower_statistics(lowering, views, axes);
    }
    /* Over time or space, as in an adaptive InstanceNorm, the scale has the shape of the gain and can join it. */
    bool joins = !dia_node_output(node, 2) && dia_broadcasts_to(dia_node_input(node, 1), &views[2].tensor);
    dia_cpu_view scale = cut(parameter(lowering, node, 1), axes);
    lower_gain(lowering, node, &views[2], &views[2], joins ? &scale : NULL);
    lower_result(lowering, node, views, joins ? 2 : 1);
    return true;
}

dia_cpu_view dia_grouped(dia_cpu_view view, int64_t groups) {
    dia_tensor *t = &view.tensor;
    for (int axis = t->rank++; axis > 1; axis--) {
        t->shape[axis] = t->shape[axis - 1];
        t->strides[axis] = t->strides[axis - 1];
    }
    t->shape[1] = groups;
    t->shape[2] /= groups;
    t->strides[1] *= t->shape[2];
    return view;
}

/* The axes after the batch and the channels or groups. */
static const unsigned WITHIN = ~0U << 2;

/* An instance is a group of one channel. */
bool dia_lower_group_normalization(dia_lowering *lowering, const dia_node *node) {
    if (!is_tuned(node) || dia_node_input(node, 0)->rank == DIA_MAX_RANK)
        return false;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    int64_t groups = dia_normalization_of(node).count / x.tensor.shape[0];
    dia_cpu_view split = dia_grouped(x, groups);
    dia_cpu_view views[] = {split, statistic(lowering, node, 1, &split, WITHIN),
                            statistic(lowering, node, 2, &split, WITHIN)};
    lower_statistics(lowering, views, WITHIN);

    dia_cpu_view operands[DIA_MAX_OPERANDS] = {x, statistic(lowering, node, 1, &x, WITHIN),
                                               statistic(lowering, node, 2, &x, WITHIN)};
    dia_cpu_view mean = dia_grouped(operands[1], groups), gain = dia_grouped(operands[2], groups);
    dia_cpu_view scale = dia_grouped(cut(parameter(lowering, node, 1), WITHIN), groups);
    dia_lower_copy(lowering, &mean, &views[1]);
    lower_gain(lowering, node, &gain, &views[2], &scale);
    lower_result(lowering, node, operands, 2);
    return true;
}
