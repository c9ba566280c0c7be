#include <immintrin.h>

#define LANES 16
#define REGISTERS 32

typedef float vec __attribute__((vector_size(64)));

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm512_min_ps(a, b);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

INLINE vec vec_sqrt(vec a) {
    return _mm512_sqrt_ps(a);
}

INLINE __mmask16 first_lanes(int count) {
    return (__mmask16)((1U << count) - 1);
}

INLINE vec vec_load_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

INLINE void vec_store_part(float *to, vec v, int count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), v);
}
