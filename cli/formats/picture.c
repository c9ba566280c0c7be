#include "formats/picture.h"

#include "message.h"

#include <diabolo/image.h>
#include <inttypes.h>
#include <libexif/exif-data.h>
#include <limits.h>
#include <stdlib.h>

long long most_pixels = 1 << 28;

void picture_notes_free(picture_notes *notes) {
    free(notes);
}

bool allocate_picture(media *item, dia_dtype dtype, int64_t height, int64_t width, int channels, dia_error *error) {
    if (height * width > most_pixels)
        return fail(error, "a picture of %" PRId64 "x%" PRId64 " passes the limit of %lld pixels: raise --max-pixels",
                    width, height, most_pixels);
    return allocate_media(item, dtype, 3, (int64_t[]){height, width, channels}, error);
}

static int read_orientation(bytes exif) {
    ExifData *data = checked(exif_data_new_from_data(exif.data, exif.size < UINT_MAX ? (unsigned)exif.size : UINT_MAX));
    ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    bool is_sound = entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2;
    int orientation = is_sound ? exif_get_short(entry->data, exif_data_get_byte_order(data)) : 1;
    exif_data_unref(data);
    return orientation;
}

static void flip(dia_tensor *picture, int axis) {
    int64_t last = (picture->shape[axis] - 1) * picture->strides[axis];
    picture->data = (char *)picture->data + last * (int64_t)dia_dtype_size(picture->dtype);
    picture->strides[axis] = -picture->strides[axis];
}

void turn_upright(dia_tensor *picture, bytes exif) {
    int orientation = read_orientation(exif);
    if (orientation < 2 || orientation > 8)
        return;
    /* 1 to 4 are: as stored, mirrored, upside down, flipped. 5 to 8 are the same after transposing. */
    dia_tensor stored = *picture;
    for (int axis = 0; orientation >= 5 && axis < 2; axis++) {
        picture->shape[axis] = stored.shape[1 - axis];
        picture->strides[axis] = stored.strides[1 - axis];
    }
    int kind = (orientation - 1) % 4;
    if (kind == 1 || kind == 2)
        flip(picture, 1);
    if (kind >= 2)
        flip(picture, 0);
}

dia_tensor *paint_classes(const dia_tensor *numbers, dia_error *error) {
    dia_tensor *picture = dia_tensor_new(DIA_U8, 3, (int64_t[]){numbers->shape[0], numbers->shape[1], 3}, error);
    for (int64_t i = 0, count = picture ? dia_tensor_count(numbers) : 0; i < count; i++) {
        uint32_t number = numbers->dtype == DIA_U8 ? ((uint8_t *)numbers->data)[i] : ((uint16_t *)numbers->data)[i];
        uint32_t color = dia_image_class_color(number);
        for (int c = 0; c < 3; c++)
            ((uint8_t *)picture->data)[3 * i + c] = (uint8_t)(color >> (16 - 8 * c));
    }
    return picture;
}
