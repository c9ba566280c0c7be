#ifndef DIA_IMAGE_CONVERT_H
#define DIA_IMAGE_CONVERT_H

#include "image/view.h"

#include <diabolo/pool.h>

/* Fills `values`, of the region's size, from a picture. */
dia_status dia_read_region(const dia_tensor *values, const dia_tensor *picture, const dia_region *region,
                           const dia_image_options *options, dia_pool *pool, dia_error *error);

/* Fails unless a picture's channels can be made into this many. */
dia_status dia_check_channels(const dia_tensor *picture, bool is_multiband, int64_t channels, dia_error *error);

/* A region of a picture or of values, resized to a result. */
typedef struct dia_resized_crop {
    dia_tensor tensor;
    dia_region region;
} dia_resized_crop;

/* Paints values into a picture of their region's size. `original` lends its alpha, and with `luma` its colour. It may
 * be NULL. */
dia_status dia_paint(const dia_tensor *picture, const dia_resized_crop *values, const dia_resized_crop *original,
                     const dia_image_options *options, dia_pool *pool, dia_error *error);

#endif
