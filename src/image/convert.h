#ifndef DIA_IMAGE_CONVERT_H
#define DIA_IMAGE_CONVERT_H

#include "image/view.h"

/* Fills `values`, of the region's size, from a picture. */
dia_status dia_read_region(const dia_tensor *values, const dia_tensor *picture, const dia_region *region,
                           const dia_image_options *options, dia_error *error);

/* One part of a result. */
typedef struct dia_patch {
    dia_region region;
    int64_t fade[2];            /* Over this many leading rows and columns it fades in over what is there. */
    int64_t shared_columns;     /* The trailing ones, over which the next patch will fade in. */
    const dia_tensor *original; /* The picture that lends its alpha, and with `luma` its colour; or NULL. */
} dia_patch;

/* Paints `values`, resized to fill it, into a patch of a picture. */
dia_status dia_paint_patch(const dia_tensor *picture, const dia_patch *patch, const dia_tensor *values,
                           const dia_image_options *options, dia_error *error);

/* Copies `values`, of its size, into a patch of other values. */
void dia_copy_patch(const dia_tensor *whole, const dia_patch *patch, const dia_tensor *values);

#endif
