#include "cpu/kernels/kernels.h"

/* Rows go four at a time, to hide the latency of their sums and share the work across lanes. */
enum { ROWS = 4 };

INLINE vec sums_of_pairs(vec a, vec b) {
    return vec_evens(a, b) + vec_odds(a, b);
}

/* Lane r is the mean of row r's distances from its centre, or of their squares. */
INLINE vec mean_distances(const float *const *x, int64_t length, const vec *centres, const bool is_squared) {
    vec sums[ROWS] = {0};
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        UNROLLED (int r = 0; r < ROWS; r++) {
            vec d = vec_load(x[r] + i) - centres[r];
            sums[r] = is_squared ? vec_fma(d, d, sums[r]) : sums[r] + d;
        }
    int rest = (int)(length - i);
    if (rest)
        UNROLLED (int r = 0; r < ROWS; r++) {
            vec d = vec_select(vec_lane_numbers() < rest, vec_load_part(x[r] + i, rest) - centres[r], vec_splat(0));
            sums[r] = is_squared ? vec_fma(d, d, sums[r]) : sums[r] + d;
        }
    vec all = sums_of_pairs(sums_of_pairs(sums[0], sums[1]), sums_of_pairs(sums[2], sums[3]));
    UNROLLED (int width = LANES; width > ROWS; width /= 2)
        all = sums_of_pairs(all, all);
    return all / (float)length;
}

/* A short group repeats its last row, so all are read before any is written. */
INLINE void normalise_column(const dia_row_block *b, float *const *y, const float *const *x, const vec *means,
                             const vec *gains, int64_t at, int64_t count) {
    vec scale = vec_load_upto(b->scale + at, count), bias = vec_load_upto(b->bias + at, count), results[ROWS];
    UNROLLED (int r = 0; r < ROWS; r++)
        results[r] = vec_fma((vec_load_upto(x[r] + at, count) - means[r]) * gains[r], scale, bias);
    UNROLLED (int r = 0; r < ROWS; r++)
        vec_store_upto(y[r] + at, results[r], count);
}

void KERNEL(normalise_rows)(const dia_row_block *block) {
    const dia_row_block b = *block;
    for (int64_t first = 0; first < b.count; first += ROWS) {
        const float *x[ROWS];
        float *y[ROWS];
        vec means[ROWS], gains[ROWS];
        UNROLLED (int r = 0; r < ROWS; r++) {
            int64_t row = first + r < b.count ? first + r : b.count - 1;
            x[r] = b.x + row * b.x_step;
            y[r] = b.y + row * b.y_step;
            /* Measured from one of its values, a row's mean keeps its digits however large it is. */
            means[r] = vec_splat(b.is_centred ? x[r][0] : 0);
        }
        if (b.is_centred) {
            vec shifts = mean_distances(x, b.length, means, false);
            UNROLLED (int r = 0; r < ROWS; r++)
                means[r] += shifts[r];
        }
        vec inverses = 1 / vec_sqrt(mean_distances(x, b.length, means, true) + b.epsilon);
        UNROLLED (int r = 0; r < ROWS; r++)
            gains[r] = vec_splat(inverses[r]);
        int64_t i = 0;
        for (; i + LANES <= b.length; i += LANES)
            normalise_column(&b, y, x, means, gains, i, LANES);
        if (i < b.length)
            normalise_column(&b, y, x, means, gains, i, (b.length - i) % LANES);
    }
}

INLINE void rescale(const dia_row_block *b, int64_t row, int64_t at, int64_t count) {
    vec d = vec_load_upto(b->x + row * b->x_step + at, count) - vec_load_upto(b->mean + at, count);
    vec_store_upto(b->y + row * b->y_step + at,
                   vec_fma(d, vec_load_upto(b->scale + at, count), vec_load_upto(b->bias + at, count)), count);
}

void KERNEL(rescale_rows)(const dia_row_block *block) {
    const dia_row_block b = *block;
    for (int64_t row = 0; row < b.count; row++) {
        int64_t i = 0;
        for (; i + LANES <= b.length; i += LANES)
            rescale(&b, row, i, LANES);
        if (i < b.length)
            rescale(&b, row, i, (b.length - i) % LANES);
    }
}
