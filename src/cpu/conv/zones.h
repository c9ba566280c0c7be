#ifndef DIA_CPU_CONV_ZONES_H
#define DIA_CPU_CONV_ZONES_H

/* Where a dilation is large beside the picture, as in an atrous pyramid, most taps read padding. The grid is then
 * cut into zones, in each of which the same taps read the input, and the other taps are left out. */

#include "cpu/conv/grid.h"

enum { DIA_MOST_ZONED_TAPS = 5 }; /* along one axis */

typedef struct dia_zone {
    dia_box positions, taps;
} dia_zone;

typedef struct dia_zone_range {
    int64_t start, count, first_tap, taps;
} dia_zone_range;

typedef struct dia_zones {
    int64_t counts[DIA_GRID_AXES], count; /* along each axis, and in all */
    dia_zone_range ranges[DIA_GRID_AXES][2 * DIA_MOST_ZONED_TAPS + 1];
    double work; /* an estimate, as a share of that without zones */
} dia_zones;

/* False if zones do not apply or do not pay. That follows from the shapes alone. */
bool dia_find_zones(dia_zones *zones, const dia_grid *grid);
dia_zone dia_zone_at(const dia_zones *zones, int64_t index);

/* Narrows a box to a zone's positions. False if it has none of them. */
bool dia_clip_to_zone(const dia_box *positions, dia_box *box);

#endif
