#include "image/color.h"
#include "image/convert.h"
#include "image/options.h"
#include "image/range.h"
#include "image/sampler.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>

uint32_t dia_image_class_color(uint32_t index) {
    uint32_t color = 0;
    for (int bit = 7; bit >= 0; bit--, index >>= 3)
        color |= ((index & 1) << 16 | (index >> 1 & 1) << 8 | (index >> 2 & 1)) << bit;
    return color;
}

int64_t dia_image_class_count(const dia_tensor *values, const dia_image_options *options) {
    return values ? dia_classes_of(values->shape[DIA_C], options) : 0;
}

static float ramp(int64_t position, int64_t length) {
    return position < length ? (float)(position + 1) / (float)(length + 1) : 1;
}

/* How much of a pixel the patch replaces. Patches come in reading order, and each should end up with
 * the weight `down * across`. The one to the right will still take `down * next`, so this leaves room for it. */
static float share_of(const dia_patch *patch, int64_t y, int64_t x) {
    float down = ramp(y, patch->fade[DIA_Y]), across = ramp(x, patch->fade[DIA_X]);
    float next = 1 - ramp(patch->region.size[DIA_X] - 1 - x, patch->shared_columns);
    return down * across * (1 - next) / (1 - down * next);
}

static void store_best_class(const dia_tensor *picture, int64_t at, const float *scores, int64_t classes) {
    int64_t best = 0;
    for (int64_t c = 1; c < classes; c++)
        if (scores[c] > scores[best])
            best = c;
    if (picture->shape[DIA_C] == 1) {
        dia_set_int(picture, at, best);
        return;
    }
    dia_store_color(picture, at, dia_color_from_rgb(dia_image_class_color((uint32_t)best)), 1);
}

static dia_color color_from(const float *values, int64_t channels, const dia_image_options *options) {
    if (options->logits && channels == 1)
        return dia_grey(255 / (1 + expf(-values[0])));
    float levels[4] = {0};
    for (int64_t c = 0; c < channels; c++) {
        float level = (float)dia_level_of(values[c], c, options);
        bool is_color = c != DIA_ALPHA;
        levels[options->bgr && channels > 1 && is_color ? 2 - c : c] =
            options->linear && is_color ? dia_from_linear(level) : level;
    }
    return dia_color_of(levels, channels);
}

/* Adding one amount to red, green and blue changes brightness and leaves Cb and Cr. */
static dia_color merged(dia_color color, dia_color original, bool keeps_hue) {
    float change = dia_brightness(color) - dia_brightness(original);
    for (int c = 0; c < 3; c++)
        original.channel[c] = keeps_hue ? original.channel[c] + change : color.channel[c];
    return original;
}

static void paint_row(const dia_tensor *part, const dia_patch *patch, int64_t y, dia_sampler *values,
                      dia_sampler *original, const dia_image_options *options) {
    int64_t channels = values->source.shape[DIA_C], classes = dia_image_class_count(&values->source, options);
    int64_t original_channels = original ? original->source.shape[DIA_C] : 0;
    const float *row = dia_sample_row(values, y), *original_row = original ? dia_sample_row(original, y) : NULL;
    bool keeps_hue = options->luma && channels == 1 && original_channels >= 3;
    for (int64_t x = 0; x < part->shape[DIA_X]; x++) {
        int64_t at = y * part->strides[DIA_Y] + x * part->strides[DIA_X];
        if (classes) {
            store_best_class(part, at, row + x * channels, classes);
            continue;
        }
        dia_color color = color_from(row + x * channels, channels, options);
        if (original_row)
            color = merged(color, dia_color_of(original_row + x * original_channels, original_channels), keeps_hue);
        dia_store_color(part, at, color, share_of(patch, y, x));
    }
}

dia_status dia_paint_patch(const dia_tensor *picture, const dia_patch *patch, const dia_tensor *values,
                           const dia_image_options *options, dia_error *error) {
    int64_t classes = dia_image_class_count(values, options);
    if (picture->shape[DIA_C] == 1 && classes > (picture->dtype == DIA_U8 ? 1 << 8 : 1 << 16))
        return dia_fail(error, DIA_ERROR_TYPE, "a picture of %s cannot number %" PRId64 " classes",
                        dia_dtype_name(picture->dtype), classes);
    dia_tensor part = dia_cropped(picture, patch->region.start, patch->region.size);
    dia_region filled = dia_whole_region(part.shape);
    dia_arena arena = dia_arena_make(options->allocator);
    /* One channel of wide integers numbers classes, as ArgMax does, and the mean of two of those is a third. */
    bool is_numbered = values->shape[DIA_C] == 1 && (values->dtype == DIA_I64 || values->dtype == DIA_I32);
    dia_sampler sampler, original;
    bool ok =
        dia_sampler_init(&sampler, &arena, values, &filled, is_numbered ? DIA_NEAREST : DIA_LINEAR) &&
        (!patch->original || dia_sampler_init_picture(&original, &arena, patch->original, &patch->region, DIA_CUBIC));
    for (int64_t y = 0; ok && y < part.shape[DIA_Y]; y++)
        paint_row(&part, patch, y, &sampler, patch->original ? &original : NULL, options);
    dia_arena_clear(&arena);
    return ok ? DIA_OK : dia_fail_memory(error);
}

void dia_copy_patch(const dia_tensor *whole, const dia_patch *patch, const dia_tensor *values) {
    dia_tensor part = dia_cropped(whole, patch->region.start, patch->region.size);
    if (!dia_is_float(part.dtype) || !(patch->fade[DIA_Y] || patch->fade[DIA_X])) {
        dia_convert(&part, values);
        return;
    }
    int64_t index[3] = {0};
    do {
        double share = share_of(patch, index[DIA_Y], index[DIA_X]);
        double value = dia_get_real(values, dia_offset_of(index, values->strides, 3));
        int64_t at = dia_offset_of(index, part.strides, 3);
        dia_set_real(&part, at, share < 1 ? share * value + (1 - share) * dia_get_real(&part, at) : value);
    } while (dia_next_index(index, part.shape, 3));
}

dia_status dia_image_from_tensor(const dia_tensor *picture, const dia_tensor *values, const dia_image_options *options,
                                 dia_error *error) {
    dia_image_options own;
    DIA_TRY(dia_image_options_read(&own, options, error));
    DIA_TRY(dia_check_picture(picture, error));
    DIA_TRY(dia_check_values(values, error));
    dia_range range = {0};
    DIA_TRY(dia_extend_range(&range, values, &own, error));
    DIA_TRY(dia_check_range(&range, &(dia_origin){0}, &own, error));
    return dia_paint_patch(picture, &(dia_patch){dia_whole_region(picture->shape)}, values, &own, error);
}
