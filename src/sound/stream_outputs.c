#include "sound/stream.h"

#include "tensor/element.h"

#include <inttypes.h>
#include <string.h>

dia_status dia_list_stream_outputs(dia_stream *self, const dia_stream_config *config, dia_error *error) {
    static const dia_stream_request USUAL = {NULL, DIA_SOUND_EITHER};
    const dia_model *model = self->model;
    const dia_stream_request *requests = config->request_count ? config->requests : &USUAL;
    size_t count = config->request_count ? config->request_count : 1;
    if (!model->graph->output_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the model has no output");
    if (!(self->outputs = DIA_NEW(&self->arena, dia_stream_output, count)))
        return dia_fail_memory(error);
    self->output_count = count;
    EACH_OUTPUT(output, self) {
        const dia_stream_request *request = &requests[output - self->outputs];
        *output = (dia_stream_output){.index = -1, .form = request->form};
        DIA_TRY(dia_check_form(request->form, error));
        if (request->name)
            DIA_TRY(dia_find_tensor(model->outputs, model->graph->output_count, "output", request->name, &output->index,
                                    error));
    }
    return DIA_OK;
}

static int first_result(const dia_stream *self) {
    for (int i = 0; i < self->model->graph->output_count; i++)
        if (!dia_feeds_state(self, i))
            return i;
    return 0;
}

/* Whether `span` samples stand for all of a frame, and not only for its new ones. */
static bool is_whole_frame(const dia_sound_framing *framing, int64_t span) {
    return span % framing->frame == 0 || span % framing->hop != 0;
}

/* The samples by which an output of that span advances with each frame, or 0 if that is no whole number. */
static int64_t hop_of(const dia_sound_framing *framing, int64_t span) {
    if (!is_whole_frame(framing, span))
        return span;
    return span <= DIA_LONGEST_FRAME && span * framing->hop % framing->frame == 0 ? span * framing->hop / framing->frame
                                                                                  : 0;
}

static dia_status find_sound_axis(const dia_stream *self, dia_stream_output *output, dia_error *error) {
    const dia_sound_framing *framing = &self->framing;
    const dia_tensor *like = &output->like;
    int axis = framing->bins ? dia_bin_axis(like, framing->bins) : dia_time_axis(like->rank, like->shape);
    int64_t span = !framing->bins && dia_is_waveform(like, axis) ? like->shape[axis] : 0;
    int64_t hop = framing->bins && axis >= 0 ? framing->hop : span <= DIA_LONGEST_FRAME ? hop_of(framing, span) : 0;
    /* A few values for each frame are no sound, whatever is asked. */
    bool is_sound = output->form == DIA_SOUND_SAMPLES
                        ? DIA_MOST_DECIMATION * hop >= framing->hop
                        : output->form == DIA_SOUND_EITHER && hop && hop % framing->hop == 0;
    output->axis = is_sound ? axis : -1;
    output->rates = (dia_rates){self->sample_rate, self->model_rate, is_sound ? hop : 1, framing->hop};
    if (is_sound && dia_feeds_state(self, output->index) && !dia_feeds_state(self, first_result(self)))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "it is a state: name the output that is the sound, such as \"%s\"",
                        self->model->outputs[first_result(self)].name);
    if (is_sound || output->form != DIA_SOUND_SAMPLES)
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_SHAPE,
                    "its shape is %s, which is not %s: ask for its values with `DIA_SOUND_VALUES`",
                    dia_shape_of(like).text, framing->bins ? "that of the spectrum" : "that of a frame or a hop");
}

/* Where the next rows go, if so many still fit. */
static dia_status make_room(const dia_stream_output *output, int64_t rows, char **place, dia_error *error) {
    const dia_stream_buffer *buffer = output->buffer;
    if ((uint64_t)rows > buffer->capacity - buffer->count)
        return dia_fail(error, DIA_ERROR_LIMIT, "the resampler has held back more than it did at first");
    *place = (char *)buffer->data + buffer->count * dia_tensor_bytes(&output->info.row);
    return DIA_OK;
}

static void count_rows(dia_stream_output *output, int64_t rows) {
    output->buffer->count += (size_t)rows;
    output->given += rows;
}

static dia_status give_samples(void *user, const dia_tensor *piece, dia_error *error) {
    dia_stream_output *output = user;
    int64_t rows = dia_min(piece->shape[DIA_FRAME], output->limit - output->given);
    char *place;
    if (rows <= 0)
        return DIA_OK;
    DIA_TRY(make_room(output, rows, &place, error));
    dia_tensor to = dia_dense_sound(rows, piece->shape[DIA_CHANNEL], (float *)place);
    count_rows(output, dia_append_frames(&to, piece));
    return DIA_OK;
}

static int64_t width_of(const dia_stream *self, const dia_stream_output *output) {
    return self->framing.bins ? 1 : dia_as_sound(&output->like, output->axis).shape[DIA_CHANNEL];
}

static dia_status open_sound(dia_stream *self, dia_stream_output *output, dia_error *error) {
    const dia_sound_framing *framing = &self->framing;
    dia_rates *rates = &output->rates;
    int64_t span = framing->bins ? framing->frame : output->like.shape[output->axis];
    int64_t channels = self->lanes * width_of(self, output);
    DIA_TRY(dia_find_result_rate(rates, &self->options, error));
    DIA_TRY(dia_overlap_init(&output->overlap, framing, span, rates->up, is_whole_frame(framing, span), channels,
                             output->like.dtype == DIA_I16 ? 0x1p-15 : 1, &self->arena, error));
    output->resampling =
        (dia_resampling){*self->options.resampler, rates->made, rates->result, (int)channels, give_samples, output};
    output->info.row = dia_tensor_dense(DIA_F32, 1, &channels, NULL);
    output->info.sample_rate = rates->result;
    return DIA_OK;
}

static dia_status open_values(const dia_stream *self, dia_stream_output *output, dia_error *error) {
    const dia_tensor *like = &output->like;
    int64_t shape[DIA_MAX_RANK + 1] = {self->lanes};
    int rank = self->lanes > 1;
    for (int axis = like->rank && like->shape[0] == 1; axis < like->rank; axis++)
        shape[rank++] = like->shape[axis];
    if (rank >= DIA_MAX_RANK)
        return dia_fail(error, DIA_ERROR_LIMIT, "its rows would have more than %d axes", DIA_MAX_RANK);
    output->info.row = dia_tensor_dense(like->dtype, rank, shape, NULL);
    output->resampling = (dia_resampling){.from_rate = 1, .to_rate = 1};
    return DIA_OK;
}

static dia_status blame(const dia_stream_output *output, dia_status status, dia_error *error) {
    if (status != DIA_OK)
        dia_error_prefix(error, "output \"%s\"", output->info.name);
    return status;
}

/* Whether all inputs of sound take one channel, and whether any does. */
static void count_mono_inputs(const dia_stream *self, bool *are_all, bool *is_any) {
    for (const dia_stream_port *port = self->ports; port < self->ports + self->port_count; port++)
        if (port->use == DIA_PORT_SOUND) {
            bool is_mono = self->framing.bins || dia_tensor_count(&port->tensor) == self->framing.frame;
            *are_all &= is_mono;
            *is_any |= is_mono;
        }
}

dia_status dia_open_stream_outputs(dia_stream *self, dia_error *error) {
    bool gives_sound = false, are_all_mono = true, is_any_mono = false;
    EACH_OUTPUT(output, self) {
        output->index = output->index < 0 ? first_result(self) : output->index;
        output->info.name = self->model->outputs[output->index].name;
        output->like = *dia_session_output(self->session, (size_t)output->index);
        if (output->like.rank == DIA_FREE)
            return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" is absent, or is not one tensor", output->info.name);
        DIA_TRY(blame(output, find_sound_axis(self, output, error), error));
        gives_sound |= output->axis >= 0;
    }
    count_mono_inputs(self, &are_all_mono, &is_any_mono);
    self->lanes = gives_sound && are_all_mono ? self->channels : 1;
    EACH_OUTPUT(output, self) {
        output->info.is_mixed = is_any_mono && self->lanes < self->channels;
        DIA_TRY(blame(output, (output->axis < 0 ? open_values(self, output, error) : open_sound(self, output, error)),
                      error));
    }
    return DIA_OK;
}

static dia_status take_sound(dia_stream *self, dia_stream_output *output, const dia_tensor *found, int64_t lane,
                             dia_error *error) {
    dia_tensor frame = dia_as_sound(found, output->axis);
    for (int64_t c = 0, width = width_of(self, output); c < width; c++) {
        dia_tensor part = self->framing.bins ? frame : dia_channels_of(&frame, c, 1);
        dia_overlap_put(&output->overlap, &self->framing, &part, lane * width + c);
    }
    if (lane + 1 < self->lanes)
        return DIA_OK;
    dia_tensor finished = dia_overlap_finished(&output->overlap);
    finished.shape[DIA_FRAME] = dia_min(finished.shape[DIA_FRAME], output->wanted - output->made);
    if (finished.shape[DIA_FRAME] > 0) {
        DIA_TRY(dia_check_sound(&finished, output->made, error));
        DIA_TRY(dia_resample(&output->resampling, &finished, error));
        output->made += finished.shape[DIA_FRAME];
    }
    dia_overlap_advance(&output->overlap);
    return DIA_OK;
}

static dia_status take_values(dia_stream *self, dia_stream_output *output, const dia_tensor *found, int64_t lane,
                              dia_error *error) {
    char *place;
    size_t bytes = dia_tensor_bytes(found);
    DIA_TRY(make_room(output, 1, &place, error));
    if (bytes)
        memcpy(place + (size_t)lane * bytes, found->data, bytes);
    if (lane + 1 == self->lanes) {
        count_rows(output, 1);
        output->made++;
    }
    return DIA_OK;
}

dia_status dia_take_stream_output(dia_stream *self, dia_stream_output *output, int64_t lane, dia_error *error) {
    const dia_tensor *found = dia_session_output(self->session, (size_t)output->index);
    if (found->dtype != output->like.dtype || !dia_same_shape(found, &output->like))
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" changes its shape from frame to frame",
                        output->info.name);
    if (output->made >= output->wanted)
        return DIA_OK;
    return blame(output, (output->axis < 0 ? take_values : take_sound)(self, output, found, lane, error), error);
}
