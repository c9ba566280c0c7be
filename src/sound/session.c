#include "sound/session.h"

#include "base/memory.h"
#include "runtime/model.h"
#include "sound/options.h"

enum { PROGRESS_PARTS = 1000 };

dia_sound_session *dia_sound_session_new(dia_model *model, const dia_sound_options *options, dia_error *error) {
    dia_sound_options own;
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the model is NULL");
        return NULL;
    }
    if (dia_read_sound_options(&own, options, error) != DIA_OK)
        return NULL;
    dia_sound_session *self = dia_alloc(own.allocator, sizeof *self);
    if (self) {
        *self = (dia_sound_session){dia_arena_make(own.allocator), own, model, dia_session_new(model, error)};
        self->options.allocator = &self->arena.allocator;
        self->input_count = dia_model_input_count(model);
        self->inputs = DIA_NEW(&self->arena, dia_sound_input, self->input_count);
        self->bound = DIA_NEW(&self->arena, dia_tensor, self->input_count);
        if (self->session && self->inputs && self->bound)
            return self;
    }
    dia_sound_session_free(self);
    (void)dia_fail_memory(error);
    return NULL;
}

static void free_results(dia_sound_session *self) {
    self->has_results = false;
    EACH_REQUEST (request, self) {
        dia_free(request->result.tensor.data);
        request->result = (dia_sound_result){0};
    }
}

void dia_sound_session_free(dia_sound_session *session) {
    if (!session)
        return;
    free_results(session);
    dia_session_free(session->session);
    for (size_t i = 0; session->inputs && i < session->input_count; i++)
        dia_free(session->inputs[i].buffer.data);
    dia_arena_clear(&session->arena);
    dia_free(session);
}

static dia_status find_port(const dia_sound_session *self, bool is_input, const char *name, int *index,
                            dia_error *error) {
    if (!self)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session is NULL");
    const dia_onnx_file *file = &self->model->file;
    return is_input ? dia_find_tensor(file->inputs, file->graph->input_count, "input", name, index, error)
                    : dia_find_tensor(file->outputs, file->graph->output_count, "output", name, index, error);
}

static void forget_timings(dia_sound_session *self) {
    EACH_REQUEST (request, self)
        request->timing.is_known = false;
}

dia_status dia_sound_session_set_sound(dia_sound_session *session, const char *name, const dia_tensor *sound,
                                       int sample_rate, dia_error *error) {
    int index;
    dia_waveform_port port;
    DIA_TRY(find_port(session, true, name, &index, error));
    DIA_TRY(dia_sound_check_rate(session->model, sample_rate, error));
    DIA_TRY(dia_check_sound(sound, 0, error));
    DIA_TRY(dia_find_waveform_port(dia_model_input(session->model, (size_t)index), sound->shape[DIA_CHANNEL], &port, error));
    /* Other inputs have a say in which lengths the model takes. */
    if (session->input_count > 1 || sample_rate != session->inputs[index].sample_rate)
        forget_timings(session);
    session->inputs[index] = (dia_sound_input){*sound, sample_rate, port, session->inputs[index].buffer};
    return DIA_OK;
}

dia_status dia_sound_session_set_tensor(dia_sound_session *session, const char *name, const dia_tensor *tensor,
                                        dia_error *error) {
    int index;
    DIA_TRY(find_port(session, true, name, &index, error));
    DIA_TRY(dia_session_set_input(session->session, name, tensor, error));
    forget_timings(session);
    session->inputs[index].sound.rank = 0;
    session->bound[index] = *tensor;
    return DIA_OK;
}

dia_status dia_sound_session_request(dia_sound_session *session, const char *name, dia_sound_form form,
                                     dia_error *error) {
    int index;
    DIA_TRY(find_port(session, false, name, &index, error));
    if (form != DIA_SOUND_SAMPLES && form != DIA_SOUND_VALUES)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "unknown form %d", form);
    const dia_tensor_info *info = dia_model_output(session->model, (size_t)index);
    if (info->is_sequence)
        return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" is a sequence of tensors, and not one tensor", name);
    free_results(session);
    dia_sound_request request = {(size_t)index, form};
    size_t count = session->request_count;
    bool has_memory = DIA_APPEND(&session->arena, session->requested, count, info->name) &&
                      DIA_APPEND(&session->arena, session->requests, session->request_count, request);
    return has_memory ? DIA_OK : dia_fail_memory(error);
}

/* Spreads the steps of each run over its share of the whole. Runs that only measure count for nothing. */
static bool pass_progress(void *user, size_t done, size_t total) {
    const dia_sound_session *self = user;
    if (!self->run_count)
        return self->on_progress(self->progress_user, 0, PROGRESS_PARTS);
    return self->on_progress(self->progress_user,
                             self->runs_done * PROGRESS_PARTS + (total ? done * PROGRESS_PARTS / total : 0),
                             self->run_count * PROGRESS_PARTS);
}

void dia_sound_session_set_progress(dia_sound_session *session, dia_progress_callback *callback, void *user) {
    if (!session)
        return;
    session->on_progress = callback;
    session->progress_user = user;
    dia_session_set_progress(session->session, callback ? pass_progress : NULL, session);
}

static dia_status find_lead(dia_sound_session *self, dia_error *error) {
    self->lead = NULL;
    for (size_t i = 0; i < self->input_count; i++) {
        const dia_sound_input *input = &self->inputs[i];
        if (input->sound.rank && !self->lead)
            self->lead = input;
        if (input->sound.rank && input->sample_rate != self->lead->sample_rate)
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "input \"%s\" is at %d Hz, and input \"%s\" at %d Hz: resample one of them",
                            dia_model_input(self->model, (size_t)(self->lead - self->inputs))->name,
                            self->lead->sample_rate, dia_model_input(self->model, i)->name, input->sample_rate);
    }
    if (!self->lead || !self->request_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "set a sound and request an output first");
    return DIA_OK;
}

static dia_status plan(dia_sound_session *session, bool may_run, dia_error *error) {
    if (!session)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session is NULL");
    free_results(session);
    session->may_run = may_run;
    session->run_count = 0;
    DIA_TRY(find_lead(session, error));
    DIA_TRY(dia_session_select_outputs(session->session, session->requested, session->request_count, error));
    DIA_TRY(dia_choose_windows(session, error));
    session->has_results = true;
    return DIA_OK;
}

dia_status dia_sound_session_plan(dia_sound_session *session, dia_error *error) {
    return plan(session, false, error);
}

/* Whether memory grows with the sound, as it does for a model that takes it whole. */
static bool runs_whole(dia_sound_session *self) {
    return self->lead && dia_declares_length(self, dia_sound_length(self)) &&
           dia_declares_length(self, dia_sound_length(self) + 1);
}

dia_status dia_sound_session_run(dia_sound_session *session, dia_error *error) {
    dia_status status = plan(session, true, error);
    if (status == DIA_OK)
        status = dia_join_windows(session, error);
    if ((status == DIA_ERROR_LIMIT || status == DIA_ERROR_MEMORY) && runs_whole(session))
        dia_error_prefix(error, "the sound, of %.4g s, is too long for the memory at hand, so cut it into parts",
                         (double)dia_sound_length(session) / session->lead->sample_rate);
    if (session && status != DIA_OK)
        free_results(session);
    return status;
}

const dia_sound_result *dia_sound_session_result(const dia_sound_session *session, size_t index) {
    return session && session->has_results && index < session->request_count ? &session->requests[index].result : NULL;
}
