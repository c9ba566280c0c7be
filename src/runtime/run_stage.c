/* One stage of a run: its plan, its memory, and its steps. */

#include "runtime/interpreter.h"

#include <string.h>

dia_status dia_check_destination(const dia_destination *destination, const dia_tensor *output, dia_error *error) {
    if (destination->capacity < dia_tensor_bytes(output))
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" of shape %s needs %zu bytes, but its buffer has %zu",
                        destination->name, dia_shape_of(output).text, dia_tensor_bytes(output), destination->capacity);
    if ((uintptr_t)destination->data % dia_dtype_size(output->dtype))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the buffer of output \"%s\" is not aligned for %s",
                        destination->name, dia_dtype_name(output->dtype));
    return DIA_OK;
}

/* Steps that are not yet planned count as one for each node. */
static bool report_step(void *user, size_t done, size_t total) {
    const dia_interpreter *self = user;
    return self->on_progress(self->progress_user, self->steps_done + done, self->steps_done + total + self->nodes_left);
}

dia_status dia_report_turn(const dia_interpreter *self, dia_error *error) {
    if (self->on_progress && !report_step((void *)self, 0, 0))
        return dia_fail(error, DIA_ERROR_CANCELLED, "cancelled after step %zu", self->steps_done);
    return DIA_OK;
}

typedef enum readiness { CANNOT_PLAN, CAN_PLAN, CAN_RUN } readiness;

static dia_status gather_inputs(dia_interpreter *self, const dia_graph_stage *stage, const bool *needed,
                                readiness *ready, dia_error *error) {
    *ready = CAN_RUN;
    for (int i = 0; i < stage->body.input_count; i++) {
        const dia_value *input = stage->body.inputs[i];
        const dia_datum *datum = dia_slot_of(self, input)->value;
        self->ports[i] = (dia_tensor){0};
        self->addresses[i] = NULL;
        if (needed && !needed[input->id])
            continue;
        if (datum) {
            DIA_TRY(dia_check_kind(input, datum, DIA_DATUM_TENSOR, error));
            self->ports[i] = datum->tensor;
            self->addresses[i] = datum->tensor.data;
        }
        if (!datum || !dia_has_data(&datum->tensor))
            *ready = datum && !stage->decides[i] && *ready != CANNOT_PLAN ? CAN_PLAN : CANNOT_PLAN;
    }
    return DIA_OK;
}

static dia_status choose_plan(dia_interpreter *self, const dia_graph_stage *stage, const bool *needed,
                              dia_error *error) {
    const dia_body *body = &stage->body;
    dia_stage_state *state = &self->stages[stage->number];
    for (int i = 0; needed && i < body->output_count; i++)
        self->wanted[i] = needed[body->outputs[i]->id];
    dia_plan_key key = {self->ports, stage->decides, body->input_count, self->wanted,
                        needed ? (size_t)body->output_count : 0};
    if (!dia_plan_suits(state->plan, &key)) {
        dia_plan_free(state->plan);
        state->is_reached = state->is_timed = false;
        DIA_TRY(dia_plan_stage(self->planner, stage, &key, needed, &state->plan, error));
    }
    state->is_reached = true;
    return DIA_OK;
}

typedef dia_status output_task(dia_interpreter *self, dia_slot *slot, const dia_tensor *planned, void **address,
                               dia_error *error);

static dia_status each_output(dia_interpreter *self, const dia_graph_stage *stage, const bool *needed,
                              output_task *task, dia_error *error) {
    const dia_body *body = &stage->body;
    const dia_plan *plan = self->stages[stage->number].plan;
    for (int i = 0, port = 0; i < body->output_count; i++)
        if (!needed || needed[body->outputs[i]->id]) {
            DIA_TRY(task(self, dia_slot_of(self, body->outputs[i]), &plan->graph->outputs[port]->tensor,
                         &self->addresses[body->input_count + port], error));
            port++;
        }
    return DIA_OK;
}

static dia_status declare_output(dia_interpreter *self, dia_slot *slot, const dia_tensor *planned, void **address,
                                 dia_error *error) {
    *address = NULL;
    if (!dia_slot_renew(&self->heap, slot, error))
        return DIA_ERROR_MEMORY;
    dia_datum_declare(&self->heap, slot->value, planned);
    return DIA_OK;
}

/* What follows from shapes alone is known without a run, and may decide the shapes of later stages. */
static dia_status take_constant(dia_interpreter *self, dia_slot *slot, const dia_tensor *planned, void **address,
                                dia_error *error) {
    *address = NULL;
    return planned->data ? dia_datum_copy(&self->heap, slot->value, planned, error) : DIA_OK;
}

static dia_status place_output(dia_interpreter *self, dia_slot *slot, const dia_tensor *planned, void **address,
                               dia_error *error) {
    const dia_destination *destination = self->mode == DIA_PLANS ? NULL : self->destinations[slot - self->slots];
    DIA_TRY(destination ? dia_check_destination(destination, planned, error)
                        : dia_datum_allocate(&self->heap, slot->value, error));
    if (destination)
        slot->value->tensor.data = destination->data;
    *address = slot->value->tensor.data;
    return DIA_OK;
}

/* The turns of a loop add up, as long as their plans have as many steps. */
static dia_status keep_timings(const dia_interpreter *self, dia_stage_state *state, dia_error *error) {
    const dia_step_info *latest = self->timings.data;
    size_t bytes = (size_t)state->plan->program->step_count * sizeof *latest;
    bool adds = state->timed_steps == state->plan->program->step_count;
    DIA_TRY(dia_grow(self->heap.allocator, &state->timings, bytes, error));
    dia_step_info *kept = state->timings.data;
    for (int i = 0; i < state->plan->program->step_count; i++) {
        double seconds = latest[i].seconds + (adds ? kept[i].seconds : 0);
        kept[i] = state->plan->program->steps[i];
        kept[i].seconds = seconds;
    }
    state->timed_steps = state->plan->program->step_count;
    state->is_timed = true;
    return DIA_OK;
}

static dia_status run(dia_interpreter *self, const dia_graph_stage *stage, dia_error *error) {
    dia_stage_state *state = &self->stages[stage->number];
    const dia_plan *plan = state->plan;
    bool is_timed = self->mode == DIA_PROFILES;
    DIA_TRY(dia_grow(self->heap.allocator, &self->workspace, plan->program->workspace_bytes, error));
    if (is_timed)
        DIA_TRY(dia_grow(self->heap.allocator, &self->timings,
                         (size_t)plan->program->step_count * sizeof *plan->program->steps, error));
    dia_job job = {self->workspace.data,
                   self->addresses,
                   self->addresses + stage->body.input_count,
                   self->model->options.pool,
                   is_timed ? self->timings.data : NULL,
                   self->on_progress ? report_step : NULL,
                   self};
    DIA_TRY(dia_run_program(plan->program, &job, error));
    self->steps_done += (size_t)plan->program->step_count;
    self->key[2]++;
    return is_timed ? keep_timings(self, state, error) : DIA_OK;
}

dia_status dia_interpret_stage(dia_interpreter *self, const dia_graph_stage *stage, const bool *needed, bool is_last,
                               dia_error *error) {
    readiness ready;
    DIA_TRY(gather_inputs(self, stage, needed, &ready, error));
    if (ready == CANNOT_PLAN) {
        for (int i = 0; i < stage->body.output_count; i++)
            dia_slot_set(&self->heap, dia_slot_of(self, stage->body.outputs[i]), NULL);
        return DIA_OK;
    }
    DIA_TRY(choose_plan(self, stage, needed, error));
    const dia_plan *plan = self->stages[stage->number].plan;
    DIA_TRY(each_output(self, stage, needed, declare_output, error));
    bool runs = ready == CAN_RUN && !(self->mode == DIA_PLANS && is_last);
    size_t own_bytes = dia_add_bytes(plan->program->workspace_bytes, plan->program->device_bytes);
    dia_status fits = dia_heap_check(&self->heap, own_bytes, runs ? error : NULL);
    if (!runs)
        return is_last || fits != DIA_OK ? DIA_OK : each_output(self, stage, needed, take_constant, error);
    DIA_TRY(fits);
    DIA_TRY(each_output(self, stage, needed, place_output, error));
    return run(self, stage, error);
}
