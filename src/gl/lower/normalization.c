/* Batch, Instance, Group and Layer normalisation. */

#include "ops/normalization.h"

#include "gl/lower/lowerings.h"
#include "gl/reduction.h"
#include "ops/batch_norm.h"
#include "ops/lines.h"
#include "ops/ops.h"

/* The mean is pivot + shift. The pivot is the first value, so the two hold more digits than a float, and the mean of
 * equal values is exact. With stored statistics there is no shift. */
typedef struct moments {
    dia_gl_view pivot, shift, variance;
    dia_gl_view unit; /* of the deviation, which keeps huge squares finite; if absent, 1 */
} moments;

static void start_centring(dia_gl_work *work, const dia_gl_view *x, const moments *m) {
    dia_gl_start_work(work, x);
    dia_gl_then(work, DIA_FN_SUB, &m->pivot);
    if (m->shift.tensor.dtype)
        dia_gl_then(work, DIA_FN_SUB, &m->shift);
}

/* 1, unless distances from the pivot pass 2^40. The variance then dwarfs epsilon in any unit. */
static dia_gl_view find_unit(dia_gl_lowering *lowering, const dia_gl_tensor *x, unsigned axes, const moments *m) {
    dia_gl_view share = dia_gl_scalar(lowering, 0x1p-40), one = dia_gl_scalar(lowering, 1);
    dia_gl_work before, after;
    start_centring(&before, NULL, m);
    dia_gl_then(&before, DIA_FN_ABS, NULL);
    dia_gl_start_work(&after, NULL);
    dia_gl_then(&after, DIA_FN_MUL, &share);
    dia_gl_then(&after, DIA_FN_MAX, &one);
    return dia_gl_reduce(lowering, x, axes, DIA_FN_MAX, &before, &after);
}

static void apply_unit(dia_gl_work *work, dia_function function, const moments *m) {
    if (m->unit.tensor.dtype)
        dia_gl_then(work, function, &m->unit);
}

static moments measure(dia_gl_lowering *lowering, const dia_gl_tensor *x, unsigned axes, bool needs_unit) {
    moments m = {dia_gl_view_of(x)};
    double count = 1;
    for (int axis = 0; axis < x->layout.rank; axis++)
        if (axes >> axis & 1) {
            count *= x->layout.shape[axis];
            dia_gl_narrow(&m.pivot, axis, 0, 1);
        }
    dia_gl_tensor pivot = dia_gl_laid_out(lowering, &m.pivot);
    dia_gl_view divisor = dia_gl_scalar(lowering, count);
    m.pivot = dia_gl_view_of(&pivot);
    if (needs_unit)
        m.unit = find_unit(lowering, x, axes, &m);
    dia_gl_work before, after;
    dia_gl_start_work(&after, NULL);
    dia_gl_then(&after, DIA_FN_DIV, &divisor);
    start_centring(&before, NULL, &m);
    m.shift = dia_gl_reduce(lowering, x, axes, DIA_FN_ADD, &before, &after);
    start_centring(&before, NULL, &m);
    apply_unit(&before, DIA_FN_DIV, &m);
    dia_gl_then(&before, DIA_FN_MUL, NULL);
    m.variance = dia_gl_reduce(lowering, x, axes, DIA_FN_ADD, &before, &after);
    return m;
}

/* Appends sqrt(variance + epsilon), and returns its slot. */
static int add_deviation(dia_gl_lowering *lowering, dia_gl_work *work, int variance, double epsilon) {
    dia_gl_view term = dia_gl_scalar(lowering, epsilon);
    int sum = dia_gl_add_link(work, DIA_FN_ADD, variance, dia_gl_add_operand(work, &term));
    return dia_gl_add_link(work, DIA_FN_SQRT, sum, sum);
}

/* Output 0 is (x - mean) (scale / deviation) + bias. */
static void normalise(dia_gl_lowering *lowering, const dia_gl_view *x, const moments *m, double epsilon,
                      const dia_gl_view *scale, const dia_gl_view *bias) {
    if (!dia_gl_needs_output(lowering->node, 0))
        return;
    dia_gl_work work;
    start_centring(&work, x, m);
    apply_unit(&work, DIA_FN_DIV, m);
    int centred = dia_gl_result_slot(&work),
        deviation = add_deviation(lowering, &work, dia_gl_add_operand(&work, &m->variance), epsilon);
    dia_gl_add_link(&work, DIA_FN_MUL, centred,
                    dia_gl_add_link(&work, DIA_FN_DIV, dia_gl_add_operand(&work, scale), deviation));
    if (bias->tensor.dtype)
        dia_gl_then(&work, DIA_FN_ADD, bias);
    dia_gl_view y = dia_gl_draw_work(lowering, &work, &x->tensor, true);
    dia_gl_set_output(lowering, 0, &y);
}

static void set_statistic(dia_gl_lowering *lowering, int output, dia_gl_work *work) {
    if (!dia_gl_needs_output(lowering->node, output))
        return;
    dia_gl_view result = dia_gl_draw_work(lowering, work, &work->operands[0].tensor, false);
    dia_gl_set_output(lowering, output, &result);
}

static void start_mean(dia_gl_work *work, const moments *m) {
    dia_gl_start_work(work, &m->pivot);
    if (m->shift.tensor.dtype)
        dia_gl_then(work, DIA_FN_ADD, &m->shift);
}

static void start_inverse_deviation(dia_gl_lowering *lowering, dia_gl_work *work, const moments *m, double epsilon) {
    dia_gl_start_work(work, &m->variance);
    add_deviation(lowering, work, 0, epsilon);
    dia_gl_then(work, DIA_FN_RECIPROCAL, NULL);
    apply_unit(work, DIA_FN_DIV, m);
}

/* A parameter with x's rank, whose own axes are those of x in `axes`. */
static dia_gl_view parameter(dia_gl_lowering *lowering, int input, const dia_tensor *x, unsigned axes) {
    dia_gl_view view = dia_gl_node_input(lowering, input);
    int64_t shape[DIA_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++)
        shape[axis] = axes >> axis & 1 ? x->shape[axis] : 1;
    return dia_gl_reshaped(lowering, &view, x->rank, shape);
}

void dia_gl_lower_normalization(dia_gl_lowering *lowering, const dia_node *node) {
    dia_gl_view view = dia_gl_node_input(lowering, 0);
    dia_normalization runs = dia_normalization_of(node);
    bool is_layer = node->op->variant == DIA_BY_LAYER, is_grouped = node->op->variant == DIA_BY_GROUP;
    if (is_grouped) {
        int64_t batch = view.tensor.shape[0], groups = runs.count / batch, members = view.tensor.shape[1] / groups;
        view = dia_gl_reshaped(lowering, &view, 4, (int64_t[]){batch, groups, members, runs.length / members});
    }
    dia_gl_tensor x = dia_gl_laid_out(lowering, &view);
    moments m = measure(lowering, &x,
                        ~0U << (is_layer ? dia_axis_attribute(node, -1) + x.layout.rank - view.tensor.rank : 2), false);
    dia_gl_view terms[2];
    for (int i = 0; i < 2; i++)
        terms[i] = is_layer ? dia_gl_node_input(lowering, 1 + i)
                            : parameter(lowering, 1 + i, &view.tensor, is_grouped ? 6 : 2);
    view = dia_gl_view_of(&x);
    normalise(lowering, &view, &m, runs.epsilon, &terms[0], &terms[1]);
    dia_gl_work work;
    start_mean(&work, &m);
    set_statistic(lowering, 1, &work);
    start_inverse_deviation(lowering, &work, &m, runs.epsilon);
    set_statistic(lowering, 2, &work);
}

/* As dia_batch_norm_blend(), of the work's result. */
static void set_running(dia_gl_lowering *lowering, int output, dia_gl_work *work, const dia_gl_view *old,
                        double momentum) {
    if (momentum == 1) {
        dia_gl_start_work(work, old);
    } else if (momentum != 0) {
        dia_gl_view share = dia_gl_scalar(lowering, 1 - momentum), kept = dia_gl_scalar(lowering, momentum);
        dia_gl_then(work, DIA_FN_MUL, &share);
        int fresh = dia_gl_result_slot(work), earlier = dia_gl_add_operand(work, old);
        dia_gl_add_link(work, DIA_FN_ADD, fresh,
                        dia_gl_add_link(work, DIA_FN_MUL, earlier, dia_gl_add_operand(work, &kept)));
    }
    set_statistic(lowering, output, work);
}

/* As dia_batch_norm_report(). */
static void report(dia_gl_lowering *lowering, const dia_batch_norm_form *form, const moments *m,
                   const moments *stored) {
    double count = form->is_training ? (double)form->batch * (double)form->plane : 0,
           momentum = count > 0 ? form->momentum : 1;
    dia_gl_view correction = dia_gl_scalar(lowering, form->is_unbiased && count > 1 ? count / (count - 1) : 1);
    dia_gl_work work;
    start_mean(&work, m);
    set_statistic(lowering, DIA_BN_SAVED_MEAN, &work);
    set_running(lowering, DIA_BN_RUNNING_MEAN, &work, &stored->pivot, momentum);
    dia_gl_start_work(&work, &m->variance);
    apply_unit(&work, DIA_FN_MUL, m);
    apply_unit(&work, DIA_FN_MUL, m);
    dia_gl_then(&work, DIA_FN_MUL, &correction);
    if (form->is_unbiased)
        set_statistic(lowering, DIA_BN_SAVED_VAR, &work);
    set_running(lowering, DIA_BN_RUNNING_VAR, &work, &stored->variance, momentum);
    start_inverse_deviation(lowering, &work, m, form->epsilon);
    if (!form->is_unbiased)
        set_statistic(lowering, DIA_BN_SAVED_VAR, &work);
}

void dia_gl_lower_batch_norm(dia_gl_lowering *lowering, const dia_node *node) {
    dia_batch_norm_form form = dia_batch_norm_form_of(node);
    dia_gl_view x = dia_gl_node_input(lowering, DIA_BN_X);
    if (x.tensor.rank == 1)
        x = dia_gl_reshaped(lowering, &x, 2, (int64_t[]){form.batch, 1});
    dia_gl_view terms[DIA_BN_INPUTS];
    for (int i = DIA_BN_GAMMA; i < DIA_BN_INPUTS; i++)
        terms[i] = parameter(lowering, i, &x.tensor, form.axes);
    moments stored = {terms[DIA_BN_MEAN], .variance = terms[DIA_BN_VAR]}, m = stored;
    if (form.is_training) {
        dia_gl_tensor laid_out = dia_gl_laid_out(lowering, &x);
        x = dia_gl_view_of(&laid_out);
        m = measure(lowering, &laid_out, ~form.axes, true);
        dia_gl_read_back(lowering, DIA_GL_CHECK_VARIANCE, &m.variance, 0);
    }
    normalise(lowering, &x, &m, form.epsilon, &terms[DIA_BN_GAMMA], &terms[DIA_BN_BETA]);
    report(lowering, &form, &m, &stored);
}
