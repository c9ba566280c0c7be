#include "formats/video/planes.h"

#include "common/message.h"
#include "formats/picture.h"

#include <stdlib.h>
#include <string.h>

enum { UP_TAPS = 3, DOWN_TAPS = 5 };

/* A value as a weighted sum of others along one axis. */
typedef struct taps {
    int32_t index[DOWN_TAPS];
    float weight[DOWN_TAPS];
} taps;

struct frame_converter {
    frame_form form;
    int64_t chroma[2];
    taps *up[2], *down[2];
    float red, blue;                             /* Their shares of brightness. */
    float black, luma_range, grey, chroma_range; /* In samples. */
    float *rows[4], *spare;                      /* Each as long as a row. */
    float *narrowed;                             /* Cb and Cr of the last few rows, with fewer columns. */
};

/* A filter down the frame reaches no further back. */
enum { KEPT_ROWS = 8 };

static int64_t chroma_size(const frame_form *form, int axis) {
    return (form->size[axis] + form->step[axis] - 1) / form->step[axis];
}

/* Where a plane starts, in samples. */
static int64_t plane_start(const frame_form *form, int plane) {
    int64_t luma = form->size[0] * form->size[1], chroma = chroma_size(form, 0) * chroma_size(form, 1);
    return (plane > 0) * luma + ((plane > 1) + (plane > 2)) * chroma + (plane > 3) * luma;
}

size_t frame_bytes(const frame_form *form) {
    return (size_t)plane_start(form, form->planes) * (form->bits > 8 ? 2 : 1);
}

static int32_t within(int64_t index, int64_t count) {
    return (int32_t)(index < 0 ? 0 : index < count ? index : count - 1);
}

/* Each filter down undoes its filter up exactly, so that chroma does not blur on each trip. A sample in the middle is
 * the mean of its pixels, which lie on the slope between its neighbours. */
static void make_centred(int64_t size, int64_t count, int step, taps *up, taps *down) {
    for (int64_t i = 0; i < size; i++) {
        int64_t own = i / step, first = own * step, pixels = size - first < step ? size - first : step;
        float slope = ((float)(i - first) - (float)(pixels - 1) / 2) / (float)(2 * step);
        up[i] = (taps){{within(own - 1, count), (int32_t)own, within(own + 1, count)}, {-slope, 1, slope}};
        for (int64_t k = i - first; k < DOWN_TAPS; k++)
            down[own].index[k] = (int32_t)i;
        down[own].weight[i - first] = 1 / (float)pixels;
    }
}

/* Cosited samples are interpolated linearly, and undone by the low pass of the 5/3 wavelet. */
static void make_cosited(int64_t size, int64_t count, taps *up, taps *down) {
    for (int64_t i = 0; i < size; i++)
        up[i] = (taps){{(int32_t)(i / 2), within((i + 1) / 2, count)}, {0.5f, 0.5f}};
    for (int64_t own = 0; own < count; own++) {
        int32_t at = (int32_t)(2 * own);
        float before = at > 0 ? 0.25f : 0, after = at + 1 < size ? 0.25f : 0;
        down[own] =
            (taps){{within(at - 2, size), within(at - 1, size), at, within(at + 1, size), 2 * within(own + 1, count)},
                   {-before / 2, before, 1 - (before + after) / 2, after, -after / 2}};
    }
}

frame_converter *frame_converter_new(const frame_form *form, dia_error *error) {
    if (!check_memory((uint64_t)(form->size[0] + form->size[1]) * (2 * sizeof(taps) + 32 * sizeof(float)), error))
        return NULL;
    frame_converter *self = checked(calloc(1, sizeof *self));
    self->form = *form;
    for (int axis = 0; axis < 2; axis++) {
        int64_t size = form->size[axis], count = self->chroma[axis] = chroma_size(form, axis);
        self->up[axis] = checked(calloc((size_t)size, sizeof(taps)));
        self->down[axis] = checked(calloc((size_t)count, sizeof(taps)));
        if (form->is_cosited[axis] && form->step[axis] == 2)
            make_cosited(size, count, self->up[axis], self->down[axis]);
        else
            make_centred(size, count, form->step[axis], self->up[axis], self->down[axis]);
    }
    /* Y4M does not name its matrix. Players take BT.709 for high definition, and otherwise BT.601. */
    bool is_high_definition = form->size[1] >= 1280 || form->size[0] > 576;
    self->red = is_high_definition ? 0.2126f : 0.299f;
    self->blue = is_high_definition ? 0.0722f : 0.114f;
    float unit = (float)(1 << (form->bits - 8)), full = 256 * unit - 1;
    self->black = form->is_full_range ? 0 : 16 * unit;
    self->luma_range = form->is_full_range ? full : 219 * unit;
    self->grey = 128 * unit;
    self->chroma_range = form->is_full_range ? full : 224 * unit;
    size_t width = (size_t)form->size[1];
    float *room = checked(calloc((5 + 2 * KEPT_ROWS) * width, sizeof(float)));
    for (size_t i = 0; i < 4; i++)
        self->rows[i] = room + i * width;
    self->spare = room + 4 * width;
    self->narrowed = room + 5 * width;
    return self;
}

void frame_converter_free(frame_converter *self) {
    if (!self)
        return;
    for (int axis = 0; axis < 2; axis++) {
        free(self->up[axis]);
        free(self->down[axis]);
    }
    free(self->rows[0]);
    free(self);
}

/* Values stay far within 32 bits, and integers are clamped without a branch. */
static inline uint16_t level_of(float value, int32_t most) {
    int32_t level = (int32_t)(value + 0.5f);
    level = level > 0 ? level : 0;
    return (uint16_t)(level < most ? level : most);
}

/* to += samples * factor */
static void add_samples(const frame_form *form, const void *planes, int64_t first, int64_t count, float factor,
                        float *restrict to) {
    const uint8_t *narrow = (const uint8_t *)planes + first;
    for (int64_t i = 0; form->bits == 8 && i < count; i++)
        to[i] += (float)narrow[i] * factor;
    for (int64_t i = 0; form->bits > 8 && i < count; i++)
        to[i] += (float)((const uint16_t *)planes)[first + i] * factor;
}

/* samples = from * factor + offset */
static void store_samples(const frame_form *form, const float *restrict from, float factor, float offset, void *planes,
                          int64_t first, int64_t count) {
    int32_t bits = form->bits, most = (1 << bits) - 1;
    for (int64_t i = 0; bits == 8 && i < count; i++)
        ((uint8_t *)planes)[first + i] = (uint8_t)level_of(from[i] * factor + offset, most);
    for (int64_t i = 0; bits > 8 && i < count; i++)
        ((uint16_t *)planes)[first + i] = level_of(from[i] * factor + offset, most);
}

static void fill(float *row, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++)
        row[i] = value;
}

static inline void filter(const taps *each, int tap_count, const float *restrict from, float *restrict to,
                          int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float sum = 0;
#pragma GCC unroll 5
        for (int k = 0; k < tap_count; k++)
            sum += from[each[i].index[k]] * each[i].weight[k];
        to[i] = sum;
    }
}

/* Leaves a row of each plane in `rows`, with white at 65535 and grey chroma at 0. */
static void load_row(frame_converter *self, const void *planes, int64_t y) {
    const frame_form *form = &self->form;
    int64_t width = form->size[1];
    for (int plane = 0; plane < form->planes; plane++) {
        int64_t start = plane_start(form, plane);
        if (plane == 0 || plane == 3) {
            float factor = UINT16_MAX / (plane ? (float)((1 << form->bits) - 1) : self->luma_range);
            fill(self->rows[plane], width, plane ? 0 : -self->black * factor);
            add_samples(form, planes, start + y * width, width, factor, self->rows[plane]);
            continue;
        }
        const taps *down_the_frame = &self->up[0][y];
        float factor = UINT16_MAX / self->chroma_range, *row = form->step[1] > 1 ? self->spare : self->rows[plane];
        fill(row, self->chroma[1], -self->grey * factor);
        for (int k = 0; k < UP_TAPS; k++)
            if (down_the_frame->weight[k])
                add_samples(form, planes, start + down_the_frame->index[k] * self->chroma[1], self->chroma[1],
                            factor * down_the_frame->weight[k], row);
        if (form->step[1] > 1)
            filter(self->up[1], UP_TAPS, row, self->rows[plane], width);
    }
}

void planes_to_pixels(frame_converter *self, const void *planes, uint16_t *pixels) {
    int64_t width = self->form.size[1], channels = self->form.planes;
    float to_red = 2 - 2 * self->red, to_blue = 2 - 2 * self->blue, green = 1 - self->red - self->blue;
    float red_in_green = self->red * to_red / green, blue_in_green = self->blue * to_blue / green;
    float *first = self->rows[0], *second = self->rows[1], *third = self->rows[2];
    for (int64_t y = 0; y < self->form.size[0]; y++, pixels += width * channels) {
        load_row(self, planes, y);
        for (int64_t x = 0; channels > 1 && x < width; x++) {
            float luma = first[x], cb = second[x], cr = third[x];
            first[x] = luma + to_red * cr;
            second[x] = luma - red_in_green * cr - blue_in_green * cb;
            third[x] = luma + to_blue * cb;
        }
        for (int c = 0; c < channels; c++)
            for (int64_t x = 0; x < width; x++)
                pixels[x * channels + c] = level_of(self->rows[c][x], UINT16_MAX);
    }
}

/* Leaves red, green, blue and alpha in `rows`, from 0 to 1. */
static void load_pixels(frame_converter *self, const media *picture, int64_t y) {
    const dia_tensor *view = &picture->view;
    int64_t width = view->shape[1], channels = view->shape[2];
    if (has_indices(picture)) {
        for (int64_t x = 0; x < width; x++) {
            uint32_t color = argb_at(picture, y, x);
            for (int c = 0; c < 4; c++)
                self->rows[c][x] = (float)(color >> (c < 3 ? 16 - 8 * c : 24) & 255) / 255;
        }
        return;
    }
    float factor = 1 / (float)(view->dtype == DIA_U8 ? UINT8_MAX : UINT16_MAX);
    for (int c = 0; c < (self->form.planes == 4 ? 4 : 3); c++) {
        int64_t first = y * width * channels + (c == 3 ? channels - 1 : channels < 3 ? 0 : c);
        for (int64_t x = 0; x < width; x++)
            self->rows[c][x] = (float)sample_at(view, first + x * channels) * factor;
    }
}

static float *narrowed_row(const frame_converter *self, int plane, int64_t y) {
    return self->narrowed + (y % KEPT_ROWS * 2 + plane - 1) * self->chroma[1];
}

static void store_chroma(frame_converter *self, int64_t row, void *planes) {
    const taps *down_the_frame = &self->down[0][row];
    int64_t width = self->chroma[1];
    for (int plane = 1; plane < 3; plane++) {
        float *restrict sum = self->spare;
        fill(sum, width, 0);
        for (int k = 0; k < DOWN_TAPS; k++) {
            const float *restrict from = narrowed_row(self, plane, down_the_frame->index[k]);
            float weight = down_the_frame->weight[k];
            for (int64_t x = 0; weight && x < width; x++)
                sum[x] += from[x] * weight;
        }
        store_samples(&self->form, sum, self->chroma_range, self->grey, planes,
                      plane_start(&self->form, plane) + row * width, width);
    }
}

void picture_to_planes(frame_converter *self, const media *picture, void *planes) {
    const frame_form *form = &self->form;
    int64_t width = form->size[1], stored = 0;
    float red = self->red, blue = self->blue, green = 1 - red - blue, to_cr = 0.5f / (1 - red),
          to_cb = 0.5f / (1 - blue);
    float *first = self->rows[0], *second = self->rows[1], *third = self->rows[2];
    for (int64_t y = 0; y < form->size[0]; y++) {
        load_pixels(self, picture, y);
        for (int64_t x = 0; x < width; x++) {
            float luma = red * first[x] + green * second[x] + blue * third[x];
            second[x] = (third[x] - luma) * to_cb;
            third[x] = (first[x] - luma) * to_cr;
            first[x] = luma;
        }
        store_samples(form, first, self->luma_range, self->black, planes, y * width, width);
        if (form->planes == 4)
            store_samples(form, self->rows[3], (float)((1 << form->bits) - 1), 0, planes,
                          plane_start(form, 3) + y * width, width);
        if (form->planes == 1)
            continue;
        for (int plane = 1; plane < 3; plane++)
            filter(self->down[1], DOWN_TAPS, self->rows[plane], narrowed_row(self, plane, y), self->chroma[1]);
        /* A row of chroma is due once the last row that it draws on has come. */
        while (stored < self->chroma[0] && (y + 1 == form->size[0] || y >= (stored + 1) * form->step[0]))
            store_chroma(self, stored++, planes);
    }
}
