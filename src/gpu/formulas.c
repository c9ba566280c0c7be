/* WGSL lets min(), max(), exp() and comparisons ignore NaN, and leaves sqrt(), log() and pow() of much else open. Its
 * sin() and atan() may be good to only three digits. So these select and sum series for themselves. */

#include "gpu/shader.h"

#include <string.h>

/* A constant expression may not be infinite, and `u` is never one. */
static const char SELECTIONS[] =
    "fn infinity() -> vec4f { return vec4f(bitcast<f32>(0x7f800000 | (u[0].x >> 31))); }\n"
    "fn nan() -> vec4f { return vec4f(bitcast<f32>(0x7fc00000 | (u[0].x >> 31))); }\n"
    "fn is_nan(a: vec4f) -> vec4<bool> { return (bitcast<vec4i>(a) & vec4i(0x7fffffff)) > vec4i(0x7f800000); }\n"
    "fn exponential(a: vec4f) -> vec4f { return select(exp(a), a, is_nan(a)); }\n"
    "fn exponential2(a: vec4f) -> vec4f { return select(exp2(a), a, is_nan(a)); }\n"
    "fn below(a: vec4f, limit: f32) -> vec4<bool> { return a < vec4f(limit); }\n"
    "fn lesser(a: vec4f, b: vec4f) -> vec4f { return select(select(min(a, b), b, is_nan(b)), a, is_nan(a)); }\n"
    "fn greater(a: vec4f, b: vec4f) -> vec4f { return select(select(max(a, b), b, is_nan(b)), a, is_nan(a)); }\n"
    "fn clipped(a: vec4f, low: f32, high: f32) -> vec4f { return select(min(max(a, vec4f(low)), vec4f(high)), a, "
    "is_nan(a)); }\n";

static const char EXPONENTIALS[] =
    "fn sigmoid(a: vec4f) -> vec4f { return 1. / (1. + exponential(-a)); }\n"
    "fn expm1(a: vec4f) -> vec4f {\n"
    "let series = a * (1. + a / 2. * (1. + a / 3. * (1. + a / 4. * (1. + a / 5. * (1. + a / 6. * (1. + a / 7.))))));\n"
    "return select(exponential(a) - 1., series, below(abs(a), .35)); }\n"
    "fn hyperbolic(a: vec4f) -> vec4f { var e = expm1(-2. * abs(a)); e /= 2. + e; return select(-e, e, below(a, 0.)); "
    "}\n"
    /* log(1 + e) = 2 atanh(e / (2 + e)) */
    "fn softplus(a: vec4f) -> vec4f { let e = exponential(-abs(a)); let t = e / (2. + e); let s = t * t;\n"
    "return greater(a, vec4f()) + 2. * t * (1. + s * (1. / 3. + s * (.2 + s * (1. / 7. + s * (1. / 9. + s * (1. / 11. "
    "+ s / 13.)))))); }\n"
    /* Abramowitz and Stegun 7.1.26, for a >= 0 */
    "fn erfc(a: vec4f) -> vec4f { let t = 1. / (1. + .3275911 * a);\n"
    "return exponential(-a * a) * t * (.254829592 + t * (-.284496736 + t * (1.421413741 + t * (-1.453152027 + t * "
    "1.061405429)))); }\n"
    "fn erf(a: vec4f) -> vec4f { let s = a * a; let far = 1. - erfc(abs(a));\n"
    "let near = 1.128379167 * a * (1. - s * (1. / 3. - s * (.1 - s * (1. / 42. - s * (1. / 216. - s / 1320.)))));\n"
    "return select(select(far, -far, below(a, 0.)), near, below(s, .25)); }\n"
    "fn normal(a: vec4f) -> vec4f { let tail = .5 * erfc(abs(a) * .707106781); return select(1. - tail, tail, below(a, "
    "0.)); }\n";

/* The smooth gates are flat long before 100, and infinity would give NaN. */
static const char SLOPES[] =
    "fn gelu_slope(b: vec4f) -> vec4f { let x = clipped(b, -100., 100.); return normal(x) + .39894228 * x * "
    "exponential(-.5 * "
    "x * x); }\n"
    "fn gated_slope(b: vec4f, scale: f32, cube: f32) -> vec4f { let x = clipped(b, -100., 100.); let z = scale * (x + "
    "cube * x * x * x);\n"
    "return sigmoid(z) * (1. + x * sigmoid(-z) * scale * (1. + 3. * cube * x * x)); }\n"
    "fn mish_slope(b: vec4f) -> vec4f { let x = clipped(b, -100., 100.); let s = softplus(x); let e = exponential(-2. "
    "* s);\n"
    "return hyperbolic(s) + x * sigmoid(x) * 4. * e / ((1. + e) * (1. + e)); }\n"
    "fn hard_swish_slope(b: vec4f, alpha: f32, beta: f32) -> vec4f { let gate = alpha * b + beta;\n"
    "return select(select(gate + alpha * b, vec4f(1.), gate >= vec4f(1.)), vec4f(), gate <= vec4f()); }\n";

static const char OTHERS[] =
    "fn square_root(a: vec4f) -> vec4f { return select(sqrt(a), nan(), below(a, 0.)); }\n"
    /* log(1 + a) = 2 atanh(a / (2 + a)), for a from sqrt(1/2) - 1 to sqrt(2) - 1 */
    "fn log_series(a: vec4f) -> vec4f { let t = a / (2. + a); let s = t * t;\n"
    "return t * (2. + s * (2. / 3. + s * (.4 + s * (2. / 7. + s / 4.5)))); }\n"
    "fn logarithm(a: vec4f) -> vec4f { let e = (bitcast<vec4i>(a) - 0x3f3504f3) >> vec4u(23);\n"
    "let y = .693147181 * vec4f(e) + log_series(bitcast<vec4f>(bitcast<vec4i>(a) - (e << vec4u(23))) - 1.);\n"
    "return select(select(select(y, -infinity(), below(a, 0x1p-126f)), nan(), below(a, 0.)), a, is_nan(a) | (a == "
    "infinity())); }\n"
    "fn log1p(a: vec4f) -> vec4f { return select(logarithm(1. + a), log_series(a), below(abs(a), .3)); }\n"
    "fn power(a: vec4f, b: vec4f) -> vec4f { let size = abs(a); var y = exponential(b * logarithm(size));\n"
    "y = select(select(y, size * size * size, b == vec4f(3.)), size * size, b == vec4f(2.));\n"
    "y = select(select(y, size, b == vec4f(1.)), vec4f(1.), (size == vec4f(1.)) | (b == vec4f()));\n"
    "y = select(y, -y, (fract(.5 * abs(b)) == vec4f(.5)) & (bitcast<vec4i>(a) < vec4i()));\n"
    "return select(y, nan(), below(a, 0.) & (size < infinity()) & ((b != floor(b)) | is_nan(b))); }\n"
    /* An angle of 2^13 or more, less whole turns: its mantissa times 64 of the bits of 1 / (2 pi). */
    "fn within_turn(a: f32) -> f32 { let bits = bitcast<u32>(a); let e = (bits >> 23) & 255u;\n"
    "if (e < 140u || e == 255u) { return a; }\n"
    "var words = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);\n"
    "let i = (e - 118u) >> 5; let n = vec2u((e - 118u) & 31u); let m = (bits & 0x7fffffu) | 0x800000u;\n"
    "let w = (vec2u(words[i], words[i + 1]) << n) | ((vec2u(words[i + 1], words[i + 2]) >> vec2u(1)) >> (31u - n));\n"
    "return sign(a) * 1.46291808e-9 * f32(i32(m * w.x + u32(f32(m) * f32(w.y) * 0x1p-32f))); }\n"
    /* sin(a - shift pi), with pi in three parts */
    "fn sine(angle: vec4f, shift: f32) -> vec4f { var a = angle;\n"
    "for (var k = 0; k < 4 && !all(below(abs(a), 8192.)); k++) { a[k] = within_turn(a[k]); }\n"
    "let whole = round(a * .318309886 - shift); let n = whole + shift;\n"
    "var r = a - n * 3.140625 - n * 9.67502594e-4 - n * 1.50995799e-7; let s = r * r;\n"
    "r *= 1. - s / 6. * (1. - s / 20. * (1. - s / 42. * (1. - s / 72. * (1. - s / 110. * (1. - s / 156.)))));\n"
    "return r * (1. - 4. * fract(.5 * whole)); }\n"
    /* It inverts beyond 1, and halves the angle. */
    "fn arctangent(a: vec4f) -> vec4f { let is_near = below(abs(a), 1.); var t = select(1. / abs(a), abs(a), "
    "is_near);\n"
    "t /= 1. + sqrt(1. + t * t); let s = t * t;\n"
    "t *= 2. - s * (2. / 3. - s * (.4 - s * (2. / 7. - s * (2. / 9. - s * (2. / 11. - s * (2. / 13. - s / 7.5))))));\n"
    "t = select(1.570796327 - t, t, is_near); return select(t, -t, below(a, 0.)); }\n";

/* Of the vectors a and b, and the scalars alpha and beta. */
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
    [DIA_FN_PRELU] = {"select(a, a * b, below(a, 0.))"},
    [DIA_FN_CLIP_GRADIENT] = {"select(a, vec4f(), (b <= vec4f(alpha)) | (b >= vec4f(beta)))"},
    [DIA_FN_LEAKY_RELU_GRADIENT] = {"select(alpha * a, a, b > vec4f())"},
    [DIA_FN_SELU_GRADIENT] = {"a * select(b + alpha * beta, vec4f(beta), b > vec4f())"},
    [DIA_FN_SIGMOID_GRADIENT] = {"a * (b * (1. - b))"},
    [DIA_FN_TANH_GRADIENT] = {"a * ((1. - b) * (1. + b))"},
    [DIA_FN_HARD_SWISH_GRADIENT] = {"a * hard_swish_slope(b, alpha, beta)", SLOPES},
    [DIA_FN_GELU_GRADIENT] = {"a * gelu_slope(b)", SLOPES},
    [DIA_FN_GELU_TANH_GRADIENT] = {"a * gated_slope(b, 1.595769122, .044715)", SLOPES},
    [DIA_FN_MISH_GRADIENT] = {"a * mish_slope(b)", SLOPES},
    [DIA_FN_SILU_GRADIENT] = {"a * gated_slope(b, 1., 0.)", SLOPES},
    [DIA_FN_CLIP] = {"clipped(a, alpha, beta)"},
    [DIA_FN_LEAKY_RELU] = {"select(a, a * alpha, below(a, 0.))"},
    [DIA_FN_SELU] = {"beta * select(a, alpha * expm1(a), below(a, 0.))", EXPONENTIALS},
    [DIA_FN_HARD_SIGMOID] = {"clipped(alpha * a + beta, 0., 1.)"},
    [DIA_FN_HARD_SWISH] = {"a * clipped(alpha * a + beta, 0., 1.)"},
    [DIA_FN_GELU] = {"a * normal(a)", EXPONENTIALS},
    [DIA_FN_GELU_TANH] = {"a * sigmoid(1.595769122 * (a + .044715 * a * a * a))", EXPONENTIALS},
    [DIA_FN_SIGMOID] = {"sigmoid(a)", EXPONENTIALS},
    [DIA_FN_MISH] = {"a * hyperbolic(softplus(a))", EXPONENTIALS},
    [DIA_FN_SOFTPLUS] = {"softplus(a)", EXPONENTIALS},
    [DIA_FN_TANH] = {"hyperbolic(a)", EXPONENTIALS},
    [DIA_FN_NEG] = {"-a"},
    [DIA_FN_ABS] = {"abs(a)"},
    [DIA_FN_SIGN] = {"select(sign(a), a, is_nan(a))"},
    [DIA_FN_SQRT] = {"square_root(a)", OTHERS},
    [DIA_FN_RECIPROCAL] = {"1. / a"},
    [DIA_FN_EXP] = {"exponential(a)"},
    [DIA_FN_LOG] = {"logarithm(a)", OTHERS},
    [DIA_FN_ERF] = {"erf(a)", EXPONENTIALS},
    [DIA_FN_SIN] = {"sine(a, 0.)", OTHERS},
    [DIA_FN_COS] = {"sine(a, -.5)", OTHERS},
    [DIA_FN_ATAN] = {"arctangent(a)", OTHERS},
    [DIA_FN_FLOOR] = {"floor(a)"},
    [DIA_FN_CEIL] = {"ceil(a)"},
    [DIA_FN_ROUND] = {"round(a)"},
    [DIA_FN_QUANTISE] = {"round(a / alpha) + beta"},
    [DIA_FN_DEQUANTISE] = {"(a - beta) * alpha"},
};

void dia_shader_define_selections(dia_shader *shader) {
    dia_shader_define(shader, SELECTIONS);
}

void dia_shader_define_functions(dia_shader *shader) {
    dia_shader_define(shader, SELECTIONS);
    dia_shader_define(shader, EXPONENTIALS);
    dia_shader_define(shader, OTHERS);
}

bool dia_shader_takes_chain(const dia_cpu_view *to, const dia_chain *chain, const dia_cpu_view *operands) {
    bool takes = to->tensor.dtype == DIA_F32;
    for (int i = 0; i < chain->operand_count; i++)
        takes &= !operands[i].buffer || operands[i].tensor.dtype == DIA_F32;
    return takes;
}

void dia_shader_chain(dia_shader *shader, const char *name, const dia_chain *chain) {
    for (int i = 0; i < chain->link_count; i++) {
        const char *definitions = FORMULAS[chain->links[i].function].definitions;
        dia_shader_define_selections(shader);
        if (definitions == SLOPES)
            dia_shader_define(shader, EXPONENTIALS);
        if (definitions)
            dia_shader_define(shader, definitions);
    }
    dia_shader_declare(shader, "fn %s(", name);
    for (int i = 0; i < chain->operand_count; i++)
        dia_shader_declare(shader, "v%d: vec4f, ", i);
    dia_shader_declare(shader, ") -> vec4f {\n");
    for (int i = 0; i < chain->link_count; i++) {
        const dia_link *link = &chain->links[i];
        const char *expression = FORMULAS[link->function].expression;
        dia_shader_declare(shader, "var v%d: vec4f; { let a = v%d; let b = v%d; ", DIA_LINK_SLOT(i), link->a, link->b);
        if (strstr(expression, "alpha"))
            dia_shader_declare(shader, "let alpha = %s; ", dia_shader_real(shader, link->alpha));
        if (strstr(expression, "beta"))
            dia_shader_declare(shader, "let beta = %s; ", dia_shader_real(shader, link->beta));
        dia_shader_declare(shader, "v%d = %s; }\n", DIA_LINK_SLOT(i), expression);
    }
    dia_shader_declare(shader, "return v%d; }\n", chain->link_count ? DIA_LINK_SLOT(chain->link_count - 1) : 0);
}
