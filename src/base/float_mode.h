#ifndef DIA_BASE_FLOAT_MODE_H
#define DIA_BASE_FLOAT_MODE_H

#include <stdint.h>

/* The thread's floating-point control register. Trained weights hold denormals, on which some
 * processors take a hundred times longer, so plans run with them flushed to zero. */
typedef uint64_t dia_float_mode;

#if defined(__x86_64__)

#define DIA_FLOAT_MODE_FLUSH 0x9FC0 /* FTZ, DAZ, round to nearest, no traps */

static inline dia_float_mode dia_float_mode_get(void) {
    return __builtin_ia32_stmxcsr();
}

static inline void dia_float_mode_set(dia_float_mode mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

#elif defined(__aarch64__)

#define DIA_FLOAT_MODE_FLUSH (1 << 24) /* FZ, round to nearest, no traps */

static inline dia_float_mode dia_float_mode_get(void) {
    dia_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void dia_float_mode_set(dia_float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

#else

#define DIA_FLOAT_MODE_FLUSH 0

static inline dia_float_mode dia_float_mode_get(void) {
    return 0;
}

static inline void dia_float_mode_set(dia_float_mode mode) {
    (void)mode;
}

#endif
#endif
