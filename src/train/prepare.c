/* Readying a tape: its plan, for the whole batch or for each part, and the memory that it runs in. */

#include "graph/budget.h"
#include "train/batch_split.h"
#include "train/memory.h"
#include "train/samples.h"
#include "train/tape.h"

#include <inttypes.h>

static void pretend_samples(dia_tape *tape, int64_t samples) {
    const dia_model *model = tape->trainer->model;
    for (int i = 0; tape->is_idle && i < model->graph->input_count; i++)
        if (tape->given[i].rank && !tape->given[i].shape[0] && !model->input_decides[i]) {
            tape->whole[i].shape[0] = samples;
            dia_make_dense(&tape->whole[i], NULL);
        }
    for (int i = 0; tape->is_idle && i < model->graph->output_count; i++) {
        dia_tensor *target = &tape->whole[dia_first_target(tape->trainer) + i];
        if (target->dtype && target->rank) {
            target->shape[0] = samples;
            dia_make_dense(target, NULL);
        }
    }
}

/* An idle rank plans for one sample, so that it knows the exchanges of those that work. For local
 * statistics it takes two, which an unbiased variance needs. */
static void measure_shard(dia_tape *tape, dia_purpose purpose) {
    const dia_model *model = tape->trainer->model;
    int count = model->graph->input_count;
    tape->samples = count && tape->whole->rank ? tape->whole->shape[0] : 1;
    tape->is_idle = tape->trainer->ranks && !tape->samples && purpose != DIA_FOR_EVALUATION;
    tape->batch_size = (double)tape->samples;
    tape->loss = 0;
    tape->first_sample = 0;
    tape->progress = 0;
    pretend_samples(tape, tape->trainer->local_statistics ? 2 : 1);
}

/* With the lock held. */
static void hold_variables(dia_tape *tape) {
    dia_trainer *trainer = tape->trainer;
    for (int i = 0; i < trainer->variable_count; i++) {
        int port = tape->plan->variables[i].values;
        if (port != DIA_NO_PORT && dia_port(tape->plan, port)->uses)
            tape->held[i] = dia_retain(dia_live_values(trainer, i));
    }
    for (int i = 0; i < trainer->norm_count; i++)
        tape->counts[i] = tape->plan->norms[i].count;
    tape->key[0] = (int64_t)trainer->seed;
    if (!tape->has_key)
        tape->key[1] = tape->plan->key == DIA_NO_PORT || tape->is_dry ? 0 : trainer->passes++;
    tape->has_key |= tape->plan->key != DIA_NO_PORT;
}

static dia_status refuse_budget(dia_tape *tape, size_t least, dia_error *error) {
    tape->least_memory = least;
    return dia_fail(error, DIA_ERROR_LIMIT,
                    "`max_memory` is %zu bytes, but a batch of %" PRId64 " needs at least %zu bytes (%zu MiB)",
                    tape->trainer->max_memory, tape->samples, least, (least >> 20) + (least % (1 << 20) != 0));
}

/* Leaves the tape without a plan if the batch is to run in parts. `state` is what the trainer holds beside it. */
static dia_status find_plan(dia_tape *tape, dia_planner *planner, dia_request request, size_t state, dia_error *error) {
    const dia_trainer *trainer = tape->trainer;
    dia_train_plan_free(tape->plan);
    tape->plan = NULL;
    if (request.first_decision != request.end_decision)
        return dia_find_plan(trainer, planner, &request, &tape->plan, error);
    size_t held = dia_add_bytes(state, tape->batch_bytes), most = trainer->max_memory;
    size_t allowance = most == SIZE_MAX ? most : most > held ? most - held : 0;
    dia_batch_split split;
    DIA_TRY(dia_find_batch_split(trainer, planner, &request, allowance, &split, error));
    if (split.bytes > allowance)
        return refuse_budget(tape, dia_add_bytes(held, split.bytes), error);
    tape->is_grouped = request.is_grouped = split.is_grouped;
    tape->part_size = split.part_size ? split.part_size : tape->part_size;
    request.saving = split.saving;
    return split.part_size ? DIA_OK : dia_find_plan(trainer, planner, &request, &tape->plan, error);
}

/* Planning happens outside the lock. If the constants change meanwhile, it starts again. */
static dia_status take_plan(dia_tape *tape, const dia_request *request, dia_error *error) {
    dia_trainer *trainer = tape->trainer;
    dia_planner *planned_by = NULL;
    for (dia_status status = DIA_OK;;) {
        dia_planner *current = NULL;
        dia_model_lock(trainer->model);
        if (status == DIA_OK)
            status = dia_trainer_planner(trainer, &current, error);
        bool is_done = status != DIA_OK || current == planned_by;
        if (is_done && status == DIA_OK && tape->plan)
            hold_variables(tape);
        size_t state =
            is_done || trainer->max_memory == SIZE_MAX ? 0 : dia_step_state_bytes(trainer, tape->accumulates);
        dia_model_unlock(trainer->model);
        dia_planner_free(planned_by);
        planned_by = current;
        if (is_done) {
            dia_planner_free(current);
            return status;
        }
        status = find_plan(tape, current, *request, state, error);
    }
}

dia_status dia_place_ports(const dia_train_plan *plan, int first, dia_reserve *memory, dia_reserve *gradients,
                           void **addresses, dia_error *error) {
    const dia_allocator *allocator = &plan->graph->arena.allocator;
    size_t bytes = dia_add_bytes(plan->bytes, plan->gradient_bytes);
    DIA_TRY(dia_budget_run(plan->graph, bytes > DIA_MAX_BYTES ? (size_t)DIA_MAX_BYTES + 1 : bytes, error));
    DIA_TRY(dia_grow(allocator, memory, plan->bytes, error));
    DIA_TRY(dia_grow(allocator, gradients, plan->is_resident ? 0 : plan->gradient_bytes, error));
    char *next[] = {(char *)memory->data + plan->program->workspace_bytes, gradients->data};
    for (int port = first; port < dia_port_count(plan); port++) {
        char **place = &next[port >= plan->first_gradient && port < plan->end_gradient];
        addresses[port] = plan->is_resident && plan->is_resident[port] ? NULL : *place;
        *place += addresses[port] ? dia_slot_bytes(&dia_port(plan, port)->tensor) : 0;
    }
    return DIA_OK;
}

dia_status dia_lay_out_tape(dia_tape *tape, const dia_request *request, dia_error *error) {
    dia_model *model = tape->trainer->model;
    dia_release_variables(tape);
    DIA_TRY(take_plan(tape, request, error));
    if (!tape->plan || (tape->is_dry && request->first_decision == request->end_decision))
        return DIA_OK;
    DIA_TRY(dia_grow(model->options.allocator, &tape->addresses, (size_t)dia_port_count(tape->plan) * sizeof(void *),
                     error));
    void **addresses = tape->addresses.data;
    int port = 0;
    for (; port < model->graph->input_count; port++)
        addresses[port] = tape->inputs[port].data;
    for (int i = 0; i < tape->trainer->variable_count; i++)
        if (tape->plan->variables[i].values != DIA_NO_PORT)
            addresses[port++] = tape->held[i];
    if (tape->plan->key != DIA_NO_PORT)
        addresses[port++] = tape->key;
    for (int i = 0; i < model->graph->output_count; i++)
        if (tape->plan->outputs[i].target != DIA_NO_PORT)
            addresses[port++] = tape->inputs[dia_first_target(tape->trainer) + i].data;
    if (tape->plan->weight != DIA_NO_PORT)
        addresses[port++] = &tape->weight;
    const dia_train_plan *plan = tape->plan;
    DIA_TRY(dia_place_ports(plan, request->is_part ? plan->graph->input_count : port, &tape->memory, &tape->gradients,
                            addresses, error));
    for (int i = 0; i < tape->trainer->variable_count; i++)
        if (plan->variables[i].earlier != DIA_NO_PORT)
            addresses[plan->variables[i].earlier] = addresses[plan->variables[i].gradient];
    return plan->is_resident ? dia_place_on_device(tape, error) : DIA_OK;
}

static dia_status check_targets(const dia_tape *tape, dia_error *error) {
    const dia_model *model = tape->trainer->model;
    for (int i = 0; i < model->graph->output_count; i++) {
        const dia_output_ports *ports = &tape->plan->outputs[i];
        const dia_tensor *target = &tape->whole[dia_first_target(tape->trainer) + i];
        dia_status status =
            target->dtype ? dia_check_targets(&tape->trainer->loss, target, ports->classes, error) : DIA_OK;
        if (status != DIA_OK) {
            dia_error_prefix(error, "output \"%.200s\"", model->outputs[i].name);
            return status;
        }
    }
    return DIA_OK;
}

static int tensor_count(const dia_trainer *trainer) {
    return dia_first_target(trainer) + trainer->model->graph->output_count;
}

static dia_status prepare(dia_tape *tape, dia_request request, dia_error *error) {
    tape->key[2] = tape->first_sample + tape->part_start;
    request.inputs = tape->inputs;
    DIA_TRY(dia_decide(tape, &request, error));
    return dia_lay_out_tape(tape, &request, error);
}

static dia_status prepare_part(dia_tape *tape, dia_request request, int64_t start, dia_error *error) {
    tape->part_start = start;
    dia_take_samples(tape->trainer, tape->whole, start, dia_min(tape->part_size, tape->samples - start), tape->inputs);
    return prepare(tape,
                   (dia_request){request.purpose, request.gradients, .is_part = true, .is_grouped = tape->is_grouped},
                   error);
}

dia_status dia_prepare_next_part(dia_tape *tape, dia_error *error) {
    return prepare_part(tape, tape->plan->request, tape->part_start + tape->part_size, error);
}

/* The last part is planned first, so that going on to it needs no memory, and so cannot leave other ranks waiting. */
static dia_status prepare_parts(dia_tape *tape, dia_request request, dia_error *error) {
    int64_t rest = tape->samples % tape->part_size;
    if (rest && !tape->trainer->decisions.count)
        DIA_TRY(prepare_part(tape, request, tape->samples - rest, error));
    DIA_TRY(prepare_part(tape, request, 0, error));
    return tape->is_dry ? DIA_OK : dia_clear_tape_gradients(tape, error);
}

/* Decisions are found by running, so one plan cannot hold a copy of such a network for each group. The groups become
 * parts whatever BatchNorm there is, which then uses its stored statistics. */
static dia_status prepare_decided_groups(dia_tape *tape, dia_request request, dia_status status) {
    const dia_trainer *trainer = tape->trainer;
    bool has_loss = request.purpose == DIA_FOR_LOSS || request.purpose == DIA_FOR_EVALUATION;
    if (status == DIA_ERROR_LIMIT || status == DIA_ERROR_MEMORY || !trainer->decisions.count || !has_loss ||
        !dia_can_take_apart(trainer, tape->whole) || dia_joined_runs(trainer, tape->whole) > 1 ||
        tape->samples <= dia_group_size(trainer, tape->whole))
        return status;
    tape->part_size = dia_group_size(trainer, tape->whole);
    tape->is_grouped = true;
    return prepare_parts(tape, request, NULL) == DIA_OK ? DIA_OK : status;
}

static dia_status prepare_batch(dia_tape *tape, dia_request request, dia_error *error) {
    tape->part_start = tape->part_size = 0;
    tape->batch_bytes = 0;
    for (int i = 0; i < tensor_count(tape->trainer); i++) {
        tape->inputs[i] = tape->whole[i];
        tape->batch_bytes =
            dia_add_bytes(tape->batch_bytes, tape->whole[i].dtype ? dia_tensor_bytes(&tape->whole[i]) : 0);
    }
    dia_status status = prepare(tape, request, error);
    if (status != DIA_OK)
        return prepare_decided_groups(tape, request, status);
    return tape->part_size ? prepare_parts(tape, request, error) : DIA_OK;
}

dia_status dia_prepare_tape(dia_tape *tape, dia_purpose purpose, unsigned gradients, const dia_named_tensor *inputs,
                            size_t count, dia_error *error) {
    DIA_TRY(dia_bind_inputs(tape, inputs, count, purpose == DIA_FOR_TAPE, error));
    measure_shard(tape, purpose);
    tape->has_key = false;
    DIA_TRY(prepare_batch(tape, (dia_request){purpose, gradients, .is_idle = tape->is_idle}, error));
    return tape->is_idle ? DIA_OK : check_targets(tape, error);
}

dia_status dia_prepare_for_one_sample(dia_tape *tape, dia_error *error) {
    const dia_request *before = &tape->plan->request;
    pretend_samples(tape, 1);
    return prepare_batch(
        tape, (dia_request){before->purpose, before->gradients, .is_idle = tape->is_idle, .is_whole_batch = true},
        error);
}
