/* Exporters before opset 17 spell LayerNorm as (x - mean) / sqrt(mean((x - mean)^2) + epsilon) scale + bias. */

#include "ops/normalization.h"
#include "ops/reduce.h"
#include "passes/rules/rules.h"
#include "tensor/shape.h"

/* The difference from the mean may be computed once more for its square. */
enum { INPUT, MEAN, OTHER_MEAN, DIFFERENCE, VARIANCE, EPSILON, NORMALISED, SCALE };

#define X DIA_ANY(INPUT)

DIA_DEFINE_PATTERN(CENTRED, DIA_OP(sub, X, DIA_NAMED(MEAN, DIA_OP(reduce_mean, X))));
DIA_DEFINE_PATTERN(CENTRED_AGAIN, DIA_OP(sub, X, DIA_NAMED(OTHER_MEAN, DIA_OP(reduce_mean, X))));
DIA_DEFINE_PATTERN(SQUARE, DIA_OP(pow, CENTRED_AGAIN, DIA_NUMBER(2)),
                   DIA_OP(mul, DIA_NAMED(DIFFERENCE, CENTRED_AGAIN), DIA_ANY(DIFFERENCE)));
DIA_DEFINE_PATTERN(SPREAD, DIA_OP(add, DIA_NAMED(VARIANCE, DIA_OP(reduce_mean, SQUARE)), DIA_SCALAR(EPSILON)));
DIA_DEFINE_PATTERN(DEVIATION, DIA_OP(sqrt, SPREAD));
DIA_DEFINE_PATTERN(INVERSE, DIA_OP(reciprocal, DEVIATION), DIA_OP(div, DIA_NUMBER(1), DEVIATION),
                   DIA_OP(pow, SPREAD, DIA_NUMBER(-0.5)));

/* The first axis of a mean that takes the last axes of a tensor of `rank` and keeps them, or -1. */
static int first_axis(const dia_node *mean, int rank) {
    unsigned axes = dia_reduced_axes(mean);
    int first = axes ? __builtin_ctz(axes) : -1;
    return axes && dia_node_output(mean, 0)->rank == rank && axes == (1U << rank) - (1U << first) ? first : -1;
}

static bool spans_last_axes(const dia_match *m) {
    const dia_tensor *x = &m->values[INPUT]->tensor;
    int axis = first_axis(dia_maker(m, MEAN), x->rank);
    return dia_maps_floats(m) && dia_tensor_count(x) && dia_scalar_of(m->values[EPSILON]) >= 0 && axis >= 0 &&
           axis == first_axis(dia_maker(m, OTHER_MEAN), x->rank) && axis == first_axis(dia_maker(m, VARIANCE), x->rank);
}

static dia_value *layer_norm(const dia_match *m) {
    dia_value *x = m->values[INPUT];
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_INT("axis", first_axis(dia_maker(m, MEAN), x->tensor.rank)),
                                                     DIA_REAL("epsilon", dia_scalar_of(m->values[EPSILON])));
    return DIA_REPLACE(m, layer_normalization, attributes, x, dia_graph_scalar(m->graph, DIA_F32, 1));
}

DIA_DEFINE_PATTERN(STANDARDISED, DIA_OP(div, CENTRED, DEVIATION), DIA_OP(mul, CENTRED, INVERSE));

const dia_rule dia_rule_layer_norm = {STANDARDISED, spans_last_axes, layer_norm};

/* No opset has an operator for the same along the channels of a picture. */

static bool spans_one_axis(const dia_match *m) {
    int axis = dia_row_axis(dia_maker(m, MEAN));
    return dia_maps_floats(m) && dia_scalar_of(m->values[EPSILON]) >= 0 && axis >= 0 &&
           axis == dia_row_axis(dia_maker(m, OTHER_MEAN)) && axis == dia_row_axis(dia_maker(m, VARIANCE)) &&
           dia_node_input(dia_maker(m, VARIANCE), 0)->rank == m->values[INPUT]->tensor.rank;
}

static dia_value *axis_layer_norm(const dia_match *m) {
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_INT("axis", dia_row_axis(dia_maker(m, MEAN))),
                                                     DIA_REAL("epsilon", dia_scalar_of(m->values[EPSILON])));
    return DIA_REPLACE(m, axis_layer_norm, attributes, m->values[INPUT], dia_graph_scalar(m->graph, DIA_F32, 1));
}

const dia_rule dia_rule_axis_layer_norm = {STANDARDISED, spans_one_axis, axis_layer_norm};

/* A scale takes the place of that 1. The bias fuses as it is. */

static bool is_only_scaled(const dia_match *m) {
    const dia_node *norm = dia_maker(m, NORMALISED);
    return dia_maps_floats(m) && m->values[NORMALISED]->uses == 1 && norm->output_count == 1 &&
           !dia_node_input(norm, 2);
}

static dia_value *scaled_layer_norm(const dia_match *m) {
    return DIA_REPLACE(m, layer_normalization, dia_maker(m, NORMALISED)->attributes, m->values[INPUT],
                       m->values[SCALE]);
}

const dia_rule dia_rule_layer_norm_scale = {
    DIA_OP(mul, DIA_NAMED(NORMALISED, DIA_OP(layer_normalization, X, DIA_NUMBER(1))), DIA_ANY(SCALE)), is_only_scaled,
    scaled_layer_norm};
