#include "image/transparency.h"

#include "base/memory.h"
#include "image/color.h"

#include <math.h>

enum { LIGHT = 200 }; /* A picture whose visible part is brighter than this would be lost on white. */

static dia_color color_at(const dia_tensor *picture, int64_t y, int64_t x) {
    int64_t channels = picture->shape[DIA_C], at = y * picture->strides[DIA_Y] + x * picture->strides[DIA_X];
    float pixel[4] = {0};
    for (int64_t c = 0; c < channels; c++)
        pixel[c] = dia_level_at(picture, at + c * picture->strides[DIA_C]);
    return dia_color_of(pixel, channels);
}

bool dia_has_transparency(const dia_tensor *picture) {
    int64_t channels = picture->shape[DIA_C], alpha = (channels - 1) * picture->strides[DIA_C];
    float opaque = dia_opaque(picture->dtype);
    for (int64_t y = 0; (channels == 2 || channels == 4) && y < picture->shape[DIA_Y]; y++)
        for (int64_t x = 0; x < picture->shape[DIA_X]; x++)
            if (dia_level_at(picture, y * picture->strides[DIA_Y] + x * picture->strides[DIA_X] + alpha) < opaque)
                return true;
    return false;
}

static void flatten(const dia_tensor *to, const dia_tensor *picture, dia_color background) {
    for (int64_t y = 0; y < picture->shape[DIA_Y]; y++)
        for (int64_t x = 0; x < picture->shape[DIA_X]; x++) {
            dia_color color = color_at(picture, y, x), mixed = background;
            float opacity = color.channel[DIA_ALPHA] / 255;
            for (int c = 0; c < 3; c++)
                mixed.channel[c] += opacity * (color.channel[c] - mixed.channel[c]);
            dia_store_color(to, y * to->strides[DIA_Y] + x * to->strides[DIA_X], mixed);
        }
}

dia_status dia_image_flatten(const dia_tensor *to, const dia_tensor *picture, uint32_t background, dia_error *error) {
    DIA_TRY(dia_check_picture(to, error));
    DIA_TRY(dia_check_picture(picture, error));
    if (!dia_holds_levels(to->dtype) || !dia_holds_levels(picture->dtype) ||
        dia_max(to->shape[DIA_C], picture->shape[DIA_C]) > 4)
        return dia_fail(error, DIA_ERROR_TYPE, "only pictures of uint8 or uint16 with 1 to 4 channels are flattened");
    if (to->shape[DIA_Y] != picture->shape[DIA_Y] || to->shape[DIA_X] != picture->shape[DIA_X])
        return dia_fail(error, DIA_ERROR_SHAPE, "a picture of shape %s cannot be flattened into one of shape %s",
                        dia_shape_of(picture).text, dia_shape_of(to).text);
    flatten(to, picture, dia_color_from_rgb(background));
    return DIA_OK;
}

double dia_lightness(const dia_tensor *picture) {
    double excess = 0;
    for (int64_t y = 0; y < picture->shape[DIA_Y]; y++)
        for (int64_t x = 0; x < picture->shape[DIA_X]; x++) {
            dia_color color = color_at(picture, y, x);
            excess += (double)color.channel[DIA_ALPHA] * (dia_brightness(color) - LIGHT);
        }
    return excess;
}

/* Colours spread outwards from the visible pixels, one ring at a time. */
typedef enum { HIDDEN, QUEUED, FILLED } pixel_state;

typedef struct flood {
    const dia_tensor *picture; /* Dense. */
    uint8_t *states;
    int64_t *queue, length;
} flood;

/* Loops over the 3 by 3 pixels around number `pixel` that lie in the picture. */
#define EACH_NEIGHBOUR(y, x, picture, pixel)                                                                           \
    for (int64_t row_ = (pixel) / (picture)->shape[DIA_X], column_ = (pixel) % (picture)->shape[DIA_X],                \
                 y = dia_max(row_ - 1, 0);                                                                             \
         y < dia_min(row_ + 2, (picture)->shape[DIA_Y]); y++)                                                          \
        for (int64_t x = dia_max(column_ - 1, 0); x < dia_min(column_ + 2, (picture)->shape[DIA_X]); x++)

static void queue_neighbours(flood *self, int64_t pixel) {
    EACH_NEIGHBOUR (y, x, self->picture, pixel) {
        int64_t neighbour = y * self->picture->shape[DIA_X] + x;
        if (self->states[neighbour] == HIDDEN) {
            self->states[neighbour] = QUEUED;
            self->queue[self->length++] = neighbour;
        }
    }
}

/* The mean of the filled neighbours, each counting by how much of it shows. */
static void fill_pixel(const flood *self, int64_t pixel) {
    dia_color sum = {0};
    float total = 0;
    EACH_NEIGHBOUR (y, x, self->picture, pixel) {
        if (self->states[y * self->picture->shape[DIA_X] + x] != FILLED)
            continue;
        dia_color color = color_at(self->picture, y, x);
        float weight = color.channel[DIA_ALPHA] > 0 ? color.channel[DIA_ALPHA] : 1;
        for (int c = 0; c < 3; c++)
            sum.channel[c] += weight * color.channel[c];
        total += weight;
    }
    for (int c = 0; c < 3; c++)
        sum.channel[c] /= total;
    dia_store_color(self->picture, pixel * self->picture->shape[DIA_C], sum);
}

static void run_flood(flood *self, int64_t count) {
    for (int64_t pixel = 0; pixel < count; pixel++)
        if (self->states[pixel] == FILLED)
            queue_neighbours(self, pixel);
    for (int64_t start = 0, end; (end = self->length) > start; start = end) {
        for (int64_t i = start; i < end; i++)
            fill_pixel(self, self->queue[i]);
        for (int64_t i = start; i < end; i++) {
            self->states[self->queue[i]] = FILLED;
            queue_neighbours(self, self->queue[i]);
        }
    }
}

static dia_status spread(const dia_tensor *picture, const dia_allocator *allocator, dia_error *error) {
    int64_t count = picture->shape[DIA_Y] * picture->shape[DIA_X], channels = picture->shape[DIA_C], hidden = 0;
    dia_tensor states = dia_tensor_dense(DIA_U8, 1, &count, NULL);
    DIA_TRY(dia_allocate_pixels(&states, allocator, error));
    flood self = {picture, states.data};
    for (int64_t pixel = 0; pixel < count; pixel++) {
        if (dia_level_at(picture, (pixel + 1) * channels - 1) > 0) {
            self.states[pixel] = FILLED;
            continue;
        }
        dia_store_color(picture, pixel * channels, (dia_color){0}); /* It stays so only if nothing is visible. */
        hidden++;
    }
    dia_tensor queue = dia_tensor_dense(DIA_I64, 1, &hidden, NULL);
    dia_status status = hidden ? dia_allocate_pixels(&queue, allocator, error) : DIA_OK;
    self.queue = queue.data;
    if (self.queue)
        run_flood(&self, count);
    dia_free(queue.data);
    dia_free(states.data);
    return status;
}

dia_status dia_cover_hidden(const dia_tensor *picture, dia_alpha_fill cover, const dia_allocator *allocator,
                            dia_tensor *copy, dia_error *error) {
    int64_t shape[3] = {picture->shape[DIA_Y], picture->shape[DIA_X], picture->shape[DIA_C] - (cover != DIA_SPREAD)};
    *copy = dia_tensor_dense(picture->dtype, 3, shape, NULL);
    if (!dia_has_transparency(picture))
        return DIA_OK;
    DIA_TRY(dia_allocate_pixels(copy, allocator, error));
    if (cover != DIA_SPREAD) {
        bool is_black = cover == DIA_FLATTEN ? dia_lightness(picture) > 0 : cover == DIA_ON_BLACK;
        flatten(copy, picture, dia_grey(is_black ? 0 : 255));
        return DIA_OK;
    }
    dia_convert(copy, picture);
    dia_status status = spread(copy, allocator, error);
    if (status != DIA_OK) {
        dia_free(copy->data);
        copy->data = NULL;
    }
    return status;
}
