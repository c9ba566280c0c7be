#ifndef DIA_CPU_KERNELS_GRID_SAMPLE_H
#define DIA_CPU_KERNELS_GRID_SAMPLE_H

#include "cpu/kernels/copy.h"

#include <stdbool.h>

/* Bilinear samples of one picture. `grid` has a column and a row from -1 to 1 for each point, and `y`
 * a row of channels. Either x and y both have neighbouring channels, or y has neighbouring points.
 * Sizes are below 2^23, and the offset of each pixel fits 32 bits. */
typedef struct dia_bilinear_samples {
    dia_sheet y;
    const float *x, *grid;
    int64_t points, channels, channel_step;
    int32_t sizes[2], steps[2];     /* of columns, then rows */
    bool aligns_corners, has_zeros; /* without zeros beyond the picture, its border repeats */
    bool is_in_pixels;              /* the grid has positions instead */
} dia_bilinear_samples;

typedef void dia_sample_bilinear_kernel(const dia_bilinear_samples *samples);

#endif
