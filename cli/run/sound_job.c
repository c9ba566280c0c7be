#include "run/sound_job.h"

#include "common/binding.h"
#include "common/message.h"
#include "formats/sound/notes.h"

#include <limits.h>

static dia_sound_form form_for(const file_format *format) {
    return format->kind == MEDIA_SOUND ? DIA_SOUND_SAMPLES : DIA_SOUND_VALUES;
}

static bool open_sound_session(runner *self, const destination *outputs, dia_error *error) {
    if (self->sound_session)
        return true;
    dia_sound_options options;
    dia_sound_options_init(&options, sizeof options);
    if (self->sample_rate)
        options.output_rate = self->sample_rate;
    self->sound_session = dia_sound_session_new(self->model, &options, error);
    bool ok = self->sound_session != NULL;
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++)
        ok = !outputs[i].path || dia_sound_session_request(self->sound_session, dia_model_output(self->model, i)->name,
                                                           form_for(outputs[i].format), error) == DIA_OK;
    dia_sound_session_set_progress(self->sound_session, self->bar.is_wanted ? progress_report : NULL, &self->bar);
    return ok;
}

static bool run_session(runner *self, const media *inputs, const destination *outputs, dia_error *error) {
    bool ok = open_sound_session(self, outputs, error);
    for (size_t i = 0; ok && i < dia_model_input_count(self->model); i++) {
        const char *name = dia_model_input(self->model, i)->name;
        const media *item = &inputs[i];
        ok = (item->kind == MEDIA_SOUND
                  ? dia_sound_session_set_sound(self->sound_session, name, &item->view, item->sample_rate, error)
                  : dia_sound_session_set_tensor(self->sound_session, name, &item->view, error)) == DIA_OK;
    }
    return ok && dia_sound_session_run(self->sound_session, error) == DIA_OK;
}

/* A sound without samples, to be stored as `input` was. */
static media sound_like(const runner *self, const media *input, int sample_rate) {
    return (media){MEDIA_SOUND, .sample_rate = sample_rate,
                   .sample_format = self->sample_format ? self->sample_format : input->sample_format,
                   .needs_sample_format = self->sample_format != NULL,
                   .sound_notes = sound_notes_copy(input->sound_notes)};
}

bool run_sounds(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    for (size_t i = 0; i < dia_model_input_count(self->model); i++)
        if (!load_media(&inputs[i], error))
            return false;
    if (!run_session(self, inputs, outputs, error))
        return false;
    const media *lead = inputs;
    while (lead->kind != MEDIA_SOUND)
        lead++;
    bool is_mixed = false;
    for (size_t i = 0, request = 0; i < dia_model_output_count(self->model); i++) {
        if (!outputs[i].path)
            continue;
        const dia_sound_result *result = dia_sound_session_result(self->sound_session, request++);
        is_mixed |= result->is_mixed;
        results[i] = result->sample_rate ? sound_like(self, lead, result->sample_rate) : (media){MEDIA_TENSOR};
        results[i].view = result->tensor;
    }
    if (is_mixed)
        warn_of_mixing();
    return true;
}

bool sound_from_output(const runner *self, const dia_tensor *output, const media *heard, media *sound,
                       dia_error *error) {
    *sound = sound_like(self, heard, self->sample_rate);
    if (!replace_storage(sound, dia_sound_from_tensor(output, error)))
        return false;
    int64_t frames = heard->view.shape[0], factor = frames ? sound->view.shape[0] / frames : 0;
    if (!sound->sample_rate && factor && factor * frames == sound->view.shape[0] &&
        factor <= INT_MAX / heard->sample_rate)
        sound->sample_rate = (int)factor * heard->sample_rate;
    return sound->sample_rate || fail(error, "it does not follow a sound, so its rate is unknown: give --sample-rate");
}
