#include "sound/stream.h"

#include "ops/ops.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <string.h>

static dia_status give_memory(dia_stream *self, dia_stream_port *port, const dia_tensor *like, dia_error *error) {
    port->tensor = dia_tensor_dense(like->dtype, like->rank, like->shape, NULL);
    DIA_TRY(dia_tensor_check(&port->tensor, error));
    size_t bytes = dia_tensor_bytes(&port->tensor);
    if (!(port->tensor.data = dia_arena_buffer(&self->arena, bytes)))
        return dia_fail_memory(error);
    memset(port->tensor.data, 0, bytes);
    return dia_session_set_input(self->session, dia_port_name(self, port), &port->tensor, error);
}

static dia_status set_constant(dia_stream *self, dia_stream_port *port, const dia_tensor *tensor, dia_error *error) {
    DIA_TRY(dia_check_argument(tensor, dia_port_name(self, port), error));
    DIA_TRY(give_memory(self, port, tensor, error));
    dia_convert(&port->tensor, tensor);
    port->use = DIA_PORT_CONSTANT;
    return DIA_OK;
}

static bool asks_for_rate(const dia_tensor_info *info) {
    static const char *const NAMES[] = {"sr", "sample_rate", "sampling_rate", "samplerate"};
    bool is_named = false;
    for (int i = 0; i < DIA_COUNT_OF(NAMES); i++)
        is_named |= strcmp(info->name, NAMES[i]) == 0;
    return is_named && !info->is_sequence && (info->rank <= 0 || (info->rank == 1 && info->shape[0] <= 1));
}

/* The highest rate with which the graph compares an input, or 0. */
static int highest_known_rate(const dia_graph *graph, const dia_value *input) {
    int highest = 0;
    for (int n = 0; n < graph->node_count; n++) {
        const dia_node *node = graph->nodes[n];
        for (int i = 0; node->op == &dia_op_equal && i < 2; i++) {
            const dia_value *other = node->inputs[!i];
            if (node->inputs[i] == input && other->variable < 0 && other->tensor.data &&
                dia_tensor_count(&other->tensor) == 1)
                highest = (int)dia_clamp(dia_get_int(&other->tensor, 0), highest, INT32_MAX);
        }
    }
    return highest;
}

/* A model that branches on its rate would take a higher one than it knows for its lowest. */
static dia_status set_rate(dia_stream *self, dia_stream_port *port, const dia_tensor_info *info, dia_error *error) {
    const dia_graph *graph = self->model->graph;
    int highest = highest_known_rate(graph, graph->inputs[port - self->ports]);
    if (highest && highest < self->model_rate && self->options.model_rate == DIA_FREE &&
        !dia_sound_recorded_rate(self->model))
        self->model_rate = highest;
    DIA_TRY(give_memory(self, port, &(dia_tensor){NULL, info->dtype, info->rank == 1, {1}}, error));
    dia_set_int(&port->tensor, 0, self->model_rate);
    port->use = DIA_PORT_CONSTANT;
    return DIA_OK;
}

/* An axis that declares the frame's length holds it, even beside a free one. */
static dia_status find_frame_port(const dia_stream *self, const dia_tensor_info *info, int64_t frame,
                                  dia_waveform_port *port, dia_error *error) {
    dia_tensor_info held = *info;
    bool is_declared = false;
    for (int axis = 0; axis < info->rank; axis++)
        is_declared |= frame == DIA_FREE ? info->shape[axis] > DIA_MOST_CHANNELS : info->shape[axis] == frame;
    for (int axis = 0; is_declared && axis < info->rank; axis++)
        held.shape[axis] = info->shape[axis] == DIA_FREE ? 1 : info->shape[axis];
    return dia_find_waveform_port(&held, self->channels, port, error);
}

static dia_status find_framing(dia_stream *self, const dia_tensor_info *info, dia_error *error) {
    int64_t frame = self->options.frame;
    if (frame == DIA_FREE) {
        dia_waveform_port found;
        DIA_TRY(find_frame_port(self, info, frame, &found, error));
        frame = found.like.shape[found.time];
        if (found.channels == 2 && frame > 1 && frame % 2)
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "input \"%s\" looks like a spectrum: give `stft` with frames of %" PRId64
                            ", or for stereo samples `frame`",
                            info->name, 2 * (frame - 1));
    }
    if (frame < 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "input \"%s\" takes any length: give that of a frame (`frame`)",
                        info->name);
    return dia_framing_init(&self->framing, &self->options, frame, &self->arena, error);
}

static dia_status open_sound(dia_stream *self, dia_stream_port *port, const dia_tensor_info *info, dia_error *error) {
    dia_waveform_port found;
    if (!self->framing.frame)
        DIA_TRY(find_framing(self, info, error));
    const dia_sound_framing *framing = &self->framing;
    DIA_TRY(framing->bins ? dia_find_spectrum_port(info, framing->frame, &found, &port->axis, error)
                          : find_frame_port(self, info, framing->frame, &found, error));
    port->axis = framing->bins ? port->axis : found.time;
    dia_tensor like =
        found.time < 0 ? found.like : dia_waveform_of_length(&found, framing->bins ? 1 : framing->frame, NULL);
    return give_memory(self, port, &like, error);
}

static dia_status take_listed(dia_stream *self, const dia_stream_config *config, int64_t *columns, dia_error *error) {
    for (size_t i = 0; i < config->input_count; i++) {
        const dia_stream_input *given = &config->inputs[i];
        int index;
        DIA_TRY(dia_find_tensor(self->model->inputs, self->port_count, "input", given->name, &index, error));
        dia_stream_port *port = &self->ports[index];
        if (port->use)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "input \"%s\" is %s", given->name,
                            port->use == DIA_PORT_STATE ? "a state, and is given a value too" : "given twice");
        if (given->tensor) {
            DIA_TRY(set_constant(self, port, given->tensor, error));
        } else {
            *port = (dia_stream_port){DIA_PORT_SOUND, .column = *columns};
            *columns += self->channels;
        }
    }
    return DIA_OK;
}

dia_status dia_open_stream_inputs(dia_stream *self, const dia_stream_config *config, dia_error *error) {
    int64_t columns = 0;
    DIA_TRY(take_listed(self, config, &columns, error));
    for (int i = 0; i < self->port_count; i++) {
        const dia_tensor_info *info = &self->model->inputs[i];
        dia_stream_port *port = &self->ports[i];
        if (!port->use && asks_for_rate(info))
            DIA_TRY(set_rate(self, port, info, error));
        if (!port->use && !columns) {
            port->use = DIA_PORT_SOUND;
            columns = self->channels;
        }
        if (port->use == DIA_PORT_SOUND)
            DIA_TRY(open_sound(self, port, info, error));
    }
    if (!columns)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the model has no input left for the sound");
    self->history = dia_new_planes(&self->arena, self->framing.frame, columns);
    return self->history.data ? DIA_OK : dia_fail_memory(error);
}
