#include "cpu/kernels/kernels.h"

typedef float real;
typedef vec reals;
typedef ivec mask;

#define WIDTH ((int64_t)LANES)
#define NATIVE DIA_F32
#define multiply_add vec_fma
#define lesser vec_min
#define greater vec_max
#define sum_of vec_sum

INLINE reals load(const void *from, dia_dtype dtype) {
    return dtype == DIA_F32 ? vec_load(from) : dtype == DIA_F16 ? vec_load_f16(from) : vec_load_bf16(from);
}

INLINE void store(void *to, reals v, dia_dtype dtype) {
    if (dtype == DIA_F32)
        vec_store(to, v);
    else if (dtype == DIA_F16)
        vec_store_f16(to, v);
    else
        vec_store_bf16(to, v);
}

__attribute__((noinline)) static reals load_few_halves(const void *from, int count, dia_dtype dtype) {
    uint16_t halves[LANES] = {0};
    memcpy(halves, from, (size_t)count * sizeof *halves);
    return load(halves, dtype == DIA_F16 ? DIA_F16 : DIA_BF16);
}

__attribute__((noinline)) static void store_few_halves(void *to, reals v, int count, dia_dtype dtype) {
    uint16_t halves[LANES];
    store(halves, v, dtype == DIA_F16 ? DIA_F16 : DIA_BF16);
    memcpy(to, halves, (size_t)count * sizeof *halves);
}

INLINE reals load_part(const void *from, int count, dia_dtype dtype) {
    return dtype == DIA_F32 ? vec_load_part(from, count) : load_few_halves(from, count, dtype);
}

INLINE void store_part(void *to, reals v, int count, dia_dtype dtype) {
    if (dtype == DIA_F32)
        vec_store_part(to, v, count);
    else
        store_few_halves(to, v, count, dtype);
}

#include "cpu/kernels/norm_passes.h"

void KERNEL(norm_narrow)(dia_norm_pass pass, const dia_norm_sheet *sheet) {
    dia_dtype dtype = shared_dtype(sheet);
    bool rectifies = sheet->rectifier && pass != DIA_PASS_MOMENTS;
    if (pass == DIA_PASS_DRAIN)
        drain(sheet);
    else if (dtype == DIA_F32 && rectifies)
        run_variant(pass, sheet, DIA_F32, true);
    else if (dtype == DIA_F32)
        run_variant(pass, sheet, DIA_F32, false);
    else if (dtype == DIA_F16 && !rectifies)
        run_variant(pass, sheet, DIA_F16, false);
    else if (dtype == DIA_BF16 && !rectifies)
        run_variant(pass, sheet, DIA_BF16, false);
    else
        run_variant(pass, sheet, 0, false);
}
