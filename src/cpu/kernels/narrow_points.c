#include "cpu/kernels/dot.h"
#include "cpu/kernels/narrow_packing.h"
#include "cpu/kernels/point_product.h"

INLINE bool unrolls(void) {
    return false;
}

INLINE vec multiply_add(vec sum, const float *a, vec b) {
    int32_t word;
    memcpy(&word, a, sizeof word);
    return (vec)vec_dot_pairs((ivec)sum, word + (ivec){0}, (ivec)b);
}

/* The weights' scale comes first: they are of ordinary size, so only a result that is itself huge overflows. */
INLINE void finish_sums(vec *sums, const strip *s, const float *b, const int rows, const int vectors) {
    if (s->scales) {
        const float *scales = s->scales + (s->product->tiles - s->left - s->height) * POINTS;
        UNROLLED (int i = 0; i < rows * vectors; i++)
            sums[i] = __builtin_convertvector((ivec)sums[i], vec) * vec_load(b + i % vectors * LANES) *
                      scales[i / vectors * POINTS];
    }
    if (s->accumulates && s->scales) {
        UNROLLED (int i = 0; i < rows * vectors; i++)
            sums[i] += vec_load(s->c + i / vectors * C_TILE + i % vectors * LANES);
    } else if (s->accumulates) {
        UNROLLED (int i = 0; i < rows * vectors; i++)
            sums[i] = (vec)((uvec)sums[i] + (uvec)vec_load(s->c + i / vectors * C_TILE + i % vectors * LANES));
    }
}

const float *KERNEL(multiply_pair_points)(const dia_point_product *product) {
    return multiply_points(product);
}
