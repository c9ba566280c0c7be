/* Finding where a NaN or an infinity first arose. */

#include "train/tape.h"

#include <string.h>

static dia_status check_ports(const dia_tape *tape, bool went_back, dia_error *error) {
    const dia_graph *source = tape->trainer->model->graph;
    for (int port = 0; port < tape->plan->graph->input_count; port++) {
        bool is_seed = false, is_target = false;
        for (int i = 0; i < source->output_count; i++) {
            is_seed |= tape->plan->outputs[i].seed == port;
            is_target |= tape->plan->outputs[i].target == port;
        }
        bool is_earlier = tape->plan->request.is_part && tape->plan->weight != DIA_NO_PORT && port > tape->plan->weight;
        dia_tensor tensor = dia_tape_tensor(tape, port);
        if (tensor.data && !is_earlier && !is_target && (went_back || !is_seed) && !dia_is_finite(&tensor))
            return dia_fail(error, DIA_ERROR_NUMERIC, "%s \"%.200s\" holds a NaN or an infinity",
                            is_seed                      ? "the gradient of output"
                            : port < source->input_count ? "input"
                                                         : "variable",
                            dia_port(tape->plan, port)->name);
    }
    return DIA_OK;
}

/* The probed plan has the same ports, and reads the tape's inputs. It writes to memory of its own. */
static dia_status run_probed(dia_tape *tape, const dia_train_plan *plan, bool went_back, dia_error *error) {
    dia_reserve memory = {0}, gradients = {0};
    int inputs = plan->graph->input_count;
    void **addresses = dia_alloc(&plan->graph->arena.allocator, (size_t)dia_port_count(plan) * sizeof(void *));
    dia_status status =
        addresses ? dia_place_ports(plan, inputs, &memory, &gradients, addresses, error) : DIA_ERROR_MEMORY;
    if (status == DIA_OK) {
        memcpy(addresses, tape->addresses.data, (size_t)inputs * sizeof(void *));
        dia_job job = {memory.data, addresses, addresses + inputs, tape->trainer->model->options.pool};
        status = dia_run_part(plan->program, &job, 0,
                              went_back ? plan->program->step_count : plan->program->early_steps, error);
    }
    dia_free(memory.data);
    dia_free(gradients.data);
    dia_free(addresses);
    return status;
}

/* A failed update has let go of the variables, and left them as they were. */
static dia_status fetch_variables(dia_tape *tape, dia_error *error) {
    dia_status status = DIA_OK;
    dia_model_lock(tape->trainer->model);
    for (int i = 0; status == DIA_OK && i < tape->trainer->variable_count; i++) {
        int port = tape->plan->variables[i].values;
        if (port == DIA_NO_PORT || !dia_port(tape->plan, port)->uses)
            continue;
        if (!tape->held[i])
            ((void **)tape->addresses.data)[port] = tape->held[i] = dia_retain(dia_live_values(tape->trainer, i));
        status = dia_fetch_block(tape->held[i], error);
    }
    dia_model_unlock(tape->trainer->model);
    return status;
}

static dia_status find_origin(dia_tape *tape, bool went_back, dia_error *error) {
    DIA_TRY(fetch_variables(tape, error));
    DIA_TRY(check_ports(tape, went_back, error));
    dia_trainer *trainer = tape->trainer;
    dia_request request = tape->plan->request;
    request.inputs = tape->inputs;
    request.is_probed = true;
    dia_train_plan *plan = NULL;
    dia_planner *planner;
    dia_model_lock(trainer->model);
    dia_status status = dia_trainer_planner(trainer, &planner, error);
    dia_model_unlock(trainer->model);
    if (status == DIA_OK && planner->weight_cache == tape->plan->weight_cache)
        status = dia_find_plan(trainer, planner, &request, &plan, error);
    dia_planner_free(planner);
    if (plan)
        status = run_probed(tape, plan, went_back, error);
    dia_train_plan_free(plan);
    return status;
}

bool dia_explain_nan(dia_tape *tape, bool went_back, dia_error *symptom) {
    dia_error origin;
    if (tape->is_idle || find_origin(tape, went_back, &origin) != DIA_ERROR_NUMERIC)
        return false;
    /* A node that refuses a NaN can be its origin too, which is not worth saying twice. */
    const dia_error seen = *symptom;
    if (strcmp(origin.message, seen.message) != 0)
        dia_error_set(symptom, DIA_ERROR_NUMERIC, "%s; %s", origin.message, seen.message);
    return true;
}
