#ifndef DIA_IMAGE_MATTE_H
#define DIA_IMAGE_MATTE_H

/* A matte is one weight from 0 to 1 for each pixel: a class's probability, or a map stretched over its range. It is
 * drawn in grey, or becomes the alpha of a cut-out. */

#include "image/convert.h"
#include "image/probabilities.h"

/* Start it as zeros. */
typedef struct dia_matte {
    dia_score_kind score_kind;
    bool has_range; /* For `stretch`: of the values as they are resized to the picture. */
    float low, high;
} dia_matte;

static inline bool dia_wants_matte(const dia_image_options *options) {
    return options->cutout || options->stretch || options->class_number != DIA_NO_CLASS;
}

/* Whether its weights are drawn by `out_scale` and `out_offset`, as those of a plain mask are. */
static inline bool dia_scales_matte(const dia_matte *matte, int64_t channels, const dia_image_options *options) {
    return channels == 1 && !options->stretch && matte->score_kind != DIA_SCORES_NUMBERED;
}

/* Checks the class that the options ask for, and their count of names, against an output's channels. */
dia_status dia_check_class(int64_t channels, const dia_image_options *options, dia_error *error);

/* Checks that `values` can give the matte that the options ask for, and finds how. `model` may be NULL. */
dia_status dia_study_matte(dia_matte *self, const dia_model *model, size_t output, const dia_tensor *values,
                           const dia_image_options *options, dia_error *error);

/* Paints a picture of the crop's size, with the colours of `original` unless that is NULL. Without a `picture` it only
 * extends the range, which `stretch` needs of all patches first. */
dia_status dia_paint_matte(dia_matte *self, const dia_tensor *picture, const dia_resized_crop *values,
                           const dia_resized_crop *original, const dia_image_options *options, dia_pool *pool,
                           dia_error *error);

#endif
