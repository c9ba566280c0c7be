/* The twins of Winograd's transforms: plain products with the matrices that the points define. */

#include "epilogue.h"

#include <math.h>

enum { TAPS = DIA_TILE_TAPS, OUTPUTS = DIA_TILE_OUTPUTS, POINTS = DIA_TILE_POINTS };

static const double PLACES[POINTS - 1] = {0, DIA_NEAR, -DIA_NEAR, DIA_FAR, -DIA_FAR};

typedef double matrix_entry(int point, int index);

/* Power `index` of a point, in a polynomial of `length` terms. At infinity only the last counts. */
static double power(int point, int index, int length) {
    return point == POINTS - 1 ? index == length - 1 : pow(PLACES[point], index);
}

static double a_entry(int point, int index) {
    return power(point, index, OUTPUTS);
}

static double g_entry(int point, int index) {
    double denominator = 1;
    for (int other = 0; point < POINTS - 1 && other < POINTS - 1; other++)
        denominator *= other == point ? 1 : PLACES[point] - PLACES[other];
    return power(point, index, TAPS) / denominator;
}

/* A coefficient of the polynomial that vanishes at all the other finite points. */
static double b_entry(int point, int index) {
    double terms[POINTS] = {1};
    for (int other = 0; other < POINTS - 1; other++)
        for (int k = POINTS - 1; other != point && k >= 0; k--)
            terms[k] = (k ? terms[k - 1] : 0) - PLACES[other] * terms[k];
    return terms[index];
}

/* How much element (i, j) of a tile and point p weigh in each other. */
static double weight_of(matrix_entry *entry, bool is_flat, int p, int i, int j) {
    return (is_flat ? 1 : entry(p / POINTS, i)) * entry(p % POINTS, j);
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

static void check_to_points(const dia_kernels *kernels, dia_tile_input_kernel *kernel, matrix_entry *entry, int size) {
    for (int round = 0; round < 12; round++) {
        begin_case("case %d", round);
        dia_tile t = random_tile(kernels, size, false);
        kernel(&t);
        for (int p = 0; p < point_count(t.is_flat); p++) {
            double weights[POINTS * POINTS];
            for (int k = 0; k < size * size; k++)
                weights[k] = weight_of(entry, t.is_flat, p, k / size, k % size);
            for (int64_t at = 0; at < t.count * t.channels; at++) {
                int64_t n = at / t.channels, c = at % t.channels;
                double sum = 0;
                for (int k = 0; k < size * size; k++)
                    sum += is_in(&t.inside, k / size, k % size)
                               ? weights[k] * t.pixels[pixel_offset(&t, n, k / size, k % size) + c]
                               : 0;
                expect_close(t.points[p * t.point_step + n * t.points_advance + c], sum, 2e-5, p);
            }
        }
    }
}

KERNEL_CHECK(tile_input) {
    check_to_points(kernels, kernels->tile_input, b_entry, POINTS);
}

KERNEL_CHECK(tile_gradient) {
    check_to_points(kernels, kernels->tile_gradient, a_entry, OUTPUTS);
}

static void check_output_pixel(const dia_tile *t, const dia_tile_ending *e, int i, int j) {
    double weights[POINTS * POINTS];
    for (int p = 0; p < point_count(t->is_flat); p++)
        weights[p] = is_in(&e->present, p / POINTS, p % POINTS) ? weight_of(a_entry, t->is_flat, p, i, j) : 0;
    for (int64_t at = 0; at < t->count * t->channels; at++) {
        int64_t n = at / t->channels, c = at % t->channels, offset = pixel_offset(t, n, i, j) + c;
        double sum = 0;
        for (int p = 0; p < point_count(t->is_flat); p++)
            sum += weights[p] * t->points[p * t->point_step + n * t->points_advance + c];
        expect_close(t->pixels[offset], plain_epilogue(e->epilogue, sum, e->channel + c, e->residual[offset]), 2e-5,
                     offset);
    }
}

KERNEL_CHECK(tile_output) {
    for (int round = 0; round < 20; round++) {
        begin_case("case %d", round);
        dia_tile t = random_tile(kernels, OUTPUTS, true);
        dia_epilogue epilogue = random_epilogue(t.channels + 2, true);
        dia_tile_ending ending = {{{t.is_flat ? 0 : (int)random_int(0, 1), (int)random_int(0, 1)},
                                   {(int)random_int(5, 6), (int)random_int(5, 6)}},
                                  &epilogue,
                                  2,
                                  guarded_floats(t.count * t.pixels_advance),
                                  {t.steps[0], t.steps[1]},
                                  t.pixels_advance};
        kernels->tile_output(&t, &ending);
        for (int i = 0; i < t.inside.end[0]; i++)
            for (int j = 0; j < t.inside.end[1]; j++)
                check_output_pixel(&t, &ending, i, j);
    }
}

static void check_filter(const dia_kernels *kernels, bool is_gradient) {
    for (int round = 0; round < 8; round++) {
        begin_case("case %d", round);
        dia_tile_filter f = {round % 2, kernels->lanes * random_int(1, 2)};
        int taps = f.is_flat ? TAPS : TAPS * TAPS, points = point_count(f.is_flat);
        for (int k = 0; k < taps + points; k++)
            *(k < taps ? &f.taps[k] : &f.points[k - taps]) = random_int(0, 4) ? guarded_floats(f.count) : NULL;
        (is_gradient ? kernels->tile_weight_gradient : kernels->tile_weights)(&f);
        float *const *to = is_gradient ? f.taps : f.points, *const *from = is_gradient ? f.points : f.taps;
        for (int out = 0; out < (is_gradient ? taps : points); out++)
            for (int64_t k = 0; to[out] && k < f.count; k++) {
                double sum = 0;
                for (int in = 0; in < (is_gradient ? points : taps); in++) {
                    int tap = is_gradient ? out : in, point = is_gradient ? in : out;
                    sum += from[in] ? from[in][k] * weight_of(g_entry, f.is_flat, point, tap / TAPS, tap % TAPS) : 0;
                }
                expect_close(to[out][k], sum, 4e-6, out);
            }
    }
}

KERNEL_CHECK(tile_weights) {
    check_filter(kernels, false);
}

KERNEL_CHECK(tile_weight_gradient) {
    check_filter(kernels, true);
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
    static const int CORNERS[] = {0, POINTS - 1, POINTS * (POINTS - 1), POINTS * POINTS - 1};
    for (int64_t c = 0; c < t->points_advance; c++) {
        double level = 0;
        for (int k = 0; k < (t->is_flat ? 2 : 4); k++)
            level += fabsf(t->points[CORNERS[k] * t->point_step + n * t->points_advance + c]);
        for (int p = 0; p < screen->probe_count; p++) {
            double peak = plain_peak(t, pixel_offset(t, n, 0, 0) + screen->probes[p]);
            if (!(level < DIA_OUTLIER_SIZE) || level > DIA_OUTLIER_RATIO * (peak > 0 ? peak : DIA_SIZE_OF_ZEROS))
                return false;
        }
    }
    return true;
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
        kernels->tile_input(&t);
        const int64_t lanes = kernels->lanes, first = random_int(0, t.count - 1);
        dia_tile_screen screen = {
            (int64_t[]){0, lanes, 2 * lanes}, t.points_advance / lanes, {0, t.pixels_advance - t.channels}, 2, 1};
        int64_t suspect = first;
        while (suspect < t.count && is_clear(&t, &screen, suspect))
            suspect++;
        expect_close((double)kernels->screen_tiles(&t, &screen, first), (double)suspect, 0, 0);
    }
}
