#include "image/session.h"

#include "base/memory.h"
#include "image/options.h"

static dia_status set_up(dia_image_session *self, dia_model *model, dia_error *error) {
    DIA_TRY(dia_tiler_init(&self->tiler, model, self->options.allocator, error));
    self->tiler.rank = 2;
    self->model = model;
    self->session = self->tiler.session;
    self->options.allocator = &self->tiler.arena.allocator;
    self->input_count = dia_model_input_count(model);
    self->inputs = DIA_NEW(&self->tiler.arena, dia_image_input, self->input_count);
    if (!self->inputs)
        return dia_fail_memory(error);
    for (size_t i = 0; i < self->input_count; i++)
        self->inputs[i].info = dia_model_input(model, i);
    return DIA_OK;
}

dia_image_session *dia_image_session_new(dia_model *model, const dia_image_options *options, dia_error *error) {
    dia_image_options own;
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the model is NULL");
        return NULL;
    }
    if (dia_image_options_read(&own, options, error) != DIA_OK ||
        (!options && dia_image_options_read_model(&own, model, error) != DIA_OK))
        return NULL;
    dia_image_session *self = dia_alloc(own.allocator, sizeof *self);
    if (!self) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    *self = (dia_image_session){.options = own};
    if (set_up(self, model, error) == DIA_OK)
        return self;
    dia_image_session_free(self);
    return NULL;
}

void dia_image_session_free(dia_image_session *session) {
    if (!session)
        return;
    dia_free_results(session);
    for (size_t i = 0; session->inputs && i < session->input_count; i++) {
        dia_free(session->inputs[i].buffer.data);
        dia_free(session->inputs[i].held.data);
    }
    dia_tiler_clear(&session->tiler);
    dia_free(session);
}

/* What has been found holds only for the same pictured inputs and the same requests. */
static void forget_geometry(dia_image_session *self) {
    self->geometry = (dia_geometry){0};
    EACH_REQUEST (request, self) {
        request->kind = DIA_KIND_UNKNOWN;
    }
}

static dia_status find_input(dia_image_session *self, const char *name, size_t *index, dia_error *error) {
    return dia_tiler_find_port(self ? &self->tiler : NULL, true, name, index, error);
}

/* Pictures of one sort meet the model alike. */
static int64_t sort_of(const dia_region_source *source) {
    int64_t channels = source->tensor.shape[DIA_C];
    return 2 * (channels > 4 || source->is_multiband ? channels : 0) + dia_holds_levels(source->tensor.dtype);
}

dia_status dia_image_session_set_source(dia_image_session *session, const char *name, const dia_region_source *source,
                                        dia_error *error) {
    size_t index;
    dia_region_source own;
    DIA_TRY(find_input(session, name, &index, error));
    DIA_TRY(dia_read_source(&own, source, error));
    DIA_TRY(dia_check_sides(&own.tensor, "picture", error));
    dia_image_input *input = &session->inputs[index];
    if (!input->picture.rank || sort_of(&own) != sort_of(&input->source)) {
        forget_geometry(session);
        input->channels = 0;
    }
    input->source = own;
    input->picture = own.tensor;
    input->is_surveyed = false;
    return DIA_OK;
}

dia_status dia_image_session_set_picture(dia_image_session *session, const char *name, const dia_tensor *picture,
                                         dia_error *error) {
    DIA_TRY(dia_check_picture(picture, error));
    return dia_image_session_set_source(session, name, &(dia_region_source){sizeof(dia_region_source), *picture},
                                        error);
}

dia_status dia_image_session_set_tensor(dia_image_session *session, const char *name, const dia_tensor *tensor,
                                        dia_error *error) {
    size_t index;
    DIA_TRY(find_input(session, name, &index, error));
    DIA_TRY(dia_tiler_set_tensor(&session->tiler, index, tensor, error));
    session->inputs[index].picture.rank = session->inputs[index].source.tensor.rank = 0;
    forget_geometry(session);
    return DIA_OK;
}

dia_status dia_image_session_request(dia_image_session *session, const char *name, dia_image_form form,
                                     dia_error *error) {
    dia_image_request request = {.form = form};
    DIA_TRY(dia_tiler_find_port(session ? &session->tiler : NULL, false, name, &request.output, error));
    if (form != DIA_FORM_PICTURE && form != DIA_FORM_VALUES)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "unknown form %d", form);
    dia_free_results(session);
    forget_geometry(session);
    if (!DIA_APPEND(&session->tiler.arena, session->requests, session->request_count, request))
        return dia_fail_memory(error);
    dia_status status = dia_tiler_request(&session->tiler, name, error);
    session->request_count = session->tiler.output_count;
    return status;
}

dia_status dia_image_session_set_sink(dia_image_session *session, size_t index, const dia_region_sink *sink,
                                      dia_error *error) {
    if (!session || index >= session->request_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no request number %zu", index);
    return dia_read_sink(&session->requests[index].canvas.sink, sink, error);
}

dia_status dia_select_requested(dia_image_session *session, dia_error *error) {
    session->selects = true;
    return dia_session_select_outputs(session->session, session->tiler.names, session->request_count, error);
}

void dia_image_session_set_progress(dia_image_session *session, dia_progress_callback *callback, void *user) {
    if (session)
        dia_tiler_set_progress(&session->tiler, callback, user);
}

dia_status dia_describe_pictures(dia_image_session *session, dia_error *error) {
    session->lead = NULL;
    for (size_t i = session->input_count; i-- > 0;)
        if (session->inputs[i].picture.rank)
            session->lead = &session->inputs[i];
    if (!session->lead || !session->request_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "set a picture and request an output before running");
    for (dia_image_input *input = session->inputs; input < session->inputs + session->input_count; input++) {
        if (!input->picture.rank)
            continue;
        if (!input->channels)
            DIA_TRY(dia_describe_input(session, input, error));
        dia_status status = dia_check_channels(&input->picture, input->source.is_multiband, input->channels, error);
        if (status != DIA_OK) {
            dia_error_prefix(error, "input \"%s\"", input->info->name);
            return status;
        }
    }
    if (!session->geometry.is_known)
        dia_inform_tiler(session);
    return DIA_OK;
}

dia_status dia_image_session_run(dia_image_session *session, dia_error *error) {
    if (!session)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session is NULL");
    dia_free_results(session);
    DIA_TRY(dia_select_requested(session, error));
    DIA_TRY(dia_describe_pictures(session, error));
    session->tiler.runs_done = session->tiler.run_count = 0;
    dia_status status = dia_fit_and_run(session, error);
    if (status == DIA_OK)
        status = dia_check_results(session, error);
    dia_uncover_inputs(session);
    session->has_results = status == DIA_OK;
    return status;
}

const dia_image_result *dia_image_session_result(const dia_image_session *session, size_t index) {
    return session && session->has_results && index < session->request_count ? &session->requests[index].canvas.result
                                                                             : NULL;
}

bool dia_image_session_frame(const dia_image_session *session, size_t index, int64_t frame[2], int64_t corner[2],
                             int64_t size[2]) {
    if (!dia_image_session_result(session, index) || !frame || !corner || !size)
        return false;
    const dia_region *region = &session->requests[index].frame;
    for (int axis = 0; axis < 2; axis++) {
        frame[axis] = region->size[axis];
        corner[axis] = -region->start[axis];
        size[axis] = region->whole[axis];
    }
    return true;
}
