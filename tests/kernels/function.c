#include "harness.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct function_case {
    const char *name;
    dia_link link;
    double ulps; /* 0 for a result that is rounded once, whose zeros have the right sign too */
    /* How far the argument may be off as well, where the formula itself magnifies its rounding. */
    double argument_ulps;
} function_case;

#define FUNCTION(name, ...)                                                                                            \
#name, {                                                                                                           \
        DIA_FN_##name, 0, 0, __VA_ARGS__                                                                               \
    }

/* clang-format off */
static const function_case CASES[] = {
    {FUNCTION(ADD)}, {FUNCTION(SUB)}, {FUNCTION(MUL)}, {FUNCTION(DIV)}, {FUNCTION(POW), 3},
    {FUNCTION(MIN), 0.1}, {FUNCTION(MAX), 0.1}, {FUNCTION(PRELU)},
    {FUNCTION(CLIP_GRADIENT, 0, INFINITY)}, {FUNCTION(CLIP_GRADIENT, -1, 6)}, {FUNCTION(LEAKY_RELU_GRADIENT, 0.2F)},
    {FUNCTION(SELU_GRADIENT, 1.5F, 1.25F), 2}, {FUNCTION(SIGMOID_GRADIENT), 2}, {FUNCTION(TANH_GRADIENT), 2},
    {FUNCTION(HARD_SWISH_GRADIENT, 0.25, 0.5), 2}, {FUNCTION(GELU_GRADIENT), 2}, {FUNCTION(GELU_TANH_GRADIENT), 4},
    {FUNCTION(MISH_GRADIENT), 4}, {FUNCTION(SILU_GRADIENT), 4},
    {FUNCTION(CLIP, 0, INFINITY), 0.1}, {FUNCTION(CLIP, -1, 6), 0.1}, {FUNCTION(CLIP, 2, 1), 0.1},
    {FUNCTION(LEAKY_RELU, 0.2F)}, {FUNCTION(SELU, 1.67F, 1.05F), 4},
    {FUNCTION(HARD_SIGMOID, 0.2F, 0.5), 1, 1}, {FUNCTION(HARD_SWISH, 1.0 / 6, 0.5), 2, 2},
    {FUNCTION(GELU), 8}, {FUNCTION(GELU_TANH), 4, 2}, {FUNCTION(SIGMOID), 3}, {FUNCTION(MISH), 5},
    {FUNCTION(SOFTPLUS), 3}, {FUNCTION(TANH), 3}, {FUNCTION(NEG)}, {FUNCTION(ABS)}, {FUNCTION(SIGN)},
    {FUNCTION(SQRT)}, {FUNCTION(RECIPROCAL)}, {FUNCTION(EXP), 2}, {FUNCTION(LOG), 2}, {FUNCTION(ERF), 2},
    {FUNCTION(SIN), 3}, {FUNCTION(COS), 3}, {FUNCTION(ATAN), 3}, {FUNCTION(FLOOR)}, {FUNCTION(CEIL)}, {FUNCTION(ROUND)},
    {FUNCTION(QUANTISE, 1, 3), 0.1}, {FUNCTION(QUANTISE, 1.37F, -128), 0.1}, {FUNCTION(DEQUANTISE, 0.37F, 5), 1},
};

static const float EDGES[] = {
    0, 1e-40F, FLT_MIN, 1e-30F, 1e-7F, 0.49999997F, 0.5F, 0.99999994F, 1, 1.0000001F, 1.5F, 2, 2.5F, 3, 4, 5, 13, 20, 87,
    88.7F, 88.8F, 104, 6400, 6401, 8388607.5F, 8388609, 1e7F, 16777216, 1e20F, FLT_MAX, INFINITY, NAN,
};
/* clang-format on */

/* Where exp underflows, a hundred times its result counts as zero. */
static const double NEGLIGIBLE = 2e-36;

static bool is_gradient(const function_case *c) {
    return c->link.function >= DIA_FN_FIRST_GRADIENT && dia_is_binary(c->link.function);
}

/* A gradient's `a` is only a factor, and the results of Sigmoid and Tanh are within 1. */
static void confine(const function_case *c, float *a, float *b) {
    bool is_bounded = c->link.function == DIA_FN_SIGMOID_GRADIENT || c->link.function == DIA_FN_TANH_GRADIENT;
    if (is_gradient(c) && c->ulps > 0 && fabsf(*a) > 1e6F)
        *a = copysignf(1e6F, *a);
    if (is_bounded && fabsf(*b) > 1)
        *b = 1 / *b;
}

/* A derivative crosses zero, so its error is measured against a slope of 1. */
static double tolerance_at(const function_case *c, float a, double expected) {
    const dia_link *link = &c->link;
    double moved = 0;
    for (int side = -1; side <= 1 && c->argument_ulps > 0; side += 2) {
        double nearby = a * (1 + side * c->argument_ulps * FLT_EPSILON);
        moved = fmax(moved, fabs(dia_evaluate(link->function, nearby, 0, link->alpha, link->beta) - expected));
    }
    return c->ulps * FLT_EPSILON * fmax(fabs(expected), is_gradient(c) ? fabsf(a) : 0) + moved +
           (c->ulps >= 1 && fabs(expected) < NEGLIGIBLE ? NEGLIGIBLE : 0);
}

static void check_values(const dia_kernels *kernels, const function_case *c, float *a, float *b, int count) {
    for (int i = 0; i < count; i++)
        confine(c, &a[i], &b[i]);
    const dia_link *link = &c->link;
    float *out = guarded_bytes((size_t)count * sizeof *out);
    kernels->function(link, out, a, b, count);
    for (int i = 0; i < count; i++) {
        double expected = (float)dia_evaluate(link->function, a[i], b[i], link->alpha, link->beta);
        bool is_close = fabs(out[i] - expected) <= tolerance_at(c, a[i], expected) && isfinite(expected);
        bool is_same = out[i] == expected && (c->ulps > 0 || !signbit(out[i]) == !signbit(expected));
        expect(isnan(expected) ? isnan(out[i]) : is_same || (c->ulps > 0 && is_close),
               "of %.9g and %.9g is %.9g, expected %.9g", a[i], b[i], out[i], expected);
        float alone = a[i];
        kernels->function(link, &alone, &alone, &b[i], 1);
        expect(isnan(alone) ? isnan(out[i]) : alone == out[i], "of %.9g and %.9g is %.9g alone, but %.9g among others",
               a[i], b[i], alone, out[i]);
    }
}

static float edge(int index) {
    return index % 2 ? -EDGES[index / 2] : EDGES[index / 2];
}

static void check_edges(const dia_kernels *kernels, const function_case *c, const char *denormals) {
    begin_case("%s at the edges, denormals %s", c->name, denormals);
    int edges = 2 * DIA_COUNT_OF(EDGES), count = dia_is_binary(c->link.function) ? edges * edges : edges;
    float *a = guarded_floats(count), *b = guarded_floats(count);
    for (int i = 0; i < count; i++) {
        a[i] = edge(i % edges);
        b[i] = edge(i / edges);
    }
    check_values(kernels, c, a, b, count);
}

static float random_argument(void) {
    switch (random_int(0, 5)) {
    case 0: return (float)random_real(-100, 100);
    case 1: return (float)(exp2(random_real(-126, 127)) * (random_int(0, 1) ? 1 : -1));
    case 2: return (float)(M_PI_2 * floor(exp2(random_real(0, 25))));
    case 3: return 0.5F * (float)random_int(-12, 12);
    case 4: return (float)random_real(-14, 14);
    default: return (float)random_real(-2, 2);
    }
}

static void check_random(const dia_kernels *kernels, const function_case *c, int count) {
    begin_case("%s of %d", c->name, count);
    float *a = guarded_floats(count), *b = guarded_floats(count);
    for (int i = 0; i < count; i++) {
        a[i] = random_argument();
        b[i] = random_argument();
    }
    check_values(kernels, c, a, b, count);
}

static void time_function(const dia_kernels *kernels, const function_case *c, float b_value) {
    enum { COUNT = 2048 };
    begin_case(dia_is_binary(c->link.function) ? "%s with %g" : "%s", c->name, b_value);
    float *a = guarded_floats(COUNT), *b = guarded_floats(COUNT), *out = guarded_floats(COUNT);
    for (int i = 0; i < COUNT; i++)
        b[i] = b_value;
    TIME(COUNT, "element", kernels->function(&c->link, out, a, b, COUNT));
}

KERNEL_CHECK(function) {
    uint64_t seen = 0;
    for (const function_case *c = CASES; c < CASES + DIA_COUNT_OF(CASES); c++) {
        seen |= UINT64_C(1) << c->link.function;
        check_edges(kernels, c, "flushed");
        dia_float_mode_set(ordinary_float_mode);
        check_edges(kernels, c, "kept");
        dia_float_mode_set(DIA_FLOAT_MODE_FLUSH);
        for (int count = 0; count <= 2 * kernels->lanes + 1; count += count < kernels->lanes ? 3 : kernels->lanes / 2)
            check_random(kernels, c, count);
        check_random(kernels, c, 3000);
        if (is_timing())
            time_function(kernels, c, 1.7F);
        for (int i = 0; is_timing() && c->link.function == DIA_FN_POW && i < 3; i++)
            time_function(kernels, c, (float[]){2, 3, 0.5F}[i]);
    }
    expect(seen + 1 == UINT64_C(1) << DIA_FN_COUNT, "some function has no case");
}
