#include "runtime/interpreter.h"

#include "ops/control.h"
#include "tensor/element.h"

dia_status dia_interpreter_init(dia_interpreter *self, dia_model *model, dia_arena *arena, dia_error *error) {
    const dia_schedule *schedule = &model->schedule;
    *self = (dia_interpreter){model, schedule, .heap = {model->options.allocator, model->options.max_plan_bytes}};
    self->slots = DIA_NEW(arena, dia_slot, schedule->slot_count);
    self->destinations = DIA_NEW(arena, const dia_destination *, schedule->slot_count);
    self->stages = DIA_NEW(arena, dia_stage_state, schedule->stage_count);
    self->ports = DIA_NEW(arena, dia_tensor, schedule->most_ports);
    self->addresses = DIA_NEW(arena, void *, schedule->most_ports);
    self->wanted = DIA_NEW(arena, bool, schedule->most_ports);
    bool has_memory = self->slots && self->destinations && self->stages && self->ports && self->addresses;
    return has_memory && self->wanted ? DIA_OK : dia_fail_memory(error);
}

static void drop_plans(dia_interpreter *self) {
    for (int i = 0; self->stages && i < self->schedule->stage_count; i++) {
        dia_plan_free(self->stages[i].plan);
        self->stages[i].plan = NULL;
    }
    dia_planner_free(self->planner);
    self->planner = NULL;
}

void dia_interpreter_clear(dia_interpreter *self) {
    if (self->slots)
        dia_slots_clear(&self->heap, self->slots, self->schedule->slot_count, false);
    drop_plans(self);
    for (int i = 0; self->stages && i < self->schedule->stage_count; i++)
        dia_free(self->stages[i].timings.data);
    dia_free(self->workspace.data);
    dia_free(self->timings.data);
}

static dia_status borrow(dia_interpreter *self, const dia_value *value, const dia_tensor *tensor, dia_error *error) {
    dia_datum *datum = dia_slot_renew(&self->heap, dia_slot_of(self, value), error);
    if (!datum)
        return DIA_ERROR_MEMORY;
    datum->kind = DIA_DATUM_TENSOR;
    datum->tensor = *tensor;
    return DIA_OK;
}

/* Planning draws what the next run will. */
static dia_status start_drawing(dia_interpreter *self, dia_error *error) {
    dia_model *model = self->model;
    const dia_value *key = model->graph->key;
    if (!key || self->schedule->slots[key->id] < 0)
        return DIA_OK;
    self->key[0] = (int64_t)model->options.seed;
    self->key[1] = atomic_fetch_add(&model->draws, self->mode != DIA_PLANS);
    self->key[2] = 0;
    dia_tensor tensor = dia_tensor_dense(DIA_I64, 1, (int64_t[]){DIA_COUNT_OF(self->key)}, self->key);
    return borrow(self, key, &tensor, error);
}

dia_status dia_interpreter_start(dia_interpreter *self, dia_run_mode mode, dia_error *error) {
    dia_slots_clear(&self->heap, self->slots, self->schedule->slot_count, true);
    for (int i = 0; i < self->schedule->stage_count; i++) {
        self->stages[i].is_reached = false;
        self->stages[i].timed_steps = -1;
    }
    self->mode = mode;
    self->heap.bytes = self->heap.peak = 0;
    self->steps_done = 0;
    DIA_TRY(dia_model_catch_up(self->model, error));
    if (!self->planner || self->planner->version != atomic_load(&self->model->version)) {
        drop_plans(self);
        DIA_TRY(dia_model_planner(self->model, &self->planner, error));
    }
    return start_drawing(self, error);
}

dia_status dia_read_value(dia_interpreter *self, const dia_value *value, dia_datum **datum, dia_error *error) {
    *datum = NULL;
    if (!value)
        return DIA_OK;
    if (!dia_slot_of(self, value)->value && !value->producer && value->dependence == DIA_ON_CONSTANTS) {
        const dia_tensor *stored = &value->tensor;
        void *data = value->variable >= 0 ? self->planner->variables[value->variable] : stored->data;
        dia_tensor tensor = dia_tensor_dense(stored->dtype, stored->rank, stored->shape, data);
        DIA_TRY(borrow(self, value, &tensor, error));
    }
    *datum = dia_slot_of(self, value)->value;
    return DIA_OK;
}

dia_status dia_check_kind(const dia_value *value, const dia_datum *datum, dia_datum_kind kind, dia_error *error) {
    static const char *const KINDS[] = {"absent", "a tensor", "a sequence"};
    if (datum->kind == kind)
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_TYPE, "\"%.200s\" is %s, expected %s", value->name, KINDS[datum->kind],
                    KINDS[kind]);
}

dia_status dia_read_integer(dia_interpreter *self, const dia_value *value, int64_t *integer, bool *is_known,
                            dia_error *error) {
    dia_datum *datum;
    DIA_TRY(dia_read_value(self, value, &datum, error));
    *is_known &= !value || (datum && dia_has_data(&datum->tensor));
    if (!datum)
        return DIA_OK;
    DIA_TRY(dia_check_kind(value, datum, DIA_DATUM_TENSOR, error));
    const dia_tensor *tensor = &datum->tensor;
    if (dia_is_float(tensor->dtype) || dia_tensor_count(tensor) != 1)
        return dia_fail(error, DIA_ERROR_TYPE, "\"%.200s\" is %s %s, expected a single integer or bool", value->name,
                        dia_dtype_name(tensor->dtype), dia_shape_of(tensor).text);
    if (tensor->data)
        *integer = dia_get_int(tensor, 0);
    return DIA_OK;
}

dia_status dia_write_integer(dia_interpreter *self, const dia_value *value, const dia_tensor *like, int64_t integer,
                             dia_error *error) {
    dia_datum *datum = dia_slot_renew(&self->heap, dia_slot_of(self, value), error);
    if (!datum)
        return DIA_ERROR_MEMORY;
    dia_datum_declare(&self->heap, datum, like);
    DIA_TRY(dia_datum_allocate(&self->heap, datum, error));
    dia_set_int(&datum->tensor, 0, integer);
    return DIA_OK;
}

static bool is_needed(const bool *needed, dia_value *const *values, int count) {
    for (int i = 0; needed && i < count; i++)
        if (values[i] && needed[values[i]->id])
            return true;
    return !needed;
}

static dia_status interpret_node(dia_interpreter *self, const dia_instruction *instruction, dia_error *error) {
    const dia_node *node = instruction->node;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            dia_slot_set(&self->heap, dia_slot_of(self, node->outputs[i]), NULL);
    dia_status status = node->op->variant == DIA_CONTROL_IF     ? dia_interpret_if(self, instruction, error)
                        : node->op->variant == DIA_CONTROL_LOOP ? dia_interpret_loop(self, instruction, error)
                                                                : dia_interpret_container(self, node, error);
    if (status != DIA_OK && !node->body_count)
        dia_node_blame(node, error);
    return status;
}

static size_t nodes_in(const dia_instruction *instruction) {
    return instruction->stage ? (size_t)instruction->stage->body.node_count : 1;
}

dia_status dia_interpret(dia_interpreter *self, const dia_routine *routine, dia_error *error) {
    bool is_main = routine == &self->schedule->main;
    const bool *needed = is_main ? self->needed : NULL;
    if (!routine->count)
        return DIA_OK;
    const dia_instruction *end = routine->instructions + routine->count;
    if (is_main) {
        self->nodes_left = 0;
        for (const dia_instruction *next = routine->instructions; next < end; next++)
            self->nodes_left += nodes_in(next);
    }
    for (const dia_instruction *next = routine->instructions; next < end; next++) {
        const dia_graph_stage *stage = next->stage;
        self->nodes_left -= is_main && stage ? nodes_in(next) : 0;
        if (stage && is_needed(needed, stage->body.outputs, stage->body.output_count))
            DIA_TRY(dia_interpret_stage(self, stage, needed, is_main && next + 1 == end, error));
        else if (!stage && is_needed(needed, next->node->outputs, next->node->output_count))
            DIA_TRY(interpret_node(self, next, error));
        self->nodes_left -= is_main && !stage;
    }
    return DIA_OK;
}
