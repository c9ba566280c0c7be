#ifndef DIA_DATA_WARP_H
#define DIA_DATA_WARP_H

/* Affine resampling of a grid: a picture, a volume or a sound seen as [height, width, depth, channels]. An axis that it
 * lacks has one position. */

#include "image/view.h"

/* After DIA_Y and DIA_X. */
enum { DIA_Z = 2, DIA_GRID_AXES = 3, DIA_GRID_C = 3 };

/* Position i spans i to i + 1. The point that lies d from the middle of the result is at `centre + matrix * d`. */
typedef struct dia_warp {
    double centre[DIA_GRID_AXES], matrix[DIA_GRID_AXES][DIA_GRID_AXES];
    bool is_nearest;    /* or else linear */
    bool repeats_edges; /* or else what lies beyond them becomes `outside` */
    double outside;
    double gain[DIA_MAX_MEANS], bias[DIA_MAX_MEANS]; /* Further channels have the last. */
} dia_warp;

/* One that copies a grid of this size. */
dia_warp dia_plain_warp(const dia_tensor *grid);

/* Small integers saturate. Whole steps, as of a crop or a flip, copy exactly. */
void dia_warp_grid(const dia_tensor *to, const dia_tensor *from, const dia_warp *warp);

static inline dia_tensor dia_picture_grid(const dia_tensor *picture) {
    dia_tensor grid = *picture;
    grid.rank = 4;
    grid.shape[DIA_GRID_C] = picture->shape[DIA_C];
    grid.strides[DIA_GRID_C] = picture->strides[DIA_C];
    grid.shape[DIA_Z] = 1;
    return grid;
}

static inline void dia_swap_axes(dia_tensor *view, const int axes[2]) {
    dia_tensor before = *view;
    for (int i = 0; i < 2; i++) {
        view->shape[axes[i]] = before.shape[axes[!i]];
        view->strides[axes[i]] = before.strides[axes[!i]];
    }
}

#endif
