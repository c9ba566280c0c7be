#include "train/plan.h"

#include "passes/passes.h"
#include "runtime/inputs.h"
#include "tensor/element.h"

#include <string.h>

void dia_train_plan_free(dia_train_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->owners, 1) > 1)
        return;
    dia_graph_free(plan->graph);
    dia_store_free(plan->store);
    dia_free(plan);
}

void dia_drop_plans(dia_trainer *trainer) {
    for (int i = 0; i < DIA_PLAN_CACHE_SIZE; i++) {
        dia_train_plan_free(trainer->plans[i]);
        trainer->plans[i] = NULL;
    }
    dia_store_free(trainer->store);
    trainer->store = NULL;
}

/* The store holds on to the constants, so that a tape outlives a change of them. */
static dia_status open_store(dia_trainer *trainer, dia_error *error) {
    if (trainer->store)
        return DIA_OK;
    bool has_memory = (trainer->store = dia_store_new(trainer->model->options.allocator)) != NULL;
    for (int i = 0; has_memory && i < trainer->variable_count; i++)
        if (!trainer->variables[i].is_live)
            has_memory = dia_store_keep(trainer->store, NULL, 0, dia_retain(dia_stored(trainer, i)->data));
    if (!has_memory)
        dia_drop_plans(trainer);
    return has_memory ? DIA_OK : dia_fail_memory(error);
}

#define NEW(graph, type, count) ((type *)dia_graph_check(graph, DIA_NEW(&(graph)->arena, type, count)))

/* Gives each output that gradients start from a seed, which the caller fills between the two parts. */
static int add_seeds(const dia_trainer *trainer, dia_train_plan *plan, dia_value **values, dia_value **seeds) {
    dia_graph *graph = plan->graph;
    int count = 0;
    for (int i = 0; i < trainer->model->file.graph->output_count && graph->status == DIA_OK; i++) {
        dia_output_ports *ports = &plan->outputs[i];
        int from = plan->request.purpose == DIA_FOR_TAPE ? ports->result : ports->logits;
        if (from == DIA_NO_PORT || graph->outputs[from]->tensor.dtype != DIA_F32)
            continue;
        ports->seed = graph->input_count;
        values[count] = graph->outputs[from];
        seeds[count] = dia_graph_input(graph, trainer->model->file.outputs[i].name, &values[count]->tensor);
        count++;
    }
    return count;
}

/* Whoever has named a fixed variable to learn must hear that it cannot. */
static void check_unfixed(const dia_trainer *trainer, dia_train_plan *plan) {
    bool has_all_seeds = plan->request.gradients & DIA_GRADIENT_VARIABLES && plan->graph->status == DIA_OK;
    for (int i = 0; has_all_seeds && i < trainer->model->file.graph->output_count; i++)
        has_all_seeds = plan->outputs[i].seed != DIA_NO_PORT;
    for (int i = 0; has_all_seeds && i < trainer->variable_count; i++)
        if (trainer->variables[i].is_unfixed && trainer->variables[i].learns &&
            plan->variables[i].gradient == DIA_NO_PORT)
            plan->graph->status =
                dia_fail(&plan->graph->error, DIA_ERROR_ARGUMENT, "\"%.200s\" cannot learn: no gradient reaches it",
                         trainer->model->variables[i].name);
}

static void add_backward(const dia_trainer *trainer, dia_train_plan *plan) {
    dia_graph *graph = plan->graph;
    const dia_graph *source = trainer->model->file.graph;
    int most = source->variable_count + source->input_count, count = 0;
    dia_value **values = NEW(graph, dia_value *, source->output_count),
              **seeds = NEW(graph, dia_value *, source->output_count);
    dia_value **wrt = NEW(graph, dia_value *, most), **gradients = NEW(graph, dia_value *, most);
    int **ports = NEW(graph, int *, most);
    if (graph->status != DIA_OK)
        return;
    for (int k = 0; plan->request.gradients & DIA_GRADIENT_VARIABLES && k < source->variable_count; k++) {
        int64_t i = trainer->gradient_order ? trainer->gradient_order[k] : k;
        if (trainer->variables[i].learns) {
            wrt[count] = graph->inputs[plan->variables[i].values];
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
        if (!gradients[i] && i < first_input)
            continue;
        *ports[i] = graph->output_count;
        dia_graph_output(graph, gradients[i] ? dia_as_floats(graph, gradients[i])
                                             : dia_graph_constant(graph, DIA_F32, &zeros));
    }
    check_unfixed(trainer, plan);
    dia_graph_tidy(graph);
}

static void shift(int *port, const dia_graph *graph) {
    if (*port != DIA_NO_PORT)
        *port += graph->input_count;
}

/* Only now is it known how many inputs come before the outputs. */
static void number_ports(const dia_trainer *trainer, dia_train_plan *plan) {
    const dia_graph *source = trainer->model->file.graph;
    for (int i = 0; i < source->input_count; i++)
        shift(&plan->input_gradients[i], plan->graph);
    for (int i = 0; i < source->output_count; i++) {
        shift(&plan->outputs[i].result, plan->graph);
        shift(&plan->outputs[i].logits, plan->graph);
    }
    for (int i = 0; i < source->variable_count; i++)
        shift(&plan->variables[i].gradient, plan->graph);
    for (int i = 0; i < trainer->norm_count; i++) {
        shift(&plan->norms[i].mean, plan->graph);
        shift(&plan->norms[i].variance, plan->graph);
    }
}

static void start(const dia_trainer *trainer, const dia_request *request, dia_train_plan *plan) {
    dia_graph *graph = plan->graph;
    const dia_graph *source = trainer->model->file.graph;
    plan->request = *request;
    plan->request.inputs = dia_remember_inputs(graph, trainer->model, request->inputs);
    plan->request.has_target = dia_graph_check(
        graph, dia_arena_copy(&graph->arena, request->has_target, (size_t)source->output_count, sizeof(bool)));
    plan->outputs = NEW(graph, dia_output_ports, source->output_count);
    plan->variables = NEW(graph, dia_variable_ports, source->variable_count);
    plan->norms = NEW(graph, dia_norm_ports, trainer->norm_count);
    plan->input_gradients = NEW(graph, int, source->input_count);
    for (int i = 0; plan->input_gradients && i < source->input_count; i++)
        plan->input_gradients[i] = DIA_NO_PORT;
    plan->key = DIA_NO_PORT;
}

static void compile(const dia_model *model, dia_train_plan *plan, int early_outputs) {
    dia_graph *graph = plan->graph;
    dia_tensor *layouts = NEW(graph, dia_tensor, graph->input_count);
    for (int i = 0; layouts && i < graph->input_count; i++)
        layouts[i] = i < model->file.graph->input_count ? plan->request.inputs[i] : graph->inputs[i]->tensor;
    plan->program =
        dia_cpu_compile(graph, &(dia_cpu_target){model->kernels, model->options.pool, plan->store, layouts,
                                                 early_outputs, .avoids_winograd = !model->options.winograd});
}

static dia_status build(dia_trainer *trainer, const dia_request *request, dia_train_plan *plan, dia_error *error) {
    const dia_model *model = trainer->model;
    DIA_TRY(open_store(trainer, error));
    plan->store = dia_store_retain(trainer->store);
    dia_graph *graph = plan->graph = dia_graph_new(model->options.allocator, error);
    if (!graph)
        return DIA_ERROR_MEMORY;
    start(trainer, request, plan);
    DIA_TRY(dia_graph_status(graph, error));
    dia_build_forward(trainer, plan);
    int early_outputs = graph->output_count;
    if (model->kernels) {
        dia_simplify(graph);
        dia_prepare_shuffles(graph, plan->store);
    }
    if (request->gradients)
        add_backward(trainer, plan);
    DIA_TRY(dia_graph_status(graph, error));
    number_ports(trainer, plan);
    if (request->is_probed)
        dia_insert_probes(graph);
    else if (model->kernels)
        dia_fuse(graph);
    compile(model, plan, early_outputs);
    if (trainer->ranks && plan->program)
        dia_schedule_exchanges(trainer, plan);
    return dia_graph_status(graph, error);
}

static bool suits(const dia_train_plan *plan, const dia_model *model, const dia_request *request) {
    return plan && plan->request.purpose == request->purpose && plan->request.gradients == request->gradients &&
           plan->request.is_probed == request->is_probed && plan->request.is_whole_batch == request->is_whole_batch &&
           !memcmp(plan->request.has_target, request->has_target, (size_t)model->file.graph->output_count) &&
           dia_inputs_suit(model, plan->request.inputs, request->inputs);
}

dia_status dia_find_plan(dia_trainer *trainer, const dia_request *request, dia_train_plan **plan, dia_error *error) {
    int slot = 0;
    while (slot < DIA_PLAN_CACHE_SIZE - 1 && !suits(trainer->plans[slot], trainer->model, request))
        slot++;
    *plan = trainer->plans[slot];
    if (!suits(*plan, trainer->model, request)) {
        dia_train_plan *fresh = dia_alloc_zeroed(trainer->model->options.allocator, sizeof *fresh);
        *plan = NULL;
        if (!fresh)
            return dia_fail_memory(error);
        atomic_init(&fresh->owners, 1);
        dia_status status = build(trainer, request, fresh, error);
        dia_train_plan_free(status == DIA_OK ? trainer->plans[slot] : fresh);
        DIA_TRY(status);
        *plan = fresh;
    }
    memmove(trainer->plans + 1, trainer->plans, (size_t)slot * sizeof(dia_train_plan *));
    trainer->plans[0] = *plan;
    atomic_fetch_add(&(*plan)->owners, 1);
    return DIA_OK;
}
