#ifndef DIA_IMAGE_RANGE_H
#define DIA_IMAGE_RANGE_H

#include "image/view.h"

#include <diabolo/pool.h>

/* How the values that make a picture lie. Start it as zeros. */
typedef struct dia_range {
    float low, high;
    int64_t count, channels;
    int64_t negative, clipped, far; /* Values that would be drawn well below black; well outside; and far outside. */
    bool is_integer;
} dia_range;

/* What is known of where values come from. */
typedef struct dia_origin {
    const dia_tensor *picture; /* The model's input, or NULL. */
    bool enlarges, ends_in_tanh;
} dia_origin;

/* Adds `values` to the range. Fails on NaN and infinity. */
dia_status dia_extend_range(dia_range *range, const dia_tensor *values, const dia_image_options *options,
                            dia_pool *pool, dia_error *error);

/* Whether values are drawn by an `out_scale` and an `out_offset` that nobody has stated. */
bool dia_assumes_range(int64_t channels, const dia_image_options *options);

/* Whether values suit another usual range than the assumed one: from -1 to 1, to 255, or to 1. A model that only
 * brightens a lot does not. */
bool dia_is_other_range(const dia_range *range, const dia_origin *origin, const dia_image_options *options);

/* Fails if the range shows that `out_scale` and `out_offset` were assumed wrongly, and says what to give instead. */
dia_status dia_check_range(const dia_range *range, const dia_origin *origin, const dia_image_options *options,
                           dia_error *error);

#endif
