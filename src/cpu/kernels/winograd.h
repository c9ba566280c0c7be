#ifndef DIA_CPU_KERNELS_WINOGRAD_H
#define DIA_CPU_KERNELS_WINOGRAD_H

/* The transforms of Winograd's F(4, 3), which gets 4 outputs of a 3-tap filter from 6 products:
 *
 *   y = A' ((G w) . (B' x))
 *
 * They apply along both axes of a tile, or along its width alone if it is flat. Point 6 i + j of a tile
 * is row i and column j. Point 0 of an axis sees only the first tap, and point 5 only the last.
 */

#include "cpu/kernels/epilogue.h"

enum { DIA_TILE_TAPS = 3, DIA_TILE_OUTPUTS = 4, DIA_TILE_POINTS = 6 };

/* The polynomials are evaluated at 0, +-NEAR, +-FAR and infinity. These are exact in binary, and give
 * about a third of the rounding error of the usual 1 and 2. */
#define DIA_NEAR 0.625F
#define DIA_FAR 1.5F

/* The rows and columns [begin, end) of a tile. */
typedef struct dia_tile_part {
    int begin[2], end[2];
} dia_tile_part;

/* One tile of a channels-last picture, and its points. Pixel (i, j) starts at
 * `pixels[start + i steps[0] + j steps[1]]`, and point p at `points[p point_step]`, where there is room
 * for whole vectors. */
typedef struct dia_tile {
    bool is_flat;
    int64_t channels;
    float *pixels, *points;
    int64_t start, steps[2], point_step;
    dia_tile_part inside; /* other pixels are read as zeros, and are not written */
    int64_t count;        /* of like tiles, each this much further on in the pixels and in the points: */
    int64_t pixels_advance, points_advance;
} dia_tile;

/* Points from 6 by 6 inputs, by B'. */
typedef void dia_tile_input_kernel(const dia_tile *tile);

/* Points from the gradients of 4 by 4 outputs, by A. */
typedef void dia_tile_gradient_kernel(const dia_tile *tile);

typedef struct dia_tile_ending {
    dia_tile_part present; /* the points that are not zero: begin is 0 or 1, and end 5 or 6 */
    const dia_epilogue *epilogue;
    int64_t channel;
    const float *residual; /* at the tile's first pixel, or NULL */
    int64_t residual_steps[2], residual_advance;
} dia_tile_ending;

/* 4 by 4 outputs from points, by A'. */
typedef void dia_tile_output_kernel(const dia_tile *tile, const dia_tile_ending *ending);

/* Arrays of `count` floats, a whole number of vectors. NULL is read as zeros, and is not written. */
typedef struct dia_tile_filter {
    bool is_flat;
    int64_t count;
    float *taps[DIA_TILE_TAPS * DIA_TILE_TAPS], *points[DIA_TILE_POINTS * DIA_TILE_POINTS];
    int64_t tap_run, tap_gap; /* a tap's array skips `tap_gap` floats after every `tap_run` */
} dia_tile_filter;

/* Points from taps, by G; and the taps' gradients from the points', by G'. */
typedef void dia_tile_weights_kernel(const dia_tile_filter *filter);
typedef void dia_tile_weight_gradient_kernel(const dia_tile_filter *filter);

#endif
