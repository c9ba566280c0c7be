#include "formats/picture.h"

#include "common/message.h"

#include <diabolo/image.h>
#include <inttypes.h>
#include <string.h>

enum { USUAL_MOST_PIXELS = 1 << 28 };

long long most_pixels = USUAL_MOST_PIXELS;
int takes_first_frame;

static bool check_count(int rank, const int64_t *sizes, long long limit, dia_error *error) {
    double count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= (double)sizes[axis];
    if (count <= (double)limit)
        return true;
    if (rank == 2)
        return fail(error, "a picture of %" PRId64 "x%" PRId64 " passes the limit of %lld pixels: raise --max-pixels",
                    sizes[1], sizes[0], limit);
    return fail(error, "its %.0f voxels pass the limit of %lld: raise --max-pixels", count, limit);
}

bool check_pixels(int rank, const int64_t *sizes, dia_error *error) {
    return check_count(rank, sizes, most_pixels, error);
}

bool check_streamed_pixels(const media *item, long long usual_limit, dia_error *error) {
    return check_count(item->view.rank - 1, item->view.shape,
                       most_pixels == USUAL_MOST_PIXELS ? usual_limit : most_pixels, error);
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

static void transpose(dia_tensor *picture) {
    dia_tensor before = *picture;
    for (int axis = 0; axis < 2; axis++) {
        picture->shape[axis] = before.shape[1 - axis];
        picture->strides[axis] = before.strides[1 - axis];
    }
}

/* 1 to 4 are: as stored, mirrored, upside down, flipped. 5 to 8 are the same after transposing. */
static bool flips(int orientation, int axis) {
    int kind = (orientation - 1) % 4;
    return axis ? kind == 1 || kind == 2 : kind >= 2;
}

static void turn_upright(dia_tensor *picture, int orientation) {
    if (orientation >= 5)
        transpose(picture);
    for (int axis = 0; axis < 2; axis++)
        if (flips(orientation, axis))
            flip(picture, axis);
}

void turn_box_as_stored(int orientation, const int64_t *shape, int64_t *start, dia_tensor *box) {
    for (int axis = 0; axis < 2; axis++)
        if (flips(orientation, axis)) {
            flip(box, axis);
            start[axis] = shape[axis] - start[axis] - box->shape[axis];
        }
    if (orientation >= 5) {
        transpose(box);
        memcpy(start, (int64_t[]){start[1], start[0]}, 2 * sizeof *start);
    }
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
        uint32_t number = sample_at(numbers, i);
        uint32_t color = color_of_index(item, number);
        for (int c = 0; c < 3; c++)
            ((uint8_t *)picture->data)[3 * i + c] = (uint8_t)(color >> (16 - 8 * c));
    }
    return picture;
}

uint32_t argb_at(const media *item, int64_t y, int64_t x) {
    const dia_tensor *view = &item->view;
    int64_t channels = view->shape[2], first = (y * view->shape[1] + x) * channels;
    if (has_indices(item))
        return 0xFF000000 | color_of_index(item, sample_at(view, first));
    uint32_t levels[4] = {0};
    for (int c = 0; c < channels; c++)
        levels[c] = view->dtype == DIA_U8 ? sample_at(view, first + c) : (sample_at(view, first + c) + 128) / 257;
    return (channels % 2 ? 255 : levels[channels - 1]) << 24 |
           (channels < 3 ? levels[0] * 0x010101 : levels[0] << 16 | levels[1] << 8 | levels[2]);
}

bool apply_palette(media *item, dia_error *error) {
    bool is_grey = true;
    for (int i = 0; i < item->palette_size; i++)
        is_grey = is_grey && item->palette[i] == (item->palette[i] & 255) * 0x010101;
    if (item->is_mask && !is_grey)
        return true;
    uint8_t *levels = item->view.data;
    for (int64_t i = 0, count = is_grey ? dia_tensor_count(&item->view) : 0; i < count; i++)
        levels[i] = (uint8_t)item->palette[levels[i]];
    bool ok = is_grey || (check_memory(3 * dia_tensor_bytes(&item->view), error) &&
                          replace_storage(item, paint_indices(item, error)));
    item->palette_size = 0;
    return ok;
}
