#ifndef DIA_OPS_INTERPOLATION_H
#define DIA_OPS_INTERPOLATION_H

/* What Resize and GridSample share: an output is a weighted sum over a few positions on each axis. */

#include "ops/ranking.h"

typedef enum dia_interpolation { DIA_NEAREST, DIA_LINEAR, DIA_CUBIC } dia_interpolation;

/* The weight of a sample at `distance`: a triangle, or Keys's cubic with the slope `a` at 1. */
static inline double dia_interpolation_weight(dia_interpolation mode, double distance, double a) {
    double d = fabs(distance);
    if (mode == DIA_LINEAR)
        return d < 1 ? 1 - d : 0;
    return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

/* On each axis, `counts` neighbouring positions from `first`, and their weights. */
typedef struct dia_neighbourhood {
    int64_t first[DIA_MAX_RANK], counts[DIA_MAX_RANK];
    double *weights[DIA_MAX_RANK];
} dia_neighbourhood;

/* Stores the weighted sum, or `outside` if an axis has no position. A weight of zero reads nothing, and a
 * lone element is copied exactly. */
static inline void dia_interpolate(const dia_tensor *y, int64_t place, const dia_tensor *x,
                                   const dia_neighbourhood *around, double outside) {
    int64_t tap[DIA_MAX_RANK] = {0}, count = 1, start = dia_offset_of(around->first, x->strides, x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        count *= around->counts[axis];
    double sum = count ? 0 : outside, weight = 0;
    for (int64_t i = 0; i < count; i++, dia_next_index(tap, around->counts, x->rank)) {
        weight = 1;
        for (int axis = 0; axis < x->rank; axis++)
            weight *= around->weights[axis][tap[axis]];
        if (weight != 0)
            sum += weight * dia_get_real(x, start + dia_offset_of(tap, x->strides, x->rank));
    }
    if (count == 1 && weight == 1)
        dia_take_element(y, place, x, start);
    else
        dia_set_saturated(y, place, sum);
}

#endif
