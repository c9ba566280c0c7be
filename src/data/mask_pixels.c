/* The value of a mask's pixel, however it is stored. */

#include "data/mask.h"
#include "tensor/element.h"

#include <math.h>

/* A palette that starts with white and has at most black besides is only a small way to store those greys. */
static bool is_bilevel(const dia_mask_format *format) {
    return format->palette[0] == 0xffffff &&
           (format->palette_size == 1 || (format->palette_size == 2 && format->palette[1] == 0));
}

static int64_t element_of(const dia_tensor *mask, int64_t at) {
    if (mask->dtype == DIA_U8)
        return ((const uint8_t *)mask->data)[at];
    return dia_clamp(dia_get_int(mask, at), INT32_MIN, UINT32_MAX);
}

int64_t dia_mask_pixel(const dia_tensor *mask, const dia_mask_format *format, int64_t at, int *index) {
    int64_t channels = mask->shape[DIA_C], first = element_of(mask, at * channels);
    *index = -1;
    if (channels == 1) {
        if (!format || first < 0 || first >= format->palette_size)
            return first;
        *index = is_bilevel(format) ? -1 : (int)first;
        return dia_color_value(format->palette[first] & 0xffffff, UINT8_MAX);
    }
    int64_t unit = mask->dtype == DIA_U8 ? 1 : 257, opaque = UINT8_MAX * unit;
    int64_t alpha = channels % 2 ? opaque : element_of(mask, (at + 1) * channels - 1);
    bool is_level = alpha == opaque;
    uint32_t rgb = 0;
    for (int c = 0; c < 3; c++) {
        int64_t level = channels < 3 ? first : element_of(mask, at * channels + c);
        is_level &= level == first;
        rgb = rgb << 8 | (uint32_t)(unit == 1 ? level : (level + 128) / 257);
    }
    return is_level ? first : dia_color_value(rgb, (uint32_t)(unit == 1 ? alpha : (alpha + 128) / 257));
}

dia_point dia_point_of(int64_t value, int64_t white) {
    if (!dia_is_color(value)) {
        float grey = (float)value * 255 / (float)white;
        return (dia_point){{grey, grey, grey, 255}};
    }
    dia_point point = {.axis[3] = (float)(value & 255)};
    for (int c = 0; c < 3; c++)
        point.axis[c] = (float)(value >> (24 - 8 * c) & 255) * point.axis[3] / 255;
    return point;
}

float dia_point_distance(dia_point a, dia_point b) {
    float distance = 0;
    for (int c = 0; c < 4; c++)
        distance = fabsf(a.axis[c] - b.axis[c]) > distance ? fabsf(a.axis[c] - b.axis[c]) : distance;
    return distance;
}
