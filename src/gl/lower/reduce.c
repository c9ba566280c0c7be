/* The Reduce family, global pooling, and Softmax. */

#include "ops/reduce.h"

#include "gl/lower/lowerings.h"
#include "gl/reduction.h"
#include "ops/lines.h"
#include "ops/ops.h"
#include "ops/softmax.h"

void dia_gl_lower_reduce(dia_gl_lowering *lowering, const dia_node *node) {
    dia_gl_view view = dia_gl_node_input(lowering, 0);
    dia_gl_tensor x = dia_gl_laid_out(lowering, &view);
    dia_reduction kind = dia_reduction_of(node);
    dia_gl_work before, after;
    dia_gl_start_work(&before, NULL);
    dia_gl_start_work(&after, NULL);
    if (kind >= DIA_REDUCE_L1)
        dia_gl_then(&before, kind == DIA_REDUCE_L1 ? DIA_FN_ABS : DIA_FN_MUL, NULL);
    if (kind == DIA_REDUCE_L2)
        dia_gl_then(&after, DIA_FN_SQRT, NULL);
    if (kind == DIA_REDUCE_MEAN) {
        dia_gl_view count = dia_gl_scalar(lowering, (double)dia_tensor_count(&view.tensor) /
                                                        (double)dia_tensor_count(dia_node_output(node, 0)));
        dia_gl_then(&after, DIA_FN_DIV, &count);
    }
    dia_function fold = kind == DIA_REDUCE_MAX    ? DIA_FN_MAX
                        : kind == DIA_REDUCE_MIN  ? DIA_FN_MIN
                        : kind == DIA_REDUCE_PROD ? DIA_FN_MUL
                                                  : DIA_FN_ADD;
    view = dia_gl_reduce(lowering, &x, dia_reduced_axes(node) << (x.layout.rank - view.tensor.rank), fold, &before,
                         &after);
    dia_gl_set_output(lowering, 0, &view);
}

/* Old opsets flatten around a Softmax. If the lines are also lines of the view's source, that takes the view's place.
 */
static int unflatten(dia_gl_view *view, int axis) {
    dia_gl_view whole = dia_gl_view_of(&view->source);
    if (view->tensor.data || view->offset || !dia_is_dense(&view->tensor, NULL) ||
        dia_tensor_count(&view->tensor) != dia_tensor_count(&whole.tensor))
        return axis;
    for (int own = 0; own < whole.tensor.rank; own++)
        if (whole.tensor.shape[own] == view->tensor.shape[axis] &&
            dia_shape_product(&whole.tensor, 0, own) == dia_shape_product(&view->tensor, 0, axis)) {
            *view = whole;
            return own;
        }
    return axis;
}

void dia_gl_lower_softmax(dia_gl_lowering *lowering, const dia_node *node) {
    dia_gl_view view = dia_gl_node_input(lowering, 0);
    int axis = unflatten(&view, dia_axis_attribute(node, -1));
    dia_gl_tensor x = dia_gl_laid_out(lowering, &view);
    unsigned axes = 1U << (axis + x.layout.rank - view.tensor.rank);
    bool takes_log = dia_takes_log(node);
    dia_gl_view largest = dia_gl_reduce(lowering, &x, axes, DIA_FN_MAX, NULL, NULL);
    dia_gl_work work, after;
    dia_gl_start_work(&work, NULL);
    dia_gl_then(&work, DIA_FN_SUB, &largest);
    dia_gl_then(&work, DIA_FN_EXP, NULL);
    dia_gl_start_work(&after, NULL);
    dia_gl_then(&after, DIA_FN_LOG, NULL);
    dia_gl_view sum = dia_gl_reduce(lowering, &x, axes, DIA_FN_ADD, &work, takes_log ? &after : NULL);

    view = dia_gl_view_of(&x);
    dia_gl_start_work(&work, &view);
    dia_gl_then(&work, DIA_FN_SUB, &largest);
    if (!takes_log)
        dia_gl_then(&work, DIA_FN_EXP, NULL);
    dia_gl_then(&work, takes_log ? DIA_FN_SUB : DIA_FN_DIV, &sum);
    view = dia_gl_draw_work(lowering, &work, &view.tensor, false);
    dia_gl_set_output(lowering, 0, &view);
}
