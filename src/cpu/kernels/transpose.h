#ifndef DIA_CPU_KERNELS_TRANSPOSE_H
#define DIA_CPU_KERNELS_TRANSPOSE_H

/* Shuffles that cross between the quarters of a wide vector are slow, so a transposition leaves that part to its loads,
 * which fetch four floats at a time. */

#include "cpu/kernels/kernels.h"

enum { QUAD = 4 };

typedef float quad __attribute__((vector_size(4 * QUAD)));

INLINE quad load_quad(const float *from) {
    quad q;
    memcpy(&q, from, sizeof q);
    return q;
}

/* Quad j is the one at `from + j step`. */
INLINE vec load_quads(const float *from, int64_t step) {
#if LANES == 4
    (void)step;
    return load_quad(from);
#else
#define TWO_QUADS(at) __builtin_shufflevector(load_quad(at), load_quad((at) + step), 0, 1, 2, 3, 4, 5, 6, 7)
#if LANES == 8
    return TWO_QUADS(from);
#else
    return __builtin_shufflevector(TWO_QUADS(from), TWO_QUADS(from + 2 * step), EACH_LANE(LANE_NUMBER));
#endif
#endif
}

/* Within each quad: a0 b0 a1 b1 and a2 b2 a3 b3; a0 a1 b0 b1 and a2 a3 b2 b3. */
#define QUAD_ZIP_LOW(i) ((i) / QUAD * QUAD + (i) % QUAD / 2 + (i) % 2 * LANES)
#define QUAD_ZIP_HIGH(i) (QUAD_ZIP_LOW(i) + 2)
#define QUAD_LOW(i) ((i) / QUAD * QUAD + (i) % 2 + (i) % QUAD / 2 * LANES)
#define QUAD_HIGH(i) (QUAD_LOW(i) + 2)

/* out[r out_step + c] = in[c in_step + r], for r < QUAD and c < LANES. */
INLINE void transpose_quads(float *out, int64_t out_step, const float *in, int64_t in_step) {
    vec v[QUAD];
    UNROLLED (int c = 0; c < QUAD; c++)
        v[c] = load_quads(in + c * in_step, QUAD * in_step);
    vec low[] = {__builtin_shufflevector(v[0], v[1], EACH_LANE(QUAD_ZIP_LOW)),
                 __builtin_shufflevector(v[2], v[3], EACH_LANE(QUAD_ZIP_LOW))};
    vec high[] = {__builtin_shufflevector(v[0], v[1], EACH_LANE(QUAD_ZIP_HIGH)),
                  __builtin_shufflevector(v[2], v[3], EACH_LANE(QUAD_ZIP_HIGH))};
    vec_store(out, __builtin_shufflevector(low[0], low[1], EACH_LANE(QUAD_LOW)));
    vec_store(out + out_step, __builtin_shufflevector(low[0], low[1], EACH_LANE(QUAD_HIGH)));
    vec_store(out + 2 * out_step, __builtin_shufflevector(high[0], high[1], EACH_LANE(QUAD_LOW)));
    vec_store(out + 3 * out_step, __builtin_shufflevector(high[0], high[1], EACH_LANE(QUAD_HIGH)));
}

#endif
