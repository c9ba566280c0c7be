#include "train/tape.h"

#include "tensor/view.h"
#include "train/exchange.h"

#include <stdio.h>
#include <string.h>

void dia_destroy_tapes(dia_tape *idle) {
    for (dia_tape *next; idle; idle = next) {
        next = idle->next_idle;
        dia_free_device_share(idle);
        dia_free(idle->staged.data);
        dia_free(idle->addresses.data);
        dia_free(idle->memory.data);
        dia_free(idle->gradients.data);
        dia_free(idle->joined.data);
        dia_free(idle->exchanged.data);
        for (int i = 0; idle->decided && i < idle->trainer->decisions.count; i++)
            dia_free(idle->decided[i].data);
        dia_arena_clear(&idle->arena);
        dia_free(idle);
    }
}

static dia_tape *new_tape(dia_trainer *trainer, dia_error *error) {
    const dia_graph *source = trainer->model->graph;
    dia_tape *tape = dia_alloc(trainer->model->options.allocator, sizeof *tape);
    if (tape) {
        *tape = (dia_tape){trainer, NULL, dia_arena_make(trainer->model->options.allocator)};
        tape->given = DIA_NEW(&tape->arena, dia_tensor, source->input_count);
        tape->inputs = DIA_NEW(&tape->arena, dia_tensor, dia_first_target(trainer) + source->output_count);
        tape->whole = DIA_NEW(&tape->arena, dia_tensor, dia_first_target(trainer) + source->output_count);
        tape->is_reached = DIA_NEW(&tape->arena, bool, source->variable_count);
        tape->decided = DIA_NEW(&tape->arena, dia_reserve, trainer->decisions.count);
        tape->input_gradients = DIA_NEW(&tape->arena, dia_tensor, source->input_count);
        tape->targets = DIA_NEW(&tape->arena, dia_tensor, source->output_count);
        tape->results = DIA_NEW(&tape->arena, dia_tensor, source->output_count);
        tape->held = DIA_NEW(&tape->arena, void *, source->variable_count);
        tape->counts = DIA_NEW(&tape->arena, double, trainer->norm_count);
        if (tape->counts && tape->given && tape->inputs && tape->input_gradients && tape->targets && tape->results &&
            tape->held && tape->decided && tape->whole && tape->is_reached)
            return tape;
    }
    dia_destroy_tapes(tape);
    (void)dia_fail_memory(error);
    return NULL;
}

dia_tape *dia_take_tape(dia_trainer *trainer, dia_error *error) {
    if (dia_ask_keeper(trainer->model, NULL, error) != DIA_OK)
        return NULL;
    dia_model_lock(trainer->model);
    dia_tape *tape = trainer->idle_tapes;
    if (tape)
        trainer->idle_tapes = tape->next_idle;
    bool must_warn = !trainer->has_warned;
    trainer->has_warned = true;
    dia_model_unlock(trainer->model);
    const dia_model_options *options = &trainer->model->options;
    if (must_warn && trainer->device != trainer->model->device && options->on_warning) {
        char text[100];
        snprintf(text, sizeof text, "training runs on the CPU: the back end \"%s\" only runs models", options->backend);
        options->on_warning(options->warning_user, text);
    }
    if (must_warn)
        dia_warn_of_layers(trainer);
    return tape ? tape : new_tape(trainer, error);
}

void dia_release_variables(dia_tape *tape) {
    for (int i = 0; i < tape->trainer->variable_count; i++) {
        dia_free(tape->held[i]);
        tape->held[i] = NULL;
    }
}

void dia_tape_free(dia_tape *tape) {
    if (!tape)
        return;
    dia_model *model = tape->trainer->model;
    size_t outputs = (size_t)model->graph->output_count;
    dia_release_variables(tape);
    dia_train_plan_free(tape->plan);
    tape->plan = NULL;
    tape->timings = NULL;
    tape->least_memory = 0;
    tape->can_go_back = tape->defers = tape->accumulates = tape->is_dry = false;
    memset(tape->targets, 0, outputs * sizeof(dia_tensor));
    memset(tape->results, 0, outputs * sizeof(dia_tensor));
    memset(tape->input_gradients, 0, (size_t)model->graph->input_count * sizeof(dia_tensor));
    dia_model_lock(model);
    tape->next_idle = tape->trainer->idle_tapes;
    tape->trainer->idle_tapes = tape;
    dia_model_unlock(model);
}

dia_tensor dia_tape_tensor(const dia_tape *tape, int port) {
    if (port == DIA_NO_PORT)
        return (dia_tensor){0};
    dia_tensor tensor = dia_port(tape->plan, port)->tensor;
    tensor.data = ((void **)tape->addresses.data)[port];
    return tensor;
}

dia_tensor dia_tape_result(const dia_tape *tape, int port) {
    dia_tensor tensor = dia_tape_tensor(tape, port);
    if (tape->is_idle && tensor.dtype) {
        tensor.rank = (int)dia_max(tensor.rank, 1);
        tensor.shape[0] = 0;
    }
    return tensor;
}

dia_status dia_run_steps(dia_tape *tape, int first, int end, dia_error *error) {
    void *const *addresses = tape->plan->is_resident ? tape->placed.data : tape->addresses.data;
    dia_job job = {tape->memory.data,
                   addresses,
                   addresses + tape->plan->graph->input_count,
                   tape->trainer->model->options.pool,
                   tape->timings,
                   .device_memory = &tape->device_memory,
                   .defers = tape->defers};
    return dia_run_part(tape->plan->program, &job, first, end, error);
}

static dia_status run_pass(dia_tape *tape, bool goes_back, dia_error *error) {
    const dia_program *program = tape->plan->program;
    dia_error cause;
    dia_status status = tape->trainer->ranks && dia_is_last_part(tape)
                            ? dia_run_with_ranks(tape, goes_back, DIA_OK, &cause)
                        : goes_back ? dia_run_steps(tape, program->early_steps, program->step_count, &cause)
                                    : dia_run_steps(tape, 0, program->early_steps, &cause);
    if (status == DIA_ERROR_NUMERIC)
        dia_explain_nan(tape, goes_back, &cause);
    return status == DIA_OK ? DIA_OK : dia_fail(error, status, "%s", cause.message);
}

dia_status dia_run_forward(dia_tape *tape, dia_error *error) {
    DIA_TRY(run_pass(tape, false, error));
    for (int i = 0; !tape->part_size && i < tape->trainer->model->graph->output_count; i++)
        tape->results[i] = dia_tape_result(tape, tape->plan->outputs[i].result);
    return DIA_OK;
}

dia_status dia_run_backward(dia_tape *tape, dia_status status, dia_error *error) {
    for (int i = 0; i < tape->trainer->variable_count; i++)
        tape->is_reached[i] = tape->plan->variables[i].is_reached || (tape->part_start && tape->is_reached[i]);
    if (status == DIA_OK)
        return run_pass(tape, true, error);
    return tape->trainer->ranks ? dia_run_with_ranks(tape, true, status, error) : status;
}
