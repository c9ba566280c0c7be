#ifndef DIA_OPS_GRID_SAMPLE_H
#define DIA_OPS_GRID_SAMPLE_H

#include "graph/node.h"
#include "ops/interpolation.h"

typedef enum dia_grid_padding { DIA_GRID_ZEROS, DIA_GRID_BORDER, DIA_GRID_REFLECTION } dia_grid_padding;

typedef struct dia_grid_sampling {
    dia_interpolation mode;
    dia_grid_padding padding;
    bool aligns_corners;
    bool is_in_pixels; /* for definitions: a coordinate is a position, which keeps whole ones exact */
} dia_grid_sampling;

enum { DIA_GRID_MAX_TAPS = 4 };

dia_grid_sampling dia_grid_sampling_of(const dia_node *node);

/* On an axis of `size`, the sample at `coordinate` (-1 to 1 spans it) is the sum of weights[t] x[*first + t].
 * Returns the number of taps, all inside the input. A coordinate that is NaN has none. */
int64_t dia_grid_taps(const dia_grid_sampling *sampling, int64_t size, double coordinate, int64_t *first,
                      double *weights);

#endif
