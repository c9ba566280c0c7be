/* Operators that a sum spells, between elementwise ones. */

#include "ops/elementwise.h"
#include "ops/spelling.h"
#include "ops/window.h"

#include <math.h>

/* `u` reduced over the axes that the node names. */
static dia_value *reduced_alike(dia_backward *b, const dia_operator *op, dia_value *u, bool keeps_axes) {
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("keepdims", keeps_axes),
                       DIA_INT("noop_with_empty_axes", dia_int_attribute(b->node, "noop_with_empty_axes", 0)));
    return dia_graph_emit(b->graph, op, b->name, attributes, (dia_value *[]){u, b->x[1]}, b->node->input_count);
}

static dia_value *log_of_sum(dia_backward *b, dia_value *u) {
    return DIA_BUILD(b, log, NULL, reduced_alike(b, &dia_op_reduce_sum, u, dia_int_attribute(b->node, "keepdims", 1)));
}

static dia_status log_sum(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_number(call, 0));
    results[0] = dia_cast_to(b, log_of_sum(b, dia_as_reals(b, b->x[0])), call->inputs[0].dtype);
    return DIA_OK;
}

/* Taking off the maximum keeps exp() in range. Clip makes it finite, so that infinities never meet. */
static dia_status log_sum_exp(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_number(call, 0));
    dia_value *x = dia_as_reals(b, b->x[0]);
    dia_value *top =
        DIA_BUILD(b, detach, NULL, DIA_BUILD(b, clip, NULL, reduced_alike(b, &dia_op_reduce_max, x, true)));
    dia_value *rest = log_of_sum(b, DIA_BUILD(b, exp, NULL, dia_minus(b, x, top)));
    results[0] = dia_cast_to(b, dia_plus(b, rest, dia_reshaped_like(b, top, rest, 0)), call->inputs[0].dtype);
    return DIA_OK;
}

static dia_value *to_the_power(dia_backward *b, dia_value *u, double p) {
    return p == 1 ? u : p == 2 ? dia_times(b, u, u) : DIA_BUILD(b, pow, NULL, u, dia_number(b, u, p));
}

static dia_value *magnitudes_to_the_power(dia_backward *b, dia_value *u, double p) {
    return to_the_power(b, p == 2 ? u : DIA_BUILD(b, abs, NULL, u), p);
}

/* Zeros go through as ones, which keeps the root's infinite slope there out of the gradient. */
static dia_value *root(dia_backward *b, dia_value *u, double p) {
    if (p == 1)
        return u;
    dia_value *is_zero = dia_is_zero(b, u);
    return dia_minus(b, to_the_power(b, dia_plus(b, u, is_zero), 1 / p), is_zero);
}

static dia_status read_power(const dia_call *call, double *p) {
    *p = dia_real_attribute(call->node, "p", 2);
    if (!(*p > 0) || isinf(*p))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"p\" is %g, expected a finite number above 0", *p);
    return dia_check_float(call, 0);
}

/* With padding under all of the last window, every average has the same divisor. */
static dia_value *window_sums(dia_backward *b, dia_value *u, const dia_window *w) {
    int first = DIA_WINDOW_AXES - w->rank;
    int64_t pads[2 * DIA_WINDOW_AXES] = {0};
    double taps = 1;
    for (int axis = first; axis < DIA_WINDOW_AXES; axis++) {
        int64_t reach = (w->out[axis] - 1) * w->stride[axis] + (w->kernel[axis] - 1) * w->dilation[axis] + 1;
        pads[axis - first] = w->pad_begin[axis];
        pads[w->rank + axis - first] = dia_max(reach - w->pad_begin[axis] - w->in[axis], 0);
        taps *= (double)w->kernel[axis];
    }
    const dia_attribute *window = DIA_ATTRIBUTES(DIA_INTS("kernel_shape", w->kernel + first, w->rank),
                                                 DIA_INTS("strides", w->stride + first, w->rank),
                                                 DIA_INTS("dilations", w->dilation + first, w->rank),
                                                 DIA_INTS("pads", pads, 2 * w->rank), DIA_INT("count_include_pad", 1));
    return dia_scaled(b, DIA_BUILD(b, average_pool, window, u), taps);
}

static dia_status lp_pool(dia_backward *b, const dia_call *call, dia_value **results) {
    double p;
    dia_window window;
    DIA_TRY(read_power(call, &p));
    DIA_TRY(dia_window_of(call->node, NULL, false, &window, call->error));
    dia_value *sums = window_sums(b, magnitudes_to_the_power(b, dia_widened(b, b->x[0]), p), &window);
    results[0] = dia_cast_to(b, root(b, sums, p), call->inputs[0].dtype);
    return DIA_OK;
}

static dia_status global_lp_pool(dia_backward *b, const dia_call *call, dia_value **results) {
    double p;
    DIA_TRY(read_power(call, &p));
    DIA_TRY(dia_check_rank(call, 0, 2, DIA_MAX_RANK));
    dia_value *sums = dia_reduced(b, &dia_op_reduce_sum, magnitudes_to_the_power(b, dia_widened(b, b->x[0]), p), ~3U);
    results[0] = dia_cast_to(b, root(b, sums, p), call->inputs[0].dtype);
    return DIA_OK;
}

/* The mean comes off before squaring, which keeps the accuracy where it is large. */
static dia_status mean_variance(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_float(call, 0));
    const dia_attribute *named = dia_find_attribute(call->node->attributes, "axes");
    dia_value *axes = named ? dia_graph_ints(b->graph, named->integers, named->count)
                            : dia_graph_ints(b->graph, (int64_t[]){0, 2, 3}, 3);
    dia_value *x = dia_widened(b, b->x[0]), *y = dia_minus(b, x, DIA_BUILD(b, reduce_mean, NULL, x, axes));
    if (dia_int_attribute(call->node, "normalize_variance", 1))
        y = dia_over(b, y, dia_shifted(b, root(b, DIA_BUILD(b, reduce_mean, NULL, dia_times(b, y, y), axes), 2), 1e-9));
    results[0] = dia_cast_to(b, y, call->inputs[0].dtype);
    return DIA_OK;
}

#define REDUCE(name, definition)                                                                                       \
    { name, 1, 2, 1, "keepdims:i noop_with_empty_axes:i", .shape_inputs = 1 << 1, .define = (definition) }

const dia_operator dia_op_reduce_log_sum = REDUCE("ReduceLogSum", log_sum);
const dia_operator dia_op_reduce_log_sum_exp = REDUCE("ReduceLogSumExp", log_sum_exp);
const dia_operator dia_op_lp_pool = {"LpPool", 1, 1, 1, DIA_WINDOW_ATTRIBUTES " ceil_mode:i p:f", .define = lp_pool};
const dia_operator dia_op_global_lp_pool = {"GlobalLpPool", 1, 1, 1, "p:f", .define = global_lp_pool};
const dia_operator dia_op_mean_variance_normalization = {
    "MeanVarianceNormalization", 1, 1, 1, "axes:I normalize_variance:i", .define = mean_variance};
