/* Samples of sounds. A long one gives several parts, each of which is padded as a whole sound would be. */

#include "quantise/calibration.h"
#include "sound/session.h"

/* The frames of a part, for a model of free length: about four seconds of speech. */
enum { USUAL_LENGTH = 1 << 16 };

static dia_status open_session(dia_calibration *self, dia_error *error) {
    if (self->sound_session)
        return DIA_OK;
    dia_sound_options options;
    dia_sound_options_init(&options, sizeof options);
    options.allocator = self->allocator;
    if (!(self->sound_session = dia_sound_session_new(self->model, &options, error)))
        return DIA_ERROR_MEMORY;
    return dia_sound_session_request(self->sound_session, self->model->outputs->name, DIA_SOUND_VALUES, error);
}

/* Sounds of the lead's length are cut with it. */
static dia_status keep_part(dia_calibration *self, const dia_tensor *lead, int64_t start, int64_t length,
                            uint64_t example, int part, dia_error *error) {
    dia_sound_session *session = self->sound_session;
    for (int i = 0; i < self->input_count; i++) {
        const dia_given *given = &self->given[i];
        const char *name = self->model->inputs[i].name;
        dia_tensor view = given->view;
        if (given->kind == DIA_GIVEN_SOUND && view.rank && view.shape[DIA_FRAME] == lead->shape[DIA_FRAME])
            dia_narrow(&view, DIA_FRAME, start, length, 1);
        if (given->kind)
            DIA_TRY(given->kind == DIA_GIVEN_SOUND
                        ? dia_sound_session_set_sound(session, name, &view, given->sample_rate, error)
                        : dia_sound_session_set_tensor(session, name, &view, error));
    }
    DIA_TRY(dia_sound_session_plan(session, error));
    dia_tiler *tiler = &session->tiler;
    const dia_runs *runs = &session->requests->runs;
    int64_t count = tiler->has_base && !dia_is_free_axis(tiler, 0) ? tiler->base[0] : runs->length;
    DIA_TRY(dia_show_sounds(session, tiler, 0, count, runs->lanes > 1 ? part % runs->lanes : DIA_ALL_CHANNELS, error));
    for (int i = 0; i < self->input_count; i++)
        self->parts[i] = tiler->inputs[i].tensor;
    return dia_keep_sample(self, example, part, error);
}

dia_status dia_sample_sounds(dia_calibration *self, uint64_t example, dia_error *error) {
    int first = 0;
    while (self->given[first].kind != DIA_GIVEN_SOUND)
        first++;
    const dia_tensor *lead = &self->given[first].view;
    dia_waveform_port port;
    DIA_TRY(open_session(self, error));
    DIA_TRY(dia_check_sound(lead, 0, error));
    DIA_TRY(dia_find_waveform_port(&self->model->inputs[first], lead->shape[DIA_CHANNEL], &port, error));
    int64_t frames = lead->shape[DIA_FRAME], declared = port.like.shape[port.time];
    if (!frames)
        return dia_fail(error, DIA_ERROR_SHAPE, "the sound is empty");
    int64_t length =
        dia_min(frames, declared == DIA_FREE || self->model->options.free_shapes ? USUAL_LENGTH : declared);
    int64_t cells = dia_ceil_div(frames, length), parts = dia_min(cells, DIA_MOST_PARTS);
    for (int part = 0; part < parts && dia_wants_sample(self, example, part); part++) {
        int64_t start = dia_window_start(dia_cell_of_part(example, part, parts, cells), cells, length, frames);
        DIA_TRY(keep_part(self, lead, start, length, example, part, error));
    }
    return DIA_OK;
}
