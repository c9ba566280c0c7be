#include "cpu/kernels/kernels.h"

typedef double real;
typedef double reals __attribute__((vector_size(4 * LANES)));
typedef int64_t mask __attribute__((vector_size(4 * LANES)));
typedef float floats __attribute__((vector_size(2 * LANES)));

#define WIDTH ((int64_t)LANES / 2)
#define NATIVE DIA_F64
#define store_result store

INLINE reals multiply_add(reals a, reals b, reals c) {
    return a * b + c;
}

INLINE reals lesser(reals a, reals b) {
    return (reals)vec_select((ivec)(a < b), (vec)a, (vec)b);
}

INLINE reals greater(reals a, reals b) {
    return -lesser(-a, -b);
}

INLINE real sum_of(reals v) {
    real sum = 0;
    UNROLLED (int lane = 0; lane < WIDTH; lane++)
        sum += v[lane];
    return sum;
}

INLINE reals load(const void *from, dia_dtype dtype) {
    if (dtype == DIA_F64)
        return (reals)vec_load(from);
    floats narrow;
    memcpy(&narrow, from, sizeof narrow);
    return __builtin_convertvector(narrow, reals);
}

INLINE void store(void *to, reals v, dia_dtype dtype) {
    floats narrow = __builtin_convertvector(v, floats);
    if (dtype == DIA_F64)
        memcpy(to, &v, sizeof v);
    else
        memcpy(to, &narrow, sizeof narrow);
}

INLINE reals load_part(const void *from, int count) {
    return (reals)vec_load_part(from, 2 * count);
}

INLINE void store_part(void *to, reals v, int count) {
    vec_store_part(to, (vec)v, 2 * count);
}

#include "cpu/kernels/norm_passes.h"

void KERNEL(norm_wide)(dia_norm_pass pass, const dia_norm_sheet *sheet) {
    if (pass == DIA_PASS_DRAIN)
        drain(sheet);
    else if (shared_dtype(sheet) == DIA_F64 && !sheet->rectifier)
        run_variant(pass, sheet, DIA_F64, false);
    else
        run_variant(pass, sheet, 0, false);
}
