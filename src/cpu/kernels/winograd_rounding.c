/* Each run is scaled to a 2-norm that an int16 holds, so no value can be larger. A weight's run has a norm of at most
 * 65,000, and so by Cauchy-Schwarz no sum passes 2^31. */

#include "cpu/kernels/vector_math.h"
#include "cpu/kernels/winograd_lines.h"

#define LARGEST_NORM 32700.0F
#define LARGEST_WEIGHT_NORM 65000.0F

INLINE int64_t offset_of(int64_t channel, int64_t block_step) {
    return (int64_t)((uint64_t)channel / BLOCK) * block_step + (channel & (BLOCK - 1));
}

/* The squares of `LANES` runs, each times `unit`. */
INLINE vec sum_squares(const float *points, int64_t channels, int64_t block_step, const bool has_units,
                       const float *units) {
    vec sums[LANES];
    UNROLLED (int line = 0; line < LANES; line++)
        sums[line] = vec_splat(0);
    for (int64_t channel = 0; channel < channels; channel += LANES)
        UNROLLED (int line = 0; line < LANES; line++) {
            vec value = vec_load(points + offset_of(channel, block_step) + line * BLOCK);
            value = has_units ? value * units[line] : value;
            sums[line] = vec_fma(value, value, sums[line]);
        }
    UNROLLED (int count = LANES / 2; count; count /= 2)
        UNROLLED (int i = 0; i < count; i++)
            sums[i] = vec_evens(sums[2L * i], sums[2L * i + 1]) + vec_odds(sums[2L * i], sums[2L * i + 1]);
    return sums[0];
}

/* Where squares overflow or vanish, they are summed again in other units. */
static __attribute__((noinline)) vec extreme_norms(const float *points, int64_t channels, int64_t block_step,
                                                   vec squares) {
    float units[LANES];
    vec_store(units, vec_select(squares < 0x1p-80F, vec_splat(0x1p90F),
                                vec_select(squares < INFINITY, vec_splat(1), vec_splat(0x1p-80F))));
    return vec_sqrt(sum_squares(points, channels, block_step, true, units)) / vec_load(units);
}

INLINE void find_scales(float *scales, float *factors, const float *points, int64_t channels, int64_t block_step) {
    vec squares = sum_squares(points, channels, block_step, false, NULL);
    vec norms = vec_any((squares < 0x1p-80F) | (squares == INFINITY))
                    ? extreme_norms(points, channels, block_step, squares)
                    : vec_sqrt(squares);
    vec scale = vec_max(vec_splat(0x1p-126F), norms * (1 / LARGEST_NORM));
    vec_store(scales, scale);
    vec_store(factors, 1 / scale);
}

/* After adding ROUNDER, a float's low bits are the nearest integer's. */
INLINE vec word_of(vec low, vec high, vec factor) {
    uvec first = (uvec)vec_fma(low, factor, vec_splat(ROUNDER)),
         second = (uvec)vec_fma(high, factor, vec_splat(ROUNDER));
    return (vec)((first & 0xFFFF) | second << 16);
}

INLINE void round_runs(float *points, int64_t channels, int64_t block_step, const float *factors) {
    const int64_t words = dia_scaled_words(channels, LANES);
    for (int64_t word = 0; word < words; word += LANES) {
        const bool has_high = word + words < channels;
        float *low = points + offset_of(word, block_step);
        const float *high = has_high ? points + offset_of(word + words, block_step) : low;
        UNROLLED (int line = 0; line < LANES; line++)
            vec_store(low + line * BLOCK,
                      word_of(vec_load(low + line * BLOCK), vec_load(high + line * BLOCK), vec_splat(factors[line])));
    }
}

/* Each group of runs is measured a turn before it is rounded, which hides the wait for the root and the quotient. */
void KERNEL(round_points)(float *points, int64_t lines, int64_t channels, int64_t block_step, float *scales) {
    float factors[2][LANES];
    for (int64_t line = 0, turn = 0; line < lines + LANES; line += LANES, turn ^= 1) {
        if (line < lines)
            find_scales(scales + line, factors[turn], points + line * BLOCK, channels, block_step);
        if (line)
            round_runs(points + (line - LANES) * BLOCK, channels, block_step, factors[turn ^ 1]);
    }
}

/* Squares are summed in units of the peak. A NaN or an infinity makes the scale a NaN. */
void KERNEL(round_weights)(float *to, const float *weights, int64_t channels, int vectors) {
    const int64_t words = dia_scaled_words(channels, LANES), step = (int64_t)vectors * LANES;
    for (int v = 0; v < vectors; v++, to += LANES, weights += LANES) {
        vec peak = vec_splat(0x1p-100F), squares = vec_splat(0);
        for (int64_t k = 0; k < channels; k++)
            peak = vec_max(vec_abs(vec_load(weights + k * step)), peak);
        const vec unit = 1 / peak;
        for (int64_t k = 0; k < channels; k++) {
            vec weight = vec_load(weights + k * step) * unit;
            squares += weight * weight;
        }
        const vec scale = peak * vec_max(vec_splat(1 / LARGEST_NORM), vec_sqrt(squares) * (1 / LARGEST_WEIGHT_NORM));
        const vec factor = 1 / scale, zero = vec_splat(0);
        for (int64_t k = 0; k < words; k++)
            vec_store(to + k * step,
                      word_of(k < channels ? vec_load(weights + k * step) : zero,
                              k + words < channels ? vec_load(weights + (k + words) * step) : zero, factor));
        vec_store(to + words * step, scale);
    }
}
