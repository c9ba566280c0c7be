#ifndef DIA_IMAGE_VIEW_H
#define DIA_IMAGE_VIEW_H

#include "tensor/view.h"

#include <diabolo/image.h>

/* The axes of a picture, and of values seen as one. Pairs of sizes are in this order too. */
enum { DIA_Y, DIA_X, DIA_C };

/* A part of a picture, after the picture is resized to `whole`. Beyond the edges, they repeat, or it is mirrored. */
typedef struct dia_region {
    int64_t whole[2], start[2], size[2];
    bool is_mirrored;
    bool is_boxed;   /* A grey lies beyond them instead. */
    bool is_aliased; /* Shrinking takes the nearest two pixels, as OpenCV's does, and does not smooth. */
    /* If the tensor at hand is only an excerpt: the size of the picture, and where in that it begins. Otherwise 0. */
    int64_t picture[2], corner[2];
} dia_region;

static inline dia_region dia_whole_region(const int64_t size[2]) {
    return (dia_region){{size[DIA_Y], size[DIA_X]}, {0, 0}, {size[DIA_Y], size[DIA_X]}};
}

/* How a picture is shown at `size`, by any fit but tiles. */
dia_region dia_fitted_region(const int64_t picture[2], const int64_t size[2], dia_image_fit fit);

/* The fits that keep a picture's proportions about its centre. */
static inline bool dia_centres(dia_image_fit fit) {
    return fit == DIA_FIT_CROP || fit == DIA_FIT_LETTERBOX;
}

static inline bool dia_is_channel_count(int64_t size) {
    return size == 1 || size == 3 || size == 4;
}

/* Whether pixels are levels from black to white, and not measurements. */
static inline bool dia_holds_levels(dia_dtype dtype) {
    return dtype == DIA_U8 || dtype == DIA_U16;
}

/* Whether the elements of a row follow one another, a pixel at a time. */
static inline bool dia_has_dense_rows(const dia_tensor *picture) {
    return picture->strides[DIA_X] == picture->shape[DIA_C] &&
           (picture->strides[DIA_C] == 1 || picture->shape[DIA_C] == 1);
}

/* As dia_image_class_count(). */
static inline int64_t dia_classes_of(int64_t channels, const dia_image_options *options) {
    bool has_rgba = options && options->size > offsetof(dia_image_options, rgba) && options->rgba;
    bool is_color = (channels == 3 || (channels == 4 && has_rgba)) && !(options && options->palette);
    bool keeps = options && options->size > offsetof(dia_image_options, values) && options->values;
    return channels == 1 || is_color || keeps ? 0 : channels;
}

/* Resolves DIA_LAYOUT_AUTO for a shape of rank 3 or 4, whose sizes may be DIA_FREE. */
dia_image_layout dia_guess_layout(int rank, const int64_t *shape, dia_image_layout layout);

/* Where DIA_Y, DIA_X or DIA_C lies in a model's tensor of rank 3 or 4. */
static inline int dia_model_axis(int rank, dia_image_layout layout, int axis) {
    return rank - 3 + (layout == DIA_LAYOUT_LAST ? axis : (axis + 1) % 3);
}

/* The first example of a model's tensor as [height, width, channels]. One of rank 2 is a single channel. */
dia_tensor dia_first_example(const dia_tensor *tensor, dia_image_layout layout);

/* A rectangle of a picture. */
dia_tensor dia_cropped(const dia_tensor *picture, const int64_t start[2], const int64_t size[2]);

/* Gives a dense tensor zeroed data, to be freed with dia_free(). */
dia_status dia_allocate_pixels(dia_tensor *tensor, const dia_allocator *allocator, dia_error *error);

/* Check a caller's arguments. */
dia_status dia_check_sides(const dia_tensor *tensor, const char *name, dia_error *error);
dia_status dia_check_values(const dia_tensor *values, dia_error *error);
dia_status dia_check_picture(const dia_tensor *picture, dia_error *error);

#endif
