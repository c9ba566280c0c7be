#include "image/color.h"

#include <diabolo/vision.h>
#include <stdio.h>
#include <string.h>

/* Lines and letters grow with the picture's mean side, from a least size that can still be read. */
enum { SIDE_TO_LINE = 320, SIDE_TO_TEXT = 36, LEAST_TEXT = 13, MOST_TEXT = 512, LONGEST_NAME = 120 };

/* Hues a golden angle apart, which stay distinct for any number of classes. */
static dia_color color_of_class(int64_t number) {
    double hue = fmod((double)number * 0.618034 + 0.3, 1);
    dia_color color = dia_grey(0);
    for (int c = 0; c < 3; c++) {
        double distance = fabs(fmod(hue * 6 + 6 - 2 * c, 6) - 3);
        color.channel[c] = (float)(32 + 223 * fmin(fmax(distance - 1, 0), 1));
    }
    return color;
}

/* Fills a rectangle as far as it lies in the picture. `ink`, of its size, shows in black or white. */
static void fill(const dia_tensor *picture, int64_t left, int64_t top, int64_t right, int64_t bottom, dia_color color,
                 const dia_tensor *ink) {
    float level = dia_brightness(color) > 140 ? 0 : 255;
    for (int64_t y = dia_max(top, 0); y < dia_min(bottom, picture->shape[DIA_Y]); y++)
        for (int64_t x = dia_max(left, 0); x < dia_min(right, picture->shape[DIA_X]); x++) {
            float share = ink ? dia_level_at(ink, (y - top) * ink->strides[0] + (x - left) * ink->strides[1]) / 255 : 0;
            dia_color mixed = color;
            for (int c = 0; c < 3; c++)
                mixed.channel[c] += share * (level - color.channel[c]);
            dia_store_color(picture, y * picture->strides[DIA_Y] + x * picture->strides[DIA_X], mixed);
        }
}

static void round_box(const dia_tensor *picture, const dia_finding *finding, int64_t box[4]) {
    for (int i = 0; i < 4; i++)
        box[i] = llround(fmin(fmax(finding->box[i], 0), (double)picture->shape[i % 2 ? DIA_Y : DIA_X]));
}

static void draw_outline(const dia_tensor *picture, const dia_finding *finding, int64_t line) {
    int64_t b[4];
    round_box(picture, finding, b);
    dia_color color = color_of_class(finding->class_number);
    fill(picture, b[0], b[1], b[2], dia_min(b[1] + line, b[3]), color, NULL);
    fill(picture, b[0], dia_max(b[3] - line, b[1]), b[2], b[3], color, NULL);
    fill(picture, b[0], b[1], dia_min(b[0] + line, b[2]), b[3], color, NULL);
    fill(picture, dia_max(b[2] - line, b[0]), b[1], b[2], b[3], color, NULL);
}

/* Above the box where there is room, and otherwise inside it. */
static bool draw_name(const dia_tensor *picture, const dia_finding *finding, int height, dia_lettering_callback *letter,
                      void *user, dia_error *error) {
    const char *name = finding->name ? finding->name : "";
    int length = (int)dia_min((int64_t)strlen(name), LONGEST_NAME);
    while (length && ((unsigned char)name[length] & 0xc0) == 0x80)
        length--;
    char text[LONGEST_NAME + sizeof " 100%"];
    snprintf(text, sizeof text, "%.*s %u%%", length, name,
             (unsigned char)lround(100 * fmin(fmax(finding->score, 0), 1)));
    dia_tensor *ink = letter(user, text, height, error);
    bool ok = ink && ink->rank == 2 && ink->dtype == DIA_U8;
    if (ok) {
        int64_t box[4];
        round_box(picture, finding, box);
        int64_t left = dia_max(dia_min(box[0], picture->shape[DIA_X] - ink->shape[1]), 0);
        int64_t top = box[1] >= ink->shape[0] ? box[1] - ink->shape[0] : box[1];
        fill(picture, left, top, left + ink->shape[1], top + ink->shape[0], color_of_class(finding->class_number), ink);
    } else if (ink) {
        dia_error_set(error, DIA_ERROR_TYPE, "lettering must be uint8 of [height, width]");
    }
    dia_tensor_free(ink);
    return ok;
}

static dia_status copy_in_color(const dia_tensor *picture, dia_tensor **copy, dia_error *error) {
    DIA_TRY(dia_check_picture(picture, error));
    int64_t given = picture->shape[DIA_C], channels = given % 2 ? 3 : 4;
    if (given > 4 || !dia_holds_levels(picture->dtype))
        return dia_fail(error, DIA_ERROR_TYPE,
                        "boxes are drawn on grey or colour in 8 or 16 bits: write them as JSON instead");
    if (!(*copy = dia_tensor_new(picture->dtype, 3, (int64_t[]){picture->shape[DIA_Y], picture->shape[DIA_X], channels},
                                 error)))
        return DIA_ERROR_MEMORY;
    for (int64_t c = 0; c < channels; c++) {
        dia_tensor to = **copy, from = *picture;
        dia_narrow(&to, DIA_C, c, 1, 1);
        dia_narrow(&from, DIA_C, c == DIA_ALPHA ? given - 1 : given < 3 ? 0 : c, 1, 1);
        dia_convert(&to, &from);
    }
    return DIA_OK;
}

dia_tensor *dia_draw_boxes(const dia_tensor *picture, const dia_vision_result *result, dia_lettering_callback *letter,
                           void *user, dia_error *error) {
    dia_error cause = {DIA_ERROR_ARGUMENT, "the result holds no boxes"};
    dia_tensor *drawn = NULL;
    bool ok = result && result->task == DIA_TASK_BOXES && copy_in_color(picture, &drawn, &cause) == DIA_OK;
    int64_t side = ok ? (drawn->shape[DIA_Y] + drawn->shape[DIA_X]) / 2 : 0;
    /* The best is drawn last, and no line crosses a name. */
    for (size_t i = ok ? result->count : 0; i-- > 0;)
        draw_outline(drawn, &result->findings[i], dia_max(side / SIDE_TO_LINE, 2));
    for (size_t i = ok && letter ? result->count : 0; ok && i-- > 0;)
        ok = draw_name(drawn, &result->findings[i], (int)dia_clamp(side / SIDE_TO_TEXT, LEAST_TEXT, MOST_TEXT), letter,
                       user, &cause);
    if (ok)
        return drawn;
    if (error)
        *error = cause;
    dia_tensor_free(drawn);
    return NULL;
}
