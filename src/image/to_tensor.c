#include "base/memory.h"
#include "image/color.h"
#include "image/convert.h"
#include "image/options.h"
#include "image/sampler.h"
#include "image/transparency.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>

static void store_row(const dia_tensor *values, int64_t y, const float *pixels, int64_t pixel_channels,
                      const dia_image_options *options) {
    int64_t channels = values->shape[DIA_C];
    for (int64_t c = 0; c < channels; c++) {
        int64_t from = options->bgr && c < 3 ? 2 - c : c;
        int64_t at = y * values->strides[DIA_Y] + c * values->strides[DIA_C];
        for (int64_t x = 0; x < values->shape[DIA_X]; x++, at += values->strides[DIA_X]) {
            dia_color color = dia_color_of(pixels + x * pixel_channels, pixel_channels);
            float level = channels == 1 ? dia_brightness(color) : color.channel[from];
            double pixel = options->linear && c != DIA_ALPHA ? dia_to_linear(level) : level;
            double value = (pixel * options->scale - options->mean[c]) / options->std[c];
            if (values->dtype == DIA_F32)
                ((float *)values->data)[at] = (float)value;
            else
                dia_set_real(values, at, dia_is_float(values->dtype) ? value : round(value));
        }
    }
}

static dia_status check_channels(int64_t channels, const dia_image_options *options, dia_error *error) {
    if (!dia_is_channel_count(channels))
        return dia_fail(error, DIA_ERROR_SHAPE, "a picture fills 1, 3 or 4 channels, not %" PRId64, channels);
    if (options->luma && channels != 1)
        return dia_fail(error, DIA_ERROR_SHAPE, "luma needs an input of one channel, not %" PRId64, channels);
    for (int c = 1; channels == 1 && c < 3; c++)
        if (options->mean[c] != options->mean[0] || options->std[c] != options->std[0])
            return dia_fail(error, DIA_ERROR_ARGUMENT, "an input of one channel takes one mean and one std, not three");
    return DIA_OK;
}

dia_status dia_read_region(const dia_tensor *values, const dia_tensor *picture, const dia_region *region,
                           const dia_image_options *options, dia_error *error) {
    DIA_TRY(check_channels(values->shape[DIA_C], options, error));
    dia_arena arena = dia_arena_make(options->allocator);
    dia_sampler sampler;
    bool ok = dia_sampler_init_picture(&sampler, &arena, picture, region, DIA_LINEAR);
    for (int64_t y = 0; ok && y < region->size[DIA_Y]; y++)
        store_row(values, y, dia_sample_row(&sampler, y), picture->shape[DIA_C], options);
    dia_arena_clear(&arena);
    return ok ? DIA_OK : dia_fail_memory(error);
}

dia_status dia_image_to_tensor(const dia_tensor *values, const dia_tensor *picture, const dia_image_options *options,
                               dia_error *error) {
    dia_image_options own;
    DIA_TRY(dia_image_options_read(&own, options, error));
    DIA_TRY(dia_check_values(values, error));
    DIA_TRY(dia_check_picture(picture, error));
    dia_region region = dia_whole_region(values->shape);
    dia_tensor covered = {0};
    if (values->shape[DIA_C] != 4)
        DIA_TRY(dia_cover_hidden(picture, DIA_SPREAD, own.allocator, &covered, error));
    dia_status status = dia_read_region(values, covered.data ? &covered : picture, &region, &own, error);
    dia_free(covered.data);
    return status;
}
