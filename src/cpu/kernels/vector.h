#ifndef DIA_CPU_KERNELS_VECTOR_H
#define DIA_CPU_KERNELS_VECTOR_H

/* The vector vocabulary of the kernels. Each file here is compiled once for each instruction set.
 *
 * An instruction set's header defines LANES, REGISTERS, the type `vec`, the type `ivec` of as many int32, in which
 * comparisons set all bits where true, and:
 *   vec_fma(a, b, c)                      a b + c, which is rounded once if it defines HAS_FMA
 *   vec_min(a, b), vec_max(a, b)          a NaN in b passes through
 *   vec_sqrt(a)
 *   vec_load_part(p, n), vec_store_part(p, v, n)
 *                                         0 to LANES floats; the other lanes load as zero, and
 *                                         their memory is not touched
 * It may also replace plain forms of vec_any (HAS_ANY) and vec_lookup (HAS_LOOKUP).
 * The compiler contracts nothing on its own, so a result never depends on where in a loop it falls.
 */

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Builds whose speed does not matter keep their calls and loops, which compile tens of times faster. */
#ifdef DIA_COMPACT_KERNELS
#define INLINE static inline __attribute__((unused))
#define UNROLLED for
#else
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED _Pragma("GCC unroll 32") for
#endif

#include DIA_ISA_HEADER

#define DIA_PASTE(a, b) a##b
#define DIA_JOIN(a, b) DIA_PASTE(a, b)

/* This instruction set's name for a kernel of the table in kernels.h. */
#define KERNEL(name) DIA_JOIN(dia_##name##_, DIA_ISA)

INLINE vec vec_splat(float value) {
    return value - (vec){0}; /* adding would lose the sign of -0 */
}

INLINE vec vec_load(const float *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void vec_store(float *to, vec v) {
    typedef vec unaligned __attribute__((aligned(4)));
    *(unaligned *)to = v;
}

/* A store to an aligned address that may bypass the cache. Other threads see it after the fence. */
#ifndef vec_stream
#define vec_stream vec_store
#define vec_stream_fence() ((void)0)
#endif

/* The first min(count, LANES) floats. */
INLINE vec vec_load_upto(const float *from, int64_t count) {
    return count >= LANES ? vec_load(from) : vec_load_part(from, (int)count);
}

INLINE void vec_store_upto(float *to, vec v, int64_t count) {
    if (count >= LANES)
        vec_store(to, v);
    else
        vec_store_part(to, v, (int)count);
}

INLINE vec vec_select(ivec condition, vec if_true, vec if_false) {
    return (vec)(((ivec)if_true & condition) | ((ivec)if_false & ~condition));
}

/* EACH_LANE(f) is f(0), f(1), ... for all lanes. */
#define FOUR_LANES(f, i) f(i), f((i) + 1), f((i) + 2), f((i) + 3)
#if LANES == 4
#define EACH_LANE(f) FOUR_LANES(f, 0)
#elif LANES == 8
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4)
#else
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4), FOUR_LANES(f, 8), FOUR_LANES(f, 12)
#endif

#define LANE_NUMBER(i) (i)
#define ZIP_LOW(i) ((i) / 2 + (i) % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)
#define EVEN(i) (2 * (i))
#define ODD(i) (2 * (i) + 1)

INLINE ivec vec_lane_numbers(void) {
    return (ivec){EACH_LANE(LANE_NUMBER)};
}

/* a0 b0 a1 b1 ..., from the low or the high halves. */
INLINE vec vec_zip_low(vec a, vec b) {
    return __builtin_shufflevector(a, b, EACH_LANE(ZIP_LOW));
}

INLINE vec vec_zip_high(vec a, vec b) {
    return __builtin_shufflevector(a, b, EACH_LANE(ZIP_HIGH));
}

/* a0 a2 ... b0 b2 ..., and a1 a3 ... b1 b3 ... */
INLINE vec vec_evens(vec a, vec b) {
    return __builtin_shufflevector(a, b, EACH_LANE(EVEN));
}

INLINE vec vec_odds(vec a, vec b) {
    return __builtin_shufflevector(a, b, EACH_LANE(ODD));
}

INLINE float vec_sum(vec v) {
    UNROLLED (int width = LANES; width > 1; width /= 2)
        v = vec_evens(v, v) + vec_odds(v, v);
    return v[0];
}

/* LANES float16 or bfloat16 values: vec_load_f16, vec_store_f16, vec_load_bf16 and vec_store_bf16.
 * Stores round to nearest even and keep a NaN. An instruction set's header may bring its own. */

typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

#ifndef HAS_HIGH_HALVES
typedef uint16_t half_vec __attribute__((vector_size(2 * LANES)));

INLINE vec vec_load_bf16(const uint16_t *from) {
    half_vec halves;
    memcpy(&halves, from, sizeof halves);
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
}

INLINE void vec_store_high_halves(uint16_t *to, vec v) {
    half_vec halves = __builtin_convertvector((uvec)v >> 16, half_vec);
    memcpy(to, &halves, sizeof halves);
}
#endif

/* The high half of each lane is its bfloat16, but a carry may make a number of a NaN. */
INLINE vec vec_round_number_bf16(vec v) {
    return (vec)((uvec)v + 0x7FFF + ((uvec)v >> 16 & 1));
}

INLINE void vec_store_bf16(uint16_t *to, vec v) {
    vec_store_high_halves(to, vec_select(v == v, vec_round_number_bf16(v), (vec)((uvec)v | 0x400000)));
}

#ifndef HAS_F16_CONVERSIONS
/* Neither passes through a float32 denormal, so both work while those are flushed. */
INLINE vec vec_load_f16(const uint16_t *from) {
    uvec bits = (uvec)vec_load_bf16(from), sign = bits & 0x80000000, rebias = (uvec){0} + ((127 - 15) << 23);
    ivec magnitude = (ivec)(bits ^ sign) >> 16;
    uvec normal = ((uvec)magnitude << 13) + rebias + (rebias & (uvec)(magnitude >= 0x7C00));
    vec denormal = __builtin_convertvector(magnitude, vec) * 0x1p-24F;
    return (vec)((uvec)vec_select(magnitude < 0x400, denormal, (vec)normal) | sign);
}

INLINE void vec_store_f16(uint16_t *to, vec v) {
    uvec sign = (uvec)v & 0x80000000, bits = (uvec)v ^ sign;
    vec magnitude = (vec)bits;
    uvec normal = (bits - ((127 - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    uvec denormal = (uvec)(magnitude + 0.5F); /* the last place of 0.5 is float16's smallest step */
    ivec special = 0x7C00 | ((v != v) & 0x200);
    vec finite = vec_select(magnitude < 0x1p-14F, (vec)denormal, (vec)normal);
    vec_store_high_halves(to, (vec)((uvec)vec_select(magnitude < 0x1p16F, finite, (vec)special) << 16 | sign));
}
#endif

#endif
