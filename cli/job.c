#include "job.h"

#include "binding.h"
#include "message.h"
#include "picture_job.h"

#include <stdlib.h>

static bool run_tensors(runner *self, const media *inputs, media *results, dia_error *error) {
    if (!self->session)
        self->session = dia_session_new(self->model, error);
    bool ok = self->session != NULL;
    if (ok && self->bar.is_wanted)
        dia_session_set_progress(self->session, progress_report, &self->bar);
    for (size_t i = 0; ok && i < dia_model_input_count(self->model); i++)
        ok = dia_session_set_input(self->session, dia_model_input(self->model, i)->name, &inputs[i].view, error) ==
             DIA_OK;
    ok = ok && dia_session_run(self->session, error) == DIA_OK;
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++)
        results[i] = (media){MEDIA_TENSOR, *dia_session_output(self->session, i)};
    return ok;
}

/* `item` holds an output's values, or a finished picture. */
static bool write_output(const runner *self, const char *name, media *item, timing time, const destination *place,
                         dia_error *error) {
    dia_tensor values = item->view;
    item->name = name;
    bool ok = item->kind == place->format->kind ||
              (place->format->kind == MEDIA_SOUND ? sound_from_output(&values, time, item, error)
                                                  : picture_from_output(self, &values, item, error));
    return ok ? write_media(place->path, place->format, item, error)
              : fail(error, "output \"%s\": %s", name, error->message);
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
    size_t count = dia_model_output_count(self->model);
    media *results = checked(calloc(count + 1, sizeof *results));
    bool ok =
        has_picture ? run_pictures(self, inputs, outputs, results, error) : run_tensors(self, inputs, results, error);
    for (size_t i = 0; i < count; i++) {
        ok = ok && (!outputs[i].path ||
                    write_output(self, dia_model_output(self->model, i)->name, &results[i], time, &outputs[i], error));
        media_free(&results[i]);
    }
    free(results);
    return ok;
}

void runner_free(runner *self) {
    dia_image_session_free(self->image_session);
    dia_session_free(self->session);
    dia_model_free(self->model);
}
