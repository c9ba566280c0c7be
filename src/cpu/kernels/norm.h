#ifndef DIA_CPU_KERNELS_NORM_H
#define DIA_CPU_KERNELS_NORM_H

#include "base/parts.h"

#include <diabolo/tensor.h>

/* BatchNorm's passes over a sheet of x. The narrow kernel computes in float, from terms that are not NaN,
 * and reads and writes f32, f16 and bf16. The wide one computes in double, on f64 and f32.
 *
 * With d = x - CENTRE and v = d SCALE + SHIFT, g is dy times the rectifier's derivative at v. */
typedef enum dia_norm_pass {
    DIA_PASS_MOMENTS,       /* adds d to the first sums and d^2 to the second */
    DIA_PASS_GRADIENT_SUMS, /* adds g and g d */
    DIA_PASS_NORMALISE,     /* out = rectifier(v) */
    DIA_PASS_GRADIENT,      /* out = (g - DRIFT - d TILT) SCALE */
    DIA_PASS_DRAIN          /* adds each row's or column's sums to `totals`, and zeroes them */
} dia_norm_pass;

enum { DIA_TERM_CENTRE, DIA_TERM_SCALE, DIA_TERM_SHIFT, DIA_TERM_DRIFT, DIA_TERM_TILT, DIA_TERMS };
enum { DIA_SHEET_X, DIA_SHEET_DY, DIA_SHEET_OUT, DIA_SHEET_OPERANDS };

/* Terms and totals each take at most DIA_NORM_WIDTH places, and lie DIA_NORM_PITCH apart. */
enum { DIA_NORM_WIDTH = 1024, DIA_NORM_MARGIN = 16, DIA_NORM_PITCH = DIA_NORM_WIDTH + 2 * DIA_NORM_MARGIN };

/* The most rows of a sheet that goes by row, and the distance from the first sums to the second. */
enum { DIA_NORM_HEIGHT = 256, DIA_NORM_SUM_PITCH = (DIA_NORM_HEIGHT + 2) * DIA_NORM_MARGIN };

/* min(max(v < 0 ? slope v : v, low), high): Relu, Clip or LeakyRelu, so it has a slope or bounds
 * but not both. Its derivative is `slope` at 0, and 0 at either bound. */
typedef struct dia_rectifier {
    double slope, low, high;
} dia_rectifier;

/* Runs that share one visit to their terms and sums. */
enum { DIA_NORM_BAND = 4 };

typedef struct dia_norm_sheet {
    void *data[DIA_SHEET_OPERANDS]; /* columns are adjacent; `out` may be x or dy */
    int64_t row_steps[DIA_SHEET_OPERANDS];

    dia_dtype dtypes[DIA_SHEET_OPERANDS]; /* an unused operand has x's */
    int64_t rows, columns;

    /* A sum by rows of a vector or more may take DIA_NORM_BAND sheets at once, which lie so many elements apart. */
    bool is_layered;
    int64_t layer_steps[DIA_SHEET_OPERANDS];

    /* By row, each row has one place among the terms and totals, and a vector's lanes of sums.
     * Otherwise each column has one of each. Terms and sums have the type that the kernel computes in. */
    bool is_by_row;
    const void *terms;
    void *sums;
    double *totals;

    const dia_rectifier *rectifier; /* or NULL */
    bool is_periodic;               /* rows follow without gaps, and the terms repeat for DIA_NORM_MARGIN more */
    bool is_streaming;              /* `out` is too large for the cache, and may bypass it */
} dia_norm_sheet;

typedef void dia_norm_narrow_kernel(dia_norm_pass pass, const dia_norm_sheet *sheet);
typedef dia_norm_narrow_kernel dia_norm_wide_kernel;

#endif
