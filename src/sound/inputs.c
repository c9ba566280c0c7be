#include "runtime/inputs.h"
#include "runtime/planner.h"
#include "ops/conv.h"
#include "ops/ops.h"
#include "ops/pooling.h"
#include "passes/passes.h"
#include "sound/session.h"

/* Gives the inputs that have sounds their shapes, without data. */
static void shape_inputs(dia_sound_session *self, int64_t length) {
    for (size_t i = 0; i < self->input_count; i++) {
        const dia_sound_input *input = &self->inputs[i];
        if (input->sound.rank)
            self->bound[i] = dia_waveform_of_length(
                &input->port, dia_follows_lead(self, input) ? length : input->sound.shape[DIA_FRAME], NULL);
    }
}

static dia_status bind_sounds(dia_sound_session *self, dia_error *error) {
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].sound.rank)
            DIA_TRY(
                dia_session_set_input(self->session, dia_model_input(self->model, i)->name, &self->bound[i], error));
    return DIA_OK;
}

dia_status dia_plan_length(dia_sound_session *self, int64_t length, dia_error *error) {
    shape_inputs(self, length);
    DIA_TRY(bind_sounds(self, error));
    return dia_session_plan(self->session, error);
}

bool dia_declares_length(dia_sound_session *self, int64_t length) {
    shape_inputs(self, length);
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].sound.rank && dia_check_input(self->model, (int)i, &self->bound[i], false, NULL) != DIA_OK)
            return false;
    return true;
}

/* Whether a node may add samples other than evenly at both ends, or make a stride round up. */
static bool pads_unevenly(const dia_node *node) {
    bool is_conv = node->op == &dia_op_conv || node->op == &dia_op_conv_transpose;
    if (!is_conv && node->op != &dia_op_average_pool && node->op != &dia_op_max_pool)
        return node->op == &dia_op_pad || node->op == &dia_op_slice;
    if (!is_conv && dia_int_attribute(node, "ceil_mode", 0))
        return true;
    dia_window window = is_conv ? dia_conv_shape_of(node).window : dia_pooling_window_of(node);
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        int64_t overlap = (window.kernel[axis] - 1) * window.dilation[axis] + 1 - window.stride[axis];
        if (window.pad_begin[axis] != window.pad_end[axis] || 2 * window.pad_begin[axis] > overlap)
            return true;
    }
    return false;
}

dia_status dia_probe_length(dia_sound_session *self, int64_t length, size_t output, dia_probe *found) {
    dia_model *model = self->model;
    shape_inputs(self, length);
    DIA_TRY(dia_check_bound(model, self->bound, false, NULL));
    for (size_t i = 0; i < self->input_count; i++)
        DIA_TRY(dia_tensor_check(&self->bound[i], NULL));
    dia_graph *graph = dia_graph_new(model->options.allocator, NULL);
    if (!graph)
        return DIA_ERROR_MEMORY;
    dia_planner *planner;
    dia_status status = dia_model_planner(model, &planner, NULL);
    if (status == DIA_OK)
        status = dia_specialise_whole(planner, self->bound, graph);
    if (status == DIA_OK) {
        const dia_tensor *made = &graph->outputs[output]->tensor;
        *found = (dia_probe){dia_tensor_dense(made->dtype, made->rank, made->shape, NULL), true};
        for (int n = 0; n < graph->node_count; n++)
            found->rounds_down &= !pads_unevenly(graph->nodes[n]);
    }
    dia_graph_free(graph);
    dia_planner_free(planner);
    return status;
}

dia_status dia_run_window(dia_sound_session *self, int64_t start, int64_t length, int64_t channel, dia_error *error) {
    shape_inputs(self, length);
    for (size_t i = 0; i < self->input_count; i++) {
        dia_sound_input *input = &self->inputs[i];
        if (!input->sound.rank)
            continue;
        DIA_TRY(dia_grow(self->options.allocator, &input->buffer, dia_tensor_bytes(&self->bound[i]), error));
        self->bound[i].data = input->buffer.data;
        bool follows = dia_follows_lead(self, input);
        dia_fill_waveform(&self->bound[i], input->port.time, &input->sound, follows ? start : 0,
                          follows ? channel : DIA_ALL_CHANNELS);
    }
    DIA_TRY(bind_sounds(self, error));
    DIA_TRY(dia_session_run(self->session, error));
    self->runs_done++;
    return DIA_OK;
}
