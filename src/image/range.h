#ifndef DIA_IMAGE_RANGE_H
#define DIA_IMAGE_RANGE_H

#include "image/view.h"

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
                            dia_error *error);

/* Fails if the range shows that `out_scale` and `out_offset` were assumed wrongly, and says what to give instead. */
dia_status dia_check_range(const dia_range *range, const dia_origin *origin, const dia_image_options *options,
                           dia_error *error);

#endif
