#include "sound/session.h"

#include <inttypes.h>

static bool follows_lead(const dia_sound_session *self, const dia_sound_input *input) {
    return self->stream || dia_source_length(&input->source) == dia_source_length(&self->lead->source);
}

/* Enough frames that all which hear the sound's last sample are among them. */
static int64_t positions_of(const dia_sound_session *self, const dia_sound_input *input) {
    const dia_sound_framing *framing = &self->framing;
    int64_t length = dia_source_length(&input->source);
    return framing->bins ? dia_ceil_div(length + framing->frame - framing->hop, framing->hop) : length;
}

static dia_status fill_spectra(const dia_sound_framing *framing, dia_sound_input *input, const dia_tensor *to,
                               int64_t start, int64_t channel, dia_error *error) {
    dia_sound_source *source = &input->source;
    int64_t count = to->shape[input->port.time], first = (start + 1) * framing->hop - framing->frame;
    DIA_TRY(dia_hold_window(source, first, (count - 1) * framing->hop + framing->frame, error));
    dia_tensor samples = dia_dense_sound(framing->frame, 1, framing->samples);
    for (int64_t t = 0; t < count; t++) {
        dia_tensor spectrum = dia_spectrum_of(to, input->port.time, t, input->bin_axis);
        dia_fill_waveform(&samples, DIA_FRAME, &source->held, first + t * framing->hop - source->held_start, channel);
        dia_analyse(framing, framing->samples, &spectrum);
    }
    return DIA_OK;
}

static dia_status fill_window(const dia_sound_session *self, dia_sound_input *input, int64_t start, int64_t count,
                              int64_t channel, dia_tensor *window, dia_error *error) {
    *window = dia_waveform_of_length(&input->port, count, NULL);
    DIA_TRY(dia_tensor_check(window, error));
    DIA_TRY(dia_grow(self->options.allocator, &input->buffer, dia_tensor_bytes(window), error));
    window->data = input->buffer.data;
    if (self->framing.bins)
        return fill_spectra(&self->framing, input, window, start, channel, error);
    DIA_TRY(dia_hold_window(&input->source, start, count, error));
    dia_fill_waveform(window, input->port.time, &input->source.held, start - input->source.held_start, channel);
    return DIA_OK;
}

/* The geometry outlasts a sound that only takes another's place. */
static dia_status offer(dia_sound_session *self, dia_sound_input *input, dia_error *error) {
    size_t index = (size_t)(input - self->inputs);
    dia_tiler *tiler = &self->tiler;
    dia_tensor like;
    if (self->framing.bins)
        DIA_TRY(dia_find_spectrum_port(&self->model->inputs[index], self->framing.frame, &input->port, &input->bin_axis,
                                       error));
    if (input->port.time < 0)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" takes one spectrum, and another input takes many",
                        self->model->inputs[index].name);
    if (!follows_lead(self, input)) {
        DIA_TRY(fill_window(self, input, 0, positions_of(self, input), DIA_ALL_CHANNELS, &like, error));
        return dia_tiler_set_tensor(tiler, index, &like, error);
    }
    like = dia_waveform_of_length(&input->port, 1, NULL);
    if (!tiler->inputs[index].is_tiled)
        dia_tiler_set_tiled(tiler, index, &like, (int[]){input->port.time, DIA_NO_AXIS, DIA_NO_AXIS});
    if (tiler->fixed[0] == DIA_FREE && !self->model->options.free_shapes)
        tiler->fixed[0] = input->port.like.shape[input->port.time];
    return DIA_OK;
}

dia_status dia_offer_sounds(dia_sound_session *self, dia_error *error) {
    if (self->options.stft)
        DIA_TRY(dia_framing_init(&self->framing, &self->options, self->options.frame, &self->scratch, error));
    self->length = positions_of(self, self->lead);
    self->tiler.rank = 1;
    self->tiler.fixed[0] = DIA_FREE;
    EACH_SOUND(input, self)
    DIA_TRY(offer(self, input, error));
    return DIA_OK;
}

dia_status dia_show_sounds(dia_sound_session *self, dia_tiler *tiler, int64_t start, int64_t count, int64_t channel,
                           dia_error *error) {
    EACH_SOUND(input, self) {
        dia_tensor window;
        if (!follows_lead(self, input))
            continue;
        DIA_TRY(fill_window(self, input, start, count, channel, &window, error));
        DIA_TRY(dia_tiler_bind(tiler, (size_t)(input - self->inputs), &window, error));
    }
    return DIA_OK;
}

static bool has_spare_channels(const dia_sound_session *self, const dia_sound_input *input) {
    return input->source.sound.shape[DIA_CHANNEL] > (self->stream ? 1 : input->port.channels);
}

dia_status dia_count_lanes(dia_sound_session *self, int64_t *lanes, dia_error *error) {
    *lanes = 1;
    EACH_SOUND(input, self) {
        int64_t channels = input->source.sound.shape[DIA_CHANNEL];
        if (!has_spare_channels(self, input) || !follows_lead(self, input))
            continue;
        if (*lanes > 1 && channels != *lanes)
            return dia_fail(error, DIA_ERROR_SHAPE, "one sound has %" PRId64 " channels, and another %" PRId64, *lanes,
                            channels);
        *lanes = channels;
    }
    return DIA_OK;
}

static dia_status survey(dia_sound_input *input, dia_error *error) {
    input->mixing = (dia_mixing){0};
    for (int64_t start = 0; start < input->source.sound.shape[DIA_FRAME]; start += DIA_SOURCE_BLOCK) {
        dia_tensor block;
        DIA_TRY(dia_read_block(&input->source, start, &block, error));
        dia_add_mixing(&input->mixing, &block);
    }
    input->is_surveyed = true;
    return DIA_OK;
}

dia_status dia_survey_channels(dia_sound_session *self, bool of_following, bool refuses, bool *differ,
                               dia_error *error) {
    EACH_SOUND(input, self) {
        if (!has_spare_channels(self, input) || follows_lead(self, input) != of_following)
            continue;
        if (!input->is_surveyed)
            DIA_TRY(survey(input, error));
        *differ |= input->mixing.differ;
        if (refuses)
            DIA_TRY(dia_check_mixing(&input->mixing, error));
    }
    return DIA_OK;
}
