#ifndef DIA_CPU_KERNELS_WINOGRAD_LINES_H
#define DIA_CPU_KERNELS_WINOGRAD_LINES_H

/* Winograd's transforms along one axis. A `vec` may hold integers of 16 or 32 bits, which wrap. */

#include "cpu/kernels/kernels.h"

enum { TAPS = DIA_TILE_TAPS, OUTPUTS = DIA_TILE_OUTPUTS, POINTS = DIA_TILE_POINTS, BLOCK = DIA_BLOCK_WORDS };
enum { FOLDED_TAPS = DIA_FOLDED_TAPS, FOLDED_POINTS = DIA_FOLDED_POINTS };
enum { PANEL_VECTORS = DIA_PANEL_VECTORS(LANES, REGISTERS), PANEL = PANEL_VECTORS * LANES };

#define NEAR2 (DIA_NEAR * DIA_NEAR)
#define FAR2 (DIA_FAR * DIA_FAR)

/* The reciprocals of the Lagrange denominators, which G carries. */
#define AT_ZERO (1 / (NEAR2 * FAR2))
#define AT_NEAR (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define AT_FAR (1 / (2 * FAR2 * (FAR2 - NEAR2)))

typedef uint16_t pair_vec __attribute__((vector_size(4 * LANES)));

// NOLINTBEGIN(performance-no-int-to-ptr): these addresses are never dereferenced
INLINE void fetch(uintptr_t address) {
    __builtin_prefetch((const void *)address);
}

INLINE void fetch_early(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2);
}
// NOLINTEND(performance-no-int-to-ptr)

INLINE vec scaled_sum(float factor, vec a, vec b) {
    return vec_fma(vec_splat(factor), a, b);
}

/* The same, where nearly every result is stored at once. */
INLINE vec light_fma(vec factor, vec a, vec b) {
#ifdef HAS_SEPARATE_ADDERS
    return factor * a + b;
#else
    return vec_fma(factor, a, b);
#endif
}

INLINE vec light_sum(float factor, vec a, vec b) {
    return light_fma(vec_splat(factor), a, b);
}

/* Opposite points share their even and odd parts. */
INLINE void spread_pair(vec *pair, vec even, float factor, vec odd) {
#ifdef HAS_SEPARATE_ADDERS
    pair[0] = even + factor * odd;
    pair[1] = even - factor * odd;
#else
    pair[0] = scaled_sum(factor, odd, even);
    pair[1] = scaled_sum(-factor, odd, even);
#endif
}

/* The sum by the polynomial that has roots at both pairs of points. */
INLINE vec without_pairs(const vec *x, const float near, const float far) {
    return light_sum(near * near * far * far, x[0], light_sum(-near * near - far * far, x[2], x[4]));
}

INLINE void evaluate(vec *y, const vec *x, const float near, const float far) {
    y[0] = without_pairs(x, near, far);
    spread_pair(y + 1, light_sum(-far * far, x[2], x[4]), near, light_sum(-far * far, x[1], x[3]));
    spread_pair(y + 3, light_sum(-near * near, x[2], x[4]), far, light_sum(-near * near, x[1], x[3]));
    y[5] = without_pairs(x + 1, near, far);
}

INLINE void transform_inputs(const bool is_integer, vec *y, const vec *x) {
    if (is_integer) {
        pair_vec x0 = (pair_vec)x[0], x1 = (pair_vec)x[1], x2 = (pair_vec)x[2], x3 = (pair_vec)x[3],
                 x4 = (pair_vec)x[4], x5 = (pair_vec)x[5];
        pair_vec near_even = x4 - (x2 << 2), near_odd = x3 - (x1 << 2), far_even = x4 - x2, far_odd = (x3 - x1) << 1;
        y[0] = (vec)(((x0 - x2) << 2) + far_even);
        y[1] = (vec)(near_even + near_odd);
        y[2] = (vec)(near_even - near_odd);
        y[3] = (vec)(far_even + far_odd);
        y[4] = (vec)(far_even - far_odd);
        y[5] = (vec)(x5 - x3 - (far_odd << 1));
        return;
    }
    evaluate(y, x, DIA_NEAR, DIA_FAR);
}

/* Each of the other points' polynomials gains a root at the odd one. */
INLINE void transform_folded_inputs(vec *y, const vec *x) {
    vec differences[POINTS];
    UNROLLED (int i = 0; i < POINTS; i++)
        differences[i] = light_sum(-DIA_FOLDED_ODD, x[i], x[i + 1]);
    y[POINTS] = without_pairs(x + 1, DIA_FOLDED_NEAR, DIA_FOLDED_FAR);
    evaluate(y, differences, DIA_FOLDED_NEAR, DIA_FOLDED_FAR);
}

INLINE vec even_part(const vec *x, float first, float last, const bool has_first, const bool has_last) {
    return !has_last ? first * x[0] : !has_first ? last * x[2] : light_sum(last, x[2], first * x[0]);
}

/* An outer tap that is known to be zero costs nothing. */
INLINE void transform_taps(const bool is_integer, vec *y, const vec *x, const bool has_first, const bool has_last) {
    y[5] = x[2];
    if (is_integer) {
        pair_vec x0 = (pair_vec)x[0], x1 = (pair_vec)x[1], x2 = (pair_vec)x[2], near = x0 + x2, far = x0 + (x2 << 2);
        y[0] = x[0];
        y[1] = (vec)(near + x1);
        y[2] = (vec)(near - x1);
        y[3] = (vec)(far + (x1 << 1));
        y[4] = (vec)(far - (x1 << 1));
        return;
    }
    y[0] = AT_ZERO * x[0];
    spread_pair(y + 1, even_part(x, AT_NEAR, AT_NEAR * NEAR2, has_first, has_last), AT_NEAR * DIA_NEAR, x[1]);
    spread_pair(y + 3, even_part(x, AT_FAR, AT_FAR * FAR2, has_first, has_last), AT_FAR * DIA_FAR, x[1]);
}

INLINE void interpolate(vec *y, const vec *x, const float near, const float far) {
    vec near_even = x[1] + x[2], near_odd = x[1] - x[2], far_even = x[3] + x[4], far_odd = x[3] - x[4];
    y[0] = x[0] + near_even + far_even;
    y[1] = scaled_sum(near, near_odd, far * far_odd);
    y[2] = scaled_sum(near * near, near_even, far * far * far_even);
    y[3] = scaled_sum(near * near * near, near_odd, scaled_sum(far * far * far, far_odd, x[5]));
}

/* For integers this carries 24 over the Lagrange denominators: 6, -4, -4, 1, 1 and 24. */
INLINE void transform_sums(const bool is_integer, vec *y, const vec *x) {
    if (is_integer) {
        uvec near_even = ((uvec)x[1] + (uvec)x[2]) << 2, near_odd = ((uvec)x[1] - (uvec)x[2]) << 2;
        uvec far_even = (uvec)x[3] + (uvec)x[4], far_odd = (uvec)x[3] - (uvec)x[4];
        y[0] = (vec)(6 * (uvec)x[0] + far_even - near_even);
        y[1] = (vec)((far_odd << 1) - near_odd);
        y[2] = (vec)((far_even << 2) - near_even);
        y[3] = (vec)(((3 * (uvec)x[5] + far_odd) << 3) - near_odd);
        return;
    }
    interpolate(y, x, DIA_NEAR, DIA_FAR);
}

INLINE void transform_folded_sums(vec *y, const vec *x) {
    interpolate(y, x, DIA_FOLDED_NEAR, DIA_FOLDED_FAR);
    y[0] += x[POINTS];
    y[1] = scaled_sum(DIA_FOLDED_ODD, x[POINTS], y[1]);
    y[2] = scaled_sum(DIA_FOLDED_ODD * DIA_FOLDED_ODD, x[POINTS], y[2]);
    y[3] = scaled_sum(DIA_FOLDED_ODD * DIA_FOLDED_ODD * DIA_FOLDED_ODD, x[POINTS], y[3]);
}

#endif
