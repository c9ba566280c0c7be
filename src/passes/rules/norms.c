/* Normalisations that only the tuned CPU back end puts together, as its kernels take them in one pass. */

#include "ops/definition.h"
#include "ops/lines.h"
#include "ops/normalization.h"
#include "ops/reduce.h"
#include "passes/rules/rules.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <math.h>

enum { INPUT, INNER, OTHER, EPSILON };

#define X DIA_ANY(INPUT)

/* A new constant, for the caller to fill. */
static dia_value *floats(dia_graph *graph, int rank, const int64_t *shape) {
    dia_tensor zero = dia_tensor_dense(DIA_F32, 0, NULL, &(float){0});
    dia_tensor like = dia_tensor_dense(DIA_F32, rank, shape, NULL), zeros = dia_broadcast(&zero, &like);
    return dia_graph_constant(graph, DIA_F32, &zeros);
}

static bool is_constant(const dia_value *value) {
    return value->tensor.data && value->tensor.dtype == DIA_F32;
}

/* PyTorch spells GroupNorm as an InstanceNorm of [N, groups, ...] between two Reshapes. */

static bool normalises_groups(const dia_match *m) {
    const dia_node *norm = dia_maker(m, INNER);
    const dia_tensor *x = &m->values[INPUT]->tensor, *groups = dia_node_input(norm, 0);
    return dia_maps_floats(m) && dia_tensor_count(x) && m->values[INNER]->uses == 1 && x->rank > 1 &&
           x->rank < DIA_MAX_RANK && x->shape[0] == groups->shape[0] && x->shape[1] % groups->shape[1] == 0 &&
           is_constant(norm->inputs[1]) && is_constant(norm->inputs[2]);
}

static dia_value *group_norm(const dia_match *m) {
    const dia_node *norm = dia_maker(m, INNER);
    int64_t channels = m->values[INPUT]->tensor.shape[1], groups = dia_node_input(norm, 0)->shape[1];
    dia_value *affine[] = {floats(m->graph, 1, &channels), floats(m->graph, 1, &channels)};
    for (int i = 0; affine[1] && i < 2; i++)
        for (int64_t c = 0; c < channels; c++)
            ((float *)affine[i]->tensor.data)[c] =
                ((float *)dia_node_input(norm, 1 + i)->data)[c / (channels / groups)];
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("num_groups", groups), DIA_REAL("epsilon", dia_normalization_of(norm).epsilon));
    return DIA_EMIT(m->graph, &dia_op_group_normalization, norm->name, attributes, m->values[INPUT], affine[0],
                    affine[1]);
}

DIA_DEFINE_PATTERN(INSTANCES, DIA_NAMED(INNER, DIA_OP(instance_normalization, DIA_OP(reshape, X))));

const dia_rule dia_rule_group_norm = {DIA_OP(reshape, INSTANCES), normalises_groups, group_norm};

/* x / sqrt(mean(x^2) + epsilon), as exporters spell it and as RMSNormalization is defined. */

DIA_DEFINE_PATTERN(SQUARE, DIA_OP(pow, X, DIA_NUMBER(2)), DIA_OP(mul, X, X));
DIA_DEFINE_PATTERN(MEAN_SQUARE, DIA_NAMED(INNER, DIA_OP(reduce_mean, SQUARE)),
                   DIA_OP(mul, DIA_NAMED(INNER, DIA_OP(reduce_sum_square, X)), DIA_SCALAR(OTHER)));
DIA_DEFINE_PATTERN(SPREAD, DIA_OP(add, MEAN_SQUARE, DIA_SCALAR(EPSILON)));
DIA_DEFINE_PATTERN(ROOT, DIA_OP(sqrt, SPREAD));
DIA_DEFINE_PATTERN(INVERSE, DIA_OP(reciprocal, ROOT), DIA_OP(div, DIA_NUMBER(1), ROOT),
                   DIA_OP(pow, SPREAD, DIA_NUMBER(-0.5)));

static bool squares_one_axis(const dia_match *m) {
    const dia_tensor *x = &m->values[INPUT]->tensor;
    int axis = dia_maps_floats(m) ? dia_row_axis(dia_maker(m, INNER)) : -1;
    return axis >= 0 && dia_scalar_of(m->values[EPSILON]) >= 0 &&
           dia_node_input(dia_maker(m, INNER), 0)->rank == x->rank &&
           (!m->values[OTHER] || dia_is_near(dia_scalar_of(m->values[OTHER]), 1 / (double)x->shape[axis]));
}

static dia_value *rms_norm(const dia_match *m) {
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_INT("axis", dia_row_axis(dia_maker(m, INNER))),
                                                     DIA_REAL("epsilon", dia_scalar_of(m->values[EPSILON])));
    return DIA_REPLACE(m, axis_rms_norm, attributes, m->values[INPUT], dia_graph_scalar(m->graph, DIA_F32, 1));
}

const dia_rule dia_rule_rms_norm = {DIA_EITHER(DIA_OP(div, X, ROOT), DIA_OP(mul, X, INVERSE)), squares_one_axis,
                                    rms_norm};

/* A factor or term for each channel, after a normalisation, joins its scale and bias. In inference all are constants.
 * In training any may learn, and that spares the backward pass a copy of the normalised values. */

static bool may_join(const dia_match *m, const dia_value *value) {
    return value->tensor.dtype == DIA_F32 && (value->tensor.data || !m->graph->is_cpu_inference);
}

static bool has_channels_first(const dia_node *norm) {
    return norm->op->variant == DIA_BY_INSTANCE || norm->op->variant == DIA_BY_GROUP;
}

static int channel_axis(const dia_node *norm) {
    return has_channels_first(norm) ? 1 : dia_axis_attribute(norm, -1);
}

static bool is_for_each_channel(const dia_match *m, const dia_value *value) {
    const dia_node *norm = dia_maker(m, INPUT);
    const dia_tensor *t = &value->tensor;
    int axis = channel_axis(norm) - (dia_node_input(norm, 0)->rank - t->rank);
    int64_t count = dia_tensor_count(t);
    bool fits = may_join(m, value) && (count == 1 || (axis >= 0 && t->shape[axis] == count));
    for (int64_t c = 0; fits && t->data && c < count; c++)
        fits = isfinite(((const float *)t->data)[c]);
    return fits;
}

static bool follows_norm(const dia_match *m) {
    const dia_node *norm = dia_maker(m, INPUT);
    if (!dia_maps_floats(m) || !dia_tensor_count(&m->values[INPUT]->tensor) || m->values[INPUT]->uses != 1 ||
        norm->output_count != 1 || !is_for_each_channel(m, m->values[OTHER]))
        return false;
    for (int i = 1; i < norm->input_count; i++)
        if (norm->inputs[i] &&
            !(has_channels_first(norm) ? may_join(m, norm->inputs[i]) : is_for_each_channel(m, norm->inputs[i])))
            return false;
    return norm->op->variant != DIA_BY_LAYER || channel_axis(norm) == dia_node_input(norm, 0)->rank - 1;
}

static void combine(dia_value *to, const dia_tensor *with, bool multiplies) {
    float *values = to->tensor.data;
    const float *others = with->data;
    for (int64_t c = 0, step = dia_tensor_count(with) > 1; c < to->tensor.shape[0]; c++)
        values[c] = multiplies ? values[c] * others[c * step] : values[c] + others[c * step];
}

/* The scale or bias `own`, which may be NULL, with `other`, in the shape of `like`. */
static dia_value *joined(const dia_match *m, dia_value *own, dia_value *other, const dia_value *like) {
    dia_backward *b = &(dia_backward){m->graph, m->root->name};
    dia_value *parts[] = {own, other};
    bool is_known = true, multiplies = m->root->op == &dia_op_mul;
    for (int i = 0; i < 2; i++)
        is_known &= !parts[i] || parts[i]->tensor.data;
    if (!own && (multiplies || !other))
        return NULL;
    dia_value *result = is_known ? floats(m->graph, like->tensor.rank, like->tensor.shape) : NULL;
    for (int i = 0; i < 2; i++) {
        if (!parts[i])
            continue;
        if (result)
            combine(result, &parts[i]->tensor, i && multiplies);
        else
            parts[i] = dia_reshaped_like(b, parts[i], like, dia_tensor_count(&parts[i]->tensor) == 1);
    }
    if (is_known)
        return result;
    return dia_fitted(b, other && multiplies ? dia_times(b, parts[0], parts[1]) : dia_plus(b, parts[0], parts[1]),
                      like);
}

static dia_value *norm_with_affine(const dia_match *m) {
    const dia_node *norm = dia_maker(m, INPUT);
    const dia_tensor *x = dia_node_input(norm, 0);
    int axis = channel_axis(norm), rank = has_channels_first(norm) ? 1 : x->rank - axis;
    int64_t shape[DIA_MAX_RANK] = {x->shape[axis], 1, 1, 1, 1, 1, 1, 1};
    dia_value like = {dia_tensor_dense(DIA_F32, rank, shape, NULL)}, *other = m->values[OTHER];
    dia_value *scale = joined(m, norm->inputs[1], m->root->op == &dia_op_mul ? other : NULL, &like);
    dia_value *bias = joined(m, dia_node_input(norm, 2) ? norm->inputs[2] : NULL, other, &like);
    return dia_graph_emit(m->graph, norm->op, norm->name, norm->attributes,
                          (dia_value *[]){norm->inputs[0], scale, bias}, bias ? 3 : 2);
}

DIA_DEFINE_PATTERN(BY_CHANNELS, DIA_OP(instance_normalization, NULL), DIA_OP(group_normalization, NULL));
DIA_DEFINE_PATTERN(BY_ROWS, DIA_OP(layer_normalization, NULL), DIA_OP(axis_layer_norm, NULL),
                   DIA_OP(axis_rms_norm, NULL));
DIA_DEFINE_PATTERN(NORMALISED, DIA_NAMED(INPUT, DIA_EITHER(BY_CHANNELS, BY_ROWS)));

const dia_rule dia_rule_norm_affine = {
    DIA_EITHER(DIA_OP(mul, NORMALISED, DIA_ANY(OTHER)), DIA_OP(add, NORMALISED, DIA_ANY(OTHER))), follows_norm,
    norm_with_affine};
