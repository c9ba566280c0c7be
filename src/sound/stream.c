#include "sound/stream.h"

#include "base/options.h"
#include "runtime/reserve.h"

#include <string.h>

enum { MOST_STREAM_CHANNELS = 1024 };

void dia_stream_config_init(dia_stream_config *config, size_t size, int sample_rate, int channels) {
    dia_stream_config defaults = {sizeof defaults, sample_rate, channels};
    dia_options_init(config, size, &defaults, sizeof defaults);
}

static dia_status read_config(dia_stream_config *own, const dia_stream_config *given, dia_error *error) {
    *own = (dia_stream_config){0};
    DIA_TRY(dia_options_read(own, sizeof *own, given, "dia_stream_config", error));
    if (own->sample_rate < 1 || own->channels < 1 || own->channels > MOST_STREAM_CHANNELS)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "a stream needs a positive sample rate, and 1 to %d channels",
                        MOST_STREAM_CHANNELS);
    if ((own->input_count && !own->inputs) || (own->request_count && !own->requests))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the inputs or the requests are NULL");
    return DIA_OK;
}

static size_t state_bytes(const dia_stream *self, const dia_stream_port *port) {
    return 2 * (size_t)self->lanes * dia_slot_bytes(&port->tensor);
}

static dia_tensor state_of(const dia_stream_port *port, int64_t lane, int turn) {
    dia_tensor state = port->tensor;
    state.data = (char *)state.data + (size_t)(2 * lane + turn) * dia_slot_bytes(&state);
    return state;
}

static dia_status bind_state(const dia_stream *self, const dia_stream_port *port, int64_t lane, dia_error *error) {
    dia_tensor now = state_of(port, lane, self->turn), next = state_of(port, lane, !self->turn);
    DIA_TRY(dia_session_set_input(self->session, dia_port_name(self, port), &now, error));
    return dia_session_set_output(self->session, self->model->outputs[port->output].name, next.data,
                                  dia_tensor_bytes(&next), error);
}

static void fill_sound(const dia_stream *self, const dia_stream_port *port, int64_t lane) {
    const dia_sound_framing *framing = &self->framing;
    dia_tensor to = dia_as_sound(&port->tensor, port->axis);
    int64_t width = framing->bins ? 1 : to.shape[DIA_CHANNEL];
    dia_tensor planes = dia_tensor_dense(DIA_F32, 2, (int64_t[]){width, framing->frame}, framing->samples);
    dia_tensor sound = dia_channels_of(&self->history, port->column, self->channels);
    dia_fill_waveform(&planes, 1, &sound, 0, self->lanes > 1 ? lane : DIA_ALL_CHANNELS);
    for (int64_t c = 0; c < width; c++) {
        dia_tensor part = framing->bins ? to : dia_channels_of(&to, c, 1);
        dia_analyse(framing, framing->samples + c * framing->frame, &part);
    }
}

static dia_status run_lane(const dia_stream *self, int64_t lane, dia_error *error) {
    for (const dia_stream_port *port = self->ports; port < self->ports + self->port_count; port++)
        if (port->use == DIA_PORT_STATE)
            DIA_TRY(bind_state(self, port, lane, error));
        else if (port->use == DIA_PORT_SOUND)
            fill_sound(self, port, lane);
    DIA_TRY(dia_session_run(self->session, error));
    for (const dia_stream_port *port = self->ports; port < self->ports + self->port_count; port++)
        if (port->use == DIA_PORT_STATE &&
            !dia_same_shape(dia_session_output(self->session, (size_t)port->output), &port->tensor))
            return dia_fail(error, DIA_ERROR_SHAPE, "state \"%s\" changes its shape from frame to frame",
                            dia_port_name(self, port));
    return DIA_OK;
}

/* What has not come of the history is silence. */
static dia_status run_frame(dia_stream *self, dia_error *error) {
    for (int64_t lane = 0; lane < self->lanes; lane++) {
        DIA_TRY(run_lane(self, lane, error));
        EACH_OUTPUT(output, self)
        DIA_TRY(dia_take_stream_output(self, output, lane, error));
    }
    self->turn = !self->turn;
    self->filled = self->framing.frame - self->framing.hop;
    dia_slide(&self->history, self->filled);
    return DIA_OK;
}

static dia_status take_samples(void *user, const dia_tensor *piece, dia_error *error) {
    dia_stream *self = user;
    for (int64_t used = 0, frames = piece->shape[DIA_FRAME]; used < frames;) {
        dia_tensor room = dia_frames_of(&self->history, self->filled, self->framing.frame - self->filled);
        dia_tensor rest = dia_frames_of(piece, used, frames - used);
        int64_t count = dia_append_frames(&room, &rest);
        used += count;
        self->filled += count;
        if (self->filled == self->framing.frame)
            DIA_TRY(run_frame(self, error));
    }
    return DIA_OK;
}

dia_status dia_stream_reset(dia_stream *stream, dia_error *error) {
    if (!stream)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the stream is NULL");
    stream->is_broken = true;
    stream->filled = stream->framing.frame - stream->framing.hop;
    dia_slide(&stream->history, 0);
    for (const dia_stream_port *port = stream->ports; port < stream->ports + stream->port_count; port++)
        if (port->use == DIA_PORT_STATE)
            memset(port->tensor.data, 0, state_bytes(stream, port));
    EACH_OUTPUT(output, stream) {
        output->made = output->given = 0;
        output->wanted = output->limit = INT64_MAX;
        if (output->axis >= 0)
            dia_overlap_reset(&output->overlap);
        DIA_TRY(dia_start_resampling(&output->resampling, &stream->arena, error));
    }
    DIA_TRY(dia_start_resampling(&stream->resampling, &stream->arena, error));
    stream->is_broken = false;
    return DIA_OK;
}

/* A sample is finished by the last frame that gives it, which ends at most a frame or a hop after it. */
static dia_status find_latency(dia_stream *self, dia_error *error) {
    int64_t before, within = 0;
    DIA_TRY(dia_measure_lag(&self->resampling, &before, error));
    EACH_OUTPUT(output, self) {
        int64_t after;
        DIA_TRY(dia_measure_lag(&output->resampling, &after, error));
        bool overlaps = output->overlap.sums.shape[DIA_FRAME] > output->overlap.hop;
        within = dia_max(within, (overlaps ? self->framing.frame : self->framing.hop) - 1 + after);
    }
    self->latency = before + dia_scale_count(within, self->sample_rate, self->model_rate);
    return DIA_OK;
}

static dia_status prepare_runs(dia_stream *self, dia_error *error) {
    const char **names = DIA_NEW(&self->arena, const char *, self->output_count + (size_t)self->port_count);
    size_t count = 0;
    if (!names)
        return dia_fail_memory(error);
    EACH_OUTPUT(output, self)
    names[count++] = output->info.name;
    for (dia_stream_port *port = self->ports; port < self->ports + self->port_count; port++) {
        if (port->use != DIA_PORT_STATE)
            continue;
        names[count++] = self->model->outputs[port->output].name;
        if (!(port->tensor.data = dia_arena_buffer(&self->arena, state_bytes(self, port))))
            return dia_fail_memory(error);
    }
    return dia_session_select_outputs(self->session, names, count, error);
}

static dia_status set_up(dia_stream *self, const dia_stream_config *config, dia_error *error) {
    self->port_count = (int)dia_model_input_count(self->model);
    self->ports = DIA_NEW(&self->arena, dia_stream_port, self->port_count);
    if (!self->session || !self->ports || !dia_keep_sound_options(&self->options, &self->arena))
        return dia_fail_memory(error);
    DIA_TRY(dia_find_model_rate(self->model, &self->options, self->sample_rate, &self->model_rate, error));
    DIA_TRY(dia_list_stream_outputs(self, config, error));
    DIA_TRY(dia_name_states(self, error));
    DIA_TRY(dia_open_stream_inputs(self, config, error));
    DIA_TRY(dia_settle_states(self, error));
    DIA_TRY(dia_open_stream_outputs(self, error));
    DIA_TRY(prepare_runs(self, error));
    self->resampling = (dia_resampling){*self->options.resampler,
                                        self->sample_rate,
                                        self->model_rate,
                                        (int)self->history.shape[DIA_CHANNEL],
                                        take_samples,
                                        self};
    DIA_TRY(dia_stream_reset(self, error));
    /* With its final buffers and outputs, the session now takes all its memory. */
    DIA_TRY(run_lane(self, 0, error));
    DIA_TRY(find_latency(self, error));
    return dia_stream_reset(self, error);
}

dia_stream *dia_stream_new(dia_model *model, const dia_stream_config *config, const dia_sound_options *options,
                           dia_error *error) {
    dia_stream_config own_config;
    dia_sound_options own;
    if (!model || !config) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the model or the config is NULL");
        return NULL;
    }
    if (read_config(&own_config, config, error) != DIA_OK || dia_read_sound_options(&own, options, error) != DIA_OK)
        return NULL;
    dia_stream *self = dia_alloc(own.allocator, sizeof *self);
    if (!self) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    *self =
        (dia_stream){dia_arena_make(own.allocator),  own, model, dia_session_new(model, error), own_config.sample_rate,
                     .channels = own_config.channels};
    if (set_up(self, &own_config, error) == DIA_OK)
        return self;
    dia_stream_free(self);
    return NULL;
}

void dia_stream_free(dia_stream *stream) {
    if (!stream)
        return;
    for (size_t i = 0; i < stream->output_count; i++)
        dia_stop_resampling(&stream->outputs[i].resampling);
    dia_stop_resampling(&stream->resampling);
    dia_session_free(stream->session);
    dia_arena_clear(&stream->arena);
    dia_free(stream);
}

const dia_stream_info *dia_stream_result(const dia_stream *stream, size_t index) {
    return stream && index < stream->output_count ? &stream->outputs[index].info : NULL;
}

int64_t dia_stream_latency(const dia_stream *stream) {
    return stream ? stream->latency : 0;
}

/* A resampler's lag is only measured, so it has room to spare. */
size_t dia_stream_capacity(const dia_stream *stream, size_t index, size_t frames) {
    if (!dia_stream_result(stream, index))
        return 0;
    int64_t held = stream->sample_rate == stream->model_rate ? stream->latency : 2 * stream->latency;
    int64_t count = frames < (uint64_t)DIA_MAX_BYTES ? (int64_t)frames : DIA_MAX_BYTES;
    return (size_t)dia_min(dia_result_length(&stream->outputs[index].rates, count + held), DIA_MAX_BYTES);
}

static dia_status take_buffers(dia_stream *self, dia_stream_buffer *results, size_t frames, dia_error *error) {
    if (!self || !results)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the stream or its results are NULL");
    for (size_t i = 0; i < self->output_count; i++) {
        self->outputs[i].buffer = &results[i];
        results[i].count = 0;
    }
    for (size_t i = 0; i < self->output_count; i++) {
        size_t needed = dia_stream_capacity(self, i, frames);
        if (results[i].capacity < needed || (needed && !results[i].data) ||
            (uintptr_t)results[i].data % dia_dtype_size(self->outputs[i].info.row.dtype))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "output \"%s\" needs an aligned buffer of %zu rows",
                            self->outputs[i].info.name, needed);
    }
    return self->is_broken ? dia_fail(error, DIA_ERROR_ARGUMENT, "the stream has failed, and must be reset") : DIA_OK;
}

dia_status dia_stream_process(dia_stream *stream, const float *samples, size_t frames, dia_stream_buffer *results,
                              dia_error *error) {
    DIA_TRY(take_buffers(stream, results, frames, error));
    if (!frames)
        return DIA_OK;
    dia_tensor sound = dia_dense_sound((int64_t)frames, stream->history.shape[DIA_CHANNEL], (float *)samples);
    DIA_TRY(dia_check_sound(&sound, stream->resampling.taken, error));
    dia_status status = dia_resample(&stream->resampling, &sound, error);
    stream->is_broken = status != DIA_OK;
    return status;
}

dia_status dia_stream_flush(dia_stream *stream, dia_stream_buffer *results, dia_error *error) {
    DIA_TRY(take_buffers(stream, results, 0, error));
    stream->is_broken = true;
    int64_t frames = stream->resampling.taken, heard = dia_scale_count(frames, stream->model_rate, stream->sample_rate);
    EACH_OUTPUT(output, stream) {
        output->wanted = dia_scale_count(heard, output->rates.up, output->rates.down);
        output->limit = dia_result_length(&output->rates, frames);
    }
    DIA_TRY(dia_resampling_finish(&stream->resampling, error));
    EACH_OUTPUT(output, stream)
    while (output->made < output->wanted)
        DIA_TRY(run_frame(stream, error));
    EACH_OUTPUT(output, stream)
    DIA_TRY(dia_resampling_finish(&output->resampling, error));
    return dia_stream_reset(stream, error);
}
