#include "runtime/plan.h"

#include "base/cache_size.h"
#include "base/memory.h"
#include "gl/program.h"
#include "passes/passes.h"
#include "runtime/inputs.h"

#include <string.h>

bool dia_plan_suits(const dia_plan *plan, const dia_model *model, const dia_tensor *inputs) {
    return dia_inputs_suit(model, plan->inputs, inputs) && plan->version == atomic_load(&model->version);
}

dia_status dia_plan_run(const dia_plan *plan, const dia_cpu_job *job, dia_error *error) {
    return plan->split ? dia_split_run(plan->split, job, error) : dia_cpu_run(plan->program, job, error);
}

void dia_plan_free(dia_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->owners, 1) > 1)
        return;
    dia_split_release(plan->split);
    dia_graph_free(plan->graph);
    dia_store_free(plan->store);
    dia_free(plan);
}

/* The store holds on to the variables' blocks, so that plans outlive a change of the model. */
static dia_status open_store(dia_model *model, dia_error *error) {
    if (model->store)
        return DIA_OK;
    const dia_graph *source = model->file.graph;
    dia_store *store = dia_store_new(model->options.allocator);
    bool has_memory = store != NULL;
    for (int i = 0; has_memory && i < source->variable_count; i++)
        has_memory = dia_store_keep(store, NULL, 0, dia_retain(source->variables[i]->tensor.data));
    if (has_memory)
        model->store = store;
    else
        dia_store_free(store);
    return has_memory ? DIA_OK : dia_fail_memory(error);
}

static void lower_for_cpu(dia_plan *plan, const dia_cpu_target *cpu) {
    if (cpu->kernels)
        dia_band(plan->graph, dia_cache_size());
    if (!(plan->program = dia_cpu_compile(plan->graph, cpu)))
        return;
    plan->steps = plan->program->infos;
    plan->step_count = plan->program->step_count;
    plan->workspace_bytes = plan->program->workspace_bytes;
}

static void lower_for_gpu(dia_plan *plan, dia_gl_device *gpu, const dia_cpu_target *cpu) {
    if (!(plan->split =
              dia_split_compile(plan->graph, &(dia_gl_target){gpu, gpu->abilities.limits, plan->inputs}, cpu)))
        return;
    plan->steps = plan->split->infos;
    plan->step_count = plan->split->step_count;
    plan->workspace_bytes = plan->split->workspace_bytes;
}

static dia_status build(dia_plan *plan, dia_model *model, const dia_tensor *inputs, dia_error *error) {
    DIA_TRY(open_store(model, error));
    plan->version = atomic_load(&model->version);
    plan->store = dia_store_retain(model->store);
    dia_graph *graph = plan->graph = dia_graph_new(model->options.allocator, error);
    if (!graph)
        return DIA_ERROR_MEMORY;
    plan->inputs = dia_remember_inputs(graph, model, inputs);
    dia_specialise(graph, model->file.graph, plan->inputs, plan->store);
    if (model->kernels)
        dia_optimise(graph, plan->store);
    dia_cpu_target cpu = {model->kernels, model->options.pool, plan->store, plan->inputs,
                          .avoids_winograd = !model->options.winograd};
    if (model->gpu)
        lower_for_gpu(plan, model->gpu, &cpu);
    else
        lower_for_cpu(plan, &cpu);
    return dia_graph_status(graph, error);
}

static dia_status find_or_build(dia_model *model, const dia_tensor *inputs, dia_plan **plan, dia_error *error) {
    int slot = 0;
    while (slot < DIA_PLAN_CACHE_SIZE && !(model->plans[slot] && dia_plan_suits(model->plans[slot], model, inputs)))
        slot++;
    if (slot == DIA_PLAN_CACHE_SIZE) {
        dia_plan *fresh = dia_alloc_zeroed(model->options.allocator, sizeof *fresh);
        if (!fresh)
            return dia_fail_memory(error);
        atomic_init(&fresh->owners, 1);
        dia_status status = build(fresh, model, inputs, error);
        dia_plan_free(status == DIA_OK ? model->plans[--slot] : fresh);
        DIA_TRY(status);
        model->plans[slot] = fresh;
    }
    *plan = model->plans[slot];
    memmove(model->plans + 1, model->plans, (size_t)slot * sizeof(dia_plan *));
    model->plans[0] = *plan;
    atomic_fetch_add(&(*plan)->owners, 1);
    return DIA_OK;
}

dia_status dia_model_plan(dia_model *model, const dia_tensor *inputs, dia_plan **plan, dia_error *error) {
    if (model->file.unsupported)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "%s", model->file.unsupported);
    dia_model_lock(model);
    dia_status status = find_or_build(model, inputs, plan, error);
    dia_model_unlock(model);
    return status;
}
