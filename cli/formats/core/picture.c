#include "formats/picture.h"

#include "common/message.h"

#include <diabolo/image.h>
#include <inttypes.h>

long long most_pixels = 1 << 28;
int takes_first_frame;

bool check_pixels(int rank, const int64_t *sizes, dia_error *error) {
    double count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= (double)sizes[axis];
    if (count <= (double)most_pixels)
        return true;
    if (rank == 2)
        return fail(error, "a picture of %" PRId64 "x%" PRId64 " passes the limit of %lld pixels: raise --max-pixels",
                    sizes[1], sizes[0], most_pixels);
    return fail(error, "its %.0f voxels pass the limit of %lld: raise --max-pixels", count, most_pixels);
}

bool allocate_picture(media *item, dia_dtype dtype, int64_t height, int64_t width, int channels, dia_error *error) {
    if (!check_pixels(2, (int64_t[]){height, width}, error))
        return false;
    item->notes = picture_notes_new();
    return check_memory((uint64_t)(height * width * channels) * dia_dtype_size(dtype), error) &&
           allocate_media(item, dtype, 3, (int64_t[]){height, width, channels}, error);
}

static void flip(dia_tensor *picture, int axis) {
    int64_t last = (picture->shape[axis] - 1) * picture->strides[axis];
    picture->data = (char *)picture->data + last * (int64_t)dia_dtype_size(picture->dtype);
    picture->strides[axis] = -picture->strides[axis];
}

static void turn_upright(dia_tensor *picture, int orientation) {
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

bool finish_picture(media *item, uint32_t frames, dia_error *error) {
    turn_upright(&item->view, orientation_of(item->notes));
    return frames <= 1 || takes_first_frame ||
           fail(error, "it holds %" PRIu32 " frames: save each as a file of its own, or give --first-frame", frames);
}

bool has_indices(const media *item) {
    return item->classes || item->palette_size;
}

uint32_t color_of_index(const media *item, uint32_t index) {
    return index < (uint32_t)item->palette_size ? item->palette[index] : dia_image_class_color(index);
}

dia_tensor *paint_indices(const media *item, dia_error *error) {
    const dia_tensor *numbers = &item->view;
    dia_tensor *picture = dia_tensor_new(DIA_U8, 3, (int64_t[]){numbers->shape[0], numbers->shape[1], 3}, error);
    for (int64_t i = 0, count = picture ? dia_tensor_count(numbers) : 0; i < count; i++) {
        uint32_t number = numbers->dtype == DIA_U8 ? ((uint8_t *)numbers->data)[i] : ((uint16_t *)numbers->data)[i];
        uint32_t color = color_of_index(item, number);
        for (int c = 0; c < 3; c++)
            ((uint8_t *)picture->data)[3 * i + c] = (uint8_t)(color >> (16 - 8 * c));
    }
    return picture;
}
