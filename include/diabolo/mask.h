/** @file
 * Masks: pictures whose values stand for classes. A data set reads them, and dia_mask_draw() draws them back.
 *
 * *Mask values* give each value its class, as text: "0=0,128=1,255=ignore" or "#000000=0,#ff0000=1". A value is a
 * level, a colour as `#rrggbb` or `#rrggbbaa`, or "transparent". A class may have several, and is drawn in the first.
 * A model records those of its first output under the metadata key "diabolo.mask_values", and those of another under
 * "diabolo.mask_values." and that output's name.
 */
#ifndef DIABOLO_MASK_H
#define DIABOLO_MASK_H

#include <diabolo/image.h>

/** What a mask's file says beside its pixels. */
typedef struct dia_mask_format {
    uint32_t palette[256]; /**< As 0xRRGGBB. The mask's one channel then holds indices. */
    int palette_size;      /**< 0 without a palette. */
    bool is_lossy;         /**< Its values are only near those that were drawn, as in a JPEG. */
} dia_mask_format;

/** Redraws the picture of an output in the values of the masks that the model learned from.
 *
 * `*mask` receives a new picture, or NULL if `result` is to be shown as it is: the model records no values for that
 * output, or it has one channel, whose probability runs from black to white as the masks did. Given a `format`, a
 * mask in colour comes as class numbers with a palette. A NULL `output` is the model's first.
 */
DIA_API dia_status dia_mask_draw(const dia_model *model, const char *output, const dia_image_result *result,
                                 dia_mask_format *format, dia_tensor **mask, dia_error *error);

#endif
