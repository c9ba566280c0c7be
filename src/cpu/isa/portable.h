/* Only the compiler's vector extensions, for any processor. */

#include "cpu/isa/four_lanes.h"

#define REGISTERS 16
#define PAIR_CYCLES 4.0
#define QUAD_CYCLES 4.0

INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec vec_min(vec a, vec b) {
    __typeof__(a < b) is_less = a < b;
    return (vec)(((__typeof__(is_less))a & is_less) | ((__typeof__(is_less))b & ~is_less));
}

INLINE vec vec_max(vec a, vec b) {
    return -vec_min(-a, -b);
}

INLINE vec vec_sqrt(vec a) {
    return (vec){__builtin_sqrtf(a[0]), __builtin_sqrtf(a[1]), __builtin_sqrtf(a[2]), __builtin_sqrtf(a[3])};
}
