#include "run/picture_job.h"

#include "common/message.h"
#include "common/picture_options.h"
#include "common/shapes.h"
#include "run/masks.h"

static dia_image_form form_for(const file_format *format) {
    return format->kind == MEDIA_PICTURE ? DIA_FORM_PICTURE : DIA_FORM_VALUES;
}

static bool open_image_session(runner *self, const destination *outputs, dia_error *error) {
    if (self->image_session)
        return true;
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        if (outputs[i].path && outputs[i].format == &jpeg_format && self->options.depth == 16)
            return fail(error, "--depth 16 cannot take effect: JPEG holds 8 bits to a channel, so write a PNG");
    self->image_session = dia_image_session_new(self->model, &self->options, error);
    bool ok = self->image_session != NULL;
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++)
        ok = !outputs[i].path || dia_image_session_request(self->image_session, dia_model_output(self->model, i)->name,
                                                           form_for(outputs[i].format), error) == DIA_OK;
    dia_image_session_set_progress(self->image_session, self->bar.is_wanted ? progress_report : NULL, &self->bar);
    return ok;
}

static bool run_session(runner *self, const media *inputs, const destination *outputs, dia_error *error) {
    bool ok = open_image_session(self, outputs, error);
    for (size_t i = 0; ok && i < dia_model_input_count(self->model); i++)
        ok = (inputs[i].kind == MEDIA_PICTURE ? dia_image_session_set_picture : dia_image_session_set_tensor)(
                 self->image_session, dia_model_input(self->model, i)->name, &inputs[i].view, error) == DIA_OK;
    return ok && check_picture_session(self->image_session, error) &&
           dia_image_session_run(self->image_session, error) == DIA_OK;
}

bool run_pictures(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    const media *lead = inputs;
    while (lead->kind != MEDIA_PICTURE)
        lead++;
    for (size_t i = 0; i < dia_model_input_count(self->model); i++)
        if (!load_media(&inputs[i], error))
            return false;
    if (!run_session(self, inputs, outputs, error))
        return false;
    for (size_t i = 0, request = 0; i < dia_model_output_count(self->model); i++) {
        if (!outputs[i].path)
            continue;
        const dia_image_result *result = dia_image_session_result(self->image_session, request++);
        media_kind kind = form_for(outputs[i].format) == DIA_FORM_PICTURE ? MEDIA_PICTURE : MEDIA_TENSOR;
        results[i] = (media){kind, result->tensor, .classes = result->classes};
        if (kind != MEDIA_PICTURE)
            continue;
        if (!draw_as_mask(self->model, dia_model_output(self->model, i)->name, outputs[i].format, &results[i], error))
            return false;
        results[i].is_mask |= result->is_mask;
        inherit_notes(&results[i], lead);
    }
    return true;
}

bool picture_from_output(const runner *self, const dia_tensor *output, media *picture, dia_error *error) {
    const dia_image_options *options = &self->options;
    dia_tensor values;
    if (dia_image_view(output, options->layout, 0, &values, error) != DIA_OK)
        return fail(error, "%s: write it as .npy", error->message);
    if (output->rank == 4 && output->shape[0] > 1)
        return fail(error, "its shape is %s, a batch of several pictures: write it as .npy", shape_of(output).text);
    *picture = (media){MEDIA_PICTURE, .classes = dia_image_class_count(&values, options)};
    bool is_wide = picture->classes ? picture->classes > 256 : options->depth == 16;
    int64_t shape[3] = {values.shape[0], values.shape[1], picture->classes ? 1 : values.shape[2]};
    return allocate_media(picture, is_wide ? DIA_U16 : DIA_U8, 3, shape, error) &&
           dia_image_from_tensor(&picture->view, &values, options, error) == DIA_OK;
}
