#ifndef DIA_IMAGE_COLOR_H
#define DIA_IMAGE_COLOR_H

#include <stdint.h>

/* Red, green, blue and alpha, from 0 to 255. */
typedef struct dia_color {
    float channel[4];
} dia_color;

enum { DIA_ALPHA = 3 };

static inline dia_color dia_grey(float level) {
    return (dia_color){{level, level, level, 255}};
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

#endif
