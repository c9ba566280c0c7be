#include "cpu/kernels/point_product.h"

/* Fewer instructions count where another thread shares the core. */
INLINE bool unrolls(void) {
    return true;
}

INLINE vec multiply_add(vec sum, const float *a, vec b) {
    return vec_fma(vec_splat(*a), b, sum);
}

INLINE void finish_sums(vec *sums, const strip *s, const float *b, const int rows, const int vectors) {
    (void)b;
    if (s->accumulates)
        UNROLLED (int i = 0; i < rows * vectors; i++)
            sums[i] += vec_load(s->c + i / vectors * C_TILE + i % vectors * LANES);
}

const float *KERNEL(multiply_points)(const dia_point_product *product) {
    return multiply_points(product);
}
