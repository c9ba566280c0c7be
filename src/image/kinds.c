/* Which outputs are pictures, and which are maps of something else, such as scores or depth. */
#include "image/metadata.h"
#include "image/session.h"
#include "tensor/element.h"

#include <math.h>

enum { PATTERN_SIDE = 96 };

/* The output's scaling in the latest plan, also for a model whose sizes follow no rule. */
static dia_scaling scaling_of(const dia_image_session *self, const dia_image_request *request, int axis) {
    dia_tensor input = dia_first_example(&self->lead->bound, self->lead->layout);
    return self->geometry.period ? request->scaling[axis]
                                 : (dia_scaling){dia_values_of(self, request).shape[axis], input.shape[axis]};
}

/* The shapes tell for all but grey from grey, and four channels from four: a denoiser and a segmenter look alike. */
static dia_output_kind kind_by_shape(const dia_image_session *self, const dia_image_request *request) {
    const dia_image_options *options = &self->options;
    int64_t channels = request->channels, taken = self->lead->channels;
    dia_ending ending = dia_ending_of(self->model, request->output);
    if (channels == 4 && options->rgba && !options->palette)
        return DIA_KIND_PICTURE;
    bool is_segmenter = channels != 3 && dia_model_metadata(self->model, "diabolo.mask_values");
    if (is_segmenter || ending == DIA_ENDS_IN_SOFTMAX || (channels == 1 ? options->logits : options->palette))
        return DIA_KIND_MAP;
    if (channels == 3 || (channels == 1 && (options->luma || (request->enlarges && ending != DIA_ENDS_IN_SIGMOID))))
        return DIA_KIND_PICTURE;
    if (channels == 4 && dia_recorded_channels(self->model) == 4)
        return taken == 4 || taken == 3 ? DIA_KIND_PICTURE : DIA_KIND_MAP;
    return channels == taken && !request->shrinks ? DIA_KIND_UNKNOWN : DIA_KIND_MAP;
}

typedef struct moments {
    double mean[2], deviation[2], correlation; /* Of the first channels of the input and of the output. */
} moments;

static moments moments_of(const dia_image_session *self, const dia_image_request *request) {
    dia_tensor input = dia_first_example(&self->lead->bound, self->lead->layout), output = dia_values_of(self, request);
    const dia_scaling scaling[2] = {scaling_of(self, request, DIA_Y), scaling_of(self, request, DIA_X)};
    int64_t rim[2] = {output.shape[DIA_Y] / 8, output.shape[DIA_X] / 8}; /* Padding is felt there. */
    output = dia_cropped(&output, rim,
                         (int64_t[]){output.shape[DIA_Y] - 2 * rim[DIA_Y], output.shape[DIA_X] - 2 * rim[DIA_X]});
    double sums[2] = {0}, squares[2] = {0}, products = 0, count = (double)(output.shape[DIA_Y] * output.shape[DIA_X]);
    int64_t to[2] = {0}, from[2];
    do {
        for (int axis = 0; axis < 2; axis++)
            from[axis] =
                dia_clamp((to[axis] + rim[axis] + scaling[axis].lost / 2) * scaling[axis].down / scaling[axis].up, 0,
                          input.shape[axis] - 1);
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

static dia_output_kind kind_by_values(const dia_image_session *self, const dia_image_request *request) {
    const dia_image_options *o = &self->options;
    moments m = moments_of(self, request);
    bool is_squashed = dia_ending_of(self->model, request->output) == DIA_ENDS_IN_SIGMOID;
    /* Where only values are asked for, nobody has said how to draw them: they may be in the input's units. */
    return shows_input(o, &m, is_squashed, o->out_scale, o->out_offset) ||
                   shows_input(o, &m, is_squashed, o->std[0] / o->scale, o->mean[0] / o->scale)
               ? DIA_KIND_PICTURE
               : DIA_KIND_MAP;
}

/* Runs on a smooth pattern, which no denoiser would remove. */
static dia_status try_pattern(dia_image_session *self, const int64_t size[2], dia_error *error) {
    uint8_t levels[4][4] = {{60, 190, 90, 150}, {170, 40, 215, 70}, {80, 200, 50, 180}, {140, 65, 195, 110}};
    dia_tensor pattern = dia_tensor_dense(DIA_U8, 3, (int64_t[]){4, 4, 1}, levels);
    int64_t shown[2] = {size[DIA_Y], size[DIA_X]};
    if (self->geometry.period) {
        shown[DIA_Y] = shown[DIA_X] = PATTERN_SIDE + 2 * dia_max(dia_border(self, DIA_Y), dia_border(self, DIA_X));
        DIA_TRY(dia_grow_to_accepted(self, shown, error));
    }
    dia_region region = dia_whole_region(shown);
    DIA_TRY(dia_run_region(self, &region, &pattern, error));
    EACH_REQUEST (request, self) {
        if (request->kind != DIA_KIND_UNKNOWN)
            continue;
        dia_tensor values = dia_values_of(self, request);
        DIA_TRY(dia_output_part(self, request, region.start, values.shape, &values, error));
        request->kind = kind_by_values(self, request);
    }
    return DIA_OK;
}

/* The pattern costs a run, which only an answer that changes the result is worth. */
static bool kind_matters(const dia_image_session *self, const dia_image_request *request) {
    bool decides_fit = self->options.fit == DIA_FIT_AUTO && !dia_has_size(self) && !dia_is_all_free(self);
    return request->form == DIA_FORM_PICTURE || decides_fit || dia_has_hidden_colors(self);
}

dia_status dia_find_kinds(dia_image_session *self, const int64_t size[2], dia_error *error) {
    bool is_open = false, needs_pattern = false;
    EACH_REQUEST (request, self) {
        is_open = is_open || request->kind == DIA_KIND_UNKNOWN || !self->geometry.period;
    }
    if (!is_open)
        return DIA_OK;
    DIA_TRY(dia_find_layouts(self, size, error));
    EACH_REQUEST (request, self) {
        dia_scaling scaling = request->is_spatial ? scaling_of(self, request, DIA_X) : (dia_scaling){1, 1};
        request->enlarges = scaling.up > scaling.down;
        request->shrinks = scaling.up < scaling.down && self->geometry.period;
        request->kind = request->is_spatial ? kind_by_shape(self, request) : DIA_KIND_MAP;
        needs_pattern = needs_pattern || (request->kind == DIA_KIND_UNKNOWN && kind_matters(self, request));
    }
    return needs_pattern ? try_pattern(self, size, error) : DIA_OK;
}

void dia_settle_kind(const dia_image_session *self, dia_image_request *request) {
    request->enlarges = !request->is_cut && request->scaling[DIA_X].up > request->scaling[DIA_X].down;
    request->kind = kind_by_shape(self, request);
    if (request->kind == DIA_KIND_UNKNOWN)
        request->kind = kind_by_values(self, request);
}

dia_image_options dia_rules_of(const dia_image_session *self, const dia_image_request *request) {
    dia_image_options rules = self->options;
    bool is_picture = request->kind == DIA_KIND_PICTURE;
    rules.luma = rules.luma || (is_picture && request->enlarges && self->lead->channels == 1 && !rules.grey);
    rules.rgba = is_picture;
    rules.linear = rules.linear && is_picture;
    return rules;
}
