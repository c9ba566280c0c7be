#ifndef DIA_IMAGE_COLOR_H
#define DIA_IMAGE_COLOR_H

#include "image/options.h"
#include "image/probabilities.h"
#include "image/view.h"
#include "tensor/element.h"

#include <math.h>

/* Red, green, blue and alpha, from 0 to 255. */
typedef struct dia_color {
    float channel[4];
} dia_color;

enum { DIA_ALPHA = 3 };

static inline dia_color dia_grey(float level) {
    return (dia_color){{level, level, level, 255}};
}

static inline dia_color dia_color_from_rgb(uint32_t rgb) {
    return (dia_color){{(float)(rgb >> 16 & 255), (float)(rgb >> 8 & 255), (float)(rgb & 255), 255}};
}

/* A pixel of a picture that has 1 to 4 channels. */
static inline dia_color dia_color_of(const float *pixel, int64_t channels) {
    dia_color color = channels < 3 ? dia_grey(pixel[0]) : (dia_color){{pixel[0], pixel[1], pixel[2], 255}};
    if (channels % 2 == 0)
        color.channel[DIA_ALPHA] = pixel[channels - 1];
    return color;
}

/* BT.601's, arranged so that a grey gives itself exactly. */
static inline float dia_brightness(dia_color color) {
    const float *c = color.channel;
    return c[1] + 0.299f * (c[0] - c[1]) + 0.114f * (c[2] - c[1]);
}

/* sRGB's transfer function and its inverse, on levels. */
static inline float dia_to_linear(float level) {
    return level <= 0.04045f * 255 ? level / 12.92f
                                   : 255 * (float)pow((double)((level / 255 + 0.055f) / 1.055f), (double)2.4f);
}

static inline float dia_from_linear(float level) {
    return level <= 0.0031308f * 255 ? level * 12.92f
                                     : 255 * (1.055f * (float)pow((double)(level / 255), (double)(1 / 2.4f)) - 0.055f);
}

/* The level at which an output's value is drawn. */
static inline double dia_level_of(double value, int64_t channel, const dia_image_options *options) {
    return options->denormalize
               ? (value * dia_std_of(options, channel) + dia_mean_of(options, channel)) / options->scale
               : value * options->out_scale + options->out_offset;
}

/* An element of a picture: a level of either depth, or a measurement. */
static inline float dia_level_at(const dia_tensor *picture, int64_t at) {
    return picture->dtype == DIA_U8    ? (float)((uint8_t *)picture->data)[at]
           : picture->dtype == DIA_U16 ? (float)((uint16_t *)picture->data)[at] / 257
                                       : (float)dia_get_real(picture, at);
}

/* What that gives for an opaque alpha. */
static inline float dia_opaque(dia_dtype dtype) {
    int bits = 8 * (int)dia_dtype_size(dtype) - !dia_is_unsigned(dtype);
    return dia_holds_levels(dtype) ? 255 : dia_is_float(dtype) || dtype == DIA_BOOL ? 1 : ldexpf(1, bits) - 1;
}

/* Clips a level, and rounds `unit` times that to even. A float of 2^23 or more has no fraction. */
static inline int32_t dia_whole_level(float level, float unit) {
    level = level > 0 ? level : 0;
    float rounded = (float)(unit * (level < 255 ? level : 255));
    rounded += 0x1p23f;
    return (int32_t)rounded - (1 << 23);
}

static inline void dia_store_level(const dia_tensor *picture, int64_t at, float level) {
    if (picture->dtype == DIA_U8)
        ((uint8_t *)picture->data)[at] = (uint8_t)dia_whole_level(level, 1);
    else if (picture->dtype == DIA_U16)
        ((uint16_t *)picture->data)[at] = (uint16_t)dia_whole_level(level, 257);
    else
        dia_set_real(picture, at, level);
}

static inline void dia_store_color(const dia_tensor *picture, int64_t at, dia_color color) {
    int64_t channels = picture->shape[DIA_C];
    if (channels < 3) {
        color.channel[0] = dia_brightness(color);
        color.channel[1] = color.channel[DIA_ALPHA];
    }
    for (int64_t c = 0; c < channels; c++)
        dia_store_level(picture, at + c * picture->strides[DIA_C], color.channel[c]);
}

#endif
