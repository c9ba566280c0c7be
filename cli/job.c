#include "job.h"

#include "binding.h"
#include "message.h"

static dia_image_form form_for(const file_format *format) {
    return format->kind == MEDIA_PICTURE ? DIA_FORM_PICTURE : DIA_FORM_VALUES;
}

static bool open_image_session(runner *self, const destination *outputs, dia_error *error) {
    if (self->image_session)
        return true;
    self->image_session = dia_image_session_new(self->model, &self->options, error);
    bool ok = self->image_session != NULL;
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++)
        ok = !outputs[i].path || dia_image_session_request(self->image_session, dia_model_output(self->model, i)->name,
                                                           form_for(outputs[i].format), error) == DIA_OK;
    dia_image_session_set_progress(self->image_session, self->bar.is_wanted ? progress_report : NULL, &self->bar);
    return ok;
}

static bool run_pictures(runner *self, const media *inputs, const destination *outputs, dia_error *error) {
    bool ok = open_image_session(self, outputs, error);
    for (size_t i = 0; ok && i < dia_model_input_count(self->model); i++)
        ok = (inputs[i].kind == MEDIA_PICTURE ? dia_image_session_set_picture : dia_image_session_set_tensor)(
                 self->image_session, dia_model_input(self->model, i)->name, &inputs[i].view, error) == DIA_OK;
    return ok && dia_image_session_run(self->image_session, error) == DIA_OK;
}

static bool run_tensors(runner *self, const media *inputs, dia_error *error) {
    if (!self->session)
        self->session = dia_session_new(self->model, error);
    bool ok = self->session != NULL;
    if (ok && self->bar.is_wanted)
        dia_session_set_progress(self->session, progress_report, &self->bar);
    for (size_t i = 0; ok && i < dia_model_input_count(self->model); i++)
        ok = dia_session_set_input(self->session, dia_model_input(self->model, i)->name, &inputs[i].view, error) ==
             DIA_OK;
    return ok && dia_session_run(self->session, error) == DIA_OK;
}

/* `item` holds an output's values, or a finished picture. */
static bool write_output(const runner *self, media item, timing time, const destination *place, dia_error *error) {
    const char *name = item.name;
    dia_tensor values = item.view;
    bool ok = item.kind == place->format->kind ||
              (place->format->kind == MEDIA_SOUND ? sound_from_output(&values, time, &item, error)
                                                  : picture_from_output(&values, &self->options, &item, error));
    ok = ok ? write_media(place->path, place->format, &item, error)
            : fail(error, "output \"%s\": %s", name, error->message);
    media_free(&item);
    return ok;
}

static bool write_outputs(const runner *self, bool from_pictures, timing time, const destination *outputs,
                          dia_error *error) {
    size_t request = 0;
    for (size_t i = 0; i < dia_model_output_count(self->model); i++) {
        if (!outputs[i].path)
            continue;
        media item = {MEDIA_TENSOR, .name = dia_model_output(self->model, i)->name};
        if (from_pictures) {
            const dia_image_result *result = dia_image_session_result(self->image_session, request++);
            item.kind = form_for(outputs[i].format) == DIA_FORM_PICTURE ? MEDIA_PICTURE : MEDIA_TENSOR;
            item.view = result->tensor;
            item.classes = result->classes;
        } else {
            item.view = *dia_session_output(self->session, i);
        }
        if (!write_output(self, item, time, &outputs[i], error))
            return false;
    }
    return true;
}

bool run_job(runner *self, media *inputs, const destination *outputs, dia_error *error) {
    bool has_picture = false;
    timing time = {.sample_rate = self->sample_rate};
    for (size_t i = 0; i < dia_model_input_count(self->model); i++) {
        if (inputs[i].kind == MEDIA_SOUND && !time.sample_rate)
            time = (timing){inputs[i].view.shape[0], inputs[i].sample_rate};
        if (inputs[i].kind == MEDIA_PICTURE)
            has_picture = true;
        else if (!shape_for_input(&inputs[i], self->model, dia_model_input(self->model, i), error))
            return false;
    }
    return (has_picture ? run_pictures(self, inputs, outputs, error) : run_tensors(self, inputs, error)) &&
           write_outputs(self, has_picture, time, outputs, error);
}

void runner_free(runner *self) {
    dia_image_session_free(self->image_session);
    dia_session_free(self->session);
    dia_model_free(self->model);
}
