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

INLINE vec vec_sqrt(vec a) {
    return vsqrtq_f32(a);
}

#define HAS_LOOKUP

INLINE vec vec_lookup(vec table, __typeof__((vec){0} < 0) lanes) {
    return (vec)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)((lanes & 3) * 0x04040404 + 0x03020100));
}

#define HAS_F16_CONVERSIONS

INLINE vec vec_load_f16(const uint16_t *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE void vec_store_f16(uint16_t *to, vec v) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}
