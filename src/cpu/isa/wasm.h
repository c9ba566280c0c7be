/* WebAssembly's 128-bit SIMD. Compiled with relaxed SIMD, it fuses multiply-adds where the processor does. */

#include "cpu/isa/four_lanes.h"

#include <wasm_simd128.h>

/* On x86-64 a browser's compiler has fifteen, and spills well before it has used them all. */
#define REGISTERS 12

INLINE vec vec_fma(vec a, vec b, vec c) {
#ifdef __wasm_relaxed_simd__
    return __builtin_wasm_relaxed_madd_f32x4(a, b, c);
#else
    return a * b + c;
#endif
}

/* The pseudo-minimum gives its first operand unless the second is less, and is one instruction on x86-64. */
INLINE vec vec_min(vec a, vec b) {
    return (vec)wasm_f32x4_pmin((v128_t)b, (v128_t)a);
}

INLINE vec vec_max(vec a, vec b) {
    return (vec)wasm_f32x4_pmax((v128_t)b, (v128_t)a);
}

INLINE vec vec_sqrt(vec a) {
    return (vec)wasm_f32x4_sqrt((v128_t)a);
}

#define HAS_ANY

INLINE bool vec_any(ivec condition) {
    return wasm_v128_any_true((v128_t)condition);
}

#define HAS_LOOKUP

INLINE vec vec_lookup(vec table, ivec lanes) {
    return (vec)wasm_i8x16_swizzle((v128_t)table, (v128_t)((lanes & 3) * 0x04040404 + 0x03020100));
}

/* The dot product is one instruction on x86-64, and three on Arm. Relaxed SIMD's for bytes is exact only to 7 bits. */
#define HAS_DOT_PAIRS
#ifdef IS_ON_X86
#define PAIR_CYCLES 1.0
#else
#define PAIR_CYCLES 3.0
#endif

INLINE ivec vec_dot_pairs(ivec sum, ivec a, ivec b) {
    return (ivec)wasm_i32x4_add((v128_t)sum, wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b));
}
