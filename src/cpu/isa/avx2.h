#include <immintrin.h>

#define LANES 8
#define REGISTERS 16

typedef float vec __attribute__((vector_size(32)));
typedef int32_t ivec __attribute__((vector_size(32)));

#define HAS_FMA

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm256_min_ps(a, b);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

INLINE vec vec_sqrt(vec a) {
    return _mm256_sqrt_ps(a);
}

INLINE vec vec_load_part(const float *from, int count) {
    __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return _mm256_maskload_ps(from, mask);
}

/* In pieces, because AVX2's masked store is microcoded on AMD processors. */
INLINE void vec_store_part(float *to, vec v, int count) {
    if (count == LANES) {
        _mm256_storeu_ps(to, v);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(v, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(to + (count & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_store_ss(to + (count & 6), rest);
}

#define HAS_ANY

INLINE bool vec_any(ivec condition) {
    return _mm256_movemask_ps((vec)condition) != 0;
}

#define HAS_LOOKUP

INLINE vec vec_lookup(vec table, ivec lanes) {
    return _mm256_permutevar8x32_ps(table, (__m256i)lanes);
}

#define HAS_F16_CONVERSIONS

INLINE vec vec_load_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

INLINE void vec_store_f16(uint16_t *to, vec v) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

#define HAS_HIGH_HALVES

INLINE vec vec_load_bf16(const uint16_t *from) {
    return (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from)), 16);
}

INLINE void vec_store_high_halves(uint16_t *to, vec v) {
    __m256i halves = _mm256_srli_epi32((__m256i)v, 16);
    _mm_storeu_si128((void *)to, _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

#define HAS_BYTES

INLINE __typeof__((vec){0} < 0) vec_load_bytes(const void *from) {
    return (__typeof__((vec){0} < 0)) _mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

INLINE void vec_store_bytes(void *to, __typeof__((vec){0} < 0) ints) {
    __m256i halves = _mm256_shuffle_epi8((__m256i)ints, _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

#define HAS_SATURATED_ROWS

INLINE void vec_store_saturated(uint8_t *to, int64_t step, const ivec *rows, ivec flip) {
    __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)rows[0], (__m256i)rows[1]),
                                        _mm256_packs_epi32((__m256i)rows[2], (__m256i)rows[3])) ^
                    (__m256i)flip;
    __m128i low = _mm256_castsi256_si128(bytes), high = _mm256_extracti128_si256(bytes, 1);
    __m128i first = _mm_unpacklo_epi32(low, high), second = _mm_unpackhi_epi32(low, high);
    _mm_storeu_si64(to, first);
    _mm_storeu_si64(to + step, _mm_unpackhi_epi64(first, first));
    _mm_storeu_si64(to + 2 * step, second);
    _mm_storeu_si64(to + 3 * step, _mm_unpackhi_epi64(second, second));
}

#define vec_stream _mm256_stream_ps
#define vec_stream_fence _mm_sfence

/* With intrinsics, gcc copies and spills the sums of a full tile. */
#define HAS_DOT_PAIRS
#ifdef __AVXVNNI__
#define HAS_DOT_QUADS
#define PAIR_CYCLES 1.0
#define QUAD_CYCLES 1.0

/* Tests also ask for AVX-512's encoding of the same two instructions, which more processors and emulators know. */
#ifndef VNNI_ENCODING
#define VNNI_ENCODING "%{vex%} "
#endif

INLINE ivec vec_dot_pairs(ivec sum, ivec a, ivec b) {
    __asm__(VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE ivec vec_dot_quads(ivec sum, ivec a, ivec b) {
    __asm__(VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}
#else
#define PAIR_CYCLES 1.1

INLINE ivec vec_dot_pairs(ivec sum, ivec a, ivec b) {
    ivec product;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=x"(product) : "x"(a), "x"(b));
    return sum;
}

/* vpmaddubsw saturates a pair's sum at 16 bits, which 2 * 255 * 64 does not reach. */
#define HAS_DOT_QUADS
#define QUAD_CYCLES 1.6
#define LARGEST_QUAD_WEIGHT 64

INLINE ivec vec_dot_quads(ivec sum, ivec a, ivec b) {
    static const ivec ONES = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001};
    ivec product;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(product)
            : "x"(a), "x"(b), "m"(ONES));
    return sum;
}
#endif

/* AMD's processors add on pipes of their own, and a fused multiply-add shares a port with the stores. */
#define HAS_SEPARATE_ADDERS

#define HAS_WIDENED_BYTES

INLINE vec vec_load_widened_bytes(const void *from) {
    return (vec)_mm256_cvtepu8_epi16(_mm_loadu_si128(from));
}
