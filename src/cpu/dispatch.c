#include "base/error.h"
#include "base/integers.h"
#include "base/os/features.h"
#include "cpu/kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

extern const dia_kernels dia_kernels_portable, dia_kernels_wasm, dia_kernels_wasm_x86;
extern const dia_kernels dia_kernels_neon, dia_kernels_neon_dot, dia_kernels_neon_i8mm;
extern const dia_kernels dia_kernels_avx2, dia_kernels_avx_vnni, dia_kernels_avx512, dia_kernels_avx512_vnni;

/* Those of every architecture, from the slowest. Each may be the cap. */
static const struct {
    const char *name, *extends;
} SETS[] = {{"portable"},          {"wasm"}, {"wasm_x86", "wasm"}, {"neon"},   {"neon_dot", "neon"},
            {"neon_i8mm", "neon"}, {"avx2"}, {"avx_vnni", "avx2"}, {"avx512"}, {"avx512_vnni", "avx512"}};

static const struct {
    const dia_kernels *kernels;
    unsigned needs;
} BUILT[] = {
#if defined(__wasm__)
    /* A module cannot hold code that its engine lacks, so relaxed SIMD is a build of its own. */
    {&dia_kernels_wasm, 0},
    {&dia_kernels_wasm_x86, DIA_HAS_X86_HOST},
#else
    {&dia_kernels_portable, 0},
#endif
#if defined(__x86_64__)
    {&dia_kernels_avx2, DIA_HAS_AVX2},
    {&dia_kernels_avx_vnni, DIA_HAS_AVX_VNNI},
    {&dia_kernels_avx512, DIA_HAS_AVX512},
    {&dia_kernels_avx512_vnni, DIA_HAS_AVX512_VNNI},
#elif defined(__aarch64__)
    {&dia_kernels_neon, 0},
    {&dia_kernels_neon_dot, DIA_HAS_DOT_PRODUCT},
    {&dia_kernels_neon_i8mm, DIA_HAS_I8MM},
#endif
};

static int rank_of(const char *name) {
    int rank = 0;
    while (rank < DIA_COUNT_OF(SETS) && strcmp(name, SETS[rank].name) != 0)
        rank++;
    return rank;
}

const char *dia_instruction_set_name(int index) {
    return index < DIA_COUNT_OF(SETS) ? SETS[index].name : NULL;
}

const dia_kernels *dia_base_kernels(void) {
    return BUILT[0].kernels;
}

const dia_kernels *dia_best_kernels(unsigned features, const char *cap) {
    int best = DIA_COUNT_OF(BUILT) - 1;
    while (best && (BUILT[best].needs & ~features || (cap && rank_of(BUILT[best].kernels->name) > rank_of(cap))))
        best--;
    return BUILT[best].kernels;
}

dia_status dia_choose_kernels(const dia_kernels **kernels, dia_error *error) {
    const char *given = getenv("DIABOLO_ISA"), *cap = given && *given ? given : NULL;
    if (cap && rank_of(cap) == DIA_COUNT_OF(SETS))
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "DIABOLO_ISA must be portable, avx2, avx_vnni, avx512, avx512_vnni, neon, neon_dot or "
                        "neon_i8mm, not \"%s\"",
                        cap);
    *kernels = dia_best_kernels(dia_processor_features(), cap);
    return DIA_OK;
}

const char *dia_kernel_set(dia_error *error) {
    const dia_kernels *kernels = dia_base_kernels();
    return dia_choose_kernels(&kernels, error) == DIA_OK ? kernels->name : NULL;
}

const char *dia_instruction_set(dia_error *error) {
    const char *name = dia_kernel_set(error);
    int rank = name ? rank_of(name) : DIA_COUNT_OF(SETS);
    return rank < DIA_COUNT_OF(SETS) && SETS[rank].extends ? SETS[rank].extends : name;
}
