#include "graph/chain.h"

#include <math.h>

/* Unlike fmin and fmax, these keep a NaN. */
static double lesser(double a, double b) {
    return isnan(a) || a < b ? a : b;
}

static double greater(double a, double b) {
    return isnan(a) || a > b ? a : b;
}

static double softplus(double a) {
    return greater(a, 0) + log1p(exp(-fabs(a)));
}

static double hard_sigmoid(double a, double alpha, double beta) {
    return lesser(greater(alpha * a + beta, 0), 1);
}

static double sigmoid(double a) {
    return 1 / (1 + exp(-a));
}

static double hard_swish_slope(double x, double alpha, double beta) {
    double gate = alpha * x + beta;
    return gate <= 0 ? 0 : gate >= 1 ? 1 : gate + alpha * x;
}

/* The smooth gates are flat to double precision long before 100, and infinity would give NaN. */
static double gated_slope(dia_function function, double x) {
    x = lesser(greater(x, -100), 100);
    if (function == DIA_FN_GELU_GRADIENT)
        return 0.5 * erfc(-x * M_SQRT1_2) + x * exp(-0.5 * x * x) * (0.5 * M_2_SQRTPI * M_SQRT1_2);
    if (function == DIA_FN_SILU_GRADIENT)
        return sigmoid(x) * (1 + x * sigmoid(-x));
    if (function == DIA_FN_MISH_GRADIENT)
        return tanh(softplus(x)) + x * sigmoid(x) / pow(cosh(softplus(x)), 2);
    double scale = M_2_SQRTPI * M_SQRT2, u = scale * (x + 0.044715 * x * x * x);
    return sigmoid(u) * (1 + x * sigmoid(-u) * scale * (1 + 3 * 0.044715 * x * x));
}

double dia_evaluate(dia_function function, double a, double b, double alpha, double beta) {
    switch (function) {
    case DIA_FN_ADD: return a + b;
    case DIA_FN_SUB: return a - b;
    case DIA_FN_MUL: return a * b;
    case DIA_FN_DIV: return a / b;
    case DIA_FN_POW: return pow(a, b);
    case DIA_FN_MIN: return lesser(a, b);
    case DIA_FN_MAX: return greater(a, b);
    case DIA_FN_PRELU: return a < 0 ? b * a : a;
    case DIA_FN_CLIP_GRADIENT: return b <= alpha || b >= beta ? 0 : a;
    case DIA_FN_LEAKY_RELU_GRADIENT: return b > 0 ? a : alpha * a;
    case DIA_FN_SELU_GRADIENT: return a * (b > 0 ? beta : b + alpha * beta);
    case DIA_FN_SIGMOID_GRADIENT: return a * (b * (1 - b));
    case DIA_FN_TANH_GRADIENT: return a * ((1 - b) * (1 + b));
    case DIA_FN_HARD_SWISH_GRADIENT: return a * hard_swish_slope(b, alpha, beta);
    case DIA_FN_GELU_GRADIENT:
    case DIA_FN_GELU_TANH_GRADIENT:
    case DIA_FN_SILU_GRADIENT:
    case DIA_FN_MISH_GRADIENT: return a * gated_slope(function, b);
    case DIA_FN_CLIP: return lesser(greater(a, alpha), beta);
    case DIA_FN_LEAKY_RELU: return a < 0 ? alpha * a : a;
    case DIA_FN_SELU: return beta * (a > 0 ? a : alpha * expm1(a));
    case DIA_FN_HARD_SIGMOID: return hard_sigmoid(a, alpha, beta);
    case DIA_FN_HARD_SWISH: return a * hard_sigmoid(a, alpha, beta);
    case DIA_FN_GELU: return 0.5 * a * erfc(-a * M_SQRT1_2);
    /* (1 + tanh(u)) / 2 = sigmoid(2 u), with u = sqrt(2 / pi) (a + 0.044715 a^3) */
    case DIA_FN_GELU_TANH: return a * sigmoid(M_2_SQRTPI * M_SQRT2 * (a + 0.044715 * a * a * a));
    case DIA_FN_SIGMOID: return sigmoid(a);
    case DIA_FN_MISH: return a * tanh(softplus(a));
    case DIA_FN_SOFTPLUS: return softplus(a);
    case DIA_FN_TANH: return tanh(a);
    case DIA_FN_NEG: return -a;
    case DIA_FN_ABS: return fabs(a);
    case DIA_FN_SIGN: return a > 0 ? 1 : a < 0 ? -1 : a;
    case DIA_FN_SQRT: return sqrt(a);
    case DIA_FN_RECIPROCAL: return 1 / a;
    case DIA_FN_EXP: return exp(a);
    case DIA_FN_LOG: return log(a);
    case DIA_FN_ERF: return erf(a);
    case DIA_FN_SIN: return sin(a);
    case DIA_FN_COS: return cos(a);
    case DIA_FN_ATAN: return atan(a);
    case DIA_FN_FLOOR: return floor(a);
    case DIA_FN_CEIL: return ceil(a);
    case DIA_FN_ROUND: return nearbyint(a);
    case DIA_FN_QUANTISE: return nearbyintf((float)a / (float)alpha) + beta;
    case DIA_FN_DEQUANTISE: return (a - beta) * alpha;
    case DIA_FN_COUNT: break;
    }
    return NAN;
}
