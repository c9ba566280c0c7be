/* GLSL leaves min(), max() and clamp() of a NaN undefined, and sqrt(), log() and pow() of much else. Its sin() and
 * atan() may be good to only three digits. So these select and sum series for themselves. */

#include "gl/formulas.h"

#include <string.h>

static const char SELECTIONS[] =
    "#define INF vec4(uintBitsToFloat(0x7F800000u))\n"
    "#define NAN vec4(uintBitsToFloat(0x7FC00000u))\n"
    "bvec4 below(vec4 a, float limit) { return lessThan(a, vec4(limit)); }\n"
    "vec4 lesser(vec4 a, vec4 b) { return mix(mix(b, a, lessThan(a, b)), a, isnan(a)); }\n"
    "vec4 greater(vec4 a, vec4 b) { return mix(mix(b, a, greaterThan(a, b)), a, isnan(a)); }\n"
    "vec4 clipped(vec4 a, vec4 low, vec4 high) { return mix(min(max(a, low), high), a, isnan(a)); }\n";

static const char EXPONENTIALS[] =
    "vec4 sigmoid(vec4 a) { return 1. / (1. + exp(-a)); }\n"
    "vec4 expm1(vec4 a) {\n"
    "vec4 series = a * (1. + a / 2. * (1. + a / 3. * (1. + a / 4. * (1. + a / 5. * (1. + a / 6. * (1. + a / 7.))))));\n"
    "return mix(exp(a) - 1., series, below(abs(a), .35)); }\n"
    "vec4 hyperbolic(vec4 a) { vec4 e = expm1(-2. * abs(a)); e /= 2. + e; return mix(-e, e, below(a, 0.)); }\n"
    /* log(1 + e) = 2 atanh(e / (2 + e)) */
    "vec4 softplus(vec4 a) { vec4 e = exp(-abs(a)), t = e / (2. + e), s = t * t;\n"
    "return greater(a, vec4(0)) + 2. * t * (1. + s * (1. / 3. + s * (.2 + s * (1. / 7. + s * (1. / 9. + s * (1. / 11. "
    "+ s / 13.)))))); }\n"
    /* Abramowitz and Stegun 7.1.26, for a >= 0 */
    "vec4 erfc(vec4 a) { vec4 t = 1. / (1. + .3275911 * a);\n"
    "return exp(-a * a) * t * (.254829592 + t * (-.284496736 + t * (1.421413741 + t * (-1.453152027 + t * "
    "1.061405429)))); }\n"
    "vec4 erf(vec4 a) { vec4 s = a * a, far = 1. - erfc(abs(a));\n"
    "vec4 near = 1.128379167 * a * (1. - s * (1. / 3. - s * (.1 - s * (1. / 42. - s * (1. / 216. - s / 1320.)))));\n"
    "return mix(mix(far, -far, below(a, 0.)), near, below(s, .25)); }\n"
    "vec4 gelu(vec4 a) { vec4 tail = .5 * erfc(abs(a) * .707106781); return a * mix(1. - tail, tail, below(a, 0.)); "
    "}\n";

static const char OTHERS[] =
    "vec4 logarithm(vec4 a) {\n"
    "return mix(mix(mix(log(a), -INF, equal(a, vec4(0))), NAN, below(a, 0.)), a, not(lessThan(a, INF))); }\n"
    "vec4 power(vec4 a, vec4 b) { vec4 y = exp(b * logarithm(abs(a))), parity = b - 2. * floor(.5 * b);\n"
    "y = mix(mix(y, vec4(1), equal(abs(a), vec4(1))), vec4(1), equal(b, vec4(0)));\n"
    "return mix(y, mix(mix(y, -y, equal(parity, vec4(1))), NAN, notEqual(b, floor(b))), below(a, 0.)); }\n"
    /* sin(a - shift pi), with pi in three parts */
    "vec4 sine(vec4 a, float shift) { vec4 whole = roundEven(a * .318309886 - shift), n = whole + shift;\n"
    "vec4 r = a - n * 3.140625 - n * 9.67502594e-4 - n * 1.50995799e-7, s = r * r;\n"
    "r *= 1. - s / 6. * (1. - s / 20. * (1. - s / 42. * (1. - s / 72. * (1. - s / 110. * (1. - s / 156.)))));\n"
    "return r * (1. - 4. * fract(.5 * whole)); }\n"
    /* It inverts beyond 1, and halves the angle. */
    "vec4 arctangent(vec4 a) { bvec4 is_near = below(abs(a), 1.); vec4 t = mix(1. / abs(a), abs(a), is_near);\n"
    "t /= 1. + sqrt(1. + t * t); vec4 s = t * t;\n"
    "t *= 2. - s * (2. / 3. - s * (.4 - s * (2. / 7. - s * (2. / 9. - s * (2. / 11. - s * (2. / 13. - s / 7.5))))));\n"
    "t = mix(1.570796327 - t, t, is_near); return mix(t, -t, below(a, 0.)); }\n";

static const struct {
    const char *expression, *definitions;
} FORMULAS[DIA_FN_COUNT] = {
    [DIA_FN_ADD] = {"a + b"},
    [DIA_FN_SUB] = {"a - b"},
    [DIA_FN_MUL] = {"a * b"},
    [DIA_FN_DIV] = {"a / b"},
    [DIA_FN_POW] = {"power(a, b)", OTHERS},
    [DIA_FN_MIN] = {"lesser(a, b)"},
    [DIA_FN_MAX] = {"greater(a, b)"},
    [DIA_FN_PRELU] = {"mix(a, a * b, below(a, 0.))"},
    [DIA_FN_CLIP] = {"clipped(a, alpha, beta)"},
    [DIA_FN_LEAKY_RELU] = {"mix(a, a * alpha, below(a, 0.))"},
    [DIA_FN_SELU] = {"beta * mix(a, alpha * expm1(a), below(a, 0.))", EXPONENTIALS},
    [DIA_FN_HARD_SIGMOID] = {"clipped(alpha * a + beta, vec4(0), vec4(1))"},
    [DIA_FN_HARD_SWISH] = {"a * clipped(alpha * a + beta, vec4(0), vec4(1))"},
    [DIA_FN_GELU] = {"gelu(a)", EXPONENTIALS},
    [DIA_FN_GELU_TANH] = {"a * sigmoid(1.595769122 * (a + .044715 * a * a * a))", EXPONENTIALS},
    [DIA_FN_SIGMOID] = {"sigmoid(a)", EXPONENTIALS},
    [DIA_FN_MISH] = {"a * hyperbolic(softplus(a))", EXPONENTIALS},
    [DIA_FN_SOFTPLUS] = {"softplus(a)", EXPONENTIALS},
    [DIA_FN_TANH] = {"hyperbolic(a)", EXPONENTIALS},
    [DIA_FN_NEG] = {"-a"},
    [DIA_FN_ABS] = {"abs(a)"},
    [DIA_FN_SIGN] = {"mix(sign(a), a, isnan(a))"},
    [DIA_FN_SQRT] = {"mix(sqrt(a), NAN, below(a, 0.))"},
    [DIA_FN_RECIPROCAL] = {"1. / a"},
    [DIA_FN_EXP] = {"exp(a)"},
    [DIA_FN_LOG] = {"logarithm(a)", OTHERS},
    [DIA_FN_ERF] = {"erf(a)", EXPONENTIALS},
    [DIA_FN_SIN] = {"sine(a, 0.)", OTHERS},
    [DIA_FN_COS] = {"sine(a, -.5)", OTHERS},
    [DIA_FN_ATAN] = {"arctangent(a)", OTHERS},
    [DIA_FN_FLOOR] = {"floor(a)"},
    [DIA_FN_CEIL] = {"ceil(a)"},
    [DIA_FN_ROUND] = {"roundEven(a)"},
    [DIA_FN_QUANTISE] = {"roundEven(a / alpha) + beta"},
    [DIA_FN_DEQUANTISE] = {"(a - beta) * alpha"},
};

bool dia_gl_has_formula(dia_function function) {
    return FORMULAS[function].expression != NULL;
}

bool dia_gl_formula_has_constants(dia_function function) {
    return strstr(FORMULAS[function].expression, "alpha") != NULL;
}

const char *dia_gl_formula(dia_gl_shader *shader, dia_function function) {
    dia_gl_define(shader, SELECTIONS);
    if (FORMULAS[function].definitions)
        dia_gl_define(shader, FORMULAS[function].definitions);
    return FORMULAS[function].expression;
}
