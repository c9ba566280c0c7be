#ifndef DIA_CPU_KERNELS_AXIS_LINES_H
#define DIA_CPU_KERNELS_AXIS_LINES_H

#include "cpu/kernels/copy.h"

#include <stdbool.h>

typedef enum dia_fold_kind {
    DIA_FOLD_SUM,
    DIA_FOLD_MAGNITUDES,
    DIA_FOLD_SQUARES,
    DIA_FOLD_PRODUCT,
    DIA_FOLD_MAX,
    DIA_FOLD_MIN
} dia_fold_kind;

/* What joins the totals of parts. */
static inline dia_fold_kind dia_fold_of_totals(dia_fold_kind kind) {
    return kind <= DIA_FOLD_SQUARES ? DIA_FOLD_SUM : kind;
}

typedef struct dia_line_options {
    dia_fold_kind fold;
    float divisor;
    bool takes_root, takes_log, prefers_last;
} dia_line_options;

/* Each of `count` columns of `from` is a line of `length` floats, and gives a column of `to`.
 * Either both sheets have a column step of 1, or `is_along` is set and both have a row step of 1. */
typedef struct dia_line_block {
    dia_sheet to, from;
    int64_t length, count;
    bool is_along;
    dia_line_options options;
} dia_line_block;

typedef void dia_line_kernel(const dia_line_block *block);

/* One row: the `fold` of the line over `divisor`, and its square root if `takes_root`. */
typedef dia_line_kernel dia_reduce_lines_kernel;

/* Two rows: the low and high words of the index of the first largest (DIA_FOLD_MAX) or smallest element,
 * or of the last if `prefers_last`. A NaN counts as the extreme. Never along; `length` is below 2^31. */
typedef dia_line_kernel dia_locate_lines_kernel;

/* `length` rows: Softmax, or LogSoftmax if `takes_log`. */
typedef dia_line_kernel dia_softmax_lines_kernel;

#endif
