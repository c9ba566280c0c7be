/* Samples of pictures. One that a run would tile, or show whole to a model of free size, gives several parts. */

#include "image/session.h"
#include "quantise/calibration.h"

#include <math.h>

static dia_status bind_example(dia_calibration *self, dia_error *error) {
    const dia_model *model = self->model;
    if (!self->image_session && !(self->image_session = dia_image_session_new(self->model, &self->image, error)))
        return DIA_ERROR_MEMORY;
    dia_image_session *session = self->image_session;
    for (int i = 0, count = session->request_count ? 0 : model->graph->output_count; i < count; i++)
        if (!model->outputs[i].is_sequence)
            DIA_TRY(dia_image_session_request(session, model->outputs[i].name, DIA_FORM_VALUES, error));
    for (int i = 0; i < self->input_count; i++) {
        const dia_given *given = &self->given[i];
        if (given->kind)
            DIA_TRY((given->kind == DIA_GIVEN_PICTURE ? dia_image_session_set_picture : dia_image_session_set_tensor)(
                session, model->inputs[i].name, &given->view, error));
    }
    DIA_TRY(dia_select_requested(session, error));
    return dia_describe_pictures(session, error);
}

static void note_range(dia_given *given, const dia_image_input *input, const dia_image_options *options) {
    for (int64_t c = 0; c < input->channels; c++)
        for (int pixel = 0; pixel <= UINT8_MAX; pixel += UINT8_MAX) {
            float value = (float)((pixel * options->scale - options->mean[c]) / options->std[c]);
            given->low = fminf(given->low, value);
            given->high = fmaxf(given->high, value);
        }
}

static dia_status keep_region(dia_calibration *self, const dia_region *region, uint64_t example, int part,
                              dia_error *error) {
    dia_image_session *session = self->image_session;
    DIA_TRY(dia_show_region(session, region, NULL, error));
    for (int i = 0; i < self->input_count; i++)
        if (self->given[i].kind == DIA_GIVEN_PICTURE) {
            self->parts[i] = session->inputs[i].bound;
            note_range(&self->given[i], &session->inputs[i], &self->image);
        }
    return dia_keep_sample(self, example, part, error);
}

static dia_status keep_parts(dia_calibration *self, uint64_t example, dia_error *error) {
    dia_region region;
    DIA_TRY(dia_choose_frame(self->image_session, DIA_USUAL_SIDE, &region, error));
    int64_t counts[2];
    for (int axis = 0; axis < 2; axis++)
        counts[axis] = dia_ceil_div(region.whole[axis], region.size[axis]);
    int64_t cells = counts[DIA_Y] * counts[DIA_X], parts = dia_min(cells, DIA_MOST_PARTS);
    for (int part = 0; part < parts && dia_wants_sample(self, example, part); part++) {
        int64_t index[2];
        dia_unravel(dia_cell_of_part(example, part, parts, cells), counts, 2, index);
        for (int axis = 0; cells > 1 && axis < 2; axis++)
            region.start[axis] = dia_window_start(index[axis], counts[axis], region.size[axis], region.whole[axis]);
        DIA_TRY(keep_region(self, &region, example, part, error));
    }
    return DIA_OK;
}

dia_status dia_sample_pictures(dia_calibration *self, uint64_t example, dia_error *error) {
    DIA_TRY(bind_example(self, error));
    dia_status status = keep_parts(self, example, error);
    dia_uncover_inputs(self->image_session);
    return status;
}
