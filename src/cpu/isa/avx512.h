#include <immintrin.h>

#define LANES 16
#define REGISTERS 32

typedef float vec __attribute__((vector_size(64)));
typedef int32_t ivec __attribute__((vector_size(64)));

#define HAS_FMA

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

#define HAS_ANY

INLINE bool vec_any(ivec condition) {
    return _mm512_movepi32_mask((__m512i)condition) != 0;
}

#define HAS_LOOKUP

INLINE vec vec_lookup(vec table, ivec lanes) {
    return _mm512_permutexvar_ps((__m512i)lanes, table);
}

#define HAS_F16_CONVERSIONS

INLINE vec vec_load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_epi16(from));
}

INLINE void vec_store_f16(uint16_t *to, vec v) {
    _mm256_storeu_epi16(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

#define HAS_HIGH_HALVES

INLINE vec vec_load_bf16(const uint16_t *from) {
    return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_epi16(from)), 16);
}

INLINE void vec_store_high_halves(uint16_t *to, vec v) {
    _mm256_storeu_epi16(to, _mm512_cvtepi32_epi16(_mm512_srli_epi32((__m512i)v, 16)));
}

#define HAS_BYTES

INLINE ivec vec_load_bytes(const void *from) {
    return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE void vec_store_bytes(void *to, ivec ints) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)ints));
}

#define HAS_BYTE_PARTS

INLINE ivec vec_load_bytes_part(const uint8_t *from, int count) {
    return (ivec)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), from));
}

INLINE void vec_store_bytes_part(uint8_t *to, ivec ints, int count) {
    _mm_mask_storeu_epi8(to, first_lanes(count), _mm512_cvtepi32_epi8((__m512i)ints));
}

#define vec_stream _mm512_stream_ps
#define vec_stream_fence _mm_sfence

/* With intrinsics, gcc copies and spills the sums of a full tile. */
#define HAS_DOT_PAIRS
#ifdef __AVX512VNNI__
#define HAS_DOT_QUADS
#define PAIR_CYCLES 1.0
#define QUAD_CYCLES 1.0

/* Every processor with bfloat16's vdpbf16ps runs this at least as fast, and it keeps more bits. */
INLINE ivec vec_dot_pairs(ivec sum, ivec a, ivec b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE ivec vec_dot_quads(ivec sum, ivec a, ivec b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
/* Skylake's two ports for 512 bits take the product and the addition in turn. */
#define PAIR_CYCLES 2.0

INLINE ivec vec_dot_pairs(ivec sum, ivec a, ivec b) {
    ivec product;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=v"(product) : "v"(a), "v"(b));
    return sum;
}

/* vpmaddubsw saturates a pair's sum at 16 bits, which 2 * 255 * 64 does not reach. */
#define HAS_DOT_QUADS
#define QUAD_CYCLES 3.0
#define LARGEST_QUAD_WEIGHT 64

INLINE ivec vec_dot_quads(ivec sum, ivec a, ivec b) {
    const ivec ones = (ivec){0} + 0x10001;
    ivec product;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(product)
            : "v"(a), "v"(b), "v"(ones));
    return sum;
}
#endif

#define HAS_WIDENED_BYTES

INLINE vec vec_load_widened_bytes(const void *from) {
    return (vec)_mm512_cvtepu8_epi16(_mm256_loadu_si256(from));
}
