/* AVX-512's sixteen lanes and thirty-two registers in the compiler's own vectors, so that a processor
 * without it still tests the tile shapes and loops that it would get. */

#define LANES 16
#define REGISTERS 32

/* As with VNNI, so that layers are planned as they are there. */
#define PAIR_CYCLES 1.0
#define QUAD_CYCLES 1.0

typedef float vec __attribute__((vector_size(64)));
typedef int32_t ivec __attribute__((vector_size(64)));

/* These stay calls, which keeps the kernels quick to compile. */
#define BY_LANE static __attribute__((noinline, unused))

INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

BY_LANE vec vec_min(vec a, vec b) {
    for (int lane = 0; lane < LANES; lane++)
        b[lane] = a[lane] < b[lane] ? a[lane] : b[lane];
    return b;
}

INLINE vec vec_max(vec a, vec b) {
    return -vec_min(-a, -b);
}

BY_LANE vec vec_sqrt(vec a) {
    for (int lane = 0; lane < LANES; lane++)
        a[lane] = __builtin_sqrtf(a[lane]);
    return a;
}

BY_LANE vec vec_load_part(const float *from, int count) {
    vec v = {0};
    for (int lane = 0; lane < count; lane++)
        v[lane] = from[lane];
    return v;
}

BY_LANE void vec_store_part(float *to, vec v, int count) {
    for (int lane = 0; lane < count; lane++)
        to[lane] = v[lane];
}
