#include "train/tape.h"

#include "graph/budget.h"
#include "runtime/inputs.h"
#include "tensor/element.h"
#include "tensor/view.h"
#include "train/exchange.h"

#include <string.h>

void dia_destroy_tapes(dia_tape *idle) {
    for (dia_tape *next; idle; idle = next) {
        next = idle->next_idle;
        dia_free(idle->staged.data);
        dia_free(idle->addresses.data);
        dia_free(idle->memory.data);
        dia_free(idle->exchanged.data);
        for (int i = 0; idle->decided && i < idle->trainer->decisions.count; i++)
            dia_free(idle->decided[i].data);
        dia_arena_clear(&idle->arena);
        dia_free(idle);
    }
}

static dia_tape *new_tape(dia_trainer *trainer, dia_error *error) {
    const dia_graph *source = trainer->model->file.graph;
    dia_tape *tape = dia_alloc(trainer->model->options.allocator, sizeof *tape);
    if (tape) {
        *tape = (dia_tape){trainer, NULL, dia_arena_make(trainer->model->options.allocator)};
        tape->given = DIA_NEW(&tape->arena, dia_tensor, source->input_count);
        tape->inputs = DIA_NEW(&tape->arena, dia_tensor, dia_first_target(trainer) + source->output_count);
        tape->decided = DIA_NEW(&tape->arena, dia_reserve, trainer->decisions.count);
        tape->input_gradients = DIA_NEW(&tape->arena, dia_tensor, source->input_count);
        tape->targets = DIA_NEW(&tape->arena, dia_tensor, source->output_count);
        tape->results = DIA_NEW(&tape->arena, dia_tensor, source->output_count);
        tape->held = DIA_NEW(&tape->arena, void *, source->variable_count);
        tape->counts = DIA_NEW(&tape->arena, double, trainer->norm_count);
        if (tape->counts && tape->given && tape->inputs && tape->input_gradients && tape->targets && tape->results &&
            tape->held && tape->decided)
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
    if (must_warn && trainer->model->gpu && options->on_warning)
        options->on_warning(options->warning_user, "training runs on the CPU: the back end \"gl\" only runs models");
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
    size_t outputs = (size_t)model->file.graph->output_count;
    dia_release_variables(tape);
    dia_train_plan_free(tape->plan);
    tape->plan = NULL;
    tape->timings = NULL;
    tape->can_go_back = false;
    memset(tape->targets, 0, outputs * sizeof(dia_tensor));
    memset(tape->results, 0, outputs * sizeof(dia_tensor));
    memset(tape->input_gradients, 0, (size_t)model->file.graph->input_count * sizeof(dia_tensor));
    dia_model_lock(model);
    tape->next_idle = tape->trainer->idle_tapes;
    tape->trainer->idle_tapes = tape;
    dia_model_unlock(model);
}

static dia_status sort_tensors(const dia_tensor_info *infos, int info_count, const char *kind,
                               const dia_named_tensor *tensors, size_t count, dia_tensor *sorted, dia_error *error) {
    memset(sorted, 0, (size_t)info_count * sizeof *sorted);
    if (count && !tensors)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the list of tensors for the %ss is NULL", kind);
    for (size_t i = 0; i < count; i++) {
        int index = (int)i;
        if (tensors[i].name)
            DIA_TRY(dia_find_tensor(infos, info_count, kind, tensors[i].name, &index, error));
        else if (i >= (size_t)info_count)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "there are %zu tensors for the model's %d %ss", count,
                            info_count, kind);
        if (sorted[index].dtype)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s \"%s\" is named twice", kind, infos[index].name);
        dia_status status = dia_check_argument(&tensors[i].tensor, "its tensor", error);
        if (status != DIA_OK) {
            dia_error_prefix(error, "%s \"%s\"", kind, infos[index].name);
            return status;
        }
        sorted[index] = tensors[i].tensor;
    }
    return DIA_OK;
}

dia_status dia_bind_outputs(dia_tape *tape, const dia_named_tensor *tensors, size_t count, dia_error *error) {
    const dia_onnx_file *file = &tape->trainer->model->file;
    return sort_tensors(file->outputs, file->graph->output_count, "output", tensors, count, tape->targets, error);
}

/* The input as the plan reads it: the caller's own, or a dense one without data yet. */
static dia_tensor staged_form(const dia_tensor *input, bool must_copy) {
    if (!must_copy && !dia_is_half(input->dtype) && dia_plan_reads_in_place(input))
        return *input;
    return dia_tensor_dense(dia_is_half(input->dtype) ? DIA_F32 : input->dtype, input->rank, input->shape, NULL);
}

/* The same for a target, which may be absent. */
static dia_tensor staged_target(const dia_tensor *target) {
    bool is_in_place = target->dtype == DIA_F32 && dia_is_dense(target, NULL);
    return target->dtype ? dia_tensor_dense(DIA_F32, target->rank, target->shape, is_in_place ? target->data : NULL)
                         : *target;
}

static size_t staged_bytes(const dia_tensor *staged) {
    return staged->dtype && !staged->data ? dia_slot_bytes(staged) : 0;
}

static void stage(dia_tensor *staged, const dia_tensor *given, char **next) {
    if (!staged->dtype || staged->data)
        return;
    staged->data = *next;
    *next += dia_slot_bytes(staged);
    dia_convert(staged, given);
}

static dia_status bind_inputs(dia_tape *tape, const dia_named_tensor *tensors, size_t count, bool must_copy,
                              dia_error *error) {
    const dia_model *model = tape->trainer->model;
    int input_count = model->file.graph->input_count, output_count = model->file.graph->output_count;
    DIA_TRY(sort_tensors(model->file.inputs, input_count, "input", tensors, count, tape->given, error));
    DIA_TRY(dia_check_bound(model, tape->given, true, error));
    dia_tensor *targets = tape->inputs + dia_first_target(tape->trainer);
    size_t bytes = 0;
    for (int i = 0; i < input_count; i++) {
        DIA_TRY(dia_check_input(model, i, &tape->given[i], true, error));
        tape->inputs[i] = staged_form(&tape->given[i], must_copy);
        bytes = dia_add_bytes(bytes, staged_bytes(&tape->inputs[i]));
    }
    for (int i = 0; i < output_count; i++) {
        targets[i] = staged_target(&tape->targets[i]);
        bytes = dia_add_bytes(bytes, staged_bytes(&targets[i]));
    }
    DIA_TRY(dia_grow(model->options.allocator, &tape->staged, bytes, error));
    char *next = tape->staged.data;
    for (int i = 0; i < input_count; i++)
        stage(&tape->inputs[i], &tape->given[i], &next);
    for (int i = 0; i < output_count; i++)
        stage(&targets[i], &tape->targets[i], &next);
    return DIA_OK;
}

static void pretend_samples(dia_tape *tape, int64_t samples) {
    const dia_model *model = tape->trainer->model;
    for (int i = 0; tape->is_idle && i < model->file.graph->input_count; i++)
        if (tape->given[i].rank && !tape->given[i].shape[0] && !model->input_decides[i]) {
            tape->inputs[i].shape[0] = samples;
            dia_make_dense(&tape->inputs[i], NULL);
        }
}

/* An idle rank plans for one sample, so that it knows the exchanges of those that work. For local
 * statistics it takes two, which an unbiased variance needs. */
static void measure_shard(dia_tape *tape, dia_purpose purpose) {
    const dia_model *model = tape->trainer->model;
    int count = model->file.graph->input_count;
    tape->samples = count && tape->inputs->rank ? tape->inputs->shape[0] : 1;
    tape->is_idle = tape->trainer->ranks && !tape->samples && purpose != DIA_FOR_EVALUATION;
    tape->batch_size = (double)tape->samples;
    tape->loss = 0;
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
        tape->key[1] = tape->plan->key == DIA_NO_PORT ? 0 : trainer->passes++;
    tape->has_key |= tape->plan->key != DIA_NO_PORT;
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
        if (is_done && status == DIA_OK)
            hold_variables(tape);
        dia_model_unlock(trainer->model);
        dia_planner_free(planned_by);
        planned_by = current;
        if (is_done) {
            dia_planner_free(current);
            return status;
        }
        dia_train_plan_free(tape->plan);
        status = dia_find_plan(trainer, current, request, &tape->plan, error);
    }
}

/* Gives the ports from `first` on their places in `memory`, after the workspace. */
static dia_status place_ports(const dia_train_plan *plan, int first, dia_reserve *memory, void **addresses,
                              dia_error *error) {
    int64_t bytes = (int64_t)plan->program->workspace_bytes;
    for (int port = first; port < dia_port_count(plan); port++)
        bytes = dia_min(bytes + (int64_t)dia_slot_bytes(&dia_port(plan, port)->tensor), DIA_MAX_BYTES + 1);
    DIA_TRY(dia_budget_run(plan->graph, (size_t)bytes, error));
    DIA_TRY(dia_grow(&plan->graph->arena.allocator, memory, (size_t)bytes, error));
    char *next = (char *)memory->data + plan->program->workspace_bytes;
    for (int port = first; port < dia_port_count(plan); port++) {
        addresses[port] = next;
        next += dia_slot_bytes(&dia_port(plan, port)->tensor);
    }
    return DIA_OK;
}

dia_status dia_lay_out_tape(dia_tape *tape, const dia_request *request, dia_error *error) {
    dia_model *model = tape->trainer->model;
    dia_release_variables(tape);
    DIA_TRY(take_plan(tape, request, error));
    DIA_TRY(dia_grow(model->options.allocator, &tape->addresses, (size_t)dia_port_count(tape->plan) * sizeof(void *),
                     error));
    void **addresses = tape->addresses.data;
    int port = 0;
    for (; port < model->file.graph->input_count; port++)
        addresses[port] = tape->inputs[port].data;
    for (int i = 0; i < tape->trainer->variable_count; i++)
        if (tape->plan->variables[i].values != DIA_NO_PORT)
            addresses[port++] = tape->held[i];
    if (tape->plan->key != DIA_NO_PORT)
        addresses[port++] = tape->key;
    for (int i = 0; i < model->file.graph->output_count; i++)
        if (tape->plan->outputs[i].target != DIA_NO_PORT)
            addresses[port++] = tape->inputs[dia_first_target(tape->trainer) + i].data;
    if (tape->plan->weight != DIA_NO_PORT)
        addresses[port++] = &tape->weight;
    return place_ports(tape->plan, port, &tape->memory, addresses, error);
}

static dia_status check_targets(const dia_tape *tape, dia_error *error) {
    const dia_onnx_file *file = &tape->trainer->model->file;
    for (int i = 0; i < file->graph->output_count; i++) {
        const dia_output_ports *ports = &tape->plan->outputs[i];
        dia_tensor target = dia_tape_tensor(tape, ports->target);
        dia_status status =
            target.dtype ? dia_check_targets(&tape->trainer->loss, &target, ports->classes, error) : DIA_OK;
        if (status != DIA_OK) {
            dia_error_prefix(error, "output \"%.200s\"", file->outputs[i].name);
            return status;
        }
    }
    return DIA_OK;
}

dia_status dia_prepare_tape(dia_tape *tape, dia_purpose purpose, unsigned gradients, const dia_named_tensor *inputs,
                            size_t count, dia_error *error) {
    DIA_TRY(bind_inputs(tape, inputs, count, purpose == DIA_FOR_TAPE, error));
    measure_shard(tape, purpose);
    tape->has_key = false;
    DIA_TRY(dia_decide(tape, purpose, error));
    DIA_TRY(dia_lay_out_tape(tape, &(dia_request){purpose, gradients, tape->inputs, tape->is_idle}, error));
    return tape->is_idle ? DIA_OK : check_targets(tape, error);
}

dia_status dia_prepare_for_one_sample(dia_tape *tape, dia_error *error) {
    dia_request request = {tape->plan->request.purpose, tape->plan->request.gradients, tape->inputs, tape->is_idle,
                           .is_whole_batch = true};
    pretend_samples(tape, 1);
    return dia_lay_out_tape(tape, &request, error);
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

static dia_status run_part(const dia_tape *tape, const dia_train_plan *plan, void *workspace, void *const *addresses,
                           int first, int end, dia_error *error) {
    dia_cpu_job job = {workspace, addresses, addresses + plan->graph->input_count, tape->trainer->model->options.pool,
                       plan == tape->plan ? tape->timings : NULL};
    return dia_cpu_run_part(plan->program, &job, first, end, error);
}

dia_status dia_run_steps(dia_tape *tape, int first, int end, dia_error *error) {
    return run_part(tape, tape->plan, tape->memory.data, tape->addresses.data, first, end, error);
}

static dia_status run_own_part(dia_tape *tape, bool goes_back, dia_error *error) {
    const dia_cpu_program *program = tape->plan->program;
    dia_error cause;
    dia_status status = tape->trainer->ranks ? dia_run_with_ranks(tape, goes_back, DIA_OK, &cause)
                        : goes_back          ? dia_run_steps(tape, program->early_steps, program->step_count, &cause)
                                             : dia_run_steps(tape, 0, program->early_steps, &cause);
    if (status == DIA_ERROR_NUMERIC)
        return dia_explain_nan(tape, goes_back, cause.message, error);
    return status == DIA_OK ? DIA_OK : dia_fail(error, status, "%s", cause.message);
}

dia_status dia_run_forward(dia_tape *tape, dia_error *error) {
    DIA_TRY(run_own_part(tape, false, error));
    for (int i = 0; i < tape->trainer->model->file.graph->output_count; i++)
        tape->results[i] = dia_tape_result(tape, tape->plan->outputs[i].result);
    return DIA_OK;
}

dia_status dia_run_backward(dia_tape *tape, dia_status status, dia_error *error) {
    if (status == DIA_OK)
        return run_own_part(tape, true, error);
    return tape->trainer->ranks ? dia_run_with_ranks(tape, true, status, error) : status;
}

static dia_status check_ports(const dia_tape *tape, bool went_back, dia_error *error) {
    const dia_graph *source = tape->trainer->model->file.graph;
    for (int port = 0; port < tape->plan->graph->input_count; port++) {
        bool is_seed = false, is_target = false;
        for (int i = 0; i < source->output_count; i++) {
            is_seed |= tape->plan->outputs[i].seed == port;
            is_target |= tape->plan->outputs[i].target == port;
        }
        dia_tensor tensor = dia_tape_tensor(tape, port);
        if (tensor.data && !is_target && (went_back || !is_seed) && !dia_is_finite(&tensor))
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
    dia_reserve memory = {0};
    void **addresses = dia_alloc(&plan->graph->arena.allocator, (size_t)dia_port_count(plan) * sizeof(void *));
    dia_status status =
        addresses ? place_ports(plan, plan->graph->input_count, &memory, addresses, error) : DIA_ERROR_MEMORY;
    if (status == DIA_OK) {
        memcpy(addresses, tape->addresses.data, (size_t)plan->graph->input_count * sizeof(void *));
        status = run_part(tape, plan, memory.data, addresses, 0,
                          went_back ? plan->program->step_count : plan->program->early_steps, error);
    }
    dia_free(memory.data);
    dia_free(addresses);
    return status;
}

static dia_status find_origin(dia_tape *tape, bool went_back, dia_error *error) {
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
    if (status == DIA_OK && planner->store == tape->plan->store)
        status = dia_find_plan(trainer, planner, &request, &plan, error);
    dia_planner_free(planner);
    if (plan)
        status = run_probed(tape, plan, went_back, error);
    dia_train_plan_free(plan);
    return status;
}

dia_status dia_explain_nan(dia_tape *tape, bool went_back, const char *symptom, dia_error *error) {
    dia_error origin;
    if (tape->is_idle || find_origin(tape, went_back, &origin) != DIA_ERROR_NUMERIC || !strcmp(origin.message, symptom))
        return dia_fail(error, DIA_ERROR_NUMERIC, "%s", symptom);
    return dia_fail(error, DIA_ERROR_NUMERIC, "%s; %s", origin.message, symptom);
}
