#include "train/plan.h"

#include "ops/ops.h"
#include "passes/passes.h"
#include "tensor/element.h"

void dia_train_plan_free(dia_train_plan *plan) {
    dia_plan_free(plan ? plan->whole : NULL);
}

void dia_drop_plans(dia_trainer *trainer) {
    dia_planner_free(trainer->planner);
    trainer->planner = NULL;
}

/* A follower's leader stands in for it. */
static bool is_live(const void *user, int variable) {
    const dia_trainer *trainer = user;
    return trainer->variables[variable].is_live || dia_leader_of(trainer, variable) != variable;
}

dia_status dia_trainer_planner(dia_trainer *trainer, dia_planner **planner, dia_error *error) {
    *planner = NULL;
    DIA_TRY(dia_follow_model(trainer, error));
    if (!trainer->planner &&
        !(trainer->planner = dia_planner_new(trainer->model, DIA_TRAINER_CACHES, is_live, trainer, error)))
        return DIA_ERROR_MEMORY;
    *planner = dia_planner_retain(trainer->planner);
    return DIA_OK;
}

#define NEW(graph, type, count) ((type *)dia_graph_check(graph, DIA_NEW(&(graph)->arena, type, count)))

/* Only the host can stop at the first NaN. */
static dia_device *device_for(const dia_trainer *trainer, const dia_train_plan *plan) {
    return plan->request.is_probed ? trainer->device->host : trainer->device;
}

static bool is_resident(const dia_trainer *trainer, const dia_train_plan *plan) {
    return trainer->is_resident && !plan->request.is_probed;
}

/* Gives each value that gradients start from a seed, which the caller fills between the two parts. */
static int add_seeds(const dia_trainer *trainer, dia_train_plan *plan, dia_value **values, dia_value **seeds) {
    dia_graph *graph = plan->graph;
    if (plan->loss != DIA_NO_PORT) {
        plan->weight = graph->input_count;
        values[0] = graph->outputs[plan->loss];
        seeds[0] = dia_graph_input(graph, "weight", &(dia_tensor){NULL, DIA_F32});
        return 1;
    }
    int count = 0;
    for (int i = 0; i < trainer->model->graph->output_count && graph->status == DIA_OK; i++) {
        dia_output_ports *ports = &plan->outputs[i];
        if (ports->result == DIA_NO_PORT || graph->outputs[ports->result]->tensor.dtype != DIA_F32)
            continue;
        ports->seed = graph->input_count;
        values[count] = graph->outputs[ports->result];
        seeds[count] = dia_graph_input(graph, trainer->model->outputs[i].name, &values[count]->tensor);
        count++;
    }
    return count;
}

/* Whoever has named a fixed variable to learn must hear that it cannot. */
static void check_unfixed(const dia_trainer *trainer, dia_train_plan *plan) {
    bool has_all_seeds = plan->request.gradients & DIA_GRADIENT_VARIABLES && plan->graph->status == DIA_OK;
    for (int i = 0; has_all_seeds && i < trainer->model->graph->output_count; i++)
        has_all_seeds = plan->outputs[i].seed != DIA_NO_PORT || plan->outputs[i].target != DIA_NO_PORT;
    for (int i = 0; has_all_seeds && i < trainer->variable_count; i++)
        if (trainer->variables[i].is_unfixed && trainer->variables[i].learns && !plan->variables[i].is_reached)
            plan->graph->status =
                dia_fail(&plan->graph->error, DIA_ERROR_ARGUMENT, "\"%.200s\" cannot learn: no gradient reaches it",
                         trainer->model->variables[i].name);
}

static void add_backward(const dia_trainer *trainer, dia_train_plan *plan) {
    dia_graph *graph = plan->graph;
    const dia_graph *source = trainer->model->graph;
    int most = source->variable_count + source->input_count, count = 0;
    dia_value **values = NEW(graph, dia_value *, source->output_count),
              **seeds = NEW(graph, dia_value *, source->output_count);
    dia_value **wrt = NEW(graph, dia_value *, most), **gradients = NEW(graph, dia_value *, most);
    int **ports = NEW(graph, int *, most);
    dia_variable_ports **learners = NEW(graph, dia_variable_ports *, most);
    if (graph->status != DIA_OK)
        return;
    for (int k = 0; plan->request.gradients & DIA_GRADIENT_VARIABLES && k < source->variable_count; k++) {
        int64_t i = trainer->gradient_order ? trainer->gradient_order[k] : k;
        if (trainer->variables[i].learns) {
            wrt[count] = graph->inputs[plan->variables[i].values];
            learners[count] = &plan->variables[i];
            ports[count++] = &plan->variables[i].gradient;
        }
    }
    int first_input = count;
    for (int i = 0; plan->request.gradients & DIA_GRADIENT_INPUTS && i < source->input_count; i++)
        if (dia_is_float(graph->inputs[i]->tensor.dtype)) {
            wrt[count] = graph->inputs[i];
            ports[count++] = &plan->input_gradients[i];
        }
    dia_differentiate(graph, values, seeds, add_seeds(trainer, plan, values, seeds), wrt, gradients, count);
    for (int i = 0; i < count && graph->status == DIA_OK; i++) {
        dia_tensor zeros = dia_zeros_like(&wrt[i]->tensor);
        if (i < first_input)
            learners[i]->is_reached = gradients[i] != NULL;
        if (!gradients[i] && i < first_input && !(plan->request.is_part && trainer->decisions.count))
            continue;
        *ports[i] = graph->output_count;
        dia_graph_output(graph, gradients[i] ? dia_as_floats(graph, gradients[i])
                                             : dia_graph_constant(graph, DIA_F32, &zeros));
    }
    check_unfixed(trainer, plan);
    if (plan->request.is_part && !plan->request.is_probed)
        dia_add_earlier_gradients(trainer, plan);
    if (is_resident(trainer, plan) && plan->loss != DIA_NO_PORT && graph->status == DIA_OK) {
        plan->check = graph->output_count;
        dia_value *zeros = DIA_EMIT(graph, &dia_op_mul, DIA_LOSS_NAME, NULL, graph->outputs[plan->loss],
                                    dia_graph_scalar(graph, DIA_F32, 0));
        dia_graph_output(graph, DIA_EMIT(graph, &dia_op_reduce_sum, DIA_LOSS_NAME, NULL, zeros));
    }
    dia_graph_tidy(graph);
}

static void shift(int *port, const dia_graph *graph) {
    if (*port != DIA_NO_PORT)
        *port += graph->input_count;
}

/* Only now is it known how many inputs come before the outputs. */
static void number_ports(const dia_trainer *trainer, dia_train_plan *plan) {
    const dia_graph *source = trainer->model->graph;
    for (int i = 0; i < source->input_count; i++)
        shift(&plan->input_gradients[i], plan->graph);
    for (int i = 0; i < source->output_count; i++) {
        shift(&plan->outputs[i].result, plan->graph);
        shift(&plan->outputs[i].loss, plan->graph);
    }
    shift(&plan->loss, plan->graph);
    shift(&plan->check, plan->graph);
    for (int i = 0; i < source->variable_count; i++)
        shift(&plan->variables[i].gradient, plan->graph);
    for (int i = 0; i < trainer->norm_count; i++) {
        shift(&plan->norms[i].mean, plan->graph);
        shift(&plan->norms[i].variance, plan->graph);
    }
}

static void start(const dia_trainer *trainer, const dia_request *request, dia_train_plan *plan) {
    dia_graph *graph = plan->graph;
    const dia_graph *source = trainer->model->graph;
    plan->request = *request;
    plan->request.inputs = plan->whole->key.inputs;
    plan->outputs = NEW(graph, dia_output_ports, source->output_count);
    plan->variables = NEW(graph, dia_variable_ports, source->variable_count);
    plan->norms = NEW(graph, dia_norm_ports, trainer->norm_count);
    plan->input_gradients = NEW(graph, int, source->input_count);
    for (int i = 0; plan->input_gradients && i < source->input_count; i++)
        plan->input_gradients[i] = DIA_NO_PORT;
    plan->key = plan->loss = plan->check = plan->weight = DIA_NO_PORT;
}

static void mark(bool *marks, int port) {
    if (marks && port != DIA_NO_PORT)
        marks[port] = true;
}

/* All that passes between a step's plan and the update's. */
static const bool *find_resident_ports(const dia_trainer *trainer, const dia_train_plan *plan) {
    bool *marks = NEW(plan->graph, bool, dia_port_count(plan));
    for (int i = 0; i < trainer->variable_count; i++) {
        mark(marks, plan->variables[i].values);
        mark(marks, plan->variables[i].gradient);
        mark(marks, plan->variables[i].earlier);
    }
    for (int i = 0; plan->request.purpose != DIA_FOR_OBSERVATION && i < trainer->norm_count; i++) {
        mark(marks, plan->norms[i].mean);
        mark(marks, plan->norms[i].variance);
    }
    mark(marks, plan->check);
    return marks;
}

static void compile(const dia_trainer *trainer, dia_train_plan *plan, int early_outputs) {
    const dia_model *model = trainer->model;
    dia_graph *graph = plan->graph;
    dia_tensor *layouts = NEW(graph, dia_tensor, graph->input_count);
    for (int i = 0; layouts && i < graph->input_count; i++)
        layouts[i] = i < model->graph->input_count ? plan->request.inputs[i] : graph->inputs[i]->tensor;
    dia_target target = dia_target_of(plan->whole, model);
    target.is_training = true;
    target.inputs = layouts;
    target.early_outputs = early_outputs;
    target.is_tight = plan->request.saving != 0;
    target.is_resident = plan->is_resident = is_resident(trainer, plan) ? find_resident_ports(trainer, plan) : NULL;
    plan->program = plan->whole->program = dia_compile(device_for(trainer, plan), graph, &target);
}

static void count_bytes(const dia_trainer *trainer, dia_train_plan *plan) {
    const dia_graph *graph = plan->graph;
    size_t bytes = plan->program->workspace_bytes;
    for (int i = 0; i < graph->output_count; i++)
        bytes = dia_add_bytes(bytes, dia_slot_bytes(&graph->outputs[i]->tensor));
    for (int i = 0; i < trainer->model->graph->output_count; i++)
        if (plan->outputs[i].seed != DIA_NO_PORT)
            bytes = dia_add_bytes(bytes, dia_slot_bytes(&graph->inputs[plan->outputs[i].seed]->tensor));
    plan->first_gradient = plan->end_gradient = dia_port_count(plan);
    for (int i = 0, count = 0; i < trainer->variable_count; i++) {
        int port = plan->variables[i].gradient;
        if (port == DIA_NO_PORT)
            continue;
        plan->first_gradient = (int)dia_min(plan->first_gradient, port);
        plan->end_gradient = plan->first_gradient + ++count;
        plan->gradient_bytes = dia_add_bytes(plan->gradient_bytes, dia_slot_bytes(&dia_port(plan, port)->tensor));
    }
    plan->bytes = bytes == SIZE_MAX ? bytes : bytes - plan->gradient_bytes;
}

typedef struct order {
    const dia_trainer *trainer;
    const dia_request *request;
    bool *has_network;
} order;

static void build(dia_plan *whole, const dia_planner *planner, const void *context) {
    const dia_trainer *trainer = ((const order *)context)->trainer;
    const dia_request *request = ((const order *)context)->request;
    dia_graph *graph = whole->graph;
    dia_train_plan *plan = whole->ports = NEW(graph, dia_train_plan, 1);
    if (!plan)
        return;
    *plan = (dia_train_plan){whole, .graph = graph, .weight_cache = whole->weight_cache};
    start(trainer, request, plan);
    if (graph->status != DIA_OK)
        return;
    dia_admit(device_for(trainer, plan), graph, true);
    dia_build_forward(trainer, planner, plan);
    *((const order *)context)->has_network = plan->has_network;
    int early_outputs = graph->output_count;
    if (trainer->device->backend->fuses) {
        dia_simplify(graph);
        dia_prepare_shuffles(graph, plan->weight_cache);
    }
    if (request->gradients)
        add_backward(trainer, plan);
    if (graph->status != DIA_OK)
        return;
    number_ports(trainer, plan);
    if (request->is_probed)
        dia_insert_probes(graph);
    else if (trainer->device->backend->fuses)
        dia_fuse(graph);
    if (request->saving)
        dia_recompute(graph, early_outputs, request->saving);
    if (request->is_part && request->gradients && !request->is_probed)
        dia_carry_gradients(trainer, plan);
    compile(trainer, plan, early_outputs);
    if (plan->program)
        count_bytes(trainer, plan);
    if (trainer->ranks && plan->program)
        dia_schedule_exchanges(trainer, plan);
}

dia_plan_key dia_request_key(const dia_trainer *trainer, const dia_request *request, const void *tag, size_t tag_size) {
    return (dia_plan_key){request->inputs, trainer->decisions.decides,
                          dia_first_target(trainer) + trainer->model->graph->output_count, tag, tag_size};
}

static dia_status obtain(const order *o, dia_planner *planner, bool is_kept, dia_plan **plan, dia_error *error) {
    const dia_request *r = o->request;
    const int64_t tag[] = {r->purpose, r->gradients, r->is_probed,  r->is_whole_batch,
                           r->is_idle, r->is_part,   r->is_grouped, r->saving};
    dia_plan_key key = dia_request_key(o->trainer, r, tag, sizeof tag);
    return is_kept ? dia_planner_find(planner, DIA_BATCH_PLANS, &key, build, o, plan, error)
                   : dia_planner_make(planner, &key, build, o, plan, error);
}

dia_status dia_find_plan(const dia_trainer *trainer, dia_planner *planner, const dia_request *request,
                         dia_train_plan **plan, dia_error *error) {
    dia_plan *whole;
    dia_status status = obtain(&(order){trainer, request, &(bool){false}}, planner, true, &whole, error);
    *plan = status == DIA_OK ? whole->ports : NULL;
    return status;
}

dia_status dia_try_plan(const dia_trainer *trainer, dia_planner *planner, const dia_request *request, bool is_likely,
                        dia_trial *trial, dia_error *error) {
    dia_plan *whole;
    *trial = (dia_trial){true, true};
    dia_status status = obtain(&(order){trainer, request, &trial->has_network}, planner, is_likely, &whole, error);
    const dia_train_plan *plan = status == DIA_OK ? whole->ports : NULL;
    for (int i = 0; plan && i < trainer->model->graph->output_count; i++) {
        int port = plan->outputs[i].result;
        const dia_tensor *result = port == DIA_NO_PORT ? NULL : &dia_port(plan, port)->tensor;
        trial->results_have_samples &=
            !result || (result->rank && result->shape[0] == dia_sample_count(trainer, request->inputs));
    }
    trial->bytes = plan ? dia_plan_bytes(plan) : SIZE_MAX;
    dia_plan_free(whole);
    return status;
}
