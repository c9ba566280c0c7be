#include "cpu/kernels/kernels.h"

/* Rows go four at a time, to hide the latency of their sums and share the work across lanes. */
enum { ROWS = 4 };

INLINE vec sums_of_pairs(vec a, vec b) {
    return vec_evens(a, b) + vec_odds(a, b);
}

/* Lane r is the total of sums[r], over `length`. */
INLINE vec means_of(const vec *sums, int64_t length) {
    vec all = sums_of_pairs(sums_of_pairs(sums[0], sums[1]), sums_of_pairs(sums[2], sums[3]));
    UNROLLED (int width = LANES; width > ROWS; width /= 2)
        all = sums_of_pairs(all, all);
    return all / (float)length;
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
    return means_of(sums, length);
}

/* Gives each row's mean and 1 / sqrt(variance + epsilon). */
static __attribute__((noinline)) void measure(const float *const *x, int64_t length, float epsilon, bool is_centred,
                                              vec *restrict means, vec *restrict gains) {
    /* Measured from one of its values, a row's mean keeps its digits however large it is. */
    UNROLLED (int r = 0; r < ROWS; r++)
        means[r] = vec_splat(is_centred ? x[r][0] : 0);
    if (is_centred) {
        vec shifts = mean_distances(x, length, means, false);
        UNROLLED (int r = 0; r < ROWS; r++)
            means[r] += shifts[r];
    }
    vec inverses = 1 / vec_sqrt(mean_distances(x, length, means, true) + epsilon);
    UNROLLED (int r = 0; r < ROWS; r++)
        gains[r] = vec_splat(inverses[r]);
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
        }
        measure(x, b.length, b.epsilon, b.is_centred, means, gains);
        int64_t i = 0;
        for (; i + LANES <= b.length; i += LANES)
            normalise_column(&b, y, x, means, gains, i, LANES);
        if (i < b.length)
            normalise_column(&b, y, x, means, gains, i, (b.length - i) % LANES);
    }
}

/* With g = dy scale: dx = (g - mean(g) - normalised mean(g normalised)) gain. Lanes past a row's end have no g. */
void KERNEL(row_norm_gradient)(const dia_row_gradient *rows) {
    const dia_row_gradient b = *rows;
    for (int64_t first = 0; first < b.count; first += ROWS) {
        const float *x[ROWS], *dy[ROWS];
        vec means[ROWS], gains[ROWS], levels[ROWS] = {0}, tilts[ROWS] = {0};
        UNROLLED (int r = 0; r < ROWS; r++) {
            int64_t start = (first + r < b.count ? first + r : b.count - 1) * b.length;
            x[r] = b.x + start;
            dy[r] = b.dy + start;
        }
        measure(x, b.length, b.epsilon, b.is_centred, means, gains);
        for (int64_t i = 0, left = b.length; left > 0; i += LANES, left -= LANES)
            UNROLLED (int r = 0; r < ROWS; r++) {
                vec g = vec_load_upto(dy[r] + i, left) * vec_load_upto(b.scale + i, left);
                levels[r] += g;
                tilts[r] = vec_fma(g, vec_load_upto(x[r] + i, left) - means[r], tilts[r]);
            }
        vec level = b.is_centred ? means_of(levels, b.length) : vec_splat(0), tilt = means_of(tilts, b.length);
        for (int r = 0; r < ROWS && first + r < b.count; r++) {
            vec mean = means[r], gain = gains[r], shift = vec_splat(level[r]), slope = -tilt[r] * gain;
            float *dx = b.dx + (first + r) * b.length;
            for (int64_t i = 0, left = b.length; left > 0; i += LANES, left -= LANES) {
                vec normalised = (vec_load_upto(x[r] + i, left) - mean) * gain, own = vec_load_upto(dy[r] + i, left);
                vec_store_upto(b.dscale + i, vec_fma(own, normalised, vec_load_upto(b.dscale + i, left)), left);
                vec_store_upto(b.dbias + i, own + vec_load_upto(b.dbias + i, left), left);
                vec centred = vec_fma(own, vec_load_upto(b.scale + i, left), -shift);
                vec_store_upto(dx + i, vec_fma(normalised, slope, centred) * gain, left);
            }
        }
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
