#include "differences.h"
#include "ops/tiled_attention.h"

#include <float.h>
#include <math.h>
#include <string.h>

static void check_product(const dia_kernels *kernels, dia_strip_product p, bool has_gains) {
    begin_case("%d rows by %d vectors, depth %d, gains %d", (int)p.rows, p.vectors, (int)p.depth, has_gains);
    int64_t width = (int64_t)p.vectors * kernels->lanes, rows = dia_round_up(p.rows, DIA_STRIP_TILE_ROWS);
    p.row_step = has_gains ? 1 : p.depth;
    p.step = has_gains ? rows : 1;
    p.a = guarded_floats(rows * p.depth);
    p.b = guarded_floats(p.depth * width);
    p.gains = has_gains ? guarded_floats(width) : NULL;
    const float *before = guarded_floats(rows * width);
    p.c = memcpy(guarded_floats(rows * width), before, (size_t)(rows * width) * sizeof(float));
    kernels->multiply_strip(&p);
    for (int64_t i = 0; i < rows * width; i++) {
        double sum = p.gains ? (double)before[i] * p.gains[i % width] : 0;
        for (int64_t k = 0; k < p.depth; k++)
            sum += (double)p.a[i / width * p.row_step + k * p.step] * p.b[k * width + i % width];
        expect_close(p.c[i], sum, 2e-6, i);
    }
}

KERNEL_CHECK(multiply_strip) {
    for (int vectors = 1; vectors <= dia_widest_strip(kernels->registers); vectors++)
        for (int depth = 0; depth < 6; depth++)
            check_product(kernels, (dia_strip_product){.rows = 1 + 2 * depth, depth, .vectors = vectors},
                          depth % 3 < 2);
}

/* The first columns are hidden, start hidden, and have a NaN and an infinity. */
static void check_weights(const dia_kernels *kernels, int vectors, int keys, bool is_binary) {
    begin_case("twice %d keys by %d vectors, binary %d", keys, vectors, is_binary);
    int64_t width = (int64_t)vectors * kernels->lanes, half = keys * width;
    float *scores = guarded_floats(2 * half), *weights = guarded_floats(2 * half);
    for (int64_t i = 0; i < 2 * half; i++)
        scores[i] = i % width < 1 + (i < half) ? -INFINITY : 8 * scores[i];
    scores[2] = NAN;
    scores[half + 3] = INFINITY;
    memcpy(weights, scores, 2 * (size_t)half * sizeof *scores);
    dia_running_softmax s = {guarded_floats(width), guarded_floats(width), guarded_floats(width), is_binary};
    for (int64_t j = 0; j < width; j++)
        s.peaks[j] = -FLT_MAX, s.totals[j] = 0;
    kernels->weigh_strip(&s, weights, keys, vectors);
    kernels->weigh_strip(&s, weights + half, keys, vectors);
    double unit = is_binary ? M_LN2 : 1;
    for (int64_t j = 0; j < width; j++) {
        double total = 0;
        for (int64_t i = j; i < 2 * half; i += width)
            total += exp(unit * scores[i]);
        expect(j == 2 || j == 3 ? isnan(s.totals[j]) : (s.totals[j] == 0) == !j, "column %d sums wrongly", (int)j);
        for (int64_t i = j; isfinite(total) && i < 2 * half; i += width)
            expect_close(weights[i] * (i < half ? s.gains[j] : 1) / s.totals[j], exp(unit * scores[i]) / total, 5e-7,
                         i);
    }
}

KERNEL_CHECK(weigh_strip) {
    for (int keys = 1; keys < 10; keys++)
        check_weights(kernels, 1 + keys % dia_widest_strip(kernels->registers), keys, keys > 4);
}

KERNEL_CHECK(reweigh_strip) {
    for (int keys = 1; keys < 7; keys++) {
        int vectors = 1 + keys % dia_widest_strip(kernels->registers), width = vectors * kernels->lanes;
        begin_case("%d keys by %d vectors", keys, vectors);
        int64_t count = (int64_t)keys * width;
        float *scores = guarded_floats(count), *before = guarded_floats(count);
        scores[1] = -INFINITY;
        float *weights = memcpy(guarded_floats(count), scores, (size_t)count * sizeof(float));
        float *gradients = memcpy(guarded_floats(count), before, (size_t)count * sizeof(float));
        dia_running_softmax s = {guarded_floats(width), guarded_floats(width), NULL, keys > 3};
        for (int j = 0; j < width; j++)
            s.peaks[j] += 2;
        kernels->reweigh_strip(&s, weights, gradients, keys, vectors);
        for (int64_t i = 0; i < count; i++) {
            double weight = exp((s.is_binary ? M_LN2 : 1) * (scores[i] - s.peaks[i % width]));
            expect_close(weights[i], weight, 5e-7, i);
            expect_close(gradients[i], weight * (before[i] - s.totals[i % width]), 1e-6, i);
        }
    }
}

KERNEL_CHECK(overlay) {
    begin_case("two vectors");
    int count = 2 * kernels->lanes;
    float *to = guarded_floats(count), *from = guarded_floats(count);
    for (int i = 0; i < count; i++) {
        to[i] = i % 2 ? NAN : 1;
        from[i] = i % 3 ? -INFINITY : NAN;
    }
    kernels->overlay(to, from, count);
    for (int i = 0; i < count; i++)
        expect_close(to[i], i % 3 ? -INFINITY : i % 2 ? NAN : 1, 0, i);
}

/* Head sizes that fill no tile, several blocks of keys, and tasks that end within a head. */
OPERATOR_CHECK(tiled_attention) {
    static const int64_t SIZES[][4] = {{4, 2, 1, 1}, {67, 9, 15, 6}, {5, 401, 3, 5}}; /* queries, keys, size, outputs */
    for (int i = 0; i < DIA_COUNT_OF(SIZES); i++) {
        const int64_t *n = SIZES[i];
        dia_graph *g = begin_graph("%d queries and %d keys", (int)n[0], (int)n[1]);
        dia_value *query = random_input(g, DIA_F32, SHAPE(1, 3, n[0], n[2]));
        dia_value *key = random_input(g, DIA_F32, SHAPE(1, 3, n[2], n[1]));
        dia_value *value = random_input(g, DIA_F32, SHAPE(1, 1, n[1], n[3]));
        dia_value *scores = NODE(g, matmul, NULL, query, key);
        if (i == 1)
            scores = NODE(g, add, NULL, scores, random_input(g, DIA_F32, SHAPE(3, n[0], n[1])));
        dia_graph_output(g, NODE(g, matmul, NULL, NODE(g, softmax, NULL, scores), value));
        CHECK_GRAPH(g, .tolerance = 2e-6, .op = tests_gl() ? NULL : "Attention");
    }
}

typedef struct gradient_case {
    const char *name;
    int64_t query[3], key[3], outputs; /* heads, length and size */
    int64_t first, last;               /* the reach, unless both are zero */
    int edit_count;
    int64_t edits[3], terms[3][3];
} gradient_case;

static dia_value *term_of(dia_graph *g, dia_dtype dtype, int64_t edit, const int64_t *shape) {
    if (edit == DIA_FN_TANH)
        return NULL;
    dia_value *term = (edit == DIA_EDIT_OVERLAY ? random_constant : random_input)(g, dtype, 3, shape);
    const dia_tensor *elements = elements_of(g, term);
    for (int64_t i = 0; i < dia_tensor_count(elements); i++)
        if (edit == DIA_FN_DIV)
            dia_set_real(elements, i, dia_get_real(elements, i) + 2);
        else if (edit == DIA_EDIT_OVERLAY) /* the first query sees nothing */
            dia_set_real(elements, i, i < shape[2] || i % 3 == 0 ? -INFINITY : i % 5 ? NAN : 1);
    return term;
}

OPERATOR_CHECK(attention_gradient) {
    static const gradient_case CASES[] = {
        {"the smallest", {1, 4, 1}, {1, 2, 1}, 1},
        {"several panels", {2, 5, 29}, {2, 6, 29}, 70},
        {"shared queries", {1, 9, 3}, {18, 5, 3}, 2},
        {"shared keys, and a bias", {19, 5, 2}, {1, 7, 2}, 3, 0, 0, 1, {DIA_FN_SUB}, {{1, 5, 7}}},
        {"a window over several blocks", {1, 131, 1}, {1, 101, 1}, 2, -21, 2},
        {"a cap", {2, 6, 3}, {2, 5, 3}, 2, 0, 0, 3, {DIA_FN_DIV, DIA_FN_TANH, DIA_FN_MUL}, {{1, 1, 1}, {0}, {2, 6, 1}}},
        {"bounds", {2, 6, 3}, {2, 5, 3}, 2, 0, 0, 2, {DIA_FN_MAX, DIA_FN_MIN}, {{1, 1, 5}, {2, 6, 5}}},
        {"a mask", {2, 6, 3}, {2, 7, 3}, 2, 0, 0, 2, {DIA_FN_ADD, DIA_EDIT_OVERLAY}, {{2, 1, 7}, {1, 6, 7}}},
    };
    for (int i = 0; i < 2 * DIA_COUNT_OF(CASES); i++) {
        const gradient_case *c = &CASES[i / 2];
        dia_dtype dtype = i % 2 ? DIA_F32 : DIA_F64;
        dia_graph *g = begin_graph("%s, %s", c->name, dia_dtype_name(dtype));
        dia_attention_form form = dia_plain_attention(0.7);
        form.guard = DIA_GUARD_HIDDEN;
        form.first = c->last ? c->first : form.first;
        form.last = c->last ? c->last : form.last;
        dia_value *inputs[DIA_ATTENTION_INPUTS] = {random_input(g, dtype, 3, c->query)};
        inputs[DIA_ATTENTION_KEY] = random_input(g, dtype, SHAPE(c->key[0], c->key[2], c->key[1]));
        inputs[DIA_ATTENTION_VALUE] = random_input(g, dtype, SHAPE(c->key[0], c->key[1], c->outputs));
        for (int k = 0; k < c->edit_count; k++)
            inputs[DIA_ATTENTION_TERMS + k] =
                term_of(g, dtype, form.edits[form.edit_count++] = c->edits[k], c->terms[k]);
        dia_graph_output(g, dia_emit_tiled_attention(g, "attention", &form, inputs));
        check_gradients(g, dtype, &(expectation){1e-5, .kernel = "recomputed scores"});
    }
}
