#include "base/memory.h"
#include "image/color.h"
#include "image/convert.h"
#include "image/options.h"
#include "image/sampler.h"
#include "image/transparency.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>

enum { LETTERBOX_GREY = 114 };

typedef struct reading {
    const dia_tensor *values, *picture;
    const dia_region *region;
    const dia_image_options *options;
} reading;

static bool is_outside(const dia_region *region, int axis, int64_t index) {
    return region->start[axis] + index < 0 || region->start[axis] + index >= region->whole[axis];
}

static void store_floats(float *restrict to, int64_t step, const float *levels, int64_t gap, int64_t count,
                         double scale, double mean, double std) {
    if (std == 1) /* Dividing would take most of the time. */
        for (int64_t i = 0; i < count; i++)
            to[i * step] = (float)(levels[i * gap] * scale - mean);
    else
        for (int64_t i = 0; i < count; i++)
            to[i * step] = (float)((levels[i * gap] * scale - mean) / std);
}

static void store_row(void *context, int64_t y, float *pixels, const float *unused) {
    (void)unused;
    const reading *job = context;
    const dia_tensor *values = job->values;
    const dia_image_options *options = job->options;
    int64_t channels = values->shape[DIA_C], given = job->picture->shape[DIA_C], step = values->strides[DIA_X];
    bool has_levels = dia_holds_levels(job->picture->dtype), is_color = dia_is_channel_count(channels);
    double scale = dia_scale_for(options, !has_levels);
    for (int64_t c = 0; c < channels; c++) {
        int64_t from = options->bgr && c < 3 && channels > 2 ? 2 - c : c;
        int64_t at = y * values->strides[DIA_Y] + c * values->strides[DIA_C];
        bool is_linear = options->linear && has_levels && !options->raw && is_color && c != DIA_ALPHA;
        double mean = dia_mean_of(options, c), std = dia_std_of(options, c);
        if (given == channels && values->dtype == DIA_F32 && !is_linear && !job->region->is_boxed) {
            store_floats((float *)values->data + at, step, pixels + from, given, values->shape[DIA_X], scale, mean,
                         std);
            continue;
        }
        for (int64_t x = 0; x < values->shape[DIA_X]; x++, at += step) {
            float level = given == channels ? pixels[x * given + from]
                          : channels == 1   ? dia_brightness(dia_color_of(pixels + x * given, given))
                                            : dia_color_of(pixels + x * given, given).channel[from];
            if (job->region->is_boxed && (is_outside(job->region, DIA_Y, y) || is_outside(job->region, DIA_X, x)))
                level = LETTERBOX_GREY;
            double value = ((is_linear ? dia_to_linear(level) : level) * scale - mean) / std;
            if (values->dtype == DIA_F32)
                ((float *)values->data)[at] = (float)value;
            else
                dia_set_real(values, at, dia_is_float(values->dtype) ? value : round(value));
        }
    }
}

dia_status dia_check_channels(const dia_tensor *picture, bool is_multiband, int64_t channels, dia_error *error) {
    int64_t given = picture->shape[DIA_C];
    bool is_color = given == 1 || given == 3 || (given <= 4 && !is_multiband);
    bool lacks_alpha = channels == 4 && !dia_holds_levels(picture->dtype);
    if (given != channels && !(is_color && dia_is_channel_count(channels) && !lacks_alpha))
        return dia_fail(error, DIA_ERROR_SHAPE, "a picture of %" PRId64 " channel%s cannot fill an input of %" PRId64,
                        given, given == 1 ? "" : "s", channels);
    return DIA_OK;
}

dia_status dia_read_region(const dia_tensor *values, const dia_tensor *picture, const dia_region *region,
                           const dia_image_options *options, dia_pool *pool, dia_error *error) {
    int64_t channels = values->shape[DIA_C];
    DIA_TRY(dia_check_channels(picture, false, channels, error));
    if (options->luma && channels != 1)
        return dia_fail(error, DIA_ERROR_SHAPE, "`luma` needs an input of one channel, not %" PRId64, channels);
    DIA_TRY(dia_check_means(options, channels, error));
    dia_arena arena = dia_arena_make(options->allocator);
    dia_sampler sampler;
    bool ok =
        (options->raw ? dia_sampler_init : dia_sampler_init_picture)(&sampler, &arena, picture, region, DIA_LINEAR) &&
        dia_sample_rows(pool, &arena, &sampler, NULL, store_row, &(reading){values, picture, region, options});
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
    if (values->shape[DIA_C] % 2)
        DIA_TRY(dia_cover_hidden(picture, DIA_SPREAD, own.allocator, &covered, error));
    dia_status status = dia_read_region(values, covered.data ? &covered : picture, &region, &own, NULL, error);
    dia_free(covered.data);
    return status;
}
