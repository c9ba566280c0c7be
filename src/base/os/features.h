#ifndef DIA_BASE_OS_FEATURES_H
#define DIA_BASE_OS_FEATURES_H

#include <stdint.h>

/* What kernels may need of the processor and its operating system, beyond the architecture's base. */
enum {
    DIA_HAS_AVX2 = 1 << 0, /* with FMA and F16C */
    DIA_HAS_AVX_VNNI = 1 << 1,
    DIA_HAS_AVX512 = 1 << 2, /* F, BW, DQ and VL */
    DIA_HAS_AVX512_VNNI = 1 << 3,
    DIA_HAS_DOT_PRODUCT = 1 << 4,
    DIA_HAS_I8MM = 1 << 5,
    DIA_HAS_X86_HOST = 1 << 6, /* under WebAssembly */
};

/* This processor's. Each comes only with those that it extends. */
unsigned dia_processor_features(void);

/* The words of `cpuid` by leaf, and the register in which the system says whose state it saves. */
typedef struct dia_x86_words {
    uint32_t leaf_1_ecx, leaf_7_ebx, leaf_7_ecx, leaf_7_1_eax, xcr0;
} dia_x86_words;

unsigned dia_x86_features(const dia_x86_words *words);

/* From Linux's AT_HWCAP and AT_HWCAP2. */
unsigned dia_arm_features(uint64_t hwcap, uint64_t hwcap2);

#endif
