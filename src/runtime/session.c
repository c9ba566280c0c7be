#include "base/memory.h"
#include "graph/budget.h"
#include "runtime/inputs.h"
#include "runtime/plan.h"
#include "runtime/reserve.h"
#include "tensor/view.h"

#include <string.h>

typedef struct output_buffer {
    void *data;
    size_t capacity;
} output_buffer;

struct dia_session {
    dia_model *model;
    dia_arena arena;
    int input_count, output_count;
    dia_tensor *inputs; /* with dtype 0 until bound */
    dia_tensor *outputs;
    output_buffer *buffers;
    void **addresses; /* of the inputs and then the outputs, in a run */
    dia_plan *plan;
    bool is_timed;
    dia_reserve memory, timings;
    dia_progress_callback *on_progress;
    void *progress_user;
};

dia_session *dia_session_new(dia_model *model, dia_error *error) {
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "model is NULL");
        return NULL;
    }
    const dia_graph *graph = model->file.graph;
    dia_session *session = dia_alloc(model->options.allocator, sizeof *session);
    if (session) {
        *session =
            (dia_session){model, dia_arena_make(model->options.allocator), graph->input_count, graph->output_count};
        session->inputs = DIA_NEW(&session->arena, dia_tensor, graph->input_count);
        session->outputs = DIA_NEW(&session->arena, dia_tensor, graph->output_count);
        session->buffers = DIA_NEW(&session->arena, output_buffer, graph->output_count);
        session->addresses = DIA_NEW(&session->arena, void *, graph->input_count + graph->output_count);
        if (session->inputs && session->outputs && session->buffers && session->addresses)
            return session;
    }
    dia_session_free(session);
    (void)dia_fail_memory(error);
    return NULL;
}

void dia_session_free(dia_session *session) {
    if (!session)
        return;
    dia_plan_free(session->plan);
    dia_free(session->memory.data);
    dia_free(session->timings.data);
    dia_arena_clear(&session->arena);
    dia_free(session);
}

dia_status dia_session_set_input(dia_session *session, const char *name, const dia_tensor *tensor, dia_error *error) {
    const dia_model *model = session->model;
    int index;
    DIA_TRY(dia_find_tensor(model->file.inputs, session->input_count, "input", name, &index, error));
    DIA_TRY(dia_check_input(model, index, tensor, false, error));
    session->inputs[index] = *tensor;
    return DIA_OK;
}

dia_status dia_session_set_output(dia_session *session, const char *name, void *buffer, size_t capacity,
                                  dia_error *error) {
    int index;
    DIA_TRY(dia_find_tensor(session->model->file.outputs, session->output_count, "output", name, &index, error));
    session->buffers[index] = (output_buffer){buffer, capacity};
    return DIA_OK;
}

void dia_session_set_progress(dia_session *session, dia_progress_callback *callback, void *user) {
    session->on_progress = callback;
    session->progress_user = user;
}

static dia_status choose_plan(dia_session *session, bool will_run, dia_error *error) {
    dia_model_catch_up(session->model);
    dia_status status = dia_check_bound(session->model, session->inputs, will_run, error);
    if (status != DIA_OK || !session->plan || !dia_plan_suits(session->plan, session->model, session->inputs)) {
        dia_plan_free(session->plan);
        session->plan = NULL;
        session->is_timed = false;
        DIA_TRY(status);
        DIA_TRY(dia_model_plan(session->model, session->inputs, &session->plan, error));
    }
    for (int i = 0; i < session->output_count; i++) {
        session->outputs[i] = session->plan->graph->outputs[i]->tensor;
        session->outputs[i].data = NULL;
    }
    return DIA_OK;
}

dia_status dia_session_plan(dia_session *session, dia_error *error) {
    return choose_plan(session, false, error);
}

/* The session's memory holds the workspace, dense copies of scattered inputs, and its own outputs. */
static size_t memory_needed(const dia_session *session, bool counts_all_outputs) {
    size_t bytes = session->plan->workspace_bytes;
    for (int i = 0; i < session->input_count; i++)
        if (!dia_plan_reads_in_place(&session->inputs[i]))
            bytes = dia_add_bytes(bytes, dia_slot_bytes(&session->inputs[i]));
    for (int i = 0; i < session->output_count; i++)
        if (!session->buffers[i].data || counts_all_outputs)
            bytes = dia_add_bytes(bytes, dia_slot_bytes(&session->outputs[i]));
    return bytes;
}

static dia_status check_buffers(const dia_session *session, dia_error *error) {
    for (int i = 0; i < session->output_count; i++) {
        const output_buffer *buffer = &session->buffers[i];
        const dia_tensor *output = &session->outputs[i];
        const char *name = session->model->file.outputs[i].name;
        if (buffer->data && buffer->capacity < dia_tensor_bytes(output))
            return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" of shape %s needs %zu bytes, but its buffer has %zu",
                            name, dia_shape_of(output).text, dia_tensor_bytes(output), buffer->capacity);
        if ((uintptr_t)buffer->data % dia_dtype_size(output->dtype))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "the buffer of output \"%s\" is not aligned for %s", name,
                            dia_dtype_name(output->dtype));
    }
    return DIA_OK;
}

static void find_addresses(dia_session *session) {
    char *next = (char *)session->memory.data + session->plan->workspace_bytes;
    for (int i = 0; i < session->input_count; i++) {
        const dia_tensor *input = &session->inputs[i];
        session->addresses[i] = input->data;
        if (dia_plan_reads_in_place(input))
            continue;
        dia_tensor copy = dia_tensor_dense(input->dtype, input->rank, input->shape, next);
        dia_convert(&copy, input);
        session->addresses[i] = next;
        next += dia_slot_bytes(input);
    }
    for (int i = 0; i < session->output_count; i++) {
        void *given = session->buffers[i].data;
        session->addresses[session->input_count + i] = given ? given : next;
        next += given ? 0 : dia_slot_bytes(&session->outputs[i]);
    }
}

static dia_status run(dia_session *session, bool is_timed, dia_error *error) {
    DIA_TRY(choose_plan(session, true, error));
    DIA_TRY(check_buffers(session, error));
    DIA_TRY(dia_budget_run(session->plan->graph, dia_session_peak_memory(session), error));
    DIA_TRY(dia_grow(session->model->options.allocator, &session->memory, memory_needed(session, false), error));
    const dia_plan *plan = session->plan;
    if (is_timed) {
        size_t bytes = (size_t)plan->step_count * sizeof *plan->steps;
        session->is_timed = false;
        DIA_TRY(dia_grow(session->model->options.allocator, &session->timings, bytes, error));
        memcpy(session->timings.data, plan->steps, bytes);
        session->is_timed = true;
    }
    find_addresses(session);
    dia_cpu_job job = {session->memory.data,
                       session->addresses,
                       session->addresses + session->input_count,
                       session->model->options.pool,
                       is_timed ? session->timings.data : NULL,
                       session->on_progress,
                       session->progress_user};
    DIA_TRY(dia_plan_run(plan, &job, error));
    for (int i = 0; i < session->output_count; i++)
        session->outputs[i].data = job.outputs[i];
    return DIA_OK;
}

dia_status dia_session_run(dia_session *session, dia_error *error) {
    return run(session, false, error);
}

dia_status dia_session_profile(dia_session *session, dia_error *error) {
    return run(session, true, error);
}

const dia_tensor *dia_session_output(const dia_session *session, size_t index) {
    return session->plan && index < (size_t)session->output_count ? &session->outputs[index] : NULL;
}

size_t dia_session_step_count(const dia_session *session) {
    return session->plan ? (size_t)session->plan->step_count : 0;
}

const dia_step_info *dia_session_step(const dia_session *session, size_t index) {
    if (index >= dia_session_step_count(session))
        return NULL;
    const dia_step_info *steps = session->is_timed ? session->timings.data : session->plan->steps;
    return &steps[index];
}

size_t dia_session_peak_memory(const dia_session *session) {
    const dia_plan *plan = session->plan;
    return plan ? memory_needed(session, true) + (plan->split ? plan->split->gpu_bytes : 0) : 0;
}
