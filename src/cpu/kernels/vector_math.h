#ifndef DIA_CPU_KERNELS_VECTOR_MATH_H
#define DIA_CPU_KERNELS_VECTOR_MATH_H

/* The functions of <math.h> on vectors, to a few units in the last place, with or without a fused
 * multiply-add. Infinities and NaN behave as there, and a lane's result depends on no other lane.
 * The polynomials are minimax fits for the relative error on the range that each names. */

#include "cpu/kernels/vector.h"

#include <math.h>

#ifndef HAS_ANY
/* Whether a comparison is true in any lane. */
INLINE bool vec_any(ivec condition) {
    uint64_t words[LANES / 2], any = 0;
    memcpy(words, &condition, sizeof words);
    UNROLLED (int i = 0; i < LANES / 2; i++)
        any |= words[i];
    return any != 0;
}
#endif

INLINE vec vec_abs(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}

/* `v`, negated where `sign` has its sign bit set. */
INLINE vec vec_flip(vec v, vec sign) {
    return (vec)((ivec)v ^ ((ivec)sign & INT32_MIN));
}

/* A NaN in x passes through. */
INLINE vec vec_clamp(vec x, vec low, vec high) {
    return vec_min(high, vec_max(low, x));
}

INLINE vec vec_polynomial(vec x, const float *coefficients, const int count) {
    vec sum = vec_splat(coefficients[count - 1]);
    UNROLLED (int i = count - 2; i >= 0; i--)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

/* c0 + c1 x + c2 x^2 ... */
#define POLYNOMIAL(x, ...)                                                                                             \
    vec_polynomial(x, (const float[]){__VA_ARGS__}, (int)(sizeof((const float[]){__VA_ARGS__}) / sizeof(float)))

/* Adding this to a float below 2^22 rounds it to an integer, which then stands in the low bits. */
#define ROUNDER 0x1.8p23F

/* Halves go to even. */
INLINE vec vec_round(vec x) {
    vec size = vec_abs(x);
    return vec_select(size < 0x1p23F, vec_flip(size + 0x1p23F - 0x1p23F, x), x);
}

INLINE vec vec_floor(vec x) {
    vec nearest = vec_round(x);
    return vec_select(nearest > x, nearest - 1, nearest);
}

/* ln 2, of which the first part has 12 bits, so that its multiples are exact. */
#define LN2_HIGH 0x1.62Ep-1F
#define LN2_LOW 0x1.0BFBE8p-15F

/* exp(x + rest) = 2 half_scale (1 + excess), where `rest` is below the last place of x. */
typedef struct exp_parts {
    vec half_scale, excess;
} exp_parts;

INLINE exp_parts vec_exp_parts(vec x, vec rest) {
    /* At these ends, half_scale is zero or the product overflows. */
    x = vec_clamp(x, vec_splat(-87.5F), vec_splat(89));
    vec biased = vec_fma(x, vec_splat((float)M_LOG2E), vec_splat(ROUNDER + 126)), n = biased - (ROUNDER + 126);
    vec r = vec_fma(n, vec_splat(-LN2_LOW), vec_fma(n, vec_splat(-LN2_HIGH), x) + rest);
    /* |r| <= ln(2) / 2 */
    vec curve = POLYNOMIAL(r, 0.49999997F, 0.16666546F, 0.041667435F, 8.366259e-3F, 1.3870646e-3F);
    return (exp_parts){(vec)((uvec)biased << 23), vec_fma(r * r, curve, r)};
}

INLINE vec vec_exp_of_sum(vec x, vec rest) {
    exp_parts parts = vec_exp_parts(x, rest);
    return vec_fma(parts.excess, vec_splat(2), vec_splat(2)) * parts.half_scale;
}

/* Results below 2e-38 become zero. */
INLINE vec vec_exp(vec x) {
    return vec_exp_of_sum(x, vec_splat(-0.0F));
}

/* 2^x for x <= 0, as a softmax needs it. Results below 2^-126.5 become zero. */
INLINE vec vec_exp2_of_negative(vec x) {
    x = vec_max(vec_splat(-127), x);
    vec biased = x + (ROUNDER + 127), r = x - (biased - (ROUNDER + 127));
    /* |r| <= 1 / 2 */
    return POLYNOMIAL(r, 1, 0.693147F, 0.24022242F, 0.055507336F, 9.671514e-3F, 1.3264729e-3F) *
           (vec)((uvec)biased << 23);
}

/* For x up to 88. */
INLINE vec vec_expm1(vec x) {
    exp_parts parts = vec_exp_parts(x, vec_splat(-0.0F));
    vec scale = parts.half_scale + parts.half_scale;
    return vec_fma(scale, parts.excess, scale - 1);
}

/* 1 + exp(-x) */
INLINE vec vec_sigmoid_divisor(vec x) {
    /* At these ends, the power of two is infinite or too small to count. */
    x = vec_clamp(x, vec_splat(-89), vec_splat(80));
    vec biased = vec_fma(x, vec_splat((float)-M_LOG2E), vec_splat(ROUNDER + 127)), n = biased - (ROUNDER + 127);
    vec r = vec_fma(n, vec_splat(LN2_LOW), vec_fma(n, vec_splat(LN2_HIGH), x));
    /* |r| <= ln(2) / 2 */
    vec power = POLYNOMIAL(r, 1, -0.9999997F, 0.4999915F, -0.16667637F, 0.041897982F, -8.290308e-3F);
    return vec_fma(power, (vec)((uvec)biased << 23), vec_splat(1));
}

INLINE vec vec_sigmoid(vec x) {
    return 1 / vec_sigmoid_divisor(x);
}

INLINE vec vec_tanh(vec x) {
    vec e = vec_expm1(-2 * vec_abs(x));
    return vec_flip(vec_abs(e) / (e + 2), x);
}

/* A positive, finite x is 2^exponent (1 + fraction), with 1 + fraction in [sqrt(1/2), sqrt(2)). */
typedef struct log_parts {
    vec exponent, fraction;
} log_parts;

INLINE log_parts vec_log_parts(vec x) {
    const uvec root_of_half = (uvec)vec_splat((float)M_SQRT1_2);
    ivec is_denormal = x < 0x1p-126F;
    uvec bits = (uvec)vec_select(is_denormal, x * 0x1p23F, x) - root_of_half;
    ivec exponent = ((ivec)bits >> 23) - (is_denormal & 23);
    return (log_parts){__builtin_convertvector(exponent, vec), (vec)((bits & 0x7FFFFF) + root_of_half) - 1};
}

INLINE ivec vec_has_finite_log(vec x) {
    return (x > 0) & (x < INFINITY);
}

/* The logarithm where it is not finite. */
INLINE vec vec_special_log(vec x) {
    return vec_select(x == 0, vec_splat(-INFINITY), vec_select(x < 0, vec_splat(NAN), x));
}

INLINE vec vec_log(vec x) {
    log_parts parts = vec_log_parts(x);
    vec f = parts.fraction;
    vec curve = POLYNOMIAL(f, -0.49999988F, 0.33333325F, -0.250016F, 0.20002002F, -0.16608764F, 0.14181177F,
                           -0.13244627F, 0.12908787F, -0.076233976F);
    vec small = vec_fma(f * f, curve, parts.exponent * LN2_LOW) + f;
    return vec_select(vec_has_finite_log(x), vec_fma(parts.exponent, vec_splat(LN2_HIGH), small), vec_special_log(x));
}

/* log(1 + exp(x)) */
INLINE vec vec_softplus(vec x) {
    vec e = vec_exp(-vec_abs(x));
    /* e in [0, 1] */
    vec curve = POLYNOMIAL(e, -0.4999993F, 0.33330476F, -0.24958248F, 0.1969376F, -0.1535091F, 0.10673291F,
                           -0.057595447F, 0.020169048F, -3.3108105e-3F);
    return vec_max(vec_splat(0), x) + vec_fma(e * e, curve, e);
}

INLINE vec vec_erf(vec x) {
    vec size = vec_abs(x);
    /* erf(x) / x - 1 on [0, 1], and log(erfc(x)) on [1, 4], beyond which erf(x) rounds to 1. */
    vec near = POLYNOMIAL(size * size, 0.12837917F, -0.37612626F, 0.11283579F, -0.026853347F, 5.187162e-3F,
                          -7.997853e-4F, 7.806903e-5F);
    vec far = POLYNOMIAL(vec_min(vec_splat(4), size) - 1, -1.8496056F, -2.6389627F, -0.84317356F, -0.041252404F,
                         9.427999e-3F, -1.4574437e-3F, 8.263524e-5F);
    return vec_flip(vec_select(size < 1, vec_fma(size, near, size), 1 - vec_exp(far)), x);
}

/* s^2 + n ln(4), whose terms nearly cancel, for a whole n below 2^11. Its ln(4) is the nearest float. */
INLINE vec vec_reduced_square(vec s, vec n) {
#ifdef HAS_FMA
    vec square = s * s;
    return vec_fma(n, vec_splat(0x1.62E43p0F), square) + vec_fma(s, s, -square);
#else
    vec high = (vec)((ivec)s & ~0xFFF);
    return (n * 0x1.62Ep0F + high * high) + (n * 0x0.00043p0F + (s - high) * (s + high));
#endif
}

/* The standard normal distribution's mass beyond a size s is exp(-s^2 / 2) times a ratio, and the first is
 * power scale. */
typedef struct normal_parts {
    vec power, scale, ratio;
} normal_parts;

INLINE normal_parts vec_normal_parts(vec s) {
    s = vec_min(vec_splat(13.27F), s); /* where the power of two is zero */
    vec biased = vec_fma(s * s, vec_splat((float)(-0.5 * M_LOG2E)), vec_splat(ROUNDER + 127));
    vec u = vec_reduced_square(s, biased - (ROUNDER + 127));
    /* exp(-u / 2) for |u| <= ln(2), and the ratio on [0, 13.3], which also makes up for the error of ln(4). */
    vec power = POLYNOMIAL(u, 1, -0.49999985F, 0.12499788F, -0.020834547F, 2.618624e-3F, -2.590721e-4F);
    vec above = POLYNOMIAL(s, 49.149124F, 42.939407F, 17.902393F, 3.9567726F, 0.3989468F);
    vec below = vec_fma(vec_fma(s + 9.918811F, s, vec_splat(45.859364F)), s, vec_splat(117.75526F));
    below = vec_fma(vec_fma(below, s, vec_splat(164.30951F)), s, vec_splat(98.29825F));
    return (normal_parts){power, (vec)((uvec)biased << 23), above / below};
}

/* x times the mass below it. */
INLINE vec vec_gelu(vec x) {
    vec size = vec_abs(vec_min(vec_splat(14), x));
    normal_parts tail = vec_normal_parts(size);
    return vec_max(vec_splat(0), x) - tail.power * (size * tail.scale * tail.ratio);
}

INLINE vec vec_atan(vec x) {
    vec size = vec_abs(x);
    ivec is_steep = size > 1;
    vec t = vec_select(is_steep, 1 / size, size), square = t * t;
    /* t in [0, 1] */
    vec curve = POLYNOMIAL(square, -0.33333153F, 0.19993769F, -0.14211024F, 0.10665893F, -0.075519934F, 0.043209426F,
                           -0.01636652F, 2.9203598e-3F);
    vec angle = vec_fma(t * square, curve, t);
    return vec_flip(vec_select(is_steep, (float)M_PI_2 - angle, angle), x);
}

/* Never an argument or a result of a function, as it is wider than a register. */
typedef double wide_vec __attribute__((vector_size(8 * LANES)));
#define WIDENED(v) __builtin_convertvector(v, wide_vec)
#define NARROWED(v) __builtin_convertvector(v, vec)

/* sin(r) for |r| <= pi / 2, negated where `turns` is odd. */
INLINE vec vec_reduced_sin(vec r, uvec turns) {
    vec square = r * r, curve = POLYNOMIAL(square, -0.1666666F, 8.333069e-3F, -1.9809771e-4F, 2.6060677e-6F);
    return vec_flip(vec_fma(r * square, curve, r), (vec)(turns << 31));
}

/* vec_wave() for large x: reduced in doubles, and by the C library where even those run out. */
static __attribute__((noinline, unused)) vec vec_far_wave(vec x, int quarter) {
    wide_vec wide = WIDENED(x), turns = wide * M_1_PI + 0.5 * quarter + 0x1.8p52 - 0x1.8p52,
             m = 2 * turns - (double)quarter;
    vec r = NARROWED(wide - m * 0x1.921FB58p0 + m * 0x1.DDE973DCB3B3Ap-27);
    vec result = vec_reduced_sin(r, (uvec)(NARROWED(turns) + ROUNDER));
    ivec is_huge = vec_abs(x) > 1e7F;
    for (int lane = vec_any(is_huge) ? 0 : LANES; lane < LANES; lane++)
        if (is_huge[lane])
            result[lane] = (float)(quarter ? cos((double)x[lane]) : sin((double)x[lane]));
    return result;
}

/* sin(x + quarter pi / 2), for a quarter of 0 or 1. */
INLINE vec vec_wave(vec x, const int quarter) {
    vec inverse_pi = vec_splat((float)M_1_PI);
    vec biased =
        quarter ? vec_fma(x, inverse_pi, vec_splat(0.5F)) + ROUNDER : vec_fma(x, inverse_pi, vec_splat(ROUNDER));
    /* r = x - m pi / 2. The first parts of pi / 2 have 12 bits, so they multiply exactly while m has 12. */
    vec m = vec_fma(biased - ROUNDER, vec_splat(2), vec_splat((float)-quarter));
    vec r = vec_fma(m, vec_splat(0x1.2AEp-18F), vec_fma(m, vec_splat(-0x1.922p0F), x));
    r = vec_fma(m, vec_splat(-0x1.184698p-44F), vec_fma(m, vec_splat(0x1.DEAp-31F), r));
    vec result = vec_reduced_sin(r, (uvec)biased);
    ivec is_far = vec_abs(x) > 6400;
    return vec_any(is_far) ? vec_select(is_far, vec_far_wave(x, quarter), result) : result;
}

INLINE vec vec_sin(vec x) {
    return vec_flip(vec_wave(vec_abs(x), 0), x);
}

INLINE vec vec_cos(vec x) {
    return vec_wave(vec_abs(x), 1);
}

/* exp(y log |x|), with the product in doubles, as exp magnifies its error up to 88 times. */
INLINE vec vec_pow_of_size(vec size, vec y) {
    log_parts parts = vec_log_parts(size);
    /* log(1 + f) = 2 atanh(s) */
    wide_vec f = WIDENED(parts.fraction), s = f / (f + 2), square = s * s;
    wide_vec series =
        2 + square * (2. / 3 + square * (2. / 5 + square * (2. / 7 + square * (2. / 9 + square * (2. / 11)))));
    wide_vec product = WIDENED(y) * (WIDENED(parts.exponent) * M_LN2 + s * series);
    vec high = vec_select(vec_has_finite_log(size), NARROWED(product), y * vec_special_log(size));
    return vec_exp_of_sum(high, vec_select(vec_abs(high) < 100, NARROWED(product - WIDENED(high)), vec_splat(0)));
}

INLINE vec vec_pow(vec x, vec y) {
    vec size = vec_abs(x), half = 0.5F * y;
    ivec is_one = (y == 0) | (x == 1) | ((x == -1) & (vec_abs(y) == INFINITY));
    ivec is_whole = vec_round(y) == y, is_odd = is_whole & (vec_round(half) != half);
    vec result = vec_flip(vec_pow_of_size(size, y), (vec)((ivec)x & is_odd));
    result = vec_select((x < 0) & (size < INFINITY) & ~is_whole, vec_splat(NAN), result);
    return vec_select(is_one, vec_splat(1), result);
}

#endif
