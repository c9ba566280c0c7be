#include "cpu/isa/four_lanes.h"

#include <arm_neon.h>

#define REGISTERS 32

#define HAS_FMA

INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return vminq_f32(a, b);
}

INLINE vec vec_max(vec a, vec b) {
    return vmaxq_f32(a, b);
}

#define vec_at_least vmaxnmq_f32

INLINE vec vec_sqrt(vec a) {
    return vsqrtq_f32(a);
}

#define HAS_LOOKUP

INLINE vec vec_lookup(vec table, ivec lanes) {
    return (vec)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)((lanes & 3) * 0x04040404 + 0x03020100));
}

#define HAS_F16_CONVERSIONS

INLINE vec vec_load_f16(const uint16_t *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE void vec_store_f16(uint16_t *to, vec v) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}

/* Two instructions for a pair, each at half of a multiply-add's rate on Arm's own cores. */
#define HAS_DOT_PAIRS
#define PAIR_CYCLES 4.0

/* The low halves of the four words, and then the high. A tile does this once for all its rows. */
INLINE int8x16_t split_words(ivec words) {
    return vqtbl1q_s8((int8x16_t)words, (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

INLINE ivec vec_dot_pairs(ivec sum, ivec a, ivec b) {
    int16x8_t left = (int16x8_t)split_words(a), right = (int16x8_t)split_words(b);
    return vmlal_high_s16(vmlal_s16(sum, vget_low_s16(left), vget_low_s16(right)), left, right);
}

#define HAS_DOT_QUADS
#define QUADS_ARE_SIGNED true
#ifdef __ARM_FEATURE_DOTPROD
/* By lane. With an intrinsic, gcc first copies the word to the other three. */
INLINE ivec vec_dot_quads(ivec sum, ivec a, ivec b) {
    __asm__("sdot %0.4s, %2.16b, %1.4b[0]" : "+w"(sum) : "w"(((vec)a)[0]), "w"(b));
    return sum;
}
#else
/* A product of two bytes fits 16 bits, but a sum of two may not. */
INLINE ivec vec_dot_quads(ivec sum, ivec a, ivec b) {
    int8x16_t left = split_words(a), right = split_words(b);
    return vpadalq_s16(vpadalq_s16(sum, vmull_s8(vget_low_s8(left), vget_low_s8(right))), vmull_high_s8(left, right));
}
#endif

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define HAS_DOT_BLOCKS
#define QUAD_CYCLES 0.6

INLINE ivec vec_dot_blocks(ivec sums, ivec a, ivec b) {
    return vmmlaq_s32(sums, (int8x16_t)a, (int8x16_t)b);
}
#elif defined(__ARM_FEATURE_DOTPROD)
#define QUAD_CYCLES 1.0
#else
#define QUAD_CYCLES 3.0
#endif
