/* A session whose model runs frame by frame pours its sounds through a stream. */
#include "sound/session.h"
#include "sound/stream.h"

static dia_status open_stream(dia_sound_session *self, dia_error *error) {
    dia_stream_input *inputs = DIA_NEW(&self->scratch, dia_stream_input, self->input_count);
    dia_stream_request *requests = DIA_NEW(&self->scratch, dia_stream_request, self->request_count);
    if (!inputs || !requests)
        return dia_fail_memory(error);
    dia_stream_config config = {sizeof config,      self->lead->source.sample_rate, 1, inputs, 0, requests,
                                self->request_count};
    for (size_t i = 0; i < self->input_count; i++) {
        const dia_tensor *sound = &self->inputs[i].source.sound, *tensor = &self->tiler.inputs[i].tensor;
        if (sound->rank || tensor->dtype)
            inputs[config.input_count++] = (dia_stream_input){self->model->inputs[i].name, sound->rank ? NULL : tensor};
        if (sound->rank)
            config.channels = (int)dia_clamp(sound->shape[DIA_CHANNEL], config.channels, INT32_MAX);
    }
    for (size_t i = 0; i < self->request_count; i++)
        requests[i] = (dia_stream_request){self->requests[i].name, self->requests[i].form};
    return (self->stream = dia_stream_new(self->model, &config, &self->options, error)) ? DIA_OK : error->code;
}

dia_status dia_plan_stream(dia_sound_session *self, dia_error *error) {
    int64_t lanes;
    DIA_TRY(open_stream(self, error));
    DIA_TRY(dia_count_lanes(self, &lanes, error));
    EACH_REQUEST (request, self) {
        const dia_stream_output *output = &self->stream->outputs[request - self->requests];
        const dia_tensor *row = &output->info.row;
        int64_t shape[DIA_MAX_RANK] = {dia_result_length(&output->rates, self->lead->source.sound.shape[DIA_FRAME])};
        for (int axis = 0; axis < row->rank; axis++)
            shape[axis + 1] = row->shape[axis];
        request->result =
            (dia_sound_result){dia_tensor_dense(row->dtype, row->rank + 1, shape, NULL), output->info.sample_rate};
        DIA_TRY(dia_tensor_check(&request->result.tensor, error));
        if (output->info.is_mixed)
            DIA_TRY(dia_survey_channels(self, true, true, &request->result.is_mixed, error));
    }
    return DIA_OK;
}

static dia_status give_results(dia_sound_session *self, const dia_stream_buffer *buffers, dia_error *error) {
    for (size_t i = 0; i < self->request_count; i++) {
        dia_tensor rows = self->requests[i].result.tensor;
        rows.data = buffers[i].data;
        rows.shape[0] = (int64_t)buffers[i].count;
        DIA_TRY(dia_give_rows(&self->requests[i], &rows, error));
    }
    return DIA_OK;
}

/* Puts the sounds side by side. One that is shorter than the lead's ends in silence. */
static dia_status gather(dia_sound_session *self, int64_t start, const dia_tensor *block, float *spare,
                         dia_error *error) {
    int64_t count = block->shape[DIA_FRAME], channels = self->stream->channels, column = 0;
    dia_tensor own = dia_dense_sound(count, channels, spare);
    EACH_SOUND(input, self) {
        DIA_TRY(dia_hold_window(&input->source, start, count, error));
        dia_fill_waveform(&own, DIA_FRAME, &input->source.held, start - input->source.held_start, DIA_ALL_CHANNELS);
        dia_tensor place = dia_channels_of(block, column, channels);
        dia_convert(&place, &own);
        column += channels;
    }
    return DIA_OK;
}

dia_status dia_run_stream(dia_sound_session *self, dia_error *error) {
    dia_stream *stream = self->stream;
    /* Few frames at a time keep the buffers small, and the progress lively. */
    int64_t step =
        dia_min(dia_scale_count(16 * stream->framing.hop, stream->sample_rate, stream->model_rate), DIA_SOURCE_BLOCK);
    int64_t length = self->lead->source.sound.shape[DIA_FRAME], columns = stream->history.shape[DIA_CHANNEL];
    float *samples = DIA_NEW(&self->scratch, float, 2 * step * columns);
    dia_stream_buffer *buffers = DIA_NEW(&self->scratch, dia_stream_buffer, self->request_count);
    if (!samples || !buffers)
        return dia_fail_memory(error);
    for (size_t i = 0; i < self->request_count; i++) {
        buffers[i].capacity = dia_stream_capacity(stream, i, (size_t)step);
        buffers[i].data =
            dia_arena_alloc(&self->scratch, buffers[i].capacity, dia_tensor_bytes(&stream->outputs[i].info.row));
        if (!buffers[i].data)
            return dia_fail_memory(error);
    }
    for (int64_t start = 0; start < length; start += step) {
        dia_tensor block = dia_dense_sound(dia_min(step, length - start), columns, samples);
        DIA_TRY(gather(self, start, &block, samples + step * columns, error));
        DIA_TRY(dia_stream_process(stream, samples, (size_t)block.shape[DIA_FRAME], buffers, error));
        DIA_TRY(give_results(self, buffers, error));
        if (!dia_pass_progress(self, (size_t)(start + block.shape[DIA_FRAME]), (size_t)length))
            return dia_fail(error, DIA_ERROR_CANCELLED, "the run was cancelled");
    }
    DIA_TRY(dia_stream_flush(stream, buffers, error));
    return give_results(self, buffers, error);
}
