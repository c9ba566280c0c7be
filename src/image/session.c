#include "image/session.h"

#include "base/memory.h"
#include "image/options.h"

#include <string.h>

enum { PROGRESS_PARTS = 1000 };

/* Spreads the steps of each run over its share of the whole. Runs that only measure count for nothing. */
static bool pass_progress(void *user, size_t done, size_t total) {
    const dia_image_session *self = user;
    if (!self->run_count || !total)
        return self->on_progress(self->progress_user, 0, PROGRESS_PARTS);
    return self->on_progress(self->progress_user, self->runs_done * PROGRESS_PARTS + done * PROGRESS_PARTS / total,
                             self->run_count * PROGRESS_PARTS);
}

static dia_status set_up(dia_image_session *self, dia_model *model, dia_error *error) {
    self->model = model;
    self->available_memory = dia_available_memory();
    self->options.allocator = &self->arena.allocator;
    self->input_count = dia_model_input_count(model);
    self->inputs = DIA_NEW(&self->arena, dia_image_input, self->input_count);
    if (!self->inputs)
        return dia_fail_memory(error);
    for (size_t i = 0; i < self->input_count; i++)
        self->inputs[i].info = dia_model_input(model, i);
    self->session = dia_session_new(model, error);
    return self->session ? DIA_OK : DIA_ERROR_MEMORY;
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
    *self = (dia_image_session){dia_arena_make(own.allocator), own};
    if (set_up(self, model, error) == DIA_OK)
        return self;
    dia_image_session_free(self);
    return NULL;
}

void dia_image_session_free(dia_image_session *session) {
    if (!session)
        return;
    dia_free_results(session);
    dia_session_free(session->session);
    for (size_t i = 0; session->inputs && i < session->input_count; i++)
        dia_free(session->inputs[i].buffer);
    dia_arena_clear(&session->arena);
    dia_free(session);
}

/* What planning and measuring found holds only for the same pictured inputs and the same requests. */
static void forget_geometry(dia_image_session *self) {
    self->geometry = (dia_geometry){0};
    self->reach = (dia_reach){0};
    EACH_REQUEST (request, self) {
        request->kind = DIA_KIND_UNKNOWN;
    }
}

static dia_status find_port(const dia_image_session *self, bool is_input, const char *name, size_t *index,
                            dia_error *error) {
    if (!self || !name)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session and the name must not be NULL");
    const dia_tensor_info *info;
    for (*index = 0; (info = (is_input ? dia_model_input : dia_model_output)(self->model, *index)); ++*index)
        if (strcmp(info->name, name) == 0)
            return DIA_OK;
    return dia_fail(error, DIA_ERROR_ARGUMENT, "the model has no %s \"%s\"", is_input ? "input" : "output", name);
}

dia_status dia_image_session_set_picture(dia_image_session *session, const char *name, const dia_tensor *picture,
                                         dia_error *error) {
    size_t index;
    DIA_TRY(find_port(session, true, name, &index, error));
    DIA_TRY(dia_check_picture(picture, error));
    if (!session->inputs[index].picture.rank)
        forget_geometry(session);
    session->inputs[index].picture = *picture;
    return DIA_OK;
}

dia_status dia_image_session_set_tensor(dia_image_session *session, const char *name, const dia_tensor *tensor,
                                        dia_error *error) {
    size_t index;
    DIA_TRY(find_port(session, true, name, &index, error));
    DIA_TRY(dia_session_set_input(session->session, name, tensor, error));
    session->inputs[index].picture.rank = 0;
    forget_geometry(session);
    return DIA_OK;
}

dia_status dia_image_session_request(dia_image_session *session, const char *name, dia_image_form form,
                                     dia_error *error) {
    dia_image_request request = {.form = form};
    DIA_TRY(find_port(session, false, name, &request.output, error));
    if (form != DIA_FORM_PICTURE && form != DIA_FORM_VALUES)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "unknown form %d", form);
    const dia_tensor_info *info = dia_model_output(session->model, request.output);
    if (info->is_sequence)
        return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" is a sequence of tensors, and not one tensor", name);
    dia_free_results(session);
    forget_geometry(session);
    size_t count = session->request_count;
    bool has_memory = DIA_APPEND(&session->arena, session->requested, count, info->name) &&
                      DIA_APPEND(&session->arena, session->requests, session->request_count, request);
    return has_memory ? DIA_OK : dia_fail_memory(error);
}

dia_status dia_select_requested(dia_image_session *session, dia_error *error) {
    return dia_session_select_outputs(session->session, session->requested, session->request_count, error);
}

void dia_image_session_set_progress(dia_image_session *session, dia_progress_callback *callback, void *user) {
    if (!session)
        return;
    session->on_progress = callback;
    session->progress_user = user;
    dia_session_set_progress(session->session, callback ? pass_progress : NULL, session);
}

dia_status dia_describe_pictures(dia_image_session *session, dia_error *error) {
    session->lead = NULL;
    for (size_t i = session->input_count; i-- > 0;)
        if (session->inputs[i].picture.rank)
            session->lead = &session->inputs[i];
    if (!session->lead || !session->request_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "set a picture and request an output before running");
    for (size_t i = 0; i < session->input_count; i++)
        if (session->inputs[i].picture.rank && !session->inputs[i].channels)
            DIA_TRY(dia_describe_input(session, &session->inputs[i], error));
    return DIA_OK;
}

dia_status dia_image_session_run(dia_image_session *session, dia_error *error) {
    if (!session)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session is NULL");
    dia_free_results(session);
    DIA_TRY(dia_select_requested(session, error));
    DIA_TRY(dia_describe_pictures(session, error));
    session->runs_done = session->run_count = 0;
    dia_status status = dia_fit_and_run(session, error);
    if (status == DIA_OK)
        status = dia_check_results(session, error);
    dia_uncover_inputs(session);
    session->has_results = status == DIA_OK;
    return status;
}

const dia_image_result *dia_image_session_result(const dia_image_session *session, size_t index) {
    return session && session->has_results && index < session->request_count ? &session->requests[index].result : NULL;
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
