/* Gradients of the elementwise operators. */

#include "ops/dropout.h"
#include "ops/elementwise.h"
#include "ops/gradients/backward.h"

#include <float.h>
#include <math.h>

static bool link_gradient(const dia_node *node, dia_link *link) {
    *link = (dia_link){(dia_function)node->op->variant, .alpha = dia_real_attribute(node, "alpha", 0),
                       .beta = dia_real_attribute(node, "beta", 0)};
    return true;
}

#define GRADIENT(name, function)                                                                                       \
    [DIA_FN_##function##_GRADIENT - DIA_FN_FIRST_GRADIENT] = {name "Gradient",                                         \
                                                              2,                                                       \
                                                              2,                                                       \
                                                              1,                                                       \
                                                              "alpha:f beta:f",                                        \
                                                              .variant = DIA_FN_##function##_GRADIENT,                 \
                                                              .infer = dia_infer_floats,                               \
                                                              .reference = dia_run_link,                               \
                                                              .link = link_gradient,                                   \
                                                              .axes = dia_broadcast_axes}

static const dia_operator GRADIENTS[] = {
    GRADIENT("Clip", CLIP),       GRADIENT("LeakyRelu", LEAKY_RELU),
    GRADIENT("Selu", SELU),       GRADIENT("HardSwish", HARD_SWISH),
    GRADIENT("Sigmoid", SIGMOID), GRADIENT("Tanh", TANH),
    GRADIENT("Gelu", GELU),       GRADIENT("Gelu", GELU_TANH),
    GRADIENT("Mish", MISH),       GRADIENT("Silu", SILU),
};

/* dy times a derivative, which `function` finds from `at`. */
static dia_value *through(dia_backward *b, dia_function function, dia_value *at, double alpha, double beta) {
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_REAL("alpha", alpha), DIA_REAL("beta", beta));
    const dia_operator *op = &GRADIENTS[function - DIA_FN_FIRST_GRADIENT];
    return dia_output_of(dia_build_node(b, op, attributes, (dia_value *[]){b->dy, at}, 2, 1), 0);
}

static dia_value *where_positive(dia_backward *b, dia_value *x) {
    return through(b, DIA_FN_CLIP_GRADIENT, x, 0, INFINITY);
}

/* The output tells the side of the input only if the constants are positive. */
static dia_value *selu_gradient(dia_backward *b, double alpha, double beta) {
    if (alpha >= 0 && beta > 0)
        return through(b, DIA_FN_SELU_GRADIENT, b->y, alpha, beta);
    dia_value *right = where_positive(b, b->x[0]), *left = dia_minus(b, b->dy, right);
    return dia_plus(b, dia_scaled(b, right, beta), dia_times(b, left, dia_shifted(b, b->y, alpha * beta)));
}

/* A derivative comes from the output where it can, so that the input fuses away. */
static dia_value *unary_gradient(dia_backward *b, const dia_link *link) {
    dia_value *x = b->x[0], *y = b->y, *dy = b->dy;
    double alpha = link->alpha, beta = link->beta;
    switch (link->function) {
    case DIA_FN_CLIP: return through(b, DIA_FN_CLIP_GRADIENT, y, alpha, beta);
    case DIA_FN_LEAKY_RELU: return through(b, DIA_FN_LEAKY_RELU_GRADIENT, alpha >= 0 ? y : x, alpha, 0);
    case DIA_FN_SELU: return selu_gradient(b, alpha, beta);
    case DIA_FN_HARD_SIGMOID: return dia_scaled(b, through(b, DIA_FN_CLIP_GRADIENT, y, 0, 1), alpha);
    case DIA_FN_HARD_SWISH: return through(b, DIA_FN_HARD_SWISH_GRADIENT, x, alpha, beta);
    case DIA_FN_GELU: return through(b, DIA_FN_GELU_GRADIENT, x, 0, 0);
    case DIA_FN_GELU_TANH: return through(b, DIA_FN_GELU_TANH_GRADIENT, x, 0, 0);
    case DIA_FN_SIGMOID: return through(b, DIA_FN_SIGMOID_GRADIENT, y, 0, 0);
    case DIA_FN_MISH: return through(b, DIA_FN_MISH_GRADIENT, x, 0, 0);
    case DIA_FN_TANH: return through(b, DIA_FN_TANH_GRADIENT, y, 0, 0);
    case DIA_FN_SOFTPLUS: return dia_times(b, dy, DIA_BUILD(b, sigmoid, NULL, x));
    case DIA_FN_NEG: return dia_scaled(b, dy, -1);
    case DIA_FN_ABS: return dia_times(b, dy, DIA_BUILD(b, sign, NULL, x));
    case DIA_FN_SQRT: return dia_over(b, dia_scaled(b, dy, 0.5), y);
    case DIA_FN_RECIPROCAL: return dia_times(b, dia_times(b, dia_scaled(b, dy, -1), y), y);
    case DIA_FN_EXP: return dia_times(b, dy, y);
    case DIA_FN_LOG: return dia_over(b, dy, x);
    case DIA_FN_ERF:
        return dia_scaled(b, dia_times(b, dy, DIA_BUILD(b, exp, NULL, dia_scaled(b, dia_times(b, x, x), -1))),
                          M_2_SQRTPI);
    case DIA_FN_SIN: return dia_times(b, dy, DIA_BUILD(b, cos, NULL, x));
    case DIA_FN_COS: return dia_scaled(b, dia_times(b, dy, DIA_BUILD(b, sin, NULL, x)), -1);
    case DIA_FN_ATAN: return dia_over(b, dy, dia_shifted(b, dia_times(b, x, x), 1));
    default: return NULL; /* steps: Sign, Floor, Ceil and Round */
    }
}

/* Adding 1 to zeros keeps out 0 times infinity: x^0 is flat in x, and 0^e in e. */
static dia_value *pow_gradient(dia_backward *b, int input) {
    dia_value *x = b->x[0];
    if (input)
        return dia_times(b, dia_times(b, b->dy, b->y), DIA_BUILD(b, log, NULL, dia_plus(b, x, dia_is_zero(b, x))));
    const dia_tensor *power = &b->x[1]->tensor;
    if (power->data && dia_tensor_count(power) == 1) {
        double e = dia_get_real(power, 0);
        return e == 0 ? NULL
                      : dia_times(b, dia_scaled(b, e == 2 ? x : DIA_BUILD(b, pow, NULL, x, dia_number(b, x, e - 1)), e),
                                  b->dy);
    }
    dia_value *exponent = dia_cast_to(b, b->x[1], x->tensor.dtype);
    dia_value *lower = dia_plus(b, dia_shifted(b, exponent, -1), dia_is_zero(b, exponent));
    return dia_times(b, dia_times(b, DIA_BUILD(b, pow, NULL, x, lower), exponent), b->dy);
}

/* Inputs that tie share the gradient evenly. */
static dia_value *extreme_gradient(dia_backward *b, int input) {
    dia_value *ties = NULL;
    for (int i = 0; !b->shared && i < b->node->input_count; i++)
        ties = dia_plus(b, ties, dia_equals(b, b->x[i], b->y));
    dia_value *share = ties ? dia_over(b, b->dy, ties) : dia_output_of(b->shared, 0);
    b->shared = share ? share->producer : NULL;
    return dia_times(b, share, dia_equals(b, b->x[input], b->y));
}

static dia_value *prelu_gradient(dia_backward *b, int input) {
    if (input)
        return dia_times(b, b->dy, DIA_BUILD(b, min, NULL, b->x[0], dia_number(b, b->dy, 0)));
    dia_value *right = where_positive(b, b->x[0]);
    return dia_plus(b, right, dia_times(b, dia_minus(b, b->dy, right), b->x[1]));
}

/* x sigmoid(x) is one function of x, so that its gate need not be kept. */
static dia_value *mul_gradient(dia_backward *b, int input) {
    for (int gate = 0; gate < 2; gate++) {
        const dia_node *maker = b->x[gate]->producer;
        if (maker && maker->op == &dia_op_sigmoid && maker->inputs[0] == b->x[!gate])
            return input == gate ? NULL : through(b, DIA_FN_SILU_GRADIENT, b->x[input], 0, 0);
    }
    return dia_times(b, b->dy, b->x[1 - input]);
}

dia_value *dia_function_gradient(dia_backward *b, int input) {
    dia_link link = {(dia_function)b->node->op->variant};
    b->node->op->link(b->node, &link);
    switch (link.function) {
    case DIA_FN_ADD: return b->dy;
    case DIA_FN_SUB: return input ? dia_scaled(b, dia_fitted(b, b->dy, b->x[1]), -1) : b->dy;
    case DIA_FN_MUL: return mul_gradient(b, input);
    case DIA_FN_DIV: return dia_over(b, input ? dia_scaled(b, dia_times(b, b->dy, b->y), -1) : b->dy, b->x[1]);
    case DIA_FN_POW: return pow_gradient(b, input);
    case DIA_FN_MIN:
    case DIA_FN_MAX: return extreme_gradient(b, input);
    case DIA_FN_PRELU: return prelu_gradient(b, input);
    default: return unary_gradient(b, &link);
    }
}

/* The nearest number of x's type past a bound, on the side of `sign`. It is no denormal, as those are flushed. */
static double just_past(const dia_value *x, double bound, float sign) {
    if (bound == 0)
        return sign * FLT_MIN;
    return x->tensor.dtype == DIA_F64 ? nextafter(bound, sign * INFINITY) : nextafterf((float)bound, sign * INFINITY);
}

/* The gradient passes at a bound, as in PyTorch's clamp: a layer that starts there could never learn otherwise.
 * With bounds that are computed, the gradient goes to x, else the upper bound, else the lower, whichever y is. */
dia_value *dia_clip_gradient(dia_backward *b, int input) {
    dia_link link = {0};
    if (b->node->op->link(b->node, &link))
        return input ? NULL
                     : through(b, DIA_FN_CLIP_GRADIENT, b->x[0], just_past(b->x[0], link.alpha, -1),
                               just_past(b->x[0], link.beta, 1));
    dia_value *inside = dia_times(b, b->dy, dia_equals(b, b->x[0], b->y));
    if (!input)
        return inside;
    dia_value *outside = dia_minus(b, b->dy, inside);
    if (!dia_node_input(b->node, 2))
        return outside;
    dia_value *above = dia_times(b, outside, dia_equals(b, b->y, dia_reshaped(b, b->x[2], 0, (int64_t[]){0})));
    return input == 2 ? above : dia_minus(b, outside, above);
}

dia_value *dia_mean_gradient(dia_backward *b, int input) {
    return dia_scaled(b, dia_fitted(b, b->dy, b->x[input]), 1.0 / b->node->input_count);
}

/* y = x - n divisor, with n whole. */
dia_value *dia_mod_gradient(dia_backward *b, int input) {
    return input ? dia_times(b, b->dy, DIA_BUILD(b, round, NULL, dia_over(b, dia_minus(b, b->y, b->x[0]), b->x[1])))
                 : b->dy;
}

dia_value *dia_where_gradient(dia_backward *b, int input) {
    dia_value *zero = dia_number(b, b->dy, 0);
    return DIA_BUILD(b, where, NULL, b->x[0], input == 1 ? b->dy : zero, input == 1 ? zero : b->dy);
}

/* The same draws again, so no mask is kept. The ratio is a setting, and does not learn. */
dia_value *dia_dropout_gradient(dia_backward *b, int input) {
    dia_value *inputs[DIA_DROPOUT_INPUTS] = {b->dy};
    for (int i = 1; i < b->node->input_count; i++)
        inputs[i] = b->x[i];
    return input
               ? NULL
               : dia_graph_emit(b->graph, &dia_op_dropout, b->name, b->node->attributes, inputs, b->node->input_count);
}
