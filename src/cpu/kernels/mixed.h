#ifndef DIA_CPU_KERNELS_MIXED_H
#define DIA_CPU_KERNELS_MIXED_H

/* Elementwise kernels between float32 and other types. */

#include <diabolo/tensor.h>

/* An input has `count` elements, or one that stands for all if it repeats. */
typedef struct dia_mixed_run {
    void *out;
    const void *in[3];
    bool repeats[3];
    dia_dtype out_type, in_type; /* for `convert` and `compare` */
    int variant;                 /* of the operator, for the others */
} dia_mixed_run;

typedef void dia_mixed_kernel(const dia_mixed_run *run, int64_t count);

static inline bool dia_converts_with_floats(dia_dtype dtype) {
    return dtype == DIA_F16 || dtype == DIA_BF16 || dtype == DIA_BOOL || dtype == DIA_U8 || dtype == DIA_I8 ||
           dtype == DIA_I16 || dtype == DIA_I32 || dtype == DIA_I64;
}

/* Cast between float32 and a type above, with the results of dia_convert(). */
typedef dia_mixed_kernel dia_convert_kernel;

/* Whether two float32, int32 or int64 stand in one of the ways of `variant`, as ops/logic.h counts them. */
typedef dia_mixed_kernel dia_compare_kernel;

/* Bit n of `variant`, where n of two bools are true. */
typedef dia_mixed_kernel dia_connect_kernel;

/* Where: input 1 or 2, of four bytes, as the bool of input 0 is true or false. */
typedef dia_mixed_kernel dia_choose_kernel;

/* The dia_function `variant` of int64, which wrap: ADD, SUB, MUL, MIN, MAX, NEG or ABS. */
typedef dia_mixed_kernel dia_integers_kernel;

#endif
