#include "runtime/inputs.h"
#include "runtime/interpreter.h"
#include "tensor/view.h"

#include <string.h>

typedef struct sequence_input {
    dia_reserve tensors;
    size_t count;
} sequence_input;

typedef struct output {
    dia_destination destination;
    bool is_left_out;
    dia_tensor tensor; /* as the caller sees it */
    dia_slot copy;     /* for one that lies in an input, a weight, or another's buffer */
    const dia_datum *datum;
} output;

struct dia_session {
    dia_model *model;
    const dia_graph *graph;
    dia_arena arena;
    dia_tensor *inputs; /* with dtype 0 until bound; of a sequence, the type alone */
    sequence_input *sequences;
    output *outputs;
    bool *needed; /* by id; NULL until outputs are first selected */
    dia_interpreter interpreter;
    bool has_plan;
};

dia_session *dia_session_new(dia_model *model, dia_error *error) {
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "model is NULL");
        return NULL;
    }
    const dia_graph *graph = model->graph;
    dia_session *session = dia_alloc(model->options.allocator, sizeof *session);
    if (session) {
        *session = (dia_session){model, graph, dia_arena_make(model->options.allocator)};
        session->inputs = DIA_NEW(&session->arena, dia_tensor, graph->input_count);
        session->sequences = DIA_NEW(&session->arena, sequence_input, graph->input_count);
        session->outputs = DIA_NEW(&session->arena, output, graph->output_count);
        if (dia_interpreter_init(&session->interpreter, model, &session->arena, error) == DIA_OK && session->inputs &&
            session->sequences && session->outputs)
            return session;
    }
    dia_session_free(session);
    (void)dia_fail_memory(error);
    return NULL;
}

static void forget_outputs(dia_session *session, bool keeps_memory) {
    session->has_plan = false;
    for (int i = 0; session->outputs && i < session->graph->output_count; i++)
        dia_slots_clear(&session->interpreter.heap, &session->outputs[i].copy, 1, keeps_memory);
}

void dia_session_free(dia_session *session) {
    if (!session)
        return;
    forget_outputs(session, false);
    dia_interpreter_clear(&session->interpreter);
    for (int i = 0; session->sequences && i < session->graph->input_count; i++)
        dia_free(session->sequences[i].tensors.data);
    dia_arena_clear(&session->arena);
    dia_free(session);
}

static dia_status find_input(const dia_session *session, const char *name, int *index, dia_error *error) {
    return dia_find_tensor(session->model->inputs, session->graph->input_count, "input", name, index, error);
}

static dia_status find_output(const dia_session *session, const char *name, int *index, dia_error *error) {
    return dia_find_tensor(session->model->outputs, session->graph->output_count, "output", name, index, error);
}

dia_status dia_session_set_input(dia_session *session, const char *name, const dia_tensor *tensor, dia_error *error) {
    int index;
    DIA_TRY(find_input(session, name, &index, error));
    const dia_tensor_info *info = &session->model->inputs[index];
    if (!tensor && info->is_optional) {
        session->inputs[index] = (dia_tensor){0};
        return DIA_OK;
    }
    if (!tensor)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the tensor of input \"%s\" is NULL", name);
    if (info->is_sequence)
        return dia_fail(error, DIA_ERROR_TYPE, "input \"%s\" is a sequence of tensors, and not one tensor", name);
    DIA_TRY(dia_check_input(session->model, index, tensor, false, error));
    session->inputs[index] = *tensor;
    return DIA_OK;
}

void dia_session_bind(dia_session *session, size_t index, const dia_tensor *tensor) {
    session->inputs[index] = *tensor;
}

dia_status dia_session_set_sequence(dia_session *session, const char *name, const dia_tensor *tensors, size_t count,
                                    dia_error *error) {
    int index;
    DIA_TRY(find_input(session, name, &index, error));
    const dia_tensor_info *info = &session->model->inputs[index];
    if (!info->is_sequence)
        return dia_fail(error, DIA_ERROR_TYPE, "input \"%s\" is one tensor, and not a sequence", name);
    for (size_t i = 0; i < count; i++)
        DIA_TRY(dia_check_input(session->model, index, tensors ? &tensors[i] : NULL, false, error));
    sequence_input *sequence = &session->sequences[index];
    session->inputs[index] = (dia_tensor){0};
    DIA_TRY(dia_grow(session->model->options.allocator, &sequence->tensors, count * sizeof *tensors, error));
    if (count && tensors)
        memcpy(sequence->tensors.data, tensors, count * sizeof *tensors);
    sequence->count = count;
    session->inputs[index] = (dia_tensor){NULL, info->dtype, 1};
    return DIA_OK;
}

static void find_needed(dia_session *session) {
    const dia_graph *graph = session->graph;
    bool *needed = memset(session->needed, 0, (size_t)graph->value_count);
    for (int i = 0; i < graph->output_count; i++)
        needed[graph->outputs[i]->id] |= !session->outputs[i].is_left_out;
    dia_mark_needed(graph, needed);
}

void dia_mark_needed(const dia_graph *graph, bool *needed) {
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        bool is_needed = false;
        for (int i = 0; i < node->output_count; i++)
            is_needed |= node->outputs[i] && needed[node->outputs[i]->id];
        for (int i = 0; is_needed && i < node->input_count; i++)
            if (node->inputs[i])
                needed[node->inputs[i]->id] = true;
    }
}

dia_status dia_session_select_outputs(dia_session *session, const char *const *names, size_t count, dia_error *error) {
    int index;
    for (size_t i = 0; names && i < count; i++)
        DIA_TRY(find_output(session, names[i], &index, error));
    if (names && !session->needed && !(session->needed = DIA_NEW(&session->arena, bool, session->graph->value_count)))
        return dia_fail_memory(error);
    bool has_changed = false, has_all = true;
    for (int i = 0; i < session->graph->output_count; i++) {
        bool is_left_out = names != NULL;
        for (size_t k = 0; is_left_out && k < count; k++)
            is_left_out = strcmp(names[k], session->model->outputs[i].name) != 0;
        has_changed |= is_left_out != session->outputs[i].is_left_out;
        has_all &= !is_left_out;
        session->outputs[i].is_left_out = is_left_out;
    }
    if (has_changed && !has_all)
        find_needed(session);
    session->interpreter.needed = has_all ? NULL : session->needed;
    return DIA_OK;
}

dia_status dia_session_set_output(dia_session *session, const char *name, void *buffer, size_t capacity,
                                  dia_error *error) {
    int index;
    DIA_TRY(find_output(session, name, &index, error));
    const dia_tensor_info *info = &session->model->outputs[index];
    if (buffer && info->is_sequence)
        return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" is a sequence, which no one buffer can hold", name);
    session->outputs[index].destination = (dia_destination){info->name, buffer, capacity};
    return DIA_OK;
}

void dia_session_set_progress(dia_session *session, dia_progress_callback *callback, void *user) {
    session->interpreter.on_progress = callback;
    session->interpreter.progress_user = user;
}

static dia_status pass_sequence(dia_session *session, int index, dia_datum *datum, dia_error *error) {
    const sequence_input *sequence = &session->sequences[index];
    dia_sequence_start(datum, session->inputs[index].dtype, NULL, 0);
    for (size_t i = 0; i < sequence->count; i++) {
        const dia_tensor *item = (const dia_tensor *)sequence->tensors.data + i;
        if (session->interpreter.mode != DIA_PLANS)
            DIA_TRY(dia_check_argument(item, session->model->inputs[index].name, error));
        DIA_TRY(dia_sequence_append_copy(&session->interpreter.heap, datum, item, error));
    }
    return DIA_OK;
}

/* An input with gaps or reversed axes passes through a dense copy, which planning makes only if it must read that. */
static dia_status pass_input(dia_session *session, int index, dia_error *error) {
    dia_interpreter *interpreter = &session->interpreter;
    dia_tensor input = session->inputs[index];
    dia_datum *datum =
        dia_slot_renew(&interpreter->heap, dia_slot_of(interpreter, session->graph->inputs[index]), error);
    if (!datum || !input.dtype)
        return datum ? DIA_OK : DIA_ERROR_MEMORY;
    if (session->model->inputs[index].is_sequence)
        return pass_sequence(session, index, datum, error);
    if (interpreter->mode == DIA_PLANS && dia_model_is_static(session->model) && !session->model->input_decides[index])
        input.data = NULL;
    if (!dia_plan_reads_in_place(&input))
        return dia_datum_copy(&interpreter->heap, datum, &input, error);
    datum->kind = DIA_DATUM_TENSOR;
    datum->tensor = input;
    return DIA_OK;
}

static dia_status hand_out(dia_session *session, int index, dia_error *error) {
    dia_interpreter *interpreter = &session->interpreter;
    output *own = &session->outputs[index];
    dia_datum *datum = NULL;
    if (!own->is_left_out)
        DIA_TRY(dia_read_value(interpreter, session->graph->outputs[index], &datum, error));
    own->datum = datum;
    own->tensor = (dia_tensor){NULL, session->model->outputs[index].dtype, DIA_FREE};
    if (!datum || datum->kind != DIA_DATUM_TENSOR)
        return DIA_OK;
    const dia_tensor *found = &datum->tensor;
    void *buffer = own->destination.data;
    own->tensor = dia_tensor_dense(found->dtype, found->rank, found->shape, NULL);
    if (interpreter->mode == DIA_PLANS)
        return DIA_OK;
    if (!buffer && found->data && !dia_is_borrowed(datum)) {
        own->tensor.data = found->data;
        return DIA_OK;
    }
    if (buffer) {
        DIA_TRY(dia_check_destination(&own->destination, found, error));
        own->tensor.data = buffer;
        if (buffer != found->data)
            dia_convert(&own->tensor, found);
        return DIA_OK;
    }
    if (!dia_slot_renew(&interpreter->heap, &own->copy, error))
        return DIA_ERROR_MEMORY;
    DIA_TRY(dia_datum_copy(&interpreter->heap, own->copy.value, found, error));
    own->tensor = own->copy.value->tensor;
    return DIA_OK;
}

/* A stage writes straight to the caller's buffer. If a value is several outputs, the others are copies. */
static void pass_destinations(dia_session *session) {
    dia_interpreter *interpreter = &session->interpreter;
    for (int i = 0; i < session->graph->output_count; i++) {
        const output *own = &session->outputs[i];
        interpreter->destinations[interpreter->schedule->slots[session->graph->outputs[i]->id]] =
            own->destination.data && !own->is_left_out ? &own->destination : NULL;
    }
}

static dia_status go(dia_session *session, dia_run_mode mode, dia_error *error) {
    dia_interpreter *interpreter = &session->interpreter;
    forget_outputs(session, true);
    DIA_TRY(dia_check_bound(session->model, session->inputs, mode != DIA_PLANS, error));
    DIA_TRY(dia_interpreter_start(interpreter, mode, error));
    for (int i = 0; i < session->graph->input_count; i++)
        DIA_TRY(pass_input(session, i, error));
    pass_destinations(session);
    DIA_TRY(dia_interpret(interpreter, &interpreter->schedule->main, error));
    for (int i = 0; i < session->graph->output_count; i++)
        DIA_TRY(hand_out(session, i, error));
    session->has_plan = true;
    return DIA_OK;
}

dia_status dia_session_plan(dia_session *session, dia_error *error) {
    return go(session, DIA_PLANS, error);
}

/* A run that fails leaves what planning would: the shapes, the steps and the memory, as far as they are known. */
static dia_status run(dia_session *session, dia_run_mode mode, dia_error *error) {
    dia_status status = go(session, mode, error);
    if (status != DIA_OK && dia_model_is_static(session->model) && session->model->schedule.stage_count &&
        session->interpreter.stages->is_reached)
        (void)go(session, DIA_PLANS, NULL);
    return status;
}

dia_status dia_session_run(dia_session *session, dia_error *error) {
    return run(session, DIA_RUNS, error);
}

dia_status dia_session_profile(dia_session *session, dia_error *error) {
    return run(session, DIA_PROFILES, error);
}

static const output *output_at(const dia_session *session, size_t index) {
    return session->has_plan && index < (size_t)session->graph->output_count ? &session->outputs[index] : NULL;
}

const dia_tensor *dia_session_output(const dia_session *session, size_t index) {
    return output_at(session, index) ? &session->outputs[index].tensor : NULL;
}

int64_t dia_session_output_length(const dia_session *session, size_t index) {
    const dia_datum *datum = output_at(session, index) ? session->outputs[index].datum : NULL;
    return !datum || datum->kind == DIA_DATUM_ABSENT ? -1 : datum->kind == DIA_DATUM_TENSOR ? 1 : datum->length;
}

const dia_tensor *dia_session_output_item(const dia_session *session, size_t index, size_t item) {
    int64_t length = dia_session_output_length(session, index);
    if (length < 0 || item >= (uint64_t)length)
        return NULL;
    const output *own = &session->outputs[index];
    return own->datum->kind == DIA_DATUM_TENSOR ? &own->tensor : &dia_item_of_list(own->datum, (int64_t)item)->tensor;
}

static size_t steps_of(const dia_session *session, int stage) {
    const dia_stage_state *state = &session->interpreter.stages[stage];
    return session->has_plan && state->is_reached ? (size_t)state->plan->program->step_count : 0;
}

size_t dia_session_step_count(const dia_session *session) {
    size_t count = 0;
    for (int stage = 0; stage < session->model->schedule.stage_count; stage++)
        count += steps_of(session, stage);
    return count;
}

const dia_step_info *dia_session_step(const dia_session *session, size_t index) {
    for (int stage = 0; stage < session->model->schedule.stage_count; index -= steps_of(session, stage++)) {
        const dia_stage_state *state = &session->interpreter.stages[stage];
        if (index < steps_of(session, stage))
            return state->is_timed ? (const dia_step_info *)state->timings.data + index
                                   : state->plan->program->steps + index;
    }
    return NULL;
}

size_t dia_session_peak_memory(const dia_session *session) {
    return session->has_plan ? session->interpreter.heap.peak : 0;
}
