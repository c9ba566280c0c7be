#include "data/warp.h"

#include "base/integers.h"
#include "tensor/element.h"

#include <math.h>

enum { MOST_TAPS = 1 << DIA_GRID_AXES };

typedef struct taps {
    int64_t offsets[MOST_TAPS];
    double weights[MOST_TAPS];
} taps;

/* Returns how many elements the point draws on, which is none if it lies outside. */
static int find_taps(const dia_tensor *from, const dia_warp *warp, const double *point, taps *found) {
    int count = 1;
    found->offsets[0] = 0;
    found->weights[0] = 1;
    for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
        double size = (double)from->shape[axis], at = point[axis];
        if (!warp->repeats_edges && (at < 0 || at >= size))
            return 0;
        at -= warp->is_nearest ? 0 : 0.5;
        at = at < 0 ? 0 : at > size - 1 ? size - 1 : at;
        int64_t first = (int64_t)at, stride = from->strides[axis];
        double share = warp->is_nearest ? 0 : at - (double)first;
        for (int i = 0; i < count; i++)
            found->offsets[i] += first * stride;
        if (share == 0)
            continue;
        for (int i = 0; i < count; i++) {
            found->offsets[count + i] = found->offsets[i] + stride;
            found->weights[count + i] = found->weights[i] * share;
            found->weights[i] *= 1 - share;
        }
        count *= 2;
    }
    return count;
}

static void store(const dia_tensor *to, int64_t at, double value) {
    if (to->dtype == DIA_F32) {
        ((float *)to->data)[at] = (float)value;
        return;
    }
    if (dia_is_narrow(to->dtype)) {
        double span = dia_is_byte(to->dtype) ? 0x100 : 0x10000, least = dia_is_unsigned(to->dtype) ? 0 : -span / 2;
        value = fmin(fmax(value, least), least + span - 1);
    }
    dia_set_real(to, at, dia_is_float(to->dtype) ? value : rint(value));
}

static void warp_row(const dia_tensor *to, const dia_tensor *from, const dia_warp *warp, int64_t y, int64_t z) {
    const double middle = (double)(to->shape[DIA_X] - 1) / 2;
    double start[DIA_GRID_AXES];
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        start[axis] = warp->centre[axis] + warp->matrix[axis][DIA_Y] * (double)(2 * y + 1 - to->shape[DIA_Y]) / 2 +
                      warp->matrix[axis][DIA_Z] * (double)(2 * z + 1 - to->shape[DIA_Z]) / 2;
    for (int64_t x = 0; x < to->shape[DIA_X]; x++) {
        double point[DIA_GRID_AXES];
        for (int axis = 0; axis < DIA_GRID_AXES; axis++)
            point[axis] = start[axis] + warp->matrix[axis][DIA_X] * ((double)x - middle);
        taps found;
        int count = find_taps(from, warp, point, &found);
        int64_t at = y * to->strides[DIA_Y] + x * to->strides[DIA_X] + z * to->strides[DIA_Z];
        for (int64_t c = 0; c < to->shape[DIA_GRID_C]; c++, at += to->strides[DIA_GRID_C]) {
            double sum = 0;
            for (int i = 0; i < count; i++)
                sum += found.weights[i] * dia_get_real(from, found.offsets[i] + c * from->strides[DIA_GRID_C]);
            int64_t own = dia_min(c, DIA_MAX_MEANS - 1);
            store(to, at, count ? sum * warp->gain[own] + warp->bias[own] : warp->outside);
        }
    }
}

void dia_warp_grid(const dia_tensor *to, const dia_tensor *from, const dia_warp *warp) {
    for (int64_t z = 0; z < to->shape[DIA_Z]; z++)
        for (int64_t y = 0; y < to->shape[DIA_Y]; y++)
            warp_row(to, from, warp, y, z);
}

dia_warp dia_plain_warp(const dia_tensor *grid) {
    dia_warp warp = {.is_nearest = true};
    for (int c = 0; c < DIA_MAX_MEANS; c++)
        warp.gain[c] = 1;
    for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
        warp.centre[axis] = (double)grid->shape[axis] / 2;
        warp.matrix[axis][axis] = 1;
    }
    return warp;
}
