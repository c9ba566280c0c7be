#include "runtime/inputs.h"
#include "graph/traits.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "runtime/planner.h"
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
    if (!node->op->window)
        return dia_has_trait(node, DIA_PADS);
    if (!dia_is_product(node) && dia_int_attribute(node, "ceil_mode", 0))
        return true;
    dia_window window = node->op->window(node);
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        int64_t overlap = (window.kernel[axis] - 1) * window.dilation[axis] + 1 - window.stride[axis];
        if (window.pad_begin[axis] != window.pad_end[axis] || 2 * window.pad_begin[axis] > overlap)
            return true;
    }
    return false;
}

static dia_status specialise(const dia_sound_session *self, const dia_planner *planner, dia_graph *graph) {
    const dia_model *model = self->model;
    dia_tensor *inputs = DIA_NEW(&graph->arena, dia_tensor, self->input_count);
    if (!inputs)
        return DIA_ERROR_MEMORY;
    for (size_t i = 0; i < self->input_count; i++) {
        inputs[i] = self->bound[i];
        inputs[i].data = model->input_decides[i] ? inputs[i].data : NULL;
    }
    dia_body whole = dia_graph_body(model->file.graph);
    dia_specialise_part(graph, model->file.graph, &(dia_part){&whole, inputs, planner->store, planner->variables});
    return dia_graph_status(graph, NULL);
}

/* Whether the graph alone, without the interpreter's decisions or its random key, gives the shapes. */
static bool can_specialise(const dia_model *model) {
    const dia_value *key = model->file.graph->key;
    return dia_model_is_static(model) && (!key || model->schedule.slots[key->id] < 0);
}

dia_status dia_probe_length(dia_sound_session *self, int64_t length, size_t output, dia_probe *found) {
    dia_model *model = self->model;
    if (!can_specialise(model)) {
        DIA_TRY(dia_plan_length(self, length, NULL));
        *found = (dia_probe){*dia_session_output(self->session, output)};
        return DIA_OK;
    }
    shape_inputs(self, length);
    DIA_TRY(dia_check_bound(model, self->bound, false, NULL));
    for (size_t i = 0; i < self->input_count; i++)
        DIA_TRY(dia_tensor_check(&self->bound[i], NULL));
    dia_planner *planner;
    DIA_TRY(dia_model_planner(model, &planner, NULL));
    dia_graph *graph = dia_graph_new(model->options.allocator, NULL);
    dia_status status = graph ? specialise(self, planner, graph) : DIA_ERROR_MEMORY;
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

dia_status dia_run_window(dia_sound_session *self, int64_t start, int64_t length, int64_t channel,
                          const dia_tensor *stand_in, dia_error *error) {
    shape_inputs(self, length);
    for (size_t i = 0; i < self->input_count; i++) {
        dia_sound_input *input = &self->inputs[i];
        if (!input->sound.rank)
            continue;
        DIA_TRY(dia_grow(self->options.allocator, &input->buffer, dia_tensor_bytes(&self->bound[i]), error));
        self->bound[i].data = input->buffer.data;
        bool follows = dia_follows_lead(self, input);
        dia_fill_waveform(&self->bound[i], input->port.time, follows && stand_in ? stand_in : &input->sound,
                          follows ? start : 0, follows ? channel : DIA_ALL_CHANNELS);
    }
    DIA_TRY(bind_sounds(self, error));
    DIA_TRY(dia_session_run(self->session, error));
    self->runs_done++;
    return DIA_OK;
}
