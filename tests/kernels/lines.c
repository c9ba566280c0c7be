#include "harness.h"

#include <inttypes.h>
#include <math.h>

static const float FILL = 7.5F;

static int64_t span_of(int64_t positions, int64_t step, int64_t run) {
    return (positions - 1) * step + run;
}

/* Begins a case with lines of `positions` to write, and `extra` more floats to read after the last. */
static dia_lines random_lines(int64_t count, int64_t size, int64_t positions, int64_t extra, size_t *to_bytes) {
    int64_t run = random_int(0, 1) ? 1 : random_int(2, 37);
    dia_lines l = {.run = run, .size = size, .count = count, .fill = &FILL};
    l.to_step = run + (random_int(0, 3) ? 0 : 2);
    l.from_step = run + (random_int(0, 3) ? 0 : 3);
    begin_case("%" PRId64 " lines, %" PRId64 " to %" PRId64 " positions, run %" PRId64 ", steps %" PRId64
               " and %" PRId64,
               count, size, positions, run, l.from_step, l.to_step);
    l.to_line_step = span_of(positions, l.to_step, run) + 1;
    l.from_line_step = span_of(size, l.from_step, run);
    *to_bytes = (size_t)(count * l.to_line_step - 1) * sizeof(float);
    l.to = guarded_bytes(*to_bytes);
    l.from = guarded_floats(count * l.from_line_step + extra);
    return l;
}

/* Elements that `expected` leaves as NaN must not be written. */
static void expect_lines(const dia_lines *l, const float *expected, size_t bytes, double tolerance) {
    for (int64_t i = 0; i < (int64_t)(bytes / sizeof(float)); i++)
        expect_close(((float *)l->to)[i], expected[i], tolerance, i);
}

/* Sources that creep forward, as in enlarging, or that jump about. */
static int32_t random_source(bool creeps, int64_t position, int64_t positions, int64_t size) {
    return (int32_t)(creeps ? position * size / positions : random_int(0, size - 1));
}

KERNEL_CHECK(gather_lines) {
    for (int n = 0; n < 200; n++) {
        size_t bytes;
        int64_t positions = random_int(1, 50), size = n % 4 ? random_int(1, 50) : positions;
        dia_lines l = random_lines(random_int(1, 3), size, positions, 0, &bytes);
        int32_t *sources = guarded_bytes((size_t)positions * sizeof *sources);
        float *expected = guarded_bytes(bytes);
        for (int64_t i = 0; i < positions; i++) {
            sources[i] = n % 4 && !random_int(0, 9) ? -1 : random_source(n % 2 == 0, i, positions, size);
            for (int64_t line = 0; line < l.count; line++)
                for (int64_t r = 0; r < l.run; r++)
                    expected[line * l.to_line_step + i * l.to_step + r] =
                        sources[i] < 0
                            ? FILL
                            : ((const float *)l.from)[line * l.from_line_step + sources[i] * l.from_step + r];
        }
        kernels->gather_lines(&l, n % 4 ? sources : NULL, positions);
        expect_same_bytes(l.to, expected, bytes);
    }
}

KERNEL_CHECK(blend_line) {
    for (int n = 0; n < 200; n++) {
        size_t bytes;
        int64_t positions = random_int(1, 50), size = random_int(1, 50), most = random_int(1, 6);
        dia_lines l = random_lines(1, size, positions, 0, &bytes);
        int32_t *first = guarded_bytes((size_t)positions * sizeof *first),
                *counts = guarded_bytes((size_t)positions * sizeof *counts);
        float *weights = guarded_floats(most * positions), *expected = guarded_bytes(bytes);
        for (int64_t i = 0; i < positions; i++) {
            first[i] = random_source(n % 2, i, positions, size);
            counts[i] = (int32_t)random_int(0, dia_min(most, size - first[i]));
            for (int64_t t = counts[i]; t < most; t++)
                weights[t * positions + i] = NAN;
            for (int64_t r = 0; r < l.run; r++) {
                double sum = counts[i] ? 0 : FILL;
                for (int t = 0; t < counts[i]; t++)
                    sum +=
                        (double)weights[t * positions + i] * ((const float *)l.from)[(first[i] + t) * l.from_step + r];
                expected[i * l.to_step + r] = (float)sum;
            }
        }
        kernels->blend_line(&l, &(dia_taps){first, counts, weights, positions, (int)most}, positions);
        expect_lines(&l, expected, bytes, 1e-6);
    }
}

KERNEL_CHECK(blend_across) {
    enum { FARTHEST = 100 };
    for (int n = 0; n < 120; n++) {
        size_t bytes;
        int count = n % 6;
        int64_t positions = random_int(1, 40), offsets[5];
        dia_lines l = random_lines(1, positions, positions, FARTHEST, &bytes);
        float *weights = guarded_floats(count), *expected = guarded_bytes(bytes);
        for (int t = 0; t < count; t++)
            offsets[t] = t < 2 ? t * FARTHEST : random_int(0, FARTHEST);
        for (int64_t i = 0; i < positions; i++)
            for (int64_t r = 0; r < l.run; r++) {
                double sum = count ? 0 : FILL;
                for (int t = 0; t < count; t++)
                    sum += (double)weights[t] * ((const float *)l.from)[offsets[t] + i * l.from_step + r];
                expected[i * l.to_step + r] = (float)sum;
            }
        kernels->blend_across(&l, offsets, weights, count, positions);
        expect_lines(&l, expected, bytes, 1e-6);
    }
}
