/* The twins of Winograd's transforms: plain products with the matrices that the points define. */

#include "epilogue.h"

#include <math.h>
#include <string.h>

enum { TAPS = DIA_TILE_TAPS, OUTPUTS = DIA_TILE_OUTPUTS, POINTS = DIA_TILE_POINTS };

enum { BLOCK = DIA_BLOCK_WORDS };

/* For floats, and for integers. */
static const double PLACES[2][POINTS - 1] = {{0, DIA_NEAR, -DIA_NEAR, DIA_FAR, -DIA_FAR}, {0, 1, -1, 2, -2}};

typedef double matrix_entry(bool is_integer, int point, int index);

/* Power `index` of a point, in a polynomial of `length` terms. At infinity only the last counts. */
static double power(bool is_integer, int point, int index, int length) {
    return point == POINTS - 1 ? index == length - 1 : pow(PLACES[is_integer][point], index);
}

static double denominator(bool is_integer, int point) {
    double product = 1;
    for (int other = 0; point < POINTS - 1 && other < POINTS - 1; other++)
        product *= other == point ? 1 : PLACES[is_integer][point] - PLACES[is_integer][other];
    return product;
}

static double a_entry(bool is_integer, int point, int index) {
    return power(is_integer, point, index, OUTPUTS) * (is_integer ? 24 / denominator(true, point) : 1);
}

static double g_entry(bool is_integer, int point, int index) {
    return power(is_integer, point, index, TAPS) / (is_integer ? 1 : denominator(false, point));
}

/* A coefficient of the polynomial that vanishes at all the other finite points. */
static double b_entry(bool is_integer, int point, int index) {
    double terms[POINTS] = {1};
    for (int other = 0; other < POINTS - 1; other++)
        for (int k = POINTS - 1; other != point && k >= 0; k--)
            terms[k] = (k ? terms[k - 1] : 0) - PLACES[is_integer][other] * terms[k];
    return terms[index];
}

/* How much element (i, j) of a tile and point p weigh in each other. */
typedef struct matrix {
    double weights[POINTS * POINTS][POINTS][POINTS];
} matrix;

static void fill_matrix(matrix *m, matrix_entry *entry, int size, bool is_integer, bool is_flat) {
    double entries[POINTS][POINTS] = {{0}};
    for (int k = 0; k < POINTS * size; k++)
        entries[k / size][k % size] = entry(is_integer, k / size, k % size);
    for (int p = 0; p < POINTS * POINTS; p++)
        for (int i = 0; i < POINTS; i++)
            for (int j = 0; j < POINTS; j++)
                m->weights[p][i][j] = (is_flat ? !i : entries[p / POINTS][i]) * entries[p % POINTS][j];
}

static int point_count(bool is_flat) {
    return is_flat ? POINTS : POINTS * POINTS;
}

static bool is_in(const dia_tile_part *part, int i, int j) {
    return i >= part->begin[0] && i < part->end[0] && j >= part->begin[1] && j < part->end[1];
}

/* Only the pixels inside exist. */
static dia_tile random_tile(const dia_kernels *kernels, int size, bool starts_inside) {
    dia_tile t = {random_int(0, 1), random_int(1, 2L * kernels->lanes + 1), .count = random_int(1, 2)};
    bool is_whole = random_int(0, 1);
    for (int axis = 0; axis < 2; axis++) {
        int length = !axis && t.is_flat ? 1 : size;
        t.inside.begin[axis] = is_whole || starts_inside ? 0 : (int)random_int(0, length - 1);
        t.inside.end[axis] = is_whole ? length : (int)random_int(t.inside.begin[axis] + 1, length);
    }
    t.steps[1] = t.channels;
    t.steps[0] = (t.inside.end[1] - t.inside.begin[1]) * t.steps[1];
    t.pixels_advance = (t.inside.end[0] - t.inside.begin[0]) * t.steps[0];
    t.start = -t.inside.begin[0] * t.steps[0] - t.inside.begin[1] * t.steps[1];
    t.pixels = guarded_floats(t.count * t.pixels_advance);
    t.points_advance = dia_round_up(t.channels, kernels->lanes);
    t.point_step = t.count * t.points_advance;
    t.points = guarded_floats(point_count(t.is_flat) * t.point_step);
    return t;
}

static int64_t pixel_offset(const dia_tile *t, int64_t n, int i, int j) {
    return t->start + n * t->pixels_advance + i * t->steps[0] + j * t->steps[1];
}

KERNEL_CHECK(tile_gradient) {
    for (int round = 0; round < 12; round++) {
        begin_case("case %d", round);
        dia_tile t = random_tile(kernels, OUTPUTS, false);
        matrix m;
        fill_matrix(&m, a_entry, OUTPUTS, false, t.is_flat);
        kernels->tile_gradient(&t);
        for (int p = 0; p < point_count(t.is_flat); p++)
            for (int64_t at = 0; at < t.count * t.channels; at++) {
                int64_t n = at / t.channels, c = at % t.channels;
                double sum = 0;
                for (int i = t.inside.begin[0]; i < t.inside.end[0]; i++)
                    for (int j = t.inside.begin[1]; j < t.inside.end[1]; j++)
                        sum += m.weights[p][i][j] * t.pixels[pixel_offset(&t, n, i, j) + c];
                expect_close(t.points[p * t.point_step + n * t.points_advance + c], sum, 2e-5, p);
            }
    }
}

/* Offsets `step` apart, of which a few may be outside. */
static int64_t *random_offsets(int64_t count, int64_t step, bool has_gaps) {
    int64_t *offsets = guarded_bytes((size_t)count * sizeof *offsets);
    for (int64_t i = 0; i < count; i++)
        offsets[i] = has_gaps && !random_int(0, 5) ? DIA_OUTSIDE : i * step;
    return offsets;
}

static double input_at(const dia_tile_inputs *t, int64_t row, int64_t column, int64_t channel) {
    if (t->rows[row] == DIA_OUTSIDE || t->columns[column] == DIA_OUTSIDE)
        return 0;
    int64_t at = t->rows[row] + t->columns[column] + channel;
    return !t->zero       ? ((const float *)t->pixels)[at]
           : t->is_signed ? (double)(((const int8_t *)t->pixels)[at] - (int8_t)*t->zero)
                          : (double)(((const uint8_t *)t->pixels)[at] - *t->zero);
}

/* Value `index` of an array of floats, or of pairs of int16. */
static double value_at(const float *words, int64_t index, bool is_integer) {
    int16_t half;
    memcpy(&half, (const char *)words + index * (int64_t)sizeof half, sizeof half);
    return is_integer ? (double)half : words[index];
}

static void check_input_tile(const dia_tile_inputs *t, const matrix *m, int64_t y, int64_t x) {
    const int height = t->is_flat ? 1 : POINTS, in_block = t->zero ? 2 * BLOCK : BLOCK;
    for (int64_t c = 0; c < t->channels; c++) {
        double inputs[POINTS * POINTS];
        for (int k = 0; k < height * POINTS; k++)
            inputs[k] = input_at(t, y * height + k / POINTS, x * t->advance + k % POINTS, c);
        for (int p = 0; p < height * POINTS; p++) {
            double sum = 0;
            for (int k = 0; k < height * POINTS; k++)
                sum += m->weights[p][k / POINTS][k % POINTS] * inputs[k];
            const float *block = t->points + p / POINTS * t->row_step + p % POINTS * t->point_step +
                                 c / in_block * t->block_step + y * t->line_step + x * t->tile_step;
            expect_close(value_at(block, c % in_block, t->zero), sum, t->zero ? 0 : 2e-5, p);
        }
    }
}

KERNEL_CHECK(tile_input) {
    static const int CHANNELS[] = {3, 16, 20, 32, 37};
    for (int round = 0; round < 20; round++) {
        begin_case("case %d", round);
        const uint8_t zero = (uint8_t)random_int(0, 255);
        dia_tile_inputs t = {round % 2,
                             CHANNELS[round % 5],
                             .point_step = BLOCK,
                             .tile_step = DIA_TILE_WORDS,
                             round & 2 ? &zero : NULL,
                             random_int(0, 1),
                             round % 3 ? 1 : 2,
                             round % 7 == 1 ? 7 : random_int(1, 2),
                             random_int(0, 1) ? OUTPUTS : POINTS};
        const int64_t height = t.height * (t.is_flat ? 1 : POINTS), width = (t.width - 1) * t.advance + POINTS;
        const int64_t count = height * width * t.channels;
        t.rows = random_offsets(height, width * t.channels, random_int(0, 1));
        t.columns = random_offsets(width, t.channels, random_int(0, 1));
        void *pixels = t.zero ? guarded_bytes((size_t)count) : guarded_floats(count);
        for (int64_t i = 0; t.zero && i < count; i++)
            ((uint8_t *)pixels)[i] = (uint8_t)random_int(0, 255);
        t.pixels = pixels;
        t.line_step = t.width * t.tile_step;
        t.block_step = t.height * t.line_step;
        t.row_step = dia_ceil_div(t.channels, t.zero ? 2 * BLOCK : BLOCK) * t.block_step;
        t.points = guarded_bytes((size_t)((t.is_flat ? 1 : POINTS) * t.row_step) * sizeof(float));
        kernels->tile_input(&t);
        matrix m;
        fill_matrix(&m, b_entry, POINTS, t.zero, t.is_flat);
        check_input_tile(&t, &m, 0, 0);
        check_input_tile(&t, &m, t.height - 1, t.width - 1);
    }
}

static void check_output(const dia_tile_outputs *t, const matrix *m, int64_t panel, int64_t row, int64_t column) {
    const int height = t->is_flat ? 1 : OUTPUTS;
    const float *sums = t->sums + (row / height * t->width + column / OUTPUTS) * POINTS * panel;
    for (int64_t c = 0; c < t->channels; c++) {
        double sum = 0;
        for (int p = 0; p < point_count(t->is_flat); p++) {
            const float *point = sums + p / POINTS * t->row_step + p % POINTS * panel + c;
            int32_t integer;
            memcpy(&integer, point, sizeof integer);
            if (is_in(&t->present, p / POINTS, p % POINTS))
                sum += m->weights[p][row % height][column % OUTPUTS] * (t->is_integer ? (double)integer : *point);
        }
        sum /= !t->is_integer ? 1 : t->is_flat ? 24 : 576;
        int64_t at = t->rows[row] + t->columns[column] + c;
        expect_close(t->pixels[at], plain_epilogue(t->epilogue, sum, t->channel + c, t->residual[at]),
                     t->is_integer ? 2e-5 * (1 + fabs(sum)) : 2e-5, at);
    }
}

KERNEL_CHECK(tile_output) {
    const int64_t panel = (int64_t)DIA_PANEL_VECTORS(kernels->lanes, kernels->registers) * kernels->lanes;
    for (int round = 0; round < 16; round++) {
        begin_case("case %d", round);
        const int64_t share = random_int(1, 16);
        dia_tile_outputs t = {round % 2, round & 2, round & 4 ? panel : dia_ceil_div(share * panel, 16),
                              random_int(1, 2), random_int(1, 2)};
        const int64_t height = t.height * (t.is_flat ? 1 : OUTPUTS), width = t.width * OUTPUTS;
        t.present = (dia_tile_part){{t.is_flat ? 0 : (int)random_int(0, 1), (int)random_int(0, 1)},
                                    {(int)random_int(5, 6), (int)random_int(5, 6)}};
        t.rows = random_offsets(height, width * t.channels, true);
        t.columns = random_offsets(width, t.channels, true);
        t.residual_rows = random_offsets(height, width * t.channels, false);
        t.residual_columns = random_offsets(width, t.channels, false);
        dia_epilogue epilogue = random_epilogue(panel + 2, true);
        t.epilogue = &epilogue;
        t.channel = 2;
        t.row_step = t.height * t.width * POINTS * panel;
        float *sums = guarded_floats((t.is_flat ? 1 : POINTS) * t.row_step);
        for (int64_t i = 0; t.is_integer && i < (t.is_flat ? 1 : POINTS) * t.row_step; i++)
            memcpy(sums + i, &(int32_t){576 * (int32_t)(sums[i] * 4)}, sizeof(int32_t));
        t.sums = sums;
        t.pixels = guarded_floats(height * width * t.channels);
        t.residual = guarded_floats(height * width * t.channels);
        kernels->tile_output(&t);
        matrix m;
        fill_matrix(&m, a_entry, OUTPUTS, t.is_integer, t.is_flat);
        for (int64_t k = 0; k < height * width; k++)
            if (t.rows[k / width] != DIA_OUTSIDE && t.columns[k % width] != DIA_OUTSIDE)
                check_output(&t, &m, panel, k / width, k % width);
    }
}

static double plain_point(const dia_filter_row *r, const matrix *m, int j, int64_t word, int64_t index) {
    double sum = 0;
    for (int k = 0; k < TAPS * TAPS; k++)
        if (r->rows[k / TAPS] != DIA_OUTSIDE && r->columns[k % TAPS] != DIA_OUTSIDE)
            sum += m->weights[r->row * POINTS + j][k / TAPS][k % TAPS] *
                   value_at(r->taps + r->rows[k / TAPS] + r->columns[k % TAPS] + word * r->step, index, r->is_integer);
    return sum;
}

KERNEL_CHECK(tile_weights) {
    for (int round = 0; round < 24; round++) {
        begin_case("case %d", round);
        dia_filter_row r = {round / POINTS % 2, round % POINTS, (int)random_int(1, 2), random_int(1, 3),
                            2L * kernels->lanes};
        const int64_t tap = r.depth * r.step, width = (int64_t)r.vectors * kernels->lanes, in_word = 1 + r.is_integer;
        for (int i = 0; i < TAPS; i++) {
            r.rows[i] = i == r.row / 2 || random_int(0, 2) ? TAPS * tap * i : DIA_OUTSIDE;
            r.columns[i] = random_int(0, 2) ? i * tap : DIA_OUTSIDE;
        }
        float *taps = guarded_floats(tap * TAPS * TAPS);
        for (int64_t i = 0; r.is_integer && i < tap * TAPS * TAPS; i++)
            memcpy(taps + i, (int16_t[]){(int16_t)(taps[i] * 255), (int16_t)(taps[i] * taps[i] * -255)}, sizeof *taps);
        r.taps = taps;
        for (int j = r.columns[0] == DIA_OUTSIDE; j < POINTS - (r.columns[2] == DIA_OUTSIDE); j++)
            r.points[j] = guarded_bytes((size_t)(r.depth * width) * sizeof(float));
        kernels->tile_weights(&r);
        matrix m;
        fill_matrix(&m, g_entry, TAPS, r.is_integer, false);
        for (int j = 0; j < POINTS; j++)
            for (int64_t k = 0; r.points[j] && k < r.depth * width * in_word; k++)
                expect_close(value_at(r.points[j], k, r.is_integer),
                             plain_point(&r, &m, j, k / (width * in_word), k % (width * in_word)), 4e-6, j);
    }
}

KERNEL_CHECK(tile_weight_gradient) {
    for (int round = 0; round < 8; round++) {
        begin_case("case %d", round);
        dia_tile_filter f = {round % 2, kernels->lanes * random_int(1, 2)};
        int taps = f.is_flat ? TAPS : TAPS * TAPS, points = point_count(f.is_flat);
        for (int k = 0; k < taps + points; k++)
            *(k < taps ? &f.taps[k] : &f.points[k - taps]) = random_int(0, 4) ? guarded_floats(f.count) : NULL;
        kernels->tile_weight_gradient(&f);
        matrix m;
        fill_matrix(&m, g_entry, TAPS, false, f.is_flat);
        for (int tap = 0; tap < taps; tap++)
            for (int64_t k = 0; f.taps[tap] && k < f.count; k++) {
                double sum = 0;
                for (int p = 0; p < points; p++)
                    sum += f.points[p] ? f.points[p][k] * m.weights[p][tap / TAPS][tap % TAPS] : 0;
                expect_close(f.taps[tap][k], sum, 4e-6, tap);
            }
    }
}

static double plain_peak(const dia_tile *t, int64_t offset) {
    double peak = 0;
    for (int64_t c = 0; c < t->channels; c++)
        peak = isnan(t->pixels[offset + c]) ? INFINITY : fmax(peak, fabsf(t->pixels[offset + c]));
    return peak;
}

KERNEL_CHECK(tile_peaks) {
    for (int round = 0; round < 20; round++) {
        begin_case("case %d", round);
        dia_tile t = random_tile(kernels, POINTS, false);
        t.pixels[random_int(0, t.pixels_advance - 1)] = round % 2 ? NAN : -INFINITY;
        float *peaks = guarded_floats((int64_t)POINTS * POINTS);
        kernels->tile_peaks(&t, peaks);
        for (int k = 0; k < POINTS * POINTS; k++) {
            int i = k / POINTS, j = k % POINTS;
            expect_close(peaks[k], is_in(&t.inside, i, j) ? plain_peak(&t, pixel_offset(&t, 0, i, j)) : 0, 0, k);
        }
    }
}

static bool is_clear(const dia_tile *t, const dia_tile_screen *screen, int64_t n) {
    for (int64_t c = 0; c < t->channels; c++) {
        const float *first = t->points + n * t->points_advance + c / BLOCK * screen->block_step + c % BLOCK;
        double level = 0;
        for (int k = 0; k < (t->is_flat ? 2 : 4); k++)
            level += fabsf(first[(POINTS - 1) * (k / 2 * screen->row_step + k % 2 * (int64_t)BLOCK)]);
        for (int p = 0; p < screen->probe_count; p++) {
            double peak = plain_peak(t, pixel_offset(t, n, 0, 0) + screen->probes[p]);
            if (!(level < DIA_OUTLIER_SIZE) || level > DIA_OUTLIER_RATIO * (peak > 0 ? peak : DIA_SIZE_OF_ZEROS))
                return false;
        }
    }
    return true;
}

/* Gives the tiles points in the screen's layout. */
static void transform_tiles(const dia_kernels *kernels, dia_tile *t, const dia_tile_screen *screen) {
    int64_t rows[POINTS], columns[2 * POINTS];
    for (int i = 0; i < POINTS; i++) {
        rows[i] = i < t->inside.end[0] ? i * t->steps[0] : DIA_OUTSIDE;
        for (int n = 0; n < 2; n++)
            columns[n * POINTS + i] = i < t->inside.end[1] ? n * t->pixels_advance + i * t->steps[1] : DIA_OUTSIDE;
    }
    t->points = guarded_bytes((size_t)(POINTS * screen->row_step) * sizeof(float));
    t->points_advance = DIA_TILE_WORDS;
    kernels->tile_input(&(dia_tile_inputs){t->is_flat, t->channels, t->pixels, t->points, BLOCK, screen->row_step,
                                           screen->block_step, 0, DIA_TILE_WORDS, .height = 1, t->count, POINTS, rows,
                                           columns});
}

KERNEL_CHECK(screen_tiles) {
    static const float VALUES[] = {1, 200, -1e4F, NAN, INFINITY};
    for (int round = 0; round < 100; round++) {
        begin_case("case %d", round);
        dia_tile t = random_tile(kernels, POINTS, true);
        t.pixels[random_int(0, t.count * t.pixels_advance - 1)] = VALUES[round % DIA_COUNT_OF(VALUES)];
        for (int64_t i = 0; round % 7 == 0 && i < t.count * t.pixels_advance; i++)
            t.pixels[i] *= round % 2 ? 1e34F : 0;
        for (int64_t c = 0; round % 3 == 0 && c < t.channels; c++)
            t.pixels[c] = 0;
        const int64_t first = random_int(0, t.count - 1), block_step = t.count * DIA_TILE_WORDS;
        dia_tile_screen screen = {
            (int64_t[]){0}, 1, 3 * block_step, block_step, {0, t.pixels_advance - t.channels}, 2, 1};
        transform_tiles(kernels, &t, &screen);
        int64_t suspect = first;
        while (suspect < t.count && is_clear(&t, &screen, suspect))
            suspect++;
        expect_close((double)kernels->screen_tiles(&t, &screen, first), (double)suspect, 0, 0);
    }
}
