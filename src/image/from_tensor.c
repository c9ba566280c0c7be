#include "image/color.h"
#include "image/convert.h"
#include "image/matte.h"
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

static void store_best_class(const dia_tensor *picture, int64_t at, const float *scores, int64_t classes) {
    int64_t best = 0;
    for (int64_t c = 1; c < classes; c++)
        if (scores[c] > scores[best])
            best = c;
    if (picture->shape[DIA_C] == 1) {
        dia_set_int(picture, at, best);
        return;
    }
    dia_store_color(picture, at, dia_color_from_rgb(dia_image_class_color((uint32_t)best)));
}

/* Turns a row of values into levels, in place, with red first. */
static void make_levels(float *row, int64_t width, int64_t channels, float white, const dia_image_options *options) {
    double scale = options->out_scale, offset = options->out_offset;
    if (options->logits && channels == 1) {
        for (int64_t x = 0; x < width; x++)
            row[x] = white / (1 + dia_exp_float(-row[x]));
        return;
    }
    for (int64_t i = 0, end = options->denormalize ? 0 : width * channels; i < end; i++)
        row[i] = (float)(row[i] * scale + offset);
    for (int64_t c = 0; options->denormalize && c < channels; c++)
        for (int64_t i = c; i < width * channels; i += channels)
            row[i] = (float)dia_level_of(row[i], c, options);
    for (int64_t c = 0; options->linear && dia_is_channel_count(channels) && c < dia_min(channels, DIA_ALPHA); c++)
        for (int64_t i = c; i < width * channels; i += channels)
            row[i] = dia_from_linear(row[i]);
    for (int64_t i = 0; options->bgr && channels > 2 && i < width * channels; i += channels) {
        float blue = row[i];
        row[i] = row[i + 2];
        row[i + 2] = blue;
    }
}

static void store_levels(const dia_tensor *picture, int64_t at, const float *restrict levels) {
    int64_t channels = picture->shape[DIA_C], count = picture->shape[DIA_X] * channels;
    uint8_t *narrow = picture->data;
    uint16_t *wide = picture->data;
    if (dia_has_dense_rows(picture) && picture->dtype == DIA_U8)
        for (int64_t i = 0; i < count; i++)
            narrow[at + i] = (uint8_t)dia_whole_level(levels[i], 1);
    else if (dia_has_dense_rows(picture) && picture->dtype == DIA_U16)
        for (int64_t i = 0; i < count; i++)
            wide[at + i] = (uint16_t)dia_whole_level(levels[i], 257);
    else
        for (int64_t x = 0; x < picture->shape[DIA_X]; x++, at += picture->strides[DIA_X])
            for (int64_t c = 0; c < channels; c++)
                dia_store_level(picture, at + c * picture->strides[DIA_C], *levels++);
}

/* Adding one amount to red, green and blue changes brightness and leaves Cb and Cr. */
static dia_color merged(dia_color color, dia_color original, bool keeps_hue) {
    float change = dia_brightness(color) - dia_brightness(original);
    for (int c = 0; c < 3; c++)
        original.channel[c] = keeps_hue ? original.channel[c] + change : color.channel[c];
    return original;
}

/* A pixel of the original in the units of the result. */
static dia_color lent_color(const float *pixel, const dia_tensor *original, dia_dtype dtype,
                            const dia_image_options *options) {
    dia_color color = dia_color_of(pixel, original->shape[DIA_C]);
    bool had_levels = dia_holds_levels(original->dtype);
    if (had_levels && dia_holds_levels(dtype))
        return color;
    double scale = dia_scale_for(options, !had_levels), mean = dia_mean_of(options, 0), std = dia_std_of(options, 0);
    for (int c = 0; c < 3; c++)
        color.channel[c] = (float)dia_level_of((color.channel[c] * scale - mean) / std, 0, options);
    color.channel[DIA_ALPHA] =
        fminf(fmaxf(color.channel[DIA_ALPHA] / dia_opaque(original->dtype), 0), 1) * dia_opaque(dtype);
    return color;
}

typedef struct painting {
    const dia_tensor *picture, *values, *original;
    const dia_image_options *options;
} painting;

static void paint_row(void *context, int64_t y, float *row, const float *original_row) {
    const painting *job = context;
    const dia_tensor *picture = job->picture;
    const dia_image_options *options = job->options;
    int64_t channels = job->values->shape[DIA_C], classes = dia_image_class_count(job->values, options);
    int64_t lent = original_row ? job->original->shape[DIA_C] : 0;
    int64_t width = picture->shape[DIA_X], at = y * picture->strides[DIA_Y];
    float white = dia_opaque(picture->dtype);
    if (!classes)
        make_levels(row, width, channels, white, options);
    if (!classes && !original_row && channels == picture->shape[DIA_C]) {
        store_levels(picture, at, row);
        return;
    }
    for (int64_t x = 0; x < width; x++, at += picture->strides[DIA_X], row += channels) {
        if (classes) {
            store_best_class(picture, at, row, classes);
            continue;
        }
        dia_color color = dia_color_of(row, channels);
        color.channel[DIA_ALPHA] = channels % 2 ? white : color.channel[DIA_ALPHA];
        if (original_row)
            color = merged(color, lent_color(original_row + x * lent, job->original, picture->dtype, options),
                           options->luma && channels == 1 && lent >= 3);
        dia_store_color(picture, at, color);
    }
}

dia_status dia_paint(const dia_tensor *picture, const dia_resized_crop *values, const dia_resized_crop *original,
                     const dia_image_options *options, dia_pool *pool, dia_error *error) {
    const dia_tensor *given = &values->tensor;
    int64_t classes = dia_image_class_count(given, options), channels = given->shape[DIA_C],
            own = picture->shape[DIA_C];
    if (own == 1 && classes > (picture->dtype == DIA_U8 ? 1 << 8 : 1 << 16))
        return dia_fail(error, DIA_ERROR_TYPE, "a picture of %s cannot number %" PRId64 " classes",
                        dia_dtype_name(picture->dtype), classes);
    if (classes ? own > 4 : own != channels && dia_max(own, channels) > 4)
        return dia_fail(error, DIA_ERROR_SHAPE, "%" PRId64 " channels cannot fill a picture of %" PRId64, channels,
                        own);
    dia_arena arena = dia_arena_make(options->allocator);
    /* One channel of wide integers numbers classes, as ArgMax does, and the mean of two of those is a third. */
    bool is_numbered = channels == 1 && (given->dtype == DIA_I64 || given->dtype == DIA_I32);
    dia_sampler sampler, lender;
    bool ok =
        dia_sampler_init(&sampler, &arena, given, &values->region, is_numbered ? DIA_NEAREST : DIA_LINEAR) &&
        (!original || dia_sampler_init_picture(&lender, &arena, &original->tensor, &original->region, DIA_CUBIC)) &&
        dia_sample_rows(pool, &arena, &sampler, original ? &lender : NULL, paint_row,
                        &(painting){picture, given, original ? &original->tensor : NULL, options});
    dia_arena_clear(&arena);
    return ok ? DIA_OK : dia_fail_memory(error);
}

static dia_status draw_matte(const dia_tensor *picture, const dia_tensor *values, dia_image_options *options,
                             dia_error *error) {
    if (options->cutout || picture->shape[DIA_C] > 4)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "values alone give a grey picture, and no cut-out");
    dia_matte matte = {0};
    dia_resized_crop crop = {*values, dia_whole_region(picture->shape)};
    DIA_TRY(dia_study_matte(&matte, NULL, 0, values, options, error));
    if (picture->dtype != DIA_F32) {
        dia_range range = {0};
        options->clip |= !dia_scales_matte(&matte, values->shape[DIA_C], options);
        DIA_TRY(dia_extend_range(&range, values, options, NULL, error));
        DIA_TRY(dia_check_range(&range, &(dia_origin){0}, options, error));
    }
    if (options->stretch)
        DIA_TRY(dia_paint_matte(&matte, NULL, &crop, NULL, options, NULL, error));
    return dia_paint_matte(&matte, picture, &crop, NULL, options, NULL, error);
}

dia_status dia_image_from_tensor(const dia_tensor *picture, const dia_tensor *values, const dia_image_options *options,
                                 dia_error *error) {
    dia_image_options own;
    DIA_TRY(dia_image_options_read(&own, options, error));
    DIA_TRY(dia_check_picture(picture, error));
    DIA_TRY(dia_check_values(values, error));
    if (!dia_holds_levels(picture->dtype) && picture->dtype != DIA_F32)
        return dia_fail(error, DIA_ERROR_TYPE, "a result is uint8, uint16 or float32, not %s",
                        dia_dtype_name(picture->dtype));
    if (picture->dtype == DIA_F32)
        own = dia_unclipped_rules(&own, true);
    if (dia_wants_matte(&own))
        return draw_matte(picture, values, &own, error);
    if (picture->dtype != DIA_F32) {
        dia_range range = {0};
        DIA_TRY(dia_extend_range(&range, values, &own, NULL, error));
        DIA_TRY(dia_check_range(&range, &(dia_origin){0}, &own, error));
    }
    return dia_paint(picture, &(dia_resized_crop){*values, dia_whole_region(picture->shape)}, NULL, &own, NULL, error);
}
