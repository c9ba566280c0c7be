#include "train/update.h"

#include "base/os/system.h"
#include "tensor/view.h"
#include "train/average.h"
#include "train/ranks.h"
#include "train/update_plan.h"

#include <math.h>

/* One run of an update's plan. */
typedef struct update {
    dia_trainer *trainer;
    dia_tape *tape;
    unsigned commitments;
    dia_plan *plan;
} update;

dia_status dia_reserve_update(dia_trainer *trainer, dia_error *error) {
    dia_update_tables *tables = &trainer->update;
    tables->work =
        DIA_NEW(&trainer->arena, uint8_t, trainer->variable_count + trainer->norm_count + DIA_UPDATE_KEY_BYTES);
    tables->rules = DIA_NEW(&trainer->arena, dia_descent, trainer->variable_count);
    tables->squares = DIA_NEW(&trainer->arena, float, trainer->variable_count + 1);
    tables->corrections = DIA_NEW(&trainer->arena, double, trainer->norm_count);
    return tables->work && tables->rules && tables->squares && tables->corrections ? DIA_OK : dia_fail_memory(error);
}

static void list_work(const update *u) {
    const dia_trainer *trainer = u->trainer;
    uint8_t *work = trainer->update.work;
    bool updates = u->commitments & DIA_COMMIT_UPDATE;
    for (int i = 0; i < trainer->variable_count; i++) {
        const dia_variable_state *state = &trainer->variables[i];
        work[i] = 0;
        if (state->learns && u->commitments & DIA_COMMIT_GRADIENTS && dia_tape_gradient(u->tape, i))
            work[i] = updates ? DIA_HAS_FRESH : DIA_HAS_FRESH | DIA_ACCUMULATES;
        if (state->learns && updates && state->has_gradient)
            work[i] |= DIA_HAS_ACCUMULATED;
    }
    for (int i = 0; i < trainer->norm_count; i++) {
        double count = u->commitments & DIA_COMMIT_STATISTICS ? dia_tracked_count(u->tape, i) : 0;
        work[trainer->variable_count + i] = count > 0 ? DIA_MOVES_STATISTICS : 0;
        trainer->update.corrections[i] = dia_variance_correction(&trainer->norms[i], count);
    }
}

/* The block of a port that is a part of the trainer's state, or NULL. */
static void *block_of(const dia_trainer *trainer, dia_update_port port) {
    switch (port.kind) {
    case DIA_PORT_VALUES: return dia_live_values(trainer, port.index);
    case DIA_PORT_FIRST: return trainer->optimizer->moments[port.index].values[0];
    case DIA_PORT_SECOND: return trainer->optimizer->moments[port.index].values[1];
    case DIA_PORT_AVERAGE: return trainer->variables[port.index].average;
    case DIA_PORT_ACCUMULATED: return trainer->variables[port.index].gradient;
    default: return NULL;
    }
}

static void *address_of(const update *u, dia_update_port port) {
    switch (port.kind) {
    case DIA_PORT_FRESH: return dia_tape_gradient(u->tape, port.index);
    case DIA_PORT_BATCH_MEAN: return dia_tape_port(u->tape, u->tape->plan->norms[port.index].mean);
    case DIA_PORT_BATCH_VARIANCE: return dia_tape_port(u->tape, u->tape->plan->norms[port.index].variance);
    case DIA_PORT_CHECK: return dia_tape_port(u->tape, u->tape->plan->check);
    case DIA_PORT_RULES: return u->trainer->update.rules;
    case DIA_PORT_CORRECTIONS: return u->trainer->update.corrections;
    case DIA_PORT_SQUARES: return u->trainer->update.squares;
    default: return block_of(u->trainer, port);
    }
}

static int port_count(const update *u) {
    return u->plan->graph->input_count + u->plan->graph->output_count;
}

static bool has_check(const update *u) {
    return u->commitments & DIA_COMMIT_GRADIENTS && u->tape->plan->check != DIA_NO_PORT;
}

/* Only a device can fail. */
static dia_status run_steps(const update *u, int first, int end, dia_error *error) {
    dia_trainer *trainer = u->trainer;
    const dia_update_port *ports = u->plan->ports;
    void **addresses = trainer->update.addresses.data;
    for (int i = 0; i < port_count(u); i++) {
        dia_buffer *buffer = NULL;
        if (trainer->is_resident && block_of(trainer, ports[i]))
            DIA_TRY(dia_mirror(trainer->device, block_of(trainer, ports[i]), &buffer, error));
        addresses[i] = buffer ? buffer : address_of(u, ports[i]);
    }
    dia_job job = {trainer->update.memory.data, addresses, addresses + u->plan->graph->input_count,
                   trainer->model->options.pool, .device_memory = &trainer->update.device_memory};
    return dia_run_part(u->plan->program, &job, first, end, error);
}

/* A gradient whose square overflows would spoil Adam's state as a NaN would. */
static dia_status check_squares(const update *u, dia_error *error) {
    const dia_trainer *trainer = u->trainer;
    const float *square = trainer->update.squares;
    for (int i = 0; i < trainer->variable_count; i++)
        if (trainer->update.work[i] && !isfinite(*square++))
            return dia_fail(error, DIA_ERROR_NUMERIC, "the gradient of \"%.200s\" is %s",
                            trainer->model->variables[i].name, isnan(square[-1]) ? "NaN" : "too large for float32");
    return has_check(u) && !isfinite(*square) ? dia_fail(error, DIA_ERROR_NUMERIC, "the loss is not finite") : DIA_OK;
}

static dia_status open_gradient(dia_trainer *trainer, int variable, dia_error *error) {
    dia_variable_state *state = &trainer->variables[variable];
    size_t bytes = (size_t)dia_tensor_count(dia_stored(trainer, variable)) * sizeof(float);
    if (!state->gradient && !(state->gradient = dia_alloc(trainer->model->options.allocator, bytes)))
        return dia_fail_memory(error);
    if (!state->has_gradient)
        DIA_TRY(dia_clear_block(state->gradient, error));
    trainer->update.rules[variable] = DIA_ADDITION;
    return DIA_OK;
}

/* Readies the memory of an output, and changes no value. */
static dia_status open_port(dia_trainer *trainer, dia_update_port port, dia_error *error) {
    if (port.kind == DIA_PORT_ACCUMULATED)
        return open_gradient(trainer, port.index, error);
    if (port.kind == DIA_PORT_AVERAGE)
        return dia_open_average(trainer, port.index, error);
    if (port.kind != DIA_PORT_VALUES)
        return DIA_OK;
    DIA_TRY(dia_open_variable(trainer, port.index, true, error));
    if (!trainer->update.work[port.index])
        return DIA_OK;
    dia_moments *moments = &trainer->optimizer->moments[port.index];
    trainer->update.rules[port.index] = dia_next_descent(trainer->optimizer, moments);
    trainer->update.rules[port.index].average_takes = dia_average_share(trainer->ema, moments->steps);
    return dia_reserve_moments(trainer->optimizer, moments, trainer->model->options.allocator, error);
}

static void close_port(dia_trainer *trainer, dia_update_port port) {
    dia_outdate(block_of(trainer, port));
    if (port.kind == DIA_PORT_ACCUMULATED)
        trainer->variables[port.index].has_gradient = true;
    if (port.kind == DIA_PORT_VALUES)
        dia_close_variable(trainer, port.index);
    if (port.kind == DIA_PORT_VALUES && trainer->update.work[port.index])
        trainer->optimizer->moments[port.index].steps++;
}

static void forget_gradients(dia_trainer *trainer) {
    for (int i = 0; i < trainer->variable_count; i++)
        trainer->variables[i].has_gradient = false;
}

/* All that can fail comes before the first change. A device is not stopped in between: it runs the whole plan, which
 * changes nothing unless all is finite. */
static dia_status open_all(update *u, dia_error *error) {
    dia_trainer *trainer = u->trainer;
    const dia_allocator *allocator = trainer->model->options.allocator;
    list_work(u);
    DIA_TRY(dia_find_update_plan(trainer, has_check(u), &u->plan, error));
    DIA_TRY(dia_grow(allocator, &trainer->update.addresses, (size_t)port_count(u) * sizeof(void *), error));
    DIA_TRY(dia_grow(allocator, &trainer->update.memory, u->plan->program->workspace_bytes, error));
    if (!trainer->is_resident) {
        DIA_TRY(run_steps(u, 0, u->plan->program->early_steps, error));
        DIA_TRY(check_squares(u, error));
        if (u->commitments & DIA_COMMIT_STATISTICS)
            DIA_TRY(dia_check_statistics(u->tape, error));
    }
    if (u->commitments & DIA_COMMIT_GRADIENTS)
        dia_release_variables(u->tape);
    const dia_update_port *ports = u->plan->ports;
    /* Outputs end with the variables that change, if any do. */
    if (u->commitments & DIA_COMMIT_UPDATE || ports[port_count(u) - 1].kind == DIA_PORT_VALUES)
        dia_model_next_version(trainer->model);
    for (int i = u->plan->graph->input_count; i < port_count(u); i++)
        DIA_TRY(open_port(trainer, ports[i], error));
    if (!trainer->is_resident)
        return DIA_OK;
    DIA_TRY(run_steps(u, 0, u->plan->program->step_count, error));
    return check_squares(u, error);
}

static void change_all(const update *u) {
    const dia_update_port *ports = u->plan->ports;
    if (!u->trainer->is_resident)
        (void)run_steps(u, u->plan->program->early_steps, u->plan->program->step_count, NULL);
    for (int i = u->plan->graph->input_count; i < port_count(u); i++)
        close_port(u->trainer, ports[i]);
    if (u->commitments & DIA_COMMIT_UPDATE) {
        u->trainer->optimizer->steps++;
        forget_gradients(u->trainer);
    }
}

/* The plan has a few steps for each variable, which a profile shows as one. */
static dia_step_info summary_of(const update *u, double seconds) {
    static const char *const OPTIMIZERS[] = {[DIA_OPTIMIZER_SGD] = "sgd", "adam", "adamw"};
    int64_t count = 0;
    for (int i = 0; i < u->trainer->variable_count; i++)
        count += u->trainer->update.work[i] ? dia_tensor_count(dia_stored(u->trainer, i)) : 0;
    dia_step_info sum = {"update",
                         "Optimizer",
                         "",
                         u->plan->program->device->backend->name,
                         OPTIMIZERS[u->trainer->optimizer->options.kind],
                         dia_tensor_dense(DIA_F32, 1, &count, NULL),
                         .seconds = seconds};
    for (int i = 0; i < u->plan->program->step_count; i++) {
        sum.bytes += u->plan->program->steps[i].bytes;
        sum.tasks += u->plan->program->steps[i].tasks;
    }
    return sum;
}

/* A NaN in the summed gradients shows on all ranks. The one that finds its origin counts as having failed a step before
 * the others, and so speaks for them. */
static dia_status explain(dia_tape *tape, dia_status status, dia_error *cause, dia_error *error) {
    if (tape)
        tape->progress += status == DIA_ERROR_NUMERIC && !dia_explain_nan(tape, true, cause) ? 2 : 1;
    return dia_fail(error, status, "%s", cause->message);
}

dia_status dia_commit(dia_trainer *trainer, dia_tape *tape, unsigned commitments, dia_status status, dia_error *error) {
    dia_error cause, link_error;
    update u = {trainer, tape, commitments};
    double start = dia_seconds();
    dia_model_lock(trainer->model);
    dia_status opened = status == DIA_OK ? open_all(&u, &cause) : DIA_OK;
    double are_all_open = status == DIA_OK && opened == DIA_OK;
    dia_status told = dia_ranks_reduce(trainer->ranks, &are_all_open, 1, DIA_COMBINE_MINIMUM, &link_error);
    bool changes = told == DIA_OK && are_all_open != 0 && u.plan;
    if (changes)
        change_all(&u);
    if (changes && tape && tape->timings)
        trainer->update.summary = summary_of(&u, dia_seconds() - start);
    dia_model_unlock(trainer->model);
    dia_plan_free(u.plan);
    if (!changes && tape && tape->defers)
        (void)trainer->device->backend->wait(trainer->device, NULL);
    if (changes)
        return DIA_OK;
    if (told != DIA_OK)
        return dia_fail(error, told, "%s", link_error.message);
    if (opened != DIA_OK)
        status = explain(tape, opened, &cause, error);
    return dia_agree_on_first(trainer->ranks, status, tape ? tape->progress : 0, error);
}

dia_status dia_check_optimizer(const dia_trainer *trainer, dia_error *error) {
    return trainer->optimizer ? DIA_OK : dia_fail(error, DIA_ERROR_ARGUMENT, "the trainer has no optimiser");
}

dia_status dia_trainer_update(dia_trainer *trainer, dia_error *error) {
    dia_leave_average(trainer);
    return dia_commit(trainer, NULL, DIA_COMMIT_UPDATE, dia_check_optimizer(trainer, error), error);
}

void dia_trainer_clear_gradients(dia_trainer *trainer) {
    dia_model_lock(trainer->model);
    forget_gradients(trainer);
    dia_model_unlock(trainer->model);
}

dia_status dia_trainer_read_gradient(dia_trainer *trainer, const char *name, const dia_tensor *to, dia_error *error) {
    dia_value *variable;
    DIA_TRY(dia_find_variable(trainer->model, name, to, &variable, error));
    const dia_variable_state *state = &trainer->variables[variable->variable];
    dia_model_lock(trainer->model);
    dia_tensor gradient =
        state->has_gradient ? dia_floats_like(trainer, variable->variable, state->gradient) : dia_zeros_like(to);
    dia_status status = state->has_gradient ? dia_fetch_block(state->gradient, error) : DIA_OK;
    if (status == DIA_OK)
        dia_convert(to, &gradient);
    dia_model_unlock(trainer->model);
    return status;
}
