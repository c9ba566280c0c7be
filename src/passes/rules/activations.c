/* Rules for activations as exporters spell them. A scalar that learns is no constant, so it never matches. */

#include "passes/rules/rules.h"

#include <math.h>

enum { INPUT, SHIFT, INNER, DIVISOR, FACTOR };

#define X DIA_ANY(INPUT)
#define TIMES(a, b) DIA_OP(mul, a, b)
#define PLUS(a, b) DIA_OP(add, a, b)

/* a b c, whichever two are multiplied first. */
#define PRODUCT(a, b, c) DIA_EITHER(TIMES(c, TIMES(a, b)), TIMES(b, TIMES(a, c)), TIMES(a, TIMES(b, c)))

static dia_link link_of(const dia_node *node) {
    dia_link link = {0};
    return node->op->link(node, &link) ? link : (dia_link){.alpha = NAN, .beta = NAN};
}

/* HardSigmoid is Clip(x + shift, 0, top) / top. HardSwish is x times that, with 3 and 6. */

DIA_DEFINE_PATTERN(RAMP, DIA_NAMED(INNER, DIA_OP(clip, PLUS(X, DIA_SCALAR(SHIFT)))));

#define OVER_TOP(a) DIA_EITHER(DIA_OP(div, a, DIA_SCALAR(DIVISOR)), TIMES(a, DIA_SCALAR(FACTOR)))

static double top_of(const dia_match *m) {
    return m->values[DIVISOR] ? dia_scalar_of(m->values[DIVISOR]) : 1 / dia_scalar_of(m->values[FACTOR]);
}

static bool rises_to_one(const dia_match *m) {
    dia_link clip = link_of(dia_maker(m, INNER));
    double top = top_of(m);
    return dia_maps_floats(m) && clip.alpha == 0 && top > 0 && isfinite(top) && dia_is_near(clip.beta, top);
}

static dia_value *hard_sigmoid(const dia_match *m) {
    double top = top_of(m), shift = dia_scalar_of(m->values[SHIFT]);
    return DIA_REPLACE(m, hard_sigmoid, DIA_ATTRIBUTES(DIA_REAL("alpha", 1 / top), DIA_REAL("beta", shift / top)),
                       m->values[INPUT]);
}

static bool has_ramp_of_hard_swish(const dia_match *m) {
    return rises_to_one(m) && dia_is_near(top_of(m), 6) && dia_scalar_of(m->values[SHIFT]) == 3;
}

static bool has_gate_of_hard_swish(const dia_match *m) {
    dia_link gate = link_of(dia_maker(m, INNER));
    return dia_maps_floats(m) && dia_is_near(gate.alpha, 1.0 / 6) && dia_is_near(gate.beta, 0.5);
}

static dia_value *hard_swish(const dia_match *m) {
    return DIA_REPLACE(m, hard_swish, NULL, m->values[INPUT]);
}

const dia_rule dia_rule_hard_sigmoid = {OVER_TOP(RAMP), rises_to_one, hard_sigmoid};
const dia_rule dia_rule_hard_swish = {OVER_TOP(TIMES(X, RAMP)), has_ramp_of_hard_swish, hard_swish};
const dia_rule dia_rule_gated_hard_sigmoid = {TIMES(X, DIA_NAMED(INNER, DIA_OP(hard_sigmoid, X))),
                                              has_gate_of_hard_swish, hard_swish};

/* GELU is x (1 + erf(x / sqrt 2)) / 2, or nearly x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2. */

#define HALF DIA_NUMBER(0.5)
#define ONE DIA_NUMBER(1)
#define SLOPE DIA_NUMBER(M_2_SQRTPI *M_SQRT1_2)
#define BEND DIA_NUMBER(0.044715)

DIA_DEFINE_PATTERN(OVER_ROOT_2, DIA_OP(div, X, DIA_NUMBER(M_SQRT2)), TIMES(X, DIA_NUMBER(M_SQRT1_2)));
DIA_DEFINE_PATTERN(ERF_GATE, PLUS(ONE, DIA_OP(erf, OVER_ROOT_2)));

DIA_DEFINE_PATTERN(CUBE, DIA_OP(pow, X, DIA_NUMBER(3)), TIMES(X, TIMES(X, X)));
DIA_DEFINE_PATTERN(BENT_SQUARE, TIMES(X, TIMES(X, BEND)));
DIA_DEFINE_PATTERN(CUBIC, TIMES(SLOPE, PLUS(X, TIMES(BEND, CUBE))), TIMES(TIMES(X, SLOPE), PLUS(ONE, BENT_SQUARE)));
DIA_DEFINE_PATTERN(TANH_GATE, PLUS(ONE, DIA_OP(tanh, CUBIC)));

static dia_value *gelu(const dia_match *m) {
    return DIA_REPLACE(m, gelu, NULL, m->values[INPUT]);
}

static dia_value *gelu_tanh(const dia_match *m) {
    return DIA_REPLACE(m, gelu, DIA_ATTRIBUTES(DIA_TEXT("approximate", "tanh")), m->values[INPUT]);
}

const dia_rule dia_rule_gelu = {PRODUCT(HALF, X, ERF_GATE), dia_maps_floats, gelu};
const dia_rule dia_rule_gelu_tanh = {PRODUCT(HALF, X, TANH_GATE), dia_maps_floats, gelu_tanh};
