#ifndef DIA_CPU_KERNELS_FOLD_H
#define DIA_CPU_KERNELS_FOLD_H

/* Folding many vectors into one. Callers pass a constant `kind`. NaN passes through. */

#include "cpu/kernels/kernels.h"

#include <math.h>

INLINE vec fold_start(const dia_fold_kind kind) {
    return vec_splat(kind == DIA_FOLD_MAX       ? -INFINITY
                     : kind == DIA_FOLD_MIN     ? INFINITY
                     : kind == DIA_FOLD_PRODUCT ? 1.0F
                                                : 0.0F);
}

/* All bits set is a NaN. */
INLINE vec with_nans_of(vec result, vec source) {
    return (vec)((ivec)result | (source != source)); /* NOLINT(misc-redundant-expression) */
}

INLINE vec fold_in(const dia_fold_kind kind, vec total, vec v) {
    switch (kind) {
    case DIA_FOLD_MAX: return with_nans_of(vec_max(v, total), v);
    case DIA_FOLD_MIN: return with_nans_of(vec_min(v, total), v);
    case DIA_FOLD_PRODUCT: return total * v;
    case DIA_FOLD_MAGNITUDES: return total + (vec)((ivec)v & INT32_MAX);
    case DIA_FOLD_SQUARES: return vec_fma(v, v, total);
    default: return total + v;
    }
}

INLINE vec fold_merge(const dia_fold_kind kind, vec a, vec b) {
    return fold_in(dia_fold_of_totals(kind), a, b);
}

/* The total of all lanes, in each. */
INLINE vec fold_lanes(const dia_fold_kind kind, vec v) {
    UNROLLED (int width = LANES; width > 1; width /= 2)
        v = fold_merge(kind, vec_evens(v, v), vec_odds(v, v));
    return v;
}

/* The first `count` floats, fewer than LANES, and `rest` in the other lanes. */
INLINE vec vec_load_padded(const float *from, int64_t count, vec rest) {
    return vec_select(vec_lane_numbers() < (int32_t)count, vec_load_part(from, (int)count), rest);
}

enum { FOLD_WAYS = 4 }; /* totals in flight, to hide latency */

INLINE vec fold_ways(const dia_fold_kind kind, const vec *totals) {
    return fold_merge(kind, fold_merge(kind, totals[0], totals[1]), fold_merge(kind, totals[2], totals[3]));
}

/* The total of a run of floats, in each lane. */
INLINE vec fold_run(const dia_fold_kind kind, const float *x, int64_t length) {
    vec start = fold_start(kind), totals[FOLD_WAYS] = {start, start, start, start};
    int64_t i = 0;
    for (; i + (int64_t)FOLD_WAYS * LANES <= length; i += (int64_t)FOLD_WAYS * LANES)
        UNROLLED (int64_t way = 0; way < FOLD_WAYS; way++)
            totals[way] = fold_in(kind, totals[way], vec_load(x + i + way * LANES));
    for (; i + LANES <= length; i += LANES)
        totals[0] = fold_in(kind, totals[0], vec_load(x + i));
    if (i < length)
        totals[1] = fold_in(kind, totals[1], vec_load_padded(x + i, length - i, start));
    return fold_lanes(kind, fold_ways(kind, totals));
}

/* The totals of up to LANES neighbouring columns. */
INLINE vec fold_columns(const dia_fold_kind kind, const float *x, int64_t step, int64_t length, int64_t columns) {
    vec start = fold_start(kind), totals[FOLD_WAYS] = {start, start, start, start};
    int64_t i = 0;
    for (; i + FOLD_WAYS <= length; i += FOLD_WAYS)
        UNROLLED (int way = 0; way < FOLD_WAYS; way++)
            totals[way] = fold_in(kind, totals[way], vec_load_upto(x + (i + way) * step, columns));
    for (; i < length; i++)
        totals[0] = fold_in(kind, totals[0], vec_load_upto(x + i * step, columns));
    return fold_ways(kind, totals);
}

#endif
