#include "image/matte.h"

#include "image/color.h"
#include "image/metadata.h"
#include "image/sampler.h"

#include <inttypes.h>

dia_status dia_check_class(int64_t channels, const dia_image_options *options, dia_error *error) {
    int64_t wanted = options->class_number, named = options->class_count;
    /* One channel is the probability of class 1, against class 0. */
    int64_t classes = dia_max(channels, 2);
    if (named && named != classes)
        return dia_fail(error, DIA_ERROR_SHAPE, "it has %" PRId64 " classes, and there are names for %" PRId64, classes,
                        named);
    if (wanted >= classes)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "it has the classes 0 to %" PRId64 ", and no class %" PRId64,
                        classes - 1, wanted);
    return DIA_OK;
}

dia_status dia_study_matte(dia_matte *self, const dia_model *model, size_t output, const dia_tensor *values,
                           const dia_image_options *options, dia_error *error) {
    int64_t channels = values->shape[DIA_C], wanted = options->class_number;
    self->score_kind = dia_find_score_kind(model, output, values, options->logits);
    if (channels == 1 && wanted != DIA_NO_CLASS && !dia_is_float(values->dtype))
        self->score_kind = DIA_SCORES_NUMBERED;
    if (channels == 1 && options->stretch && wanted != DIA_NO_CLASS)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "it has one channel, so `class_number` has none to choose for `stretch`");
    if (self->score_kind == DIA_SCORES_NUMBERED)
        return DIA_OK;
    bool is_color = channels == 3 ? !(model && dia_ending_of(model, output) == DIA_ENDS_IN_SOFTMAX)
                                  : channels == 4 && options->rgba;
    if (wanted == DIA_NO_CLASS && channels > 1 && (options->stretch || (is_color && !options->palette)))
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "it has %" PRId64 " channels, and is no single map: choose one with `class_number`%s", channels,
                        options->stretch ? "" : ", or give `palette = true` if they are class scores");
    return dia_check_class(channels, options, error);
}

/* `white` is the level that the options give to a weight of 1. */
static float weight_of(const dia_matte *self, const float *scores, int64_t channels, float white,
                       const dia_image_options *options) {
    int64_t wanted = options->class_number, index = dia_max(wanted, 0);
    if (options->stretch) { /* A flat map has only the rounding of its resizing to show. */
        double span = (double)self->high - self->low;
        return span > 1e-6 * fabsf(self->high) ? (float)(((double)scores[index] - self->low) / span) : 0;
    }
    if (self->score_kind == DIA_SCORES_NUMBERED)
        return (float)((scores[0] == (float)index) == (wanted != DIA_NO_CLASS));
    if (channels > 1) {
        float probability = dia_probability(scores, channels, index, self->score_kind);
        return wanted == DIA_NO_CLASS ? 1 - probability : probability;
    }
    float probability = options->logits ? dia_probability(scores, 1, 0, DIA_SCORES_SIGMOID)
                                        : (float)dia_level_of(scores[0], 0, options) / white;
    return wanted == 0 ? 1 - probability : probability;
}

static void extend_range(dia_matte *self, float value) {
    if (!isfinite(value))
        return;
    self->low = self->has_range ? fminf(self->low, value) : value;
    self->high = self->has_range ? fmaxf(self->high, value) : value;
    self->has_range = true;
}

/* A segmenter's background is seldom quite 0, and so would keep all its colours. */
#define LEAST_WEIGHT 0.01f

/* What cannot be seen is white, so that no program can bring it back, and none that ignores alpha draws a dark rim. */
static dia_color cut_out(dia_color color, float weight) {
    color.channel[DIA_ALPHA] *= weight < 1 ? weight : 1;
    return weight >= LEAST_WEIGHT && color.channel[DIA_ALPHA] > 0.5f ? color : (dia_color){{255, 255, 255, 0}};
}

typedef struct painting {
    dia_matte *matte;
    const dia_tensor *picture;
    int64_t width, channels, lent;
    const dia_image_options *options;
} painting;

static void measure_row(void *context, int64_t y, float *scores, const float *unused) {
    (void)y, (void)unused;
    const painting *job = context;
    for (int64_t x = 0; x < job->width; x++)
        extend_range(job->matte, scores[x * job->channels + dia_max(job->options->class_number, 0)]);
}

static void paint_row(void *context, int64_t y, float *scores, const float *pixels) {
    const painting *job = context;
    const dia_tensor *picture = job->picture;
    float white = dia_opaque(picture->dtype);
    for (int64_t x = 0; x < job->width; x++, scores += job->channels) {
        float weight = weight_of(job->matte, scores, job->channels, white, job->options), grey = weight * white;
        dia_store_color(picture, y * picture->strides[DIA_Y] + x * picture->strides[DIA_X],
                        pixels ? cut_out(dia_color_of(pixels + x * job->lent, job->lent), weight)
                               : (dia_color){{grey, grey, grey, white}});
    }
}

dia_status dia_paint_matte(dia_matte *self, const dia_tensor *picture, const dia_resized_crop *values,
                           const dia_resized_crop *original, const dia_image_options *options, dia_pool *pool,
                           dia_error *error) {
    dia_arena arena = dia_arena_make(options->allocator);
    dia_filter filter = self->score_kind == DIA_SCORES_NUMBERED && !options->stretch ? DIA_NEAREST : DIA_LINEAR;
    dia_sampler sampler, lender;
    painting job = {self,
                    picture,
                    values->region.size[DIA_X],
                    values->tensor.shape[DIA_C],
                    original ? original->tensor.shape[DIA_C] : 0,
                    options};
    bool ok =
        dia_sampler_init(&sampler, &arena, &values->tensor, &values->region, filter) &&
        (!original || dia_sampler_init_picture(&lender, &arena, &original->tensor, &original->region, DIA_LINEAR)) &&
        dia_sample_rows(picture ? pool : NULL, &arena, &sampler, original ? &lender : NULL,
                        picture ? paint_row : measure_row, &job);
    dia_arena_clear(&arena);
    return ok ? DIA_OK : dia_fail_memory(error);
}
