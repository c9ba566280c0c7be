/* The twins of the products of Winograd's points, and of their rounding to 16 bits. */

#include "harness.h"

#include <math.h>
#include <string.h>

enum { POINTS = DIA_TILE_POINTS, BLOCK = DIA_BLOCK_WORDS };

static int64_t half_of(const float *word, int half) {
    int16_t halves[2];
    memcpy(halves, word, sizeof halves);
    return halves[half];
}

/* Scaled words are small enough for a run's sum to fit. Integers may wrap. */
static float *random_words(int64_t count, dia_point_format format) {
    float *words = guarded_floats(count), size = format == DIA_SCALED_POINTS ? 5000 : 32767;
    for (int64_t i = 0; format != DIA_FLOAT_POINTS && i < count; i++)
        memcpy(words + i, (int16_t[]){(int16_t)(words[i] * size), (int16_t)(words[i] * words[i] * -size)},
               sizeof *words);
    return words;
}

/* `b` is at the point's first part, and at the output. */
static double plain_sum(const dia_point_product *p, int point, int64_t tile, const float *b, int64_t width) {
    double sum = 0;
    for (int filter = 0; filter < 2; filter++) {
        if (!((p->filters[point] & p->chosen) >> filter & 1))
            continue;
        int64_t line = POINTS * tile + point % POINTS;
        const float *a = p->a + p->offsets[filter] + point / POINTS * p->a_row_step + line * BLOCK;
        for (int64_t k = 0; k < p->depth; k++, b += width) {
            const float *word = a + k / BLOCK * p->a_block_step + k % BLOCK;
            sum += p->format == DIA_FLOAT_POINTS
                       ? (double)*word * *b
                       : (double)(half_of(word, 0) * half_of(b, 0) + half_of(word, 1) * half_of(b, 1));
        }
        if (p->scales)
            sum *= (double)*b * p->scales[p->offsets[filter] / BLOCK + point / POINTS * p->scale_step + line];
    }
    return sum;
}

static void expect_sum(dia_point_format format, const float *found, const float *before, double sum, int point) {
    uint32_t bits[2] = {0};
    memcpy(bits, found, sizeof *bits);
    if (before)
        memcpy(bits + 1, before, sizeof *bits);
    if (format == DIA_INTEGER_POINTS)
        expect_close(bits[0], bits[1] + (uint32_t)(int64_t)sum, 0, point);
    else
        expect_close(*found, sum + (before ? *before : 0), 1e-5, point);
}

static void check_product(const dia_kernels *kernels, dia_point_format format, int64_t tiles, bool is_narrow) {
    const int vectors = DIA_PANEL_VECTORS(kernels->lanes, kernels->registers);
    const uint32_t filters[POINTS + 1] = {[POINTS - 2] = 3, 2, 1};
    const int64_t lines = (2 * tiles + DIA_SPARE_TILES) * POINTS, panel = (int64_t)vectors * kernels->lanes;
    dia_point_product p = {format,
                           is_narrow ? 1 : vectors,
                           POINTS - 3,
                           POINTS + 1,
                           tiles,
                           random_int(1, 2 * BLOCK),
                           filters,
                           (uint32_t)random_int(1, format == DIA_SCALED_POINTS ? 2 : 3),
                           random_int(0, 1),
                           (int64_t[]){0, tiles * DIA_TILE_WORDS},
                           .a_row_step = 2 * lines * BLOCK,
                           lines * BLOCK,
                           (tiles + DIA_SPARE_TILES) * POINTS * panel,
                           .scale_step = lines,
                           random_int(0, 1)};
    const int64_t width = (int64_t)p.vectors * kernels->lanes, part = (p.depth + (format == DIA_SCALED_POINTS)) * width;
    float *b = random_words(4 * part, format), *before = guarded_floats(2 * p.c_row_step);
    for (int64_t i = 0; format == DIA_SCALED_POINTS && i < 4 * width; i++)
        b[i / width * part + p.depth * width + i % width] = 1e-9F * (float)(1 + i % 3);
    p.a = random_words(2 * p.a_row_step, format);
    p.b = b;
    p.c = memcpy(guarded_bytes(2 * (size_t)p.c_row_step * sizeof(float)), before,
                 2 * (size_t)p.c_row_step * sizeof(float));
    p.scales = format == DIA_SCALED_POINTS ? guarded_floats(2 * lines) : NULL;
    const float *end = (format == DIA_FLOAT_POINTS ? kernels->multiply_points : kernels->narrow->multiply_points)(&p);
    for (int point = p.first; point < p.end; b += __builtin_popcount(filters[point++] & p.chosen) * part)
        for (int64_t k = 0; k < (tiles + 1) * width; k++) {
            int64_t tile = k / width,
                    at = point / POINTS * p.c_row_step + (POINTS * tile + point % POINTS) * panel + k % width;
            bool is_written = tile < tiles && filters[point] & p.chosen;
            bool keeps = !is_written || p.accumulates || (p.chosen == 2 && filters[point] & 1);
            expect_sum(format, p.c + at, keeps ? before + at : NULL,
                       is_written ? plain_sum(&p, point, tile, b + k % width, width) : 0, point);
        }
    expect(end == b, "it ends at the wrong weight");
}

static void check_products(const dia_kernels *kernels, dia_point_format format) {
    static const int TILES[] = {1, 5, 6, 7, 10, 12, 17};
    for (int round = 0; round < 2 * DIA_COUNT_OF(TILES); round++) {
        begin_case("format %d, case %d", (int)format, round);
        check_product(kernels, format, TILES[round / 2], round % 2);
    }
}

KERNEL_CHECK(multiply_points) {
    check_products(kernels, DIA_FLOAT_POINTS);
}

KERNEL_CHECK(narrow_points) {
    check_products(kernels, DIA_INTEGER_POINTS);
    check_products(kernels, DIA_SCALED_POINTS);
}

/* Value k of a run is `values[k step]`, and its word `words[k step]`. The run is to use most of an int16's range, and
 * no more than `largest_norm`. */
static void expect_rounded(const float *values, const float *words, int64_t step, int64_t count, int64_t word_count,
                           double scale, double largest_norm) {
    double squares = 0, peak = 0;
    for (int64_t k = 0; k < count; k++) {
        double rounded = (double)half_of(words + k % word_count * step, (int)(k / word_count));
        expect_close(rounded, values[k * step] / scale, 0.51, k);
        squares += rounded * rounded;
        peak = fmax(peak, fabsf(values[k * step]));
    }
    expect(sqrt(squares) <= largest_norm && (sqrt(squares) > 32000 || !peak), "a run's norm is %g", sqrt(squares));
}

static const float SIZES[] = {1, 1e-28F, 1e30F, 0, 1e-12F, 1e18F};

KERNEL_CHECK(round_points) {
    for (int round = 0; round < 8; round++) {
        begin_case("case %d", round);
        const int64_t lines = random_int(1, 32), channels = random_int(1, 4 * BLOCK), block_step = 32L * BLOCK;
        float values[32][4 * BLOCK] = {{0}}, words[4 * BLOCK];
        float *points = guarded_floats(dia_ceil_div(channels, BLOCK) * block_step), *scales = guarded_floats(32);
        for (int64_t line = 0; line < lines; line++)
            for (int64_t c = 0; c < dia_round_up(channels, BLOCK); c++)
                values[line][c] = points[c / BLOCK * block_step + line * BLOCK + c % BLOCK] *=
                    c < channels ? SIZES[round % 2 * line % DIA_COUNT_OF(SIZES)] : 0;
        kernels->round_points(points, lines, channels, block_step, scales);
        for (int64_t line = 0, count = dia_scaled_words(channels, kernels->lanes); line < lines; line++) {
            for (int64_t k = 0; k < count; k++)
                memcpy(words + k, points + k / BLOCK * block_step + line * BLOCK + k % BLOCK, sizeof *words);
            expect_rounded(values[line], words, 1, channels, count, scales[line], 32767);
        }
    }
}

KERNEL_CHECK(round_weights) {
    for (int round = 0; round < 8; round++) {
        begin_case("case %d", round);
        const int vectors = 1 + round % 2;
        const int64_t channels = random_int(1, 70), width = (int64_t)vectors * kernels->lanes;
        const int64_t count = dia_scaled_words(channels, kernels->lanes);
        float *weights = guarded_floats(channels * width), *words = guarded_bytes((size_t)((count + 1) * width) * 4);
        for (int64_t i = 0; i < channels * width; i++)
            weights[i] *= SIZES[i % width % DIA_COUNT_OF(SIZES)];
        weights[0] = round & 2 ? NAN : INFINITY;
        kernels->round_weights(words, weights, channels, vectors);
        expect(isnan(words[count * width]), "a weight that is no number is lost");
        for (int64_t n = 1; n < width; n++)
            expect_rounded(weights + n, words + n, width, channels, count, words[count * width + n], 65100);
    }
}
