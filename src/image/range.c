/* Tells a picture that is drawn by the wrong rule from one that only overshoots. */
#include "image/range.h"

#include "base/parallel.h"
#include "image/color.h"
#include "image/metadata.h"
#include "image/sampler.h"
#include "tensor/element.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Distances beyond black or white, in levels. Ringing at edges stays within SLACK, and sharpened noise within FAR. */
enum { RINGING = 32, SLACK = 64, FAR = 5 * 255 };

enum { DARK = 16, LARGE_LOGIT = 64 };

enum { BANDS = 16 };

typedef struct survey {
    const dia_tensor *values;
    float scale, offset;
    dia_range ranges[BANDS]; /* One that has met NaN has that as its `high`. */
} survey;

static float value_at(const dia_tensor *values, int64_t at) {
    return values->dtype == DIA_F32 ? ((const float *)values->data)[at] : (float)dia_get_real(values, at);
}

static bool is_plain(const survey *self, float value) {
    float level = value * self->scale + self->offset;
    return level >= -RINGING && level <= 255 + RINGING;
}

/* Only a run whose extremes stray has anything to count. */
static void survey_run(const survey *self, dia_range *range, int64_t at, int64_t step, int64_t count) {
    const dia_tensor *values = self->values;
    float low = INFINITY, high = -INFINITY;
    bool has_nan = isnan(range->high);
    for (int64_t i = 0; i < count; i++) {
        float value = value_at(values, at + i * step);
        has_nan |= value != value;
        low = low < value ? low : value;
        high = high > value ? high : value;
    }
    range->low = fminf(range->low, low);
    range->high = has_nan ? NAN : fmaxf(range->high, high);
    for (int64_t i = is_plain(self, low) && is_plain(self, high) ? count : 0; i < count; i++) {
        float level = value_at(values, at + i * step) * self->scale + self->offset;
        float beyond = fabsf(level - 127.5f) - 127.5f;
        range->negative += level < -RINGING;
        range->clipped += beyond > SLACK;
        range->far += beyond > FAR;
    }
}

static void survey_band(void *context, int64_t band, int worker) {
    (void)worker;
    survey *self = context;
    const int64_t *shape = self->values->shape, *strides = self->values->strides;
    dia_range range = {INFINITY, -INFINITY};
    for (int64_t y = shape[DIA_Y] * band / BANDS; y < shape[DIA_Y] * (band + 1) / BANDS; y++)
        for (int64_t c = 0; c < shape[DIA_C]; c++)
            survey_run(self, &range, y * strides[DIA_Y] + c * strides[DIA_C], strides[DIA_X], shape[DIA_X]);
    self->ranges[band] = range;
}

dia_status dia_extend_range(dia_range *range, const dia_tensor *values, const dia_image_options *options,
                            dia_pool *pool, dia_error *error) {
    survey found = {values, (float)options->out_scale, (float)options->out_offset};
    dia_parallel_for(dia_pool_for(pool, values->shape), BANDS, survey_band, &found);
    dia_range r = range->count ? *range : (dia_range){INFINITY, -INFINITY};
    for (const dia_range *band = found.ranges; band < found.ranges + BANDS; band++) {
        if (!(band->low > -INFINITY && band->high < INFINITY))
            return dia_fail(error, DIA_ERROR_NUMERIC,
                            "it holds %s, which no picture can show: ask for its values with `DIA_FORM_VALUES`",
                            isnan(band->high) ? "NaN" : "infinity");
        r.low = fminf(r.low, band->low);
        r.high = fmaxf(r.high, band->high);
        r.negative += band->negative;
        r.clipped += band->clipped;
        r.far += band->far;
    }
    r.count += dia_tensor_count(values);
    r.channels = values->shape[DIA_C];
    r.is_integer = !dia_is_float(values->dtype);
    *range = r;
    return DIA_OK;
}

static bool lies_within(const dia_range *range, double low, double high) {
    double slack = (high - low) / 8;
    return range->low >= low - slack && range->high <= high + slack;
}

/* Clipping a segmenter's logits draws its mask. */
static bool is_like_logits(const dia_range *range, const dia_origin *origin) {
    return range->channels == 1 && !origin->enlarges && !range->is_integer && range->low < -1.25f &&
           (range->high < LARGE_LOGIT || -range->low > range->high / 8);
}

static bool is_clipped(const dia_range *range, const dia_image_options *options) {
    if (range->is_integer) /* Nothing overshoots here. */
        return range->high * options->out_scale > 2 * 255 - 1;
    return range->clipped > range->count - range->count / 10 - 1 || range->far > range->count / 1000;
}

/* Values around zero lose only their darker part, which may be small. */
static bool is_signed(const dia_range *range, const dia_origin *origin, const dia_image_options *options) {
    bool takes_signed = origin->picture && -options->mean[0] / options->std[0] < -0.25;
    if (takes_signed || origin->ends_in_tanh)
        return range->negative > range->count / 100;
    return range->negative > range->count / 20 && range->low < -0.5f && lies_within(range, -1, 1);
}

static bool is_dark(const dia_tensor *picture) {
    double sum = 0;
    int64_t index[3] = {0},
            shape[3] = {picture->shape[DIA_Y], picture->shape[DIA_X], picture->shape[DIA_C] < 3 ? 1 : 3};
    do
        sum += dia_level_at(picture, dia_offset_of(index, picture->strides, 3)) - DARK;
    while (dia_next_index(index, shape, 3));
    return sum < 0;
}

/* Values from 0 to 1 that are taken for levels are all black. */
static bool is_faint(const dia_range *range, const dia_origin *origin, const dia_image_options *options) {
    bool is_low = range->is_integer ? options->out_scale < 0.01 && range->high > 0 && range->high <= 255
                                    : options->out_scale < 2 && range->high > 0.05f && lies_within(range, -1, 1);
    return is_low && origin->picture && !is_dark(origin->picture);
}

typedef struct advice {
    char text[256];
} advice;

static advice advice_for(const dia_range *range, const dia_origin *origin, const dia_image_options *options) {
    advice a;
    const char *reset = options->out_offset != 0 ? ", out_offset = 0" : "";
    bool takes_levels = range->is_integer || !origin->picture || options->scale / options->std[0] > 0.5;
    /* No one scale and offset undo a mean and a std for each channel. */
    bool is_standardized = options->mean[0] != options->mean[1] || options->std[0] != options->std[1];
    if (is_standardized && range->low < 0 && range->channels > 1 &&
        lies_within(range, -2 * fabs(options->mean[0] / options->std[0]),
                    2 * fabs(255 * options->scale / options->std[0])))
        snprintf(a.text, sizeof a.text, "to undo the input's mean and std, give `denormalize = true`%s",
                 lies_within(range, -1, 1) ? "; for -1 to 1, give `out_scale = 127.5, out_offset = 127.5`" : "");
    else if (lies_within(range, 0, 1) && !range->negative)
        snprintf(a.text, sizeof a.text, "for 0 to 1, give `out_scale = 255%s`", reset);
    else if (lies_within(range, -1, 1))
        snprintf(a.text, sizeof a.text, "for -1 to 1, give `out_scale = 127.5, out_offset = 127.5`");
    else if (range->is_integer ? lies_within(range, 0, 255)
                               : range->high > LARGE_LOGIT && range->high < 2 * 255 && -range->low < range->high / 2)
        snprintf(a.text, sizeof a.text, "for 0 to 255, give `out_scale = 1%s`%s%s", reset,
                 takes_levels ? "" : "; such a model mostly needs `scale = 1` as well",
                 takes_levels || range->channels == 1 || options->bgr ? "" : ", and often `bgr = true`");
    else if (range->is_integer && range->high > 4095 && lies_within(range, 0, 65535))
        snprintf(a.text, sizeof a.text, "for 0 to 65535, give `out_scale = 1.0/257%s`", reset);
    else {
        double low = fmin(range->low, 0), scale = 255 / (fmax(range->high, 0) - low);
        snprintf(a.text, sizeof a.text, "to show them all, give `out_scale = %.3g, out_offset = %.3g`%s", scale,
                 fabs(low * scale),
                 range->channels == 1 ? "; for logits, give `logits = true`; for any map, `stretch = true`"
                                      : "; for class scores, give `palette = true`");
        if (options->mean[0] != 0 || options->std[0] != 1)
            snprintf(a.text + strlen(a.text), sizeof a.text - strlen(a.text),
                     "; to undo the input's mean and std, give `denormalize = true`");
    }
    return a;
}

bool dia_assumes_range(int64_t channels, const dia_image_options *options) {
    bool is_scaled = !dia_classes_of(channels, options) && !(options->logits && channels == 1);
    return is_scaled && !options->clip && !options->denormalize && dia_is_nominal_range(options);
}

bool dia_is_other_range(const dia_range *range, const dia_origin *origin, const dia_image_options *options) {
    return is_faint(range, origin, options) || is_signed(range, origin, options) ||
           (is_clipped(range, options) && range->high > LARGE_LOGIT);
}

dia_status dia_check_range(const dia_range *range, const dia_origin *origin, const dia_image_options *options,
                           dia_error *error) {
    if (origin->enlarges && options->scale >= 1.5 && options->scale <= 16 && !range->is_integer &&
        is_clipped(range, options))
        return dia_fail(
            error, DIA_ERROR_NUMERIC,
            "its values reach %.4g, and would be clipped: `scale` multiplies the pixels' values, and is not "
            "the enlargement, which the model fixes",
            range->high);
    if (!dia_assumes_range(range->channels, options) || is_like_logits(range, origin))
        return DIA_OK;
    bool is_black = is_faint(range, origin, options);
    if (!is_black && !is_clipped(range, options) && !is_signed(range, origin, options))
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_NUMERIC, "its values range from %.4g to %.4g, and would be %s: %s", range->low,
                    range->high, is_black ? "drawn black" : "clipped", advice_for(range, origin, options).text);
}
