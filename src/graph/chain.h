#ifndef DIA_GRAPH_CHAIN_H
#define DIA_GRAPH_CHAIN_H

#include <stdbool.h>
#include <stdint.h>

/* Elementwise functions of floats a and b, with constants alpha and beta. NaN passes through. */
typedef enum dia_function {
    DIA_FN_ADD,
    DIA_FN_SUB,
    DIA_FN_MUL,
    DIA_FN_DIV,
    DIA_FN_POW,
    DIA_FN_MIN,
    DIA_FN_MAX,
    DIA_FN_PRELU, /* a < 0 ? b a : a */

    /* The gradient a, times the derivative of a unary function whose result is b, */
    DIA_FN_FIRST_GRADIENT,
    DIA_FN_CLIP_GRADIENT = DIA_FN_FIRST_GRADIENT, /* b <= alpha || b >= beta ? 0 : a */
    DIA_FN_LEAKY_RELU_GRADIENT,                   /* b > 0 ? a : alpha a */
    DIA_FN_SELU_GRADIENT,
    DIA_FN_SIGMOID_GRADIENT,
    DIA_FN_TANH_GRADIENT,
    /* or whose argument is b. */
    DIA_FN_HARD_SWISH_GRADIENT,
    DIA_FN_GELU_GRADIENT,
    DIA_FN_GELU_TANH_GRADIENT,
    DIA_FN_MISH_GRADIENT,
    DIA_FN_SILU_GRADIENT, /* of b sigmoid(b) */

    DIA_FN_FIRST_UNARY,
    DIA_FN_CLIP = DIA_FN_FIRST_UNARY, /* min(max(a, alpha), beta); Relu is (0, infinity) */
    DIA_FN_LEAKY_RELU,                /* a < 0 ? alpha a : a */
    DIA_FN_SELU,                      /* beta (a > 0 ? a : alpha (exp(a) - 1)); Elu has beta 1 */
    DIA_FN_HARD_SIGMOID,              /* min(max(alpha a + beta, 0), 1) */
    DIA_FN_HARD_SWISH,                /* a times that */
    DIA_FN_GELU,
    DIA_FN_GELU_TANH,
    DIA_FN_SIGMOID,
    DIA_FN_MISH,
    DIA_FN_SOFTPLUS,
    DIA_FN_TANH,
    DIA_FN_NEG,
    DIA_FN_ABS,
    DIA_FN_SIGN,
    DIA_FN_SQRT,
    DIA_FN_RECIPROCAL,
    DIA_FN_EXP,
    DIA_FN_LOG,
    DIA_FN_ERF,
    DIA_FN_SIN,
    DIA_FN_COS,
    DIA_FN_ATAN,
    DIA_FN_FLOOR,
    DIA_FN_CEIL,
    DIA_FN_ROUND,      /* halves go to even */
    DIA_FN_QUANTISE,   /* round(a / alpha) + beta, which a CLIP or the store of a narrow result then saturates */
    DIA_FN_DEQUANTISE, /* (a - beta) alpha */
    DIA_FN_COUNT
} dia_function;

static inline bool dia_is_binary(dia_function function) {
    return function < DIA_FN_FIRST_UNARY;
}

/* The plain definition, which the vector and shader forms are checked against. */
double dia_evaluate(dia_function function, double a, double b, double alpha, double beta);

enum { DIA_MAX_OPERANDS = 8, DIA_MAX_LINKS = 16 };

/* One function in a chain. Slot i is operand i, and slot DIA_LINK_SLOT(i) the result of link i. */
typedef struct dia_link {
    dia_function function;
    uint8_t a, b; /* b is a for a unary function */
    double alpha, beta;
} dia_link;

#define DIA_LINK_SLOT(index) (DIA_MAX_OPERANDS + (index))

/* Fused elementwise work in float32, on operands that broadcast to the result, which is the last link's.
 * With no links, the result is operand 0. Only DEQUANTISE links read an operand of 8- or 16-bit integers. Such a result
 * is that of a QUANTISE link, saturated as it is stored, NaN to the lowest value. */
typedef struct dia_chain {
    int operand_count, link_count;
    dia_link links[DIA_MAX_LINKS];
} dia_chain;

#endif
