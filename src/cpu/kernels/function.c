#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"

INLINE vec half_power(vec a) {
    return vec_select(a == -INFINITY, -a, vec_abs(vec_sqrt(a)));
}

/* Takes `value` where the exponent is `common`, and says whether that has settled every lane. */
INLINE bool settle(vec *result, ivec *is_open, vec b, float common, vec value) {
    *result = vec_select(b == common, value, *result);
    *is_open &= b != common;
    return !vec_any(*is_open);
}

/* A lane with a common exponent takes its short formula also among others that do not. */
static __attribute__((noinline)) vec any_power(vec a, vec b) {
    vec square = a * a, result = square;
    ivec is_open = b != 2;
    if (settle(&result, &is_open, b, 3, square * a) || settle(&result, &is_open, b, 1, a) ||
        settle(&result, &is_open, b, 4, square * square) || settle(&result, &is_open, b, 0, vec_splat(1)))
        return result;
    if (vec_any((vec_abs(b) == 0.5F) | (b == -1))) {
        vec root = half_power(a);
        if (settle(&result, &is_open, b, 0.5F, root) || settle(&result, &is_open, b, -0.5F, 1 / root) ||
            settle(&result, &is_open, b, -1, 1 / a))
            return result;
    }
    return vec_select(is_open, vec_pow(a, b), result);
}

INLINE vec power(vec a, vec b) {
    if (!vec_any(b != 2))
        return a * a;
    if (!vec_any(b != 3))
        return a * a * a;
    return vec_any(b != 0.5F) ? any_power(a, b) : half_power(a);
}

INLINE vec hard_sigmoid(vec a, vec alpha, vec beta) {
    return vec_clamp(vec_fma(alpha, a, beta), vec_splat(0), vec_splat(1));
}

/* tanh(log(1 + e)) = n / (n + 2) with n = e (e + 2), which rounds to 1 long before it overflows. */
INLINE vec mish(vec a) {
    vec e = vec_exp(vec_min(vec_splat(20), a)), n = e * (e + 2);
    return a * (n / (n + 2));
}

INLINE vec gelu_tanh(vec a) {
    const double scale = M_2_SQRTPI * M_SQRT2;
    return a / vec_sigmoid_divisor(a * POLYNOMIAL(a * a, (float)scale, (float)(0.044715 * scale)));
}

INLINE vec hard_swish_slope(vec x, vec alpha, vec beta) {
    vec gate = vec_fma(alpha, x, beta);
    return vec_select(gate <= 0, vec_splat(0), vec_select(gate >= 1, vec_splat(1), vec_fma(alpha, x, gate)));
}

/* The slopes of the smooth gates are flat beyond these bounds, within which nothing overflows. */
INLINE vec gelu_slope(vec x) {
    vec size = vec_min(vec_splat(14), vec_abs(x));
    normal_parts tail = vec_normal_parts(size);
    vec left = tail.power * tail.scale * vec_fma(size, vec_splat((float)(-0.5 * M_2_SQRTPI * M_SQRT1_2)), tail.ratio);
    return vec_select(x < 0, left, 1 - left);
}

INLINE vec gelu_tanh_slope(vec x) {
    const double scale = M_2_SQRTPI * M_SQRT2;
    x = vec_clamp(x, vec_splat(-9), vec_splat(9));
    vec e = vec_exp(x * POLYNOMIAL(x * x, (float)-scale, (float)(-0.044715 * scale))), gate = 1 / (1 + e);
    return vec_fma(x * POLYNOMIAL(x * x, (float)scale, (float)(3 * 0.044715 * scale)), e * gate * gate, gate);
}

INLINE vec silu_slope(vec x) {
    x = vec_clamp(x, vec_splat(-87), vec_splat(87));
    vec e = vec_exp(-x), gate = 1 / (1 + e);
    return vec_fma(x * gate, e * gate, gate);
}

INLINE vec mish_slope(vec x) {
    x = vec_clamp(x, vec_splat(-100), vec_splat(20));
    vec e = vec_exp(x), n = e * (e + 2), inverse = 1 / (n + 2);
    return vec_fma(4 * x * (e + 1), e * inverse, n) * inverse;
}

INLINE vec evaluate(const dia_function function, vec a, vec b, vec alpha, vec beta) {
    switch (function) {
    case DIA_FN_ADD: return a + b;
    case DIA_FN_SUB: return a - b;
    case DIA_FN_MUL: return a * b;
    case DIA_FN_DIV: return a / b;
    case DIA_FN_POW: return power(a, b);
    case DIA_FN_MIN: return vec_select(a != a, a, vec_min(a, b));
    case DIA_FN_MAX: return vec_select(a != a, a, vec_max(a, b));
    case DIA_FN_PRELU: return vec_select(a < 0, b * a, a);
    case DIA_FN_CLIP_GRADIENT: return vec_select((b <= alpha) | (b >= beta), vec_splat(0), a);
    case DIA_FN_LEAKY_RELU_GRADIENT: return vec_select(b > 0, a, alpha * a);
    case DIA_FN_SELU_GRADIENT: return a * vec_select(b > 0, beta, vec_fma(alpha, beta, b));
    case DIA_FN_SIGMOID_GRADIENT: return a * (b * (1 - b));
    case DIA_FN_TANH_GRADIENT: return a * ((1 - b) * (1 + b));
    case DIA_FN_HARD_SWISH_GRADIENT: return a * hard_swish_slope(b, alpha, beta);
    case DIA_FN_GELU_GRADIENT: return a * gelu_slope(b);
    case DIA_FN_GELU_TANH_GRADIENT: return a * gelu_tanh_slope(b);
    case DIA_FN_MISH_GRADIENT: return a * mish_slope(b);
    case DIA_FN_SILU_GRADIENT: return a * silu_slope(b);
    case DIA_FN_CLIP: return vec_clamp(a, alpha, beta);
    case DIA_FN_LEAKY_RELU: return vec_select(a < 0, alpha * a, a);
    case DIA_FN_SELU: return beta * vec_select(a > 0, a, alpha * vec_expm1(a));
    case DIA_FN_HARD_SIGMOID: return hard_sigmoid(a, alpha, beta);
    case DIA_FN_HARD_SWISH: return a * hard_sigmoid(a, alpha, beta);
    case DIA_FN_GELU: return vec_gelu(a);
    case DIA_FN_GELU_TANH: return gelu_tanh(a);
    case DIA_FN_SIGMOID: return vec_sigmoid(a);
    case DIA_FN_MISH: return mish(a);
    case DIA_FN_SOFTPLUS: return vec_softplus(a);
    case DIA_FN_TANH: return vec_tanh(a);
    case DIA_FN_NEG: return -a;
    case DIA_FN_ABS: return vec_abs(a);
    case DIA_FN_SIGN: return vec_select(vec_abs(a) > 0, vec_flip(vec_splat(1), a), a);
    case DIA_FN_SQRT: return vec_sqrt(a);
    case DIA_FN_RECIPROCAL: return 1 / a;
    case DIA_FN_EXP: return vec_exp(a);
    case DIA_FN_LOG: return vec_log(a);
    case DIA_FN_ERF: return vec_erf(a);
    case DIA_FN_SIN: return vec_sin(a);
    case DIA_FN_COS: return vec_cos(a);
    case DIA_FN_ATAN: return vec_atan(a);
    case DIA_FN_FLOOR: return vec_floor(a);
    case DIA_FN_CEIL: return -vec_floor(-a);
    case DIA_FN_ROUND: return vec_round(a);
    case DIA_FN_QUANTISE: return vec_round(a / alpha) + beta;
    case DIA_FN_DEQUANTISE: return (a - beta) * alpha;
    case DIA_FN_COUNT: break;
    }
    return vec_splat(NAN);
}

INLINE void run(const dia_function function, const dia_link *link, float *out, const float *a, const float *b,
                int64_t count) {
    const bool has_b = dia_is_binary(function);
    vec alpha = vec_splat((float)link->alpha), beta = vec_splat((float)link->beta);
    for (int64_t i = 0; i < count; i += LANES)
        vec_store(out + i, evaluate(function, vec_load(a + i), has_b ? vec_load(b + i) : beta, alpha, beta));
}

#define CASE(name)                                                                                                     \
    case DIA_FN_##name: run(DIA_FN_##name, link, out, a, b, count); break;

static __attribute__((noinline)) void run_vectors(const dia_link *link, float *out, const float *a, const float *b,
                                                  int64_t count) {
    switch (link->function) {
        /* clang-format off */
        CASE(ADD) CASE(SUB) CASE(MUL) CASE(DIV) CASE(POW) CASE(MIN) CASE(MAX) CASE(PRELU)
        CASE(CLIP_GRADIENT) CASE(LEAKY_RELU_GRADIENT) CASE(SELU_GRADIENT) CASE(SIGMOID_GRADIENT) CASE(TANH_GRADIENT)
        CASE(HARD_SWISH_GRADIENT) CASE(GELU_GRADIENT) CASE(GELU_TANH_GRADIENT) CASE(MISH_GRADIENT)
        CASE(SILU_GRADIENT)
        CASE(CLIP) CASE(LEAKY_RELU) CASE(SELU) CASE(HARD_SIGMOID) CASE(HARD_SWISH) CASE(GELU) CASE(GELU_TANH)
        CASE(SIGMOID) CASE(MISH) CASE(SOFTPLUS) CASE(TANH) CASE(NEG) CASE(ABS) CASE(SIGN) CASE(SQRT)
        CASE(RECIPROCAL) CASE(EXP) CASE(LOG) CASE(ERF) CASE(SIN) CASE(COS) CASE(ATAN)
        CASE(FLOOR) CASE(CEIL) CASE(ROUND) CASE(QUANTISE) CASE(DEQUANTISE)
            /* clang-format on */
            case DIA_FN_COUNT : break;
    }
}

/* A last part goes through the same loop, so that each formula is compiled once. */
void KERNEL(function)(const dia_link *link, float *out, const float *a, const float *b, int64_t count) {
    const int rest = (int)(count % LANES);
    const int64_t whole = count - rest;
    if (whole)
        run_vectors(link, out, a, b, whole);
    if (!rest)
        return;
    float last_a[LANES], last_b[LANES];
    vec_store(last_a, vec_load_part(a + whole, rest));
    vec_store(last_b, dia_is_binary(link->function) ? vec_load_part(b + whole, rest) : vec_splat(0));
    run_vectors(link, last_a, last_a, last_b, LANES);
    vec_store_part(out + whole, vec_load(last_a), rest);
}
