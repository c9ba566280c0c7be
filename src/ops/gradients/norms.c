#include "ops/batch_norm.h"
#include "ops/gradients/backward.h"
#include "ops/gradients/internal.h"
#include "ops/lines.h"
#include "ops/normalization.h"

#include <math.h>

/* y = (x - mean) gamma / sqrt(var + epsilon) + beta. */
typedef struct norm {
    dia_value *x, *mean, *var, *gamma, *beta;
    unsigned axes; /* those that the other four span */
    double epsilon;
    bool is_stored;
} norm;

/* If `dy` is the gradient through a rectifier of the node's output, gives the gradient before it.
 * The backward then recomputes the rectifier's input, which therefore need never be stored. */
static dia_value *peel_rectifier(const dia_backward *b, dia_value *dy, dia_norm_gradient_form *form) {
    const dia_node *gate = dy->producer;
    dia_link link = {0};
    if (!gate || !gate->forward || gate->forward->inputs[0] != b->y || !gate->op->link || !gate->op->link(gate, &link))
        return dy;
    int function = gate->forward->op->link ? gate->forward->op->variant : DIA_FN_COUNT;
    if (function == DIA_FN_LEAKY_RELU) {
        form->slope = link.alpha;
    } else if (function == DIA_FN_CLIP) {
        form->low = link.alpha;
        form->high = link.beta;
    } else {
        return dy;
    }
    return gate->inputs[0];
}

static const dia_node *norm_gradient(dia_backward *b, const norm *n, dia_value *dy) {
    dia_norm_gradient_form form = {.slope = 1, .low = -INFINITY, .high = INFINITY};
    if (dy && n->gamma)
        dy = peel_rectifier(b, dy, &form);
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("axes", n->axes), DIA_REAL("epsilon", n->epsilon), DIA_INT("stored", n->is_stored),
                       DIA_REAL("slope", form.slope), DIA_REAL("low", form.low), DIA_REAL("high", form.high),
                       DIA_INT("synchronised", dia_is_synchronised(b->node)));
    return dia_build_node(b, &dia_op_norm_gradient, attributes,
                          (dia_value *[]){n->x, dy, n->mean, n->var, n->gamma, n->beta}, DIA_NG_INPUTS, DIA_NG_OUTPUTS);
}

/* A parameter in x's type, and in a shape that broadcasts to it. */
static dia_value *aligned(dia_backward *b, const norm *n, dia_value *parameter) {
    return dia_reshaped_like(b, dia_cast_to(b, parameter, n->x->tensor.dtype), n->x, ~n->axes);
}

/* The type for work on parameters: f32, or f64 with such an x. */
static dia_value *wide(dia_backward *b, dia_value *value) {
    return dia_cast_to(b, value, b->x[0]->tensor.dtype == DIA_F64 ? DIA_F64 : DIA_F32);
}

/* `factor` (var + epsilon)^power. */
static dia_value *times_spread(dia_backward *b, const norm *n, dia_value *factor, double power) {
    if (!factor)
        return NULL;
    dia_value *spread = dia_shifted(b, wide(b, n->var), n->epsilon);
    return dia_times(b, wide(b, factor), DIA_BUILD(b, pow, NULL, spread, dia_number(b, spread, power)));
}

static double position_count(const norm *n) {
    double count = 1;
    for (int axis = 0; axis < n->x->tensor.rank; axis++)
        count *= n->axes >> axis & 1 ? 1 : (double)n->x->tensor.shape[axis];
    return count;
}

/* What flows to x from gradients of its own mean and variance, of which either may be NULL. */
static dia_value *through_moments(dia_backward *b, const norm *n, dia_value *dmean, dia_value *dvar) {
    dia_value *tilt = aligned(b, n, dia_scaled(b, dvar, 2 / position_count(n)));
    if (tilt)
        tilt = dia_times(b, dia_minus(b, n->x, aligned(b, n, n->mean)), tilt);
    return dia_plus(b, tilt, aligned(b, n, dia_scaled(b, dmean, 1 / position_count(n))));
}

static dia_value *output_gradient(dia_backward *b, int output) {
    return output < b->dy_count ? wide(b, b->dys[output]) : NULL;
}

/* From the outputs after Y to the mean or the variance that normalised x: see dia_batch_norm_report(). */
static dia_value *from_reports(dia_backward *b, const dia_batch_norm_form *form, const norm *n, int input) {
    bool is_mean = input == DIA_BN_MEAN;
    dia_value *running = n->is_stored ? NULL : output_gradient(b, is_mean ? DIA_BN_RUNNING_MEAN : DIA_BN_RUNNING_VAR);
    dia_value *saved = output_gradient(b, is_mean ? DIA_BN_SAVED_MEAN : DIA_BN_SAVED_VAR);
    if (!is_mean && !form->is_unbiased)
        saved = dia_scaled(b, times_spread(b, n, saved, -1.5), -0.5);
    double count = position_count(n);
    bool is_corrected = !is_mean && form->is_unbiased && !n->is_stored && count > 1;
    return dia_scaled(b, dia_plus(b, dia_scaled(b, running, 1 - form->momentum), saved),
                      is_corrected ? count / (count - 1) : 1);
}

static dia_value *shared_output(dia_backward *b, const norm *n, int output) {
    if (b->dy && !b->shared)
        b->shared = norm_gradient(b, n, b->dy);
    return dia_output_of(b->shared, output);
}

static dia_value *stored_statistic_gradient(dia_backward *b, const dia_batch_norm_form *form, const norm *n,
                                            int input) {
    bool is_mean = input == DIA_BN_MEAN;
    dia_value *running = output_gradient(b, is_mean ? DIA_BN_RUNNING_MEAN : DIA_BN_RUNNING_VAR);
    if (!n->is_stored)
        return dia_scaled(b, running, position_count(n) > 0 ? form->momentum : 1);
    dia_value *sum = wide(b, shared_output(b, n, is_mean ? DIA_NG_DBETA : DIA_NG_DGAMMA));
    if (sum)
        sum = times_spread(b, n, dia_times(b, sum, wide(b, n->gamma)), is_mean ? -0.5 : -1);
    return dia_plus(b, dia_plus(b, dia_scaled(b, sum, is_mean ? -1 : -0.5), running), from_reports(b, form, n, input));
}

dia_value *dia_batch_norm_gradient(dia_backward *b, int input) {
    dia_batch_norm_form form = dia_batch_norm_form_of(b->node);
    norm n = {b->x[DIA_BN_X],    b->x[DIA_BN_MEAN], b->x[DIA_BN_VAR], b->x[DIA_BN_GAMMA],
              b->x[DIA_BN_BETA], form.axes,         form.epsilon,     !form.is_training};
    if (form.is_training) {
        n.mean = dia_graph_need_output(b->graph, b->node, DIA_BN_BATCH_MEAN);
        n.var = dia_graph_need_output(b->graph, b->node, DIA_BN_BATCH_VAR);
    }
    if (input >= DIA_BN_MEAN)
        return stored_statistic_gradient(b, &form, &n, input);
    if (input != DIA_BN_X)
        return shared_output(b, &n, input == DIA_BN_GAMMA ? DIA_NG_DGAMMA : DIA_NG_DBETA);
    /* A frozen layer only scales, which fuses and needs no x. */
    if (n.is_stored && b->dy && !b->shared)
        return dia_times(b, b->dy, aligned(b, &n, times_spread(b, &n, n.gamma, -0.5)));
    dia_value *dx = shared_output(b, &n, DIA_NG_DX);
    if (n.is_stored)
        return dx;
    dia_value *dmean = from_reports(b, &form, &n, DIA_BN_MEAN);
    dia_value *indirect = through_moments(b, &n, dmean, from_reports(b, &form, &n, DIA_BN_VAR));
    if (indirect && form.is_synchronised && b->graph->status == DIA_OK) {
        b->graph->status = dia_fail(&b->graph->error, DIA_ERROR_UNSUPPORTED,
                                    "gradients through its outputs of statistics need local statistics on each rank");
        dia_node_blame(b->node, &b->graph->error);
    }
    return dia_plus(b, dx, indirect);
}

/* `x` normalised over the axes that are not in `axes`. Its moments are found anew, once for the node. */
static norm own_norm(dia_backward *b, dia_value *x, unsigned axes) {
    const dia_node *moments = b->shared;
    if (!moments)
        moments = b->shared = dia_build_node(b, &dia_op_moments, DIA_ATTRIBUTES(DIA_INT("axes", axes)), &x, 1, 2);
    else if (moments->op != &dia_op_moments)
        moments = moments->inputs[DIA_NG_MEAN]->producer;
    return (norm){x, dia_output_of(moments, 0), dia_output_of(moments, 1), .axes = axes,
                  .epsilon = dia_normalization_of(b->node).epsilon};
}

/* A vector in a shape that broadcasts along the channels of the node's input. */
static dia_value *per_channel(dia_backward *b, dia_value *parameter) {
    return dia_reshaped_like(b, dia_cast_to(b, parameter, b->x[0]->tensor.dtype), b->x[0], ~2U);
}

static dia_value *channel_sums(dia_backward *b, dia_value *u) {
    return dia_reshaped_like(b, dia_reduced(b, &dia_op_reduce_sum, u, ~2U), b->x[1], 0);
}

/* BatchNorm, with a channel for each channel of each sample. */
dia_value *dia_instance_norm_gradient(dia_backward *b, int input) {
    norm n = own_norm(b, b->x[0], 3);
    if (n.mean && b->shared->op == &dia_op_moments) {
        dia_value like = *n.mean;
        like.tensor.dtype = n.x->tensor.dtype;
        n.gamma = dia_fitted(b, per_channel(b, b->x[1]), &like);
        n.beta = dia_fitted(b, per_channel(b, b->x[2]), &like);
        b->shared = norm_gradient(b, &n, b->dy);
    }
    return input ? channel_sums(b, dia_output_of(b->shared, input == 1 ? DIA_NG_DGAMMA : DIA_NG_DBETA))
                 : dia_output_of(b->shared, DIA_NG_DX);
}

static dia_value *normalised(dia_backward *b, const norm *n) {
    dia_value *inverse = aligned(b, n, times_spread(b, n, dia_number(b, n->var, 1), -0.5));
    return dia_times(b, dia_minus(b, n->x, aligned(b, n, n->mean)), inverse);
}

/* [N, groups, C / groups, `positions`] */
static dia_value *by_groups(dia_backward *b, dia_value *u, int64_t positions) {
    const int64_t *shape = b->x[0]->tensor.shape, groups = dia_int_attribute(b->node, "num_groups", 1);
    return dia_reshaped(b, u, 4, (int64_t[]){shape[0], groups, shape[1] / groups, positions});
}

/* A value for each group of each sample, as one for each channel. */
static dia_value *ungrouped(dia_backward *b, dia_value *u) {
    if (!u)
        return NULL;
    dia_value like = *u;
    like.tensor.shape[2] = b->x[0]->tensor.shape[1] / u->tensor.shape[1];
    return dia_reshaped_like(b, dia_fitted(b, u, &like), b->x[0], ~3U);
}

/* One pass sums dy, and dy times the normalised x, over each channel of each sample. All else follows from those:
 * dx = inverse (gamma dy - mean(gamma dy) - normalised mean(gamma dy normalised)), with means over the group. */
dia_value *dia_group_norm_gradient(dia_backward *b, int input) {
    dia_value *x = b->x[0];
    norm n = {x, .axes = 3, .epsilon = dia_normalization_of(b->node).epsilon, .is_stored = true};
    if (!b->shared) {
        norm groups = own_norm(b, by_groups(b, x, dia_shape_product(&x->tensor, 2, x->tensor.rank)), 3);
        n.mean = ungrouped(b, groups.mean);
        n.var = ungrouped(b, groups.var);
        b->shared = norm_gradient(b, &n, b->dy);
    }
    if (!b->shared || input)
        return channel_sums(b, dia_output_of(b->shared, input == 1 ? DIA_NG_DGAMMA : DIA_NG_DBETA));
    n.var = b->shared->inputs[DIA_NG_VAR];
    dia_value *inverse = aligned(b, &n, times_spread(b, &n, dia_number(b, n.var, 1), -0.5));
    dia_value *gain = dia_times(b, inverse, per_channel(b, b->x[1])), *means[2];
    for (int i = 0; i < 2; i++) {
        dia_value *sums = by_groups(b, dia_times(b, b->shared->outputs[DIA_NG_DGAMMA + i], gain), 1);
        sums = dia_reduced(b, &dia_op_reduce_sum, sums, 1U << 2);
        means[i] = ungrouped(b, dia_scaled(b, sums, 1 / (double)dia_max(dia_normalization_of(b->node).length, 1)));
    }
    dia_value *tilt = dia_times(b, means[0], inverse);
    dia_value *dx = dia_times(b, dia_minus(b, aligned(b, &n, b->shared->inputs[DIA_NG_MEAN]), x), tilt);
    dx = dia_minus(b, dx, means[1]);
    return dia_plus(b, dx, dia_times(b, b->dy, gain));
}

/* Whether a LayerNorm's rows suit the kernel, and only their positions have parameters of their own. */
static bool goes_by_rows(const dia_backward *b) {
    const dia_tensor *x = &b->x[0]->tensor;
    int64_t length = dia_normalization_of(b->node).length;
    bool suits = b->dy && dia_tensor_count(x) && length >= DIA_SHORTEST_ROW && length <= DIA_LONGEST_ROW;
    for (int i = 1; i < 3; i++) {
        const dia_tensor *parameter = dia_node_input(b->node, i);
        int outer = parameter ? dia_axis_attribute(b->node, -1) - (x->rank - parameter->rank) : 0;
        suits &= !(i < b->dy_count && b->dys[i]) && (outer <= 0 || dia_shape_product(parameter, 0, outer) == 1);
    }
    return suits;
}

static dia_value *row_norm_gradient(dia_backward *b, int input) {
    if (!b->shared) {
        int axis = dia_axis_attribute(b->node, -1), variant = b->node->op->variant;
        dia_value row = *b->x[0];
        unsigned axes = (1U << (variant == DIA_BY_LAYER ? axis : row.tensor.rank)) - 1;
        axes &= ~(1U << axis);
        for (int i = 0; i < row.tensor.rank; i++)
            row.tensor.shape[i] = axes >> i & 1 ? 1 : row.tensor.shape[i];
        const dia_attribute *attributes =
            DIA_ATTRIBUTES(DIA_INT("axes", axes), DIA_INT("centred", variant != DIA_BY_AXIS_UNCENTRED),
                           DIA_REAL("epsilon", dia_real_attribute(b->node, "epsilon", 1e-5F)));
        b->shared = dia_build_node(b, &dia_op_row_norm_gradient, attributes,
                                   (dia_value *[]){b->x[0], b->dy, dia_fitted(b, b->x[1], &row)}, 3, 3);
    }
    return dia_output_of(b->shared, input);
}

/* Its other outputs are the mean and 1 / sqrt(var + epsilon). */
dia_value *dia_layer_norm_gradient(dia_backward *b, int input) {
    if (b->node->op->variant != DIA_BY_LAYER || goes_by_rows(b))
        return row_norm_gradient(b, input);
    if (input == 2 || (input && !b->dy))
        return b->dy;
    norm n = own_norm(b, b->x[0], (1U << dia_axis_attribute(b->node, -1)) - 1);
    if (input)
        return dia_times(b, b->dy, normalised(b, &n));
    dia_value *dx = NULL;
    if (b->dy)
        dx = dia_output_of(norm_gradient(b, &n, dia_times(b, b->dy, dia_cast_to(b, b->x[1], n.x->tensor.dtype))),
                           DIA_NG_DX);
    dia_value *dvar = dia_scaled(b, times_spread(b, &n, output_gradient(b, 2), -1.5), -0.5);
    return dia_plus(b, dx, through_moments(b, &n, output_gradient(b, 1), dvar));
}
