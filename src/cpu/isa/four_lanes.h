/* What the 128-bit instruction sets share: none has masked loads or stores. */

#define LANES 4

typedef float vec __attribute__((vector_size(16)));
typedef int32_t ivec __attribute__((vector_size(16)));

INLINE vec vec_load_part(const float *from, int count) {
    return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

INLINE void vec_store_part(float *to, vec v, int count) {
    UNROLLED (int lane = 0; lane < LANES; lane++)
        if (lane < count)
            to[lane] = v[lane];
}
