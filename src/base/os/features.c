#include "base/os/features.h"

#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#define BIT(number) (UINT32_C(1) << (number))

static const uint32_t FMA = BIT(12), OSXSAVE = BIT(27), AVX = BIT(28), F16C = BIT(29);
static const uint32_t AVX2 = BIT(5), AVX512_F_DQ_BW_VL = BIT(16) | BIT(17) | BIT(30) | BIT(31);
static const uint32_t AVX512_VNNI = BIT(11), AVX_VNNI = BIT(4);
static const uint32_t YMM_STATE = BIT(1) | BIT(2), ZMM_STATE = BIT(5) | BIT(6) | BIT(7);
static const uint32_t ASIMDDP = BIT(20), I8MM = BIT(13);

static bool has_all(uint32_t word, uint32_t bits) {
    return (word & bits) == bits;
}

unsigned dia_x86_features(const dia_x86_words *words) {
    if (!has_all(words->leaf_1_ecx, FMA | OSXSAVE | AVX | F16C) || !(words->leaf_7_ebx & AVX2) ||
        !has_all(words->xcr0, YMM_STATE))
        return 0;
    unsigned features = DIA_HAS_AVX2 | (words->leaf_7_1_eax & AVX_VNNI ? DIA_HAS_AVX_VNNI : 0);
    if (has_all(words->leaf_7_ebx, AVX512_F_DQ_BW_VL) && has_all(words->xcr0, ZMM_STATE))
        features |= DIA_HAS_AVX512 | (words->leaf_7_ecx & AVX512_VNNI ? DIA_HAS_AVX512_VNNI : 0);
    return features;
}

unsigned dia_arm_features(uint64_t hwcap, uint64_t hwcap2) {
    return hwcap & ASIMDDP ? DIA_HAS_DOT_PRODUCT | (hwcap2 & I8MM ? DIA_HAS_I8MM : 0) : 0;
}

#if defined(__x86_64__)
/* A leaf past the last is left unread, since it would repeat another. */
static unsigned read_features(void) {
    dia_x86_words words = {0};
    unsigned unused, last_part = 0;
    __get_cpuid(1, &unused, &unused, &words.leaf_1_ecx, &unused);
    __get_cpuid_count(7, 0, &last_part, &words.leaf_7_ebx, &words.leaf_7_ecx, &unused);
    if (last_part >= 1)
        __get_cpuid_count(7, 1, &words.leaf_7_1_eax, &unused, &unused, &unused);
    if (words.leaf_1_ecx & OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(words.xcr0), "=d"(unused) : "c"(0));
    return dia_x86_features(&words);
}
#elif defined(__aarch64__) && defined(__linux__)
static unsigned read_features(void) {
    return dia_arm_features(getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
}
#elif defined(__aarch64__) && defined(__APPLE__)
static uint32_t bit_if(const char *name, uint32_t bit) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value ? bit : 0;
}

static unsigned read_features(void) {
    return dia_arm_features(bit_if("hw.optional.arm.FEAT_DotProd", ASIMDDP), bit_if("hw.optional.arm.FEAT_I8MM", I8MM));
}
#elif defined(__wasm__)
/* WebAssembly leaves the sign of a new NaN to the processor, and x86 sets it. Only speed depends on the answer. */
static unsigned read_features(void) {
    static volatile float infinity = INFINITY;
    return signbit(infinity - infinity) ? DIA_HAS_X86_HOST : 0;
}
#else
static unsigned read_features(void) {
    return 0;
}
#endif

/* Remembered, because a hypervisor takes microseconds over each `cpuid`. */
unsigned dia_processor_features(void) {
    static atomic_int known = -1;
    int features = atomic_load_explicit(&known, memory_order_relaxed);
    if (features < 0) {
        features = (int)read_features();
        atomic_store_explicit(&known, features, memory_order_relaxed);
    }
    return (unsigned)features;
}
