/* Each narrow product, from its packing to its sums, against plain sums of the values. */

#include "harness.h"

#include <math.h>

/* `lines` rows or columns, each of `runs` runs of `values` values. */
typedef struct operand {
    dia_dtype dtype;
    int64_t lines, runs, values, line_step, value_step;
    void *data;
    uint8_t *zeros; /* for each line */
} operand;

static double value_of(const operand *o, int64_t line, int64_t k) {
    int64_t at = line * o->line_step + k * o->value_step;
    if (o->dtype == DIA_F32)
        return ((float *)o->data)[at];
    return o->dtype == DIA_U8 ? ((uint8_t *)o->data)[at] - o->zeros[line]
                              : ((int8_t *)o->data)[at] - (int8_t)o->zeros[line];
}

/* Half of the operands hold only extremes, on which a sum that saturated or overflowed would show. */
static void fill(operand *o, bool lies_by_lines, bool has_centred_zeros, bool shares_zero) {
    int64_t depth = o->runs * o->values, count = o->lines * depth;
    bool is_extreme = random_int(0, 1);
    o->line_step = lies_by_lines ? depth : 1;
    o->value_step = lies_by_lines ? 1 : o->lines;
    o->data = o->dtype == DIA_F32 ? guarded_floats(count) : guarded_bytes((size_t)count);
    o->zeros = guarded_bytes((size_t)o->lines);
    float size = (float)pow(10, (double)random_int(-3, 3) * 5);
    for (int64_t i = 0; i < count; i++)
        if (o->dtype == DIA_F32)
            ((float *)o->data)[i] = size * (is_extreme ? 1 : ((float *)o->data)[i]);
        else
            ((uint8_t *)o->data)[i] =
                (uint8_t)(is_extreme ? 127 + random_int(0, 1) * 128 + random_int(0, 1) : random_int(0, 255));
    for (int64_t i = 0; i < o->lines; i++)
        o->zeros[i] = has_centred_zeros  ? (o->dtype == DIA_U8) * 128
                      : i && shares_zero ? o->zeros[0]
                                         : (uint8_t)random_int(0, 255);
}

static dia_run_packing run_of(const operand *o, int64_t run, int64_t words, float *to, int64_t to_step) {
    const char *from = (char *)o->data + run * o->values * o->value_step * (o->dtype == DIA_F32 ? 4 : 1);
    return (dia_run_packing){to,        to_step,      words,         from,     o->dtype, o->lines,
                             o->values, o->line_step, o->value_step, o->zeros, 1};
}

/* Each line's values side by side, and then its norm. */
static const double *lines_of(const operand *o) {
    int64_t depth = o->runs * o->values;
    double *lines = guarded_bytes((size_t)(o->lines * (depth + 1)) * sizeof *lines), *next = lines;
    for (int64_t line = 0; line < o->lines; line++) {
        double squares = 0;
        for (int64_t k = 0; k < depth; k++, next++) {
            *next = value_of(o, line, k);
            squares += *next * *next;
        }
        *next++ = sqrt(squares);
    }
    return lines;
}

/* Rounding to 16 bits errs by a share of the product of the norms. */
static void expect_sums(const float *c, const operand *a, const operand *b) {
    const int64_t depth = a->runs * a->values;
    const double *rows = lines_of(a), *columns = lines_of(b);
    for (int64_t i = 0; i < a->lines * b->lines; i++) {
        const double *row = rows + i / b->lines * (depth + 1), *column = columns + i % b->lines * (depth + 1);
        double sum = 0, norms = row[depth] * column[depth];
        for (int64_t k = 0; k < depth; k++)
            sum += row[k] * column[k];
        if (a->dtype == DIA_F32)
            expect_close(c[i] / norms, sum / norms, 5e-4, i);
        else
            expect_close(c[i], (float)sum, 0, i);
    }
}

static void check_product(const dia_kernels *kernels, const dia_product_type *type, int64_t rows, int vectors) {
    bool is_scaled = type == &kernels->narrow->scaled;
    int64_t width = (int64_t)vectors * kernels->lanes, runs = random_int(1, 3);
    int64_t values = rows == 2 ? (int64_t)DIA_LONGEST_RUN * type->values : random_int(1, 40);
    int64_t words = dia_ceil_div(values, type->values) + (rows == 3);
    operand a = {is_scaled ? DIA_F32 : random_int(0, 1) ? DIA_U8 : DIA_I8, rows, runs, values};
    operand b = {is_scaled ? DIA_F32 : random_int(0, 1) ? DIA_U8 : DIA_I8, random_int(1, width), runs, values};
    fill(&a, is_scaled || random_int(0, 3), false, true);
    fill(&b, random_int(0, 1), type == &kernels->narrow->quads, false);
    int largest = kernels->narrow->largest_quad_weight;
    for (int64_t i = 0; type == &kernels->narrow->quads && i < b.lines * runs * values; i++) {
        uint8_t *byte = (uint8_t *)b.data + i;
        int centred = (*byte ^ b.zeros[0] ^ 128) - 128;
        *byte = (uint8_t)(dia_clamp(centred, -largest, largest) + b.zeros[0]);
    }
    int64_t a_run = words + type->a_trailer, b_run = (words + type->b_trailer) * width, a_segments[3], b_segments[3];
    float *packed_a = guarded_bytes((size_t)(rows * runs * a_run) * sizeof(float));
    float *packed_b = guarded_bytes((size_t)(runs * b_run) * sizeof(float)), zero[2];
    for (int64_t run = 0; run < runs; run++) {
        a_segments[run] = run * a_run;
        b_segments[run] = run * b_run;
        dia_run_packing of_a = run_of(&a, run, words, packed_a + run * a_run, runs * a_run),
                        of_b = run_of(&b, run, words, packed_b + run * b_run, width);
        expect(!type->pack_rows(&of_a) && !type->pack_columns(&of_b), "no value is infinite");
    }
    if (!is_scaled)
        type->pack_rows(&(dia_run_packing){zero, 1, 1, a.zeros, a.dtype, 1, type->values, .zeros = a.zeros});
    int64_t *a_rows = guarded_bytes((size_t)rows * sizeof *a_rows),
            *c_rows = guarded_bytes((size_t)rows * sizeof *c_rows);
    for (int64_t r = 0; r < rows; r++) {
        a_rows[r] = r * runs * a_run;
        c_rows[r] = r * b.lines;
    }
    int64_t first = random_int(0, runs);
    dia_product p = {rows,
                     b.lines,
                     first,
                     words,
                     vectors,
                     false,
                     packed_a,
                     packed_b,
                     guarded_floats(rows * b.lines),
                     a_rows,
                     c_rows,
                     a_segments,
                     b_segments,
                     1,
                     width,
                     .keeps_integers = true,
                     .a_zero = zero};
    bool is_continued = first || rows % 3;
    if (is_continued)
        type->multiply(&p);
    p.accumulates = is_continued;
    p.keeps_integers = false;
    p.segments = runs - first;
    p.a_segments += first;
    p.b_segments += first;
    type->multiply(&p);
    expect_sums(p.c, &a, &b);
}

static void time_product(const dia_kernels *kernels, const dia_product_type *type) {
    enum { ROWS = 48, WORDS = 128, STEP = 144 };
    begin_case("%s, %d rows, %d words", type->name, ROWS, WORDS);
    int64_t width = (int64_t)type->widest * kernels->lanes, zero = 0, a_rows[ROWS], c_rows[ROWS];
    for (int64_t r = 0; r < ROWS; r++) {
        a_rows[r] = r * STEP;
        c_rows[r] = r * width;
    }
    dia_product p = {ROWS,
                     width,
                     1,
                     WORDS,
                     type->widest,
                     false,
                     guarded_floats((int64_t)ROWS * STEP),
                     guarded_floats(STEP * width),
                     guarded_floats(ROWS * width),
                     a_rows,
                     c_rows,
                     &zero,
                     &zero,
                     1,
                     width,
                     .a_zero = guarded_floats(1)};
    TIME(2L * ROWS * WORDS * type->values * width, "flop", type->multiply(&p));
}

KERNEL_CHECK(narrow_products) {
    const dia_product_type *types[] = {&kernels->narrow->pairs, &kernels->narrow->quads, &kernels->narrow->scaled};
    for (int t = 0; t < DIA_COUNT_OF(types); t++) {
        for (int vectors = 1; types[t]->values && vectors <= types[t]->widest; vectors++)
            for (int64_t rows = 1; rows <= 19; rows++) {
                begin_case("%s, %d rows, %d vectors", types[t]->name, (int)rows, vectors);
                check_product(kernels, types[t], rows, vectors);
            }
        if (is_timing() && types[t]->values)
            time_product(kernels, types[t]);
    }
}
