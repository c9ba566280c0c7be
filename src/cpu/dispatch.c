#include "base/error.h"
#include "base/integers.h"
#include "cpu/kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

extern const dia_kernels dia_kernels_portable, dia_kernels_avx2, dia_kernels_avx512, dia_kernels_neon, dia_kernels_wasm;

const dia_kernels *dia_runnable_kernels(int index) {
#if defined(__x86_64__)
    /* Every processor with AVX2 has F16C. */
    bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (index == 1 && has_avx2)
        return &dia_kernels_avx2;
    if (index == 2 && has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return &dia_kernels_avx512;
#elif defined(__aarch64__)
    if (index == 1)
        return &dia_kernels_neon;
#endif
#if defined(__wasm__)
    /* A module cannot hold code that its engine lacks, so each build has one instruction set. */
    return index == 0 ? &dia_kernels_wasm : NULL;
#else
    return index == 0 ? &dia_kernels_portable : NULL;
#endif
}

dia_status dia_choose_kernels(const dia_kernels **kernels, dia_error *error) {
    static const char *const BY_WIDTH[] = {"portable", "wasm", "neon", "avx2", "avx512"};
    const char *cap = getenv("DIABOLO_ISA");
    int next = 0;
    for (int i = 0; i < DIA_COUNT_OF(BY_WIDTH); i++) {
        const dia_kernels *candidate = dia_runnable_kernels(next);
        if (candidate && !strcmp(candidate->name, BY_WIDTH[i]))
            *kernels = dia_runnable_kernels(next++);
        if (cap && !strcmp(cap, BY_WIDTH[i]))
            return DIA_OK;
    }
    if (cap && *cap)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "DIABOLO_ISA must be portable, avx2, avx512 or neon, not \"%s\"",
                        cap);
    return DIA_OK;
}

const char *dia_instruction_set(dia_error *error) {
    const dia_kernels *kernels = dia_runnable_kernels(0);
    return dia_choose_kernels(&kernels, error) == DIA_OK ? kernels->name : NULL;
}
