#include "run/masks.h"

#include <diabolo/mask.h>
#include <string.h>

enum { DARKEST_IN_JPEG = 32 };

/* JPEG would blur such levels into one. */
static bool is_too_fine_for_jpeg(const dia_tensor *mask) {
    if (mask->dtype != DIA_U8 || mask->shape[2] > 1)
        return mask->dtype != DIA_U8;
    const uint8_t *levels = mask->data;
    for (int64_t i = 0, count = dia_tensor_count(mask); i < count; i++)
        if (levels[i] > 0 && levels[i] < DARKEST_IN_JPEG)
            return true;
    return false;
}

bool draw_as_mask(const dia_model *model, const char *output, const file_format *format, media *picture,
                  dia_error *error) {
    bool is_jpeg = format == &jpeg_format;
    dia_mask_format drawn = {0};
    dia_tensor *mask;
    if (dia_mask_draw(model, output, &(dia_image_result){picture->view, picture->classes}, is_jpeg ? NULL : &drawn,
                      &mask, error) != DIA_OK)
        return false;
    if (!mask || (is_jpeg && is_too_fine_for_jpeg(mask))) {
        dia_tensor_free(mask);
        return true;
    }
    picture->classes = picture->palette_size = drawn.palette_size;
    memcpy(picture->palette, drawn.palette, sizeof picture->palette);
    picture->is_mask = true;
    return replace_storage(picture, mask);
}
