#ifndef DIA_CPU_KERNELS_OUTLIERS_H
#define DIA_CPU_KERNELS_OUTLIERS_H

/* Kernels that look for inputs which dwarf the others of their Winograd tile. */

#include "cpu/kernels/winograd.h"

/* An input up to this many times the largest that an output reads adds at most about 4e-4 of that to its error. */
#define DIA_OUTLIER_RATIO 512.0F

/* A pixel of zeros gives no scale. It counts as this, so that the many beside ordinary activations are passed over. */
#define DIA_SIZE_OF_ZEROS 2.0F

/* Inputs from this size on may overflow in the transforms. */
#define DIA_OUTLIER_SIZE 0x1p100F

/* Each input goes into exactly one of a tile's corner points, with a weight of at least 0.77. The sum of the corners'
 * magnitudes, in the channel where it is largest, is the tile's *level*. */
typedef struct dia_tile_screen {
    const int64_t *filters; /* where each one's points start, in the layout of dia_point_product */
    int64_t filter_count, row_step, block_step;
    int64_t probes[DIA_TILE_POINTS * DIA_TILE_POINTS]; /* pixels, as offsets from the tile's start */
    int probe_count, slices; /* a probe takes in its pixel in this many slices; no count is 0 */
    int64_t slice_step;
} dia_tile_screen;

/* The first of the tiles, from `first` on, that is suspect, or their count. A tile is clear if its corners are well
 * below DIA_OUTLIER_SIZE, and its level is at most DIA_OUTLIER_RATIO times the largest magnitude in each probe. */
typedef int64_t dia_screen_tiles_kernel(const dia_tile *tile, const dia_tile_screen *screen, int64_t first);

/* The largest magnitude in each pixel of one tile, numbered as points are. It is infinite for a NaN, and 0 outside. */
typedef void dia_tile_peaks_kernel(const dia_tile *tile, float *peaks);

#endif
