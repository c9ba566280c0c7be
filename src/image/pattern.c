/* What an output's likeness to the input tells of it: whether it is a picture, and in which units. */
#include "image/color.h"
#include "image/metadata.h"
#include "image/session.h"
#include "tensor/element.h"

#include <math.h>

/* Distances in levels, as distance_from_input() gives them. */
enum { SAME = 8, ALIKE = 48 };

/* The correlation of an output that plainly shows the input. */
#define PLAIN 0.9

dia_tensor dia_test_pattern(void) {
    static const uint8_t levels[4][4] = {
        {60, 190, 90, 150}, {170, 40, 215, 70}, {80, 200, 50, 180}, {140, 65, 195, 110}};
    return dia_tensor_dense(DIA_U8, 3, (int64_t[]){4, 4, 1}, (void *)levels);
}

dia_origin dia_request_origin(const dia_image_session *self, const dia_image_request *request,
                              const dia_tensor *picture) {
    return (dia_origin){picture, request->enlarges, dia_ending_of(self->model, request->output) == DIA_ENDS_IN_TANH};
}

typedef struct moments {
    double mean[2], deviation[2], correlation; /* Of the first channels of the input and of the output. */
} moments;

static moments moments_of(const dia_image_session *self, const dia_image_request *request,
                          const dia_scaling scaling[2]) {
    dia_tensor input = dia_first_example(&self->lead->bound, self->lead->layout), output = dia_values_of(self, request);
    int64_t rim[2] = {output.shape[DIA_Y] / 8, output.shape[DIA_X] / 8}; /* Padding is felt there. */
    output = dia_cropped(&output, rim,
                         (int64_t[]){output.shape[DIA_Y] - 2 * rim[DIA_Y], output.shape[DIA_X] - 2 * rim[DIA_X]});
    double sums[2] = {0}, squares[2] = {0}, products = 0, count = (double)(output.shape[DIA_Y] * output.shape[DIA_X]);
    int64_t to[2] = {0}, from[2];
    do {
        for (int axis = 0; axis < 2; axis++)
            from[axis] = dia_clamp((to[axis] + rim[axis] + scaling[axis].shift) * scaling[axis].down / scaling[axis].up,
                                   0, input.shape[axis] - 1);
        double pair[2] = {dia_get_real(&input, dia_offset_of(from, input.strides, 2)),
                          dia_get_real(&output, dia_offset_of(to, output.strides, 2))};
        for (int i = 0; i < 2; i++) {
            sums[i] += pair[i];
            squares[i] += pair[i] * pair[i];
        }
        products += pair[0] * pair[1];
    } while (dia_next_index(to, output.shape, 2));
    moments m;
    for (int i = 0; i < 2; i++) {
        m.mean[i] = sums[i] / count;
        m.deviation[i] = sqrt(fmax(squares[i] / count - m.mean[i] * m.mean[i], 0));
    }
    double spread = m.deviation[0] * m.deviation[1];
    m.correlation = spread > 0 ? (products / count - m.mean[0] * m.mean[1]) / spread : 0;
    return m;
}

/* Whether the output, drawn with this scale and offset, shows the input. A threshold on brightness follows the input
 * too, so what a sigmoid gives must also keep the contrast. */
static bool shows_input(const dia_image_options *options, const moments *m, bool is_squashed, double scale,
                        double offset) {
    double mean = m->mean[1] * scale + offset, deviation = fabs(m->deviation[1] * scale);
    if (!(fabs(m->correlation) > 0.7 && mean - deviation > 0 && mean + deviation < 255))
        return false;
    double gain = deviation * options->scale / (m->deviation[0] * options->std[0]);
    return !is_squashed || (m->correlation > 0.9 && gain > 0.75 && gain < 1.33);
}

/* Black and white in like shares, where a segmenter gives probabilities, logits or class numbers. */
static bool is_binarized(const dia_tensor *values, const moments *m, const dia_image_options *options) {
    dia_range range = {0};
    return values->dtype != DIA_I64 && values->dtype != DIA_I32 && fabs(m->correlation) > 0.7 &&
           m->deviation[1] * options->out_scale > 96 &&
           dia_extend_range(&range, values, options, NULL, NULL) == DIA_OK && !range.negative && !range.clipped;
}

void dia_judge_kind(const dia_image_session *self, dia_image_request *request, const dia_scaling scaling[2]) {
    const dia_image_options *o = &self->options;
    dia_tensor values = dia_values_of(self, request);
    moments m = moments_of(self, request, scaling);
    bool is_squashed = dia_ending_of(self->model, request->output) == DIA_ENDS_IN_SIGMOID;
    /* Where only values are asked for, nobody has said how to draw them: they may be in the input's units. */
    bool shows = shows_input(o, &m, is_squashed, o->out_scale, o->out_offset) ||
                 shows_input(o, &m, is_squashed, o->std[0] / o->scale, o->mean[0] / o->scale);
    /* Most models that make one channel from colour give maps, and depth loosely follows brightness too. */
    shows = shows && (request->channels == self->lead->channels || fabs(m.correlation) > PLAIN);
    request->binarizes = !is_squashed && request->channels == 1 && is_binarized(&values, &m, o);
    request->kind = shows && !request->binarizes ? DIA_KIND_PICTURE : DIA_KIND_MAP;
}

/* How far the output, drawn by these rules, is from the input in brightness and contrast together. */
static double distance_from_input(const moments *m, const dia_image_options *rules) {
    dia_image_options undone = *rules;
    undone.denormalize = true;
    double mean[2], deviation[2];
    for (int i = 0; i < 2; i++) {
        mean[i] = dia_level_of(m->mean[i], 0, i ? rules : &undone);
        deviation[i] = fabs(dia_level_of(m->mean[i] + m->deviation[i], 0, i ? rules : &undone) - mean[i]);
    }
    return fabs(mean[1] - mean[0]) + fabs(deviation[1] - deviation[0]);
}

/* Training brings an output to the assumed range, however the input that it records is normalised. */
static bool records_normalization(const dia_model *model) {
    return dia_model_metadata(model, "diabolo.scale") || dia_model_metadata(model, "diabolo.mean") ||
           dia_model_metadata(model, "diabolo.std");
}

void dia_judge_range(const dia_image_session *self, dia_image_request *request, const dia_scaling scaling[2]) {
    dia_image_options rules = dia_rules_of(self, request), undone = rules;
    undone.denormalize = true;
    dia_tensor values = dia_values_of(self, request), pattern = dia_test_pattern();
    dia_origin origin = dia_request_origin(self, request, &pattern);
    dia_range range = {0};
    if ((request->kind != DIA_KIND_PICTURE && !origin.ends_in_tanh) || !dia_assumes_range(request->channels, &rules) ||
        dia_extend_range(&range, &values, &rules, NULL, NULL) != DIA_OK)
        return;
    bool is_wrong = dia_is_other_range(&range, &origin, &rules);
    moments m = moments_of(self, request, scaling);
    double distance = distance_from_input(&m, &undone);
    bool is_near = is_wrong ? distance < ALIKE : distance < SAME && !records_normalization(self->model);
    bool is_plain = is_near && fabs(m.correlation) > PLAIN && 2 * distance < distance_from_input(&m, &rules);
    /* A generator that takes -1 to 1 and gives that range need not show its input. */
    bool spans_tanh = origin.ends_in_tanh && is_wrong;
    for (int64_t c = 0; c < request->channels; c++)
        spans_tanh = spans_tanh && fabs(dia_level_of(-1, c, &undone)) + fabs(dia_level_of(1, c, &undone) - 255) < 2;
    request->denormalizes = is_plain || spans_tanh;
    if (is_wrong)
        request->misfit = range;
}
