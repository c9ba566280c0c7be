#ifndef DIA_OPS_REGIONS_H
#define DIA_OPS_REGIONS_H

/* RoiAlign and MaxRoiPool cut each region into bins. A bin has a list of taps along each axis. Its result is the sum or
 * the largest, over all pairs of these, of their two weights times their pixel, and zero if there are none. */

#include "graph/node.h"

typedef struct dia_region_pooling {
    bool is_aligned, takes_max, has_half_pixels;
    float scale;
    int64_t samples;           /* along each axis of a bin, or 0 for one to a pixel */
    int64_t sizes[2], bins[2]; /* rows, then columns */
} dia_region_pooling;

typedef struct dia_roi {
    int64_t picture;
    double starts[2], bin_sizes[2], samples[2];
} dia_roi;

typedef struct dia_region_tap {
    int64_t position;
    double weight;
} dia_region_tap;

/* (x, regions, pictures or none, dy) -> dx, for the node's `forward`. The first of equal maxima takes the gradient. */
extern const dia_operator dia_op_region_pooling_gradient;
enum { DIA_REGION_DY = 3 };

/* Of such a node too. */
dia_region_pooling dia_region_pooling_of(const dia_node *node);

/* Reads one region from the node's dense inputs. X itself is not read. */
dia_status dia_region_of(const dia_node *node, const dia_region_pooling *pooling, const dia_tensor *inputs,
                         int64_t index, dia_roi *region, dia_error *error);

/* Returns their count, which is at most dia_most_region_taps(). In a sum no position comes twice. */
int64_t dia_region_taps(const dia_region_pooling *pooling, const dia_roi *region, int axis, int64_t bin,
                        dia_region_tap *taps);
int64_t dia_most_region_taps(const dia_region_pooling *pooling, int axis);

#endif
