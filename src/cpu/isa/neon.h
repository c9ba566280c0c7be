#include "cpu/isa/four_lanes.h"

#include <arm_neon.h>

#define REGISTERS 32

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
