#include "sound/session.h"

#include <string.h>

enum { PROGRESS_PARTS = 1 << 20 };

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
        *self =
            (dia_sound_session){dia_arena_make(own.allocator), own, model, .scratch = dia_arena_make(own.allocator)};
        self->inputs = DIA_NEW(&self->arena, dia_sound_input, dia_model_input_count(model));
        self->input_count = self->inputs ? dia_model_input_count(model) : 0;
        if (dia_tiler_init(&self->tiler, model, own.allocator, error) == DIA_OK && self->inputs &&
            dia_keep_sound_options(&self->options, &self->arena))
            return self;
    }
    dia_sound_session_free(self);
    (void)dia_fail_memory(error);
    return NULL;
}

static void forget_plan(dia_sound_session *self) {
    self->has_results = false;
    EACH_REQUEST (r, self) {
        dia_free(r->result.tensor.data);
        dia_free(r->staging.data);
        dia_stop_resampling(&r->resampling);
        *r =
            (dia_sound_request){r->name, r->form, r->begin, r->write, r->user, r->delay, r->has_delay, .session = self};
    }
    dia_stream_free(self->stream);
    self->stream = NULL;
    self->framing = (dia_sound_framing){0};
    dia_arena_clear(&self->scratch);
}

void dia_sound_session_free(dia_sound_session *session) {
    if (!session)
        return;
    forget_plan(session);
    dia_tiler_clear(&session->tiler);
    for (size_t i = 0; i < session->input_count; i++) {
        dia_close_source(&session->inputs[i].source);
        dia_free(session->inputs[i].buffer.data);
    }
    dia_arena_clear(&session->arena);
    dia_free(session);
}

static dia_status fail_null(dia_error *error) {
    return dia_fail(error, DIA_ERROR_ARGUMENT, "the session is NULL");
}

static dia_status find_input(const dia_sound_session *self, const char *name, int *index, dia_error *error) {
    return self ? dia_find_tensor(self->model->inputs, (int)self->input_count, "input", name, index, error)
                : fail_null(error);
}

static dia_status set_source(dia_sound_session *self, int index, const dia_tensor *sound, int sample_rate,
                             dia_box_callback *read, void *user, dia_error *error) {
    dia_sound_input *input = &self->inputs[index];
    dia_waveform_port port = input->port;
    int model_rate;
    DIA_TRY(dia_find_model_rate(self->model, &self->options, sample_rate, &model_rate, error));
    if (!dia_runs_in_frames(&self->options))
        DIA_TRY(dia_find_waveform_port(&self->model->inputs[index], sound->shape[DIA_CHANNEL], &port, error));
    input->port = port;
    input->source.sound = *sound;
    input->source.sample_rate = sample_rate;
    input->source.read = read;
    input->source.user = user;
    return DIA_OK;
}

dia_status dia_sound_session_set_sound(dia_sound_session *session, const char *name, const dia_tensor *sound,
                                       int sample_rate, dia_error *error) {
    int index;
    DIA_TRY(find_input(session, name, &index, error));
    DIA_TRY(dia_check_sound(sound, 0, error));
    return set_source(session, index, sound, sample_rate, NULL, NULL, error);
}

dia_status dia_sound_session_set_source(dia_sound_session *session, const char *name, const dia_tensor *like,
                                        int sample_rate, dia_box_callback *read, void *user, dia_error *error) {
    int index;
    DIA_TRY(find_input(session, name, &index, error));
    if (!like || !read)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the source's shape or its callback is NULL");
    DIA_TRY(dia_tensor_check(like, error));
    DIA_TRY(dia_check_sound_shape(like, error));
    return set_source(session, index, like, sample_rate, read, user, error);
}

dia_status dia_sound_session_set_tensor(dia_sound_session *session, const char *name, const dia_tensor *tensor,
                                        dia_error *error) {
    int index;
    DIA_TRY(find_input(session, name, &index, error));
    DIA_TRY(dia_tiler_set_tensor(&session->tiler, (size_t)index, tensor, error));
    session->inputs[index].source.sound.rank = 0;
    return DIA_OK;
}

dia_status dia_sound_session_request(dia_sound_session *session, const char *name, dia_sound_form form,
                                     dia_error *error) {
    if (!session)
        return fail_null(error);
    const dia_model *model = session->model;
    int index = 0;
    if (name || !model->graph->output_count)
        DIA_TRY(dia_find_tensor(model->outputs, model->graph->output_count, "output", name, &index, error));
    DIA_TRY(dia_check_form(form, error));
    forget_plan(session);
    if (!dia_arena_grow(&session->arena, &session->requests, session->request_count, sizeof *session->requests))
        return dia_fail_memory(error);
    DIA_TRY(dia_tiler_request(&session->tiler, model->outputs[index].name, error));
    session->requests[session->request_count++] = (dia_sound_request){name ? model->outputs[index].name : NULL, form};
    return DIA_OK;
}

dia_status dia_sound_session_set_sink(dia_sound_session *session, size_t index, dia_sound_begin_callback *begin,
                                      dia_box_callback *write, void *user, dia_error *error) {
    if (!session || index >= session->request_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session has no request number %zu", index);
    dia_sound_request *request = &session->requests[index];
    request->begin = begin;
    request->write = write;
    request->user = user;
    return DIA_OK;
}

bool dia_pass_progress(void *session, size_t done, size_t total) {
    const dia_sound_session *self = session;
    size_t part = total ? (size_t)((double)done / (double)total * PROGRESS_PARTS) : 0;
    return !self->on_progress || self->on_progress(self->progress_user, self->passes_done * PROGRESS_PARTS + part,
                                                   self->pass_count * PROGRESS_PARTS);
}

void dia_sound_session_set_progress(dia_sound_session *session, dia_progress_callback *callback, void *user) {
    if (!session)
        return;
    session->on_progress = callback;
    session->progress_user = user;
    dia_tiler_set_progress(&session->tiler, callback ? dia_pass_progress : NULL, session);
}

static const char *name_of(const dia_sound_session *self, const dia_sound_input *input) {
    return self->model->inputs[input - self->inputs].name;
}

/* Sounds may have any rates if the model's is known, unless a stream is to take them side by side. */
static dia_status open_sources(dia_sound_session *self, bool is_streamed, dia_error *error) {
    int lead_rate = self->lead->source.sample_rate;
    DIA_TRY(dia_find_model_rate(self->model, &self->options, lead_rate, &self->model_rate, error));
    EACH_SOUND(input, self) {
        int given = input->source.sample_rate, rate;
        DIA_TRY(dia_find_model_rate(self->model, &self->options, given, &rate, error));
        if (rate != self->model_rate)
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "input \"%s\" is at %d Hz, and input \"%s\" at %d Hz: give the model's rate (`model_rate`)",
                            name_of(self, self->lead), lead_rate, name_of(self, input), given);
        DIA_TRY(dia_open_source(&input->source, self->options.resampler, is_streamed ? lead_rate : rate, &self->scratch,
                                error));
        input->is_surveyed = false;
    }
    return DIA_OK;
}

/* Without a state, a model with an axis of time wants to see many spectra at once. */
static bool is_streamed(const dia_sound_session *self) {
    dia_waveform_port port;
    int bin_axis;
    if (!self->options.stft || self->options.state_count)
        return dia_runs_in_frames(&self->options);
    return dia_find_spectrum_port(&self->model->inputs[self->lead - self->inputs], self->options.frame, &port,
                                  &bin_axis, NULL) != DIA_OK ||
           port.time < 0;
}

static dia_status plan(dia_sound_session *self, bool may_run, dia_error *error) {
    forget_plan(self);
    self->passes_done = self->tiler.run_count = 0;
    self->pass_count = 1;
    self->lead = NULL;
    EACH_SOUND(input, self)
    self->lead = self->lead ? self->lead : input;
    if (!self->lead || !self->request_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "set a sound and request an output first");
    DIA_TRY(open_sources(self, is_streamed(self), error));
    DIA_TRY(is_streamed(self) ? dia_plan_stream(self, error) : dia_plan_requests(self, may_run, error));
    self->has_results = true;
    return DIA_OK;
}

dia_status dia_sound_session_plan(dia_sound_session *session, dia_error *error) {
    dia_error unread;
    return session ? plan(session, false, error ? error : &unread) : fail_null(error);
}

dia_status dia_sound_session_run(dia_sound_session *session, dia_error *error) {
    dia_error unread;
    if (!session)
        return fail_null(error);
    error = error ? error : &unread;
    dia_status status = plan(session, true, error);
    if (status == DIA_OK)
        status = session->stream ? dia_run_stream(session, error) : dia_run_requests(session, error);
    EACH_REQUEST (request, session)
        status = status == DIA_OK ? dia_finish_result(request, error) : status;
    if (status != DIA_OK)
        forget_plan(session);
    return status;
}

const dia_sound_result *dia_sound_session_result(const dia_sound_session *session, size_t index) {
    return session && session->has_results && index < session->request_count ? &session->requests[index].result : NULL;
}
