#include "base/parts.h"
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
#define load_part vec_load_part
#define store_part vec_store_part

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

/* The terms are numbers, so a NaN is new or comes from a bfloat16, and rounding carries nothing out of it. */
INLINE void store_result(void *to, reals v, dia_dtype dtype) {
    if (dtype == DIA_BF16)
        vec_store_high_halves(to, vec_round_number_bf16(v));
    else
        store(to, v, dtype);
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
#ifdef HAS_F16_CONVERSIONS
    else if (dtype == DIA_F16 && !rectifies)
        run_variant(pass, sheet, DIA_F16, false);
#endif
    else if (DIA_TAKES_LAYERS && dtype == DIA_BF16 && !rectifies)
        run_variant(pass, sheet, DIA_BF16, false);
    else
        run_variant(pass, sheet, 0, false);
}
