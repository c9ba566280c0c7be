#include "run/sound_job.h"

#include "common/binding.h"
#include "common/message.h"
#include "run/sound_options.h"

#include <limits.h>
#include <stdlib.h>

static dia_sound_form form_for(const file_format *format) {
    return format->kind == MEDIA_SOUND ? DIA_SOUND_SAMPLES : DIA_SOUND_VALUES;
}

static bool open_sound_session(runner *self, const destination *outputs, dia_error *error) {
    dia_sound_options options;
    if (self->sound_session)
        return true;
    if (!read_sound_options(&options, error))
        return false;
    self->sound_session = dia_sound_session_new(self->model, &options, error);
    bool ok = self->sound_session != NULL;
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++)
        ok = !outputs[i].path || dia_sound_session_request(self->sound_session, dia_model_output(self->model, i)->name,
                                                           form_for(outputs[i].format), error) == DIA_OK;
    dia_sound_session_set_progress(self->sound_session, self->bar.is_wanted ? progress_report : NULL, &self->bar);
    if (!ok) {
        dia_sound_session_free(self->sound_session);
        self->sound_session = NULL;
    }
    return ok;
}

static dia_status read_piece(void *item, const int64_t *start, const dia_tensor *box, dia_error *error) {
    return read_box(item, start, box, error) ? DIA_OK : DIA_ERROR_IO;
}

static bool set_inputs(const runner *self, media *inputs, dia_error *error) {
    dia_status status = DIA_OK;
    for (size_t i = 0; status == DIA_OK && i < dia_model_input_count(self->model); i++) {
        const char *name = dia_model_input(self->model, i)->name;
        media *item = &inputs[i];
        if (item->kind == MEDIA_SOUND)
            status = dia_sound_session_set_source(self->sound_session, name, &item->view, item->sample_rate, read_piece,
                                                  item, error);
        else if (item->view.dtype)
            status = dia_sound_session_set_tensor(self->sound_session, name, &item->view, error);
    }
    return status == DIA_OK;
}

/* A sound without samples, to be stored as `input` was. */
static media sound_like(const media *input, int sample_rate) {
    const sample_format *stated = stated_sample_format();
    return (media){MEDIA_SOUND, .sample_rate = sample_rate, .sample_format = stated ? stated : input->sample_format,
                   .needs_sample_format = stated != NULL, .sound_notes = sound_notes_copy(input->sound_notes)};
}

typedef struct sink {
    const destination *place;
    const media *lead;
    media *item;
} sink;

static dia_status begin_file(void *user, const dia_sound_result *result, dia_error *error) {
    const sink *self = user;
    *self->item = sound_like(self->lead, result->sample_rate);
    self->item->view = result->tensor;
    return create_media(self->place->path, self->place->format, self->item, error) ? DIA_OK : DIA_ERROR_IO;
}

static dia_status begin_array(void *user, const dia_sound_result *result, dia_error *error) {
    const sink *self = user;
    *self->item = (media){MEDIA_TENSOR, result->tensor};
    return create_media(self->place->path, self->place->format, self->item, error) ? DIA_OK : DIA_ERROR_IO;
}

static dia_status write_piece(void *user, const int64_t *start, const dia_tensor *box, dia_error *error) {
    return write_box(((const sink *)user)->item, start, box, error) ? DIA_OK : DIA_ERROR_IO;
}

/* Sounds and .npy files are written as they are made. Any other result waits in the session. */
static bool run_into(const runner *self, sink *sinks, size_t count, dia_error *error) {
    bool ok = true, is_mixed = false;
    for (size_t i = 0; ok && i < count; i++) {
        const file_format *format = sinks[i].place->format;
        bool is_sound = format->kind == MEDIA_SOUND;
        ok = dia_sound_session_set_sink(self->sound_session, i, is_sound ? begin_file : begin_array,
                                        is_sound || format == &npy_format ? write_piece : NULL, &sinks[i],
                                        error) == DIA_OK;
    }
    ok = ok && dia_sound_session_run(self->sound_session, error) == DIA_OK;
    for (size_t i = 0; ok && i < count; i++) {
        const dia_sound_result *result = dia_sound_session_result(self->sound_session, i);
        is_mixed |= result->is_mixed;
        if (!is_in_file(sinks[i].item))
            *sinks[i].item = (media){MEDIA_TENSOR, result->tensor};
    }
    if (is_mixed)
        warn_of_mixing();
    return ok;
}

bool run_sounds(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    if (!open_sound_session(self, outputs, error) || !set_inputs(self, inputs, error))
        return false;
    const media *lead = inputs;
    while (lead->kind != MEDIA_SOUND)
        lead++;
    sink *sinks = checked(calloc(dia_model_output_count(self->model) + 1, sizeof *sinks));
    size_t count = 0;
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        if (outputs[i].path)
            sinks[count++] = (sink){&outputs[i], lead, &results[i]};
    bool ok = run_into(self, sinks, count, error);
    free(sinks);
    return ok;
}

bool sound_from_output(const dia_tensor *output, const media *heard, media *sound, dia_error *error) {
    *sound = sound_like(heard, stated_sample_rate());
    if (!replace_storage(sound, dia_sound_from_tensor(output, error)))
        return false;
    int64_t frames = heard->view.shape[0], factor = frames ? sound->view.shape[0] / frames : 0;
    if (!sound->sample_rate && factor && factor * frames == sound->view.shape[0] &&
        factor <= INT_MAX / heard->sample_rate)
        sound->sample_rate = (int)factor * heard->sample_rate;
    return sound->sample_rate || fail(error, "it does not follow a sound, so its rate is unknown: give --sample-rate");
}
