/* Floats as int16. Each run is scaled to a 2-norm of at most 46,000, so by Cauchy-Schwarz no sum over a run of a row
 * and one of a column passes 2^31, rounding included. Word k holds values k and k + words, which needs no shuffle. */

#include "cpu/kernels/narrow_packing.h"
#include "cpu/kernels/vector_math.h"

#define LARGEST_NORM 46000.0F
#define LARGEST_VALUE 32767.0F

/* Of one run in each lane. A NaN shows only in the squares. */
typedef struct measures {
    vec peak, squares;
} measures;

INLINE void measure(measures *m, vec values) {
    m->peak = vec_max(vec_abs(values), m->peak);
    m->squares = vec_fma(values, values, m->squares);
}

/* Where squares may have overflowed or vanished, the peak alone bounds the norm. */
INLINE vec scale_of(measures m, int64_t values) {
    ivec is_ordinary = (m.peak > 1e-15F) & (m.peak < 1e15F);
    vec by_norm = vec_select(is_ordinary, vec_sqrt(m.squares) * (1 / LARGEST_NORM),
                             m.peak * (sqrtf((float)values) / LARGEST_NORM));
    vec scale = vec_max(vec_splat(0x1p-126F), vec_max(m.peak * (1 / LARGEST_VALUE), by_norm));
    return vec_select((m.squares == m.squares) & (m.peak < INFINITY), scale, vec_splat(NAN));
}

INLINE vec word_of(vec low, vec high, vec factor) {
    uvec first = (uvec)vec_fma(low, factor, vec_splat(ROUNDER)),
         second = (uvec)vec_fma(high, factor, vec_splat(ROUNDER));
    return (vec)((first & 0xFFFF) | second << 16);
}

INLINE vec load_within(const float *from, int64_t at, int64_t count) {
    return at < count ? vec_load_upto(from + at, count - at) : vec_splat(0);
}

INLINE measures measure_row(const float *row, int64_t values) {
    measures even = {0}, odd = {0};
    int64_t k = 0;
    for (; k + 2 * (int64_t)LANES <= values; k += 2 * (int64_t)LANES) {
        measure(&even, vec_load(row + k));
        measure(&odd, vec_load(row + k + LANES));
    }
    for (; k < values; k += LANES)
        measure(&even, vec_load_upto(row + k, values - k));
    return (measures){vec_max(odd.peak, even.peak), even.squares + odd.squares};
}

/* Lane i of the result has all the lanes of rows[i]. */
INLINE measures across_lanes(measures *rows) {
    UNROLLED (int count = LANES / 2; count; count /= 2)
        UNROLLED (int i = 0; i < count; i++) {
            measures a = rows[2L * i], b = rows[2L * i + 1];
            rows[i] = (measures){vec_max(vec_evens(a.peak, b.peak), vec_odds(a.peak, b.peak)),
                                 vec_evens(a.squares, b.squares) + vec_odds(a.squares, b.squares)};
        }
    return rows[0];
}

INLINE void round_row(float *to, const float *row, int64_t words, int64_t values, vec factor) {
    int64_t k = 0;
    for (; words + k + LANES <= values; k += LANES)
        vec_store(to + k, word_of(vec_load(row + k), vec_load(row + words + k), factor));
    for (; k < words; k += LANES)
        vec_store_upto(to + k, word_of(load_within(row, k, values), load_within(row, words + k, values), factor),
                       words - k);
}

bool KERNEL(pack_scaled_rows)(const dia_run_packing *packing) {
    const dia_run_packing p = *packing;
    ivec is_infinite = {0};
    for (int64_t first = 0; first < p.lines; first += LANES) {
        const float *from = (const float *)p.from + first * p.line_step;
        int64_t count = p.lines - first < LANES ? p.lines - first : LANES;
        measures rows[LANES];
        for (int r = 0; r < LANES; r++)
            rows[r] = r < count ? measure_row(from + r * p.line_step, p.values) : (measures){0};
        measures all = across_lanes(rows);
        is_infinite |= all.peak == INFINITY;
        vec scales = scale_of(all, p.values), factors = 1 / scales;
        for (int r = 0; r < count; r++) {
            float *to = p.to + (first + r) * p.to_step;
            round_row(to, from + r * p.line_step, p.words, p.values, vec_splat(factors[r]));
            to[p.words] = scales[r];
        }
    }
    return vec_any(is_infinite);
}

/* A vector of columns is gathered first, as their layout may be any. */
bool KERNEL(pack_scaled_columns)(const dia_run_packing *packing) {
    const dia_run_packing p = *packing;
    ivec is_infinite = {0};
    vec values[2 * DIA_LONGEST_RUN];
    for (int64_t column = 0; column < p.to_step; column += LANES) {
        int64_t columns = p.lines - column < LANES ? p.lines - column : LANES;
        for (int64_t k = columns < LANES ? 0 : p.values; k < 2 * p.words; k++)
            values[k] = vec_splat(0);
        if (columns > 0)
            KERNEL(copy_sheet)
        (&(dia_sheet){(float *)values, LANES, 1},
         &(dia_sheet){(float *)p.from + column * p.line_step, p.value_step, p.line_step}, p.values, columns);
        measures low = {0}, high = {0};
        for (int64_t k = 0; k < p.words; k++) {
            measure(&low, values[k]);
            measure(&high, values[p.words + k]);
        }
        measures all = {vec_max(low.peak, high.peak), low.squares + high.squares};
        is_infinite |= all.peak == INFINITY;
        vec scales = scale_of(all, p.values), factors = 1 / scales;
        for (int64_t k = 0; k < p.words; k++)
            vec_store(p.to + k * p.to_step + column, word_of(values[k], values[p.words + k], factors));
        vec_store(p.to + p.words * p.to_step + column, scales);
    }
    return vec_any(is_infinite);
}
