#include "runtime/plan.h"

#include "base/memory.h"
#include "passes/passes.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <string.h>

bool dia_plan_reads_in_place(const dia_tensor *input) {
    if (dia_is_dense(input, NULL))
        return true;
    int order[DIA_MAX_RANK];
    dia_memory_order(input, order);
    return dia_is_dense(input, order);
}

/* The input as a plan reads it, without data. */
static dia_tensor layout_of(const dia_tensor *input) {
    dia_tensor layout = dia_tensor_dense(input->dtype, input->rank, input->shape, NULL);
    if (!dia_is_dense(input, NULL) && dia_plan_reads_in_place(input))
        for (int axis = 0; axis < input->rank; axis++)
            layout.strides[axis] = input->shape[axis] > 1 ? input->strides[axis] : 0;
    return layout;
}

static bool same_values(const dia_tensor *kept, const dia_tensor *given) {
    int64_t index[DIA_MAX_RANK] = {0}, count = dia_tensor_count(kept);
    for (int64_t i = 0; i < count; i++, dia_next_index(index, given->shape, given->rank))
        if (memcmp(dia_address(kept, i), dia_address(given, dia_offset_of(index, given->strides, given->rank)),
                   dia_dtype_size(kept->dtype)) != 0)
            return false;
    return true;
}

bool dia_plan_suits(const dia_plan *plan, const dia_model *model, const dia_tensor *inputs) {
    for (int i = 0; i < plan->graph->input_count; i++) {
        const dia_tensor *kept = &plan->inputs[i];
        dia_tensor given = layout_of(&inputs[i]);
        if (kept->rank != given.rank || memcmp(kept->shape, given.shape, sizeof given.shape) != 0)
            return false;
        if (kept->data ? !same_values(kept, &inputs[i])
                       : memcmp(kept->strides, given.strides, sizeof given.strides) != 0)
            return false;
    }
    return plan->version == atomic_load(&model->version);
}

void dia_plan_free(dia_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->owners, 1) > 1)
        return;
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

static void remember_inputs(dia_plan *plan, const dia_model *model, const dia_tensor *inputs) {
    dia_graph *graph = plan->graph;
    int count = model->file.graph->input_count;
    plan->inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_tensor, count));
    for (int i = 0; plan->inputs && i < count; i++) {
        const dia_value *copy = model->input_decides[i] ? dia_graph_constant(graph, inputs[i].dtype, &inputs[i]) : NULL;
        plan->inputs[i] = copy ? copy->tensor : layout_of(&inputs[i]);
    }
}

static dia_status build(dia_plan *plan, dia_model *model, const dia_tensor *inputs, dia_error *error) {
    DIA_TRY(open_store(model, error));
    plan->version = atomic_load(&model->version);
    plan->store = dia_store_retain(model->store);
    dia_graph *graph = plan->graph = dia_graph_new(model->options.allocator, error);
    if (!graph)
        return DIA_ERROR_MEMORY;
    remember_inputs(plan, model, inputs);
    dia_specialise(graph, model->file.graph, plan->inputs, plan->store);
    if (model->kernels)
        dia_optimise(graph, plan->store);
    plan->program =
        dia_cpu_compile(graph, &(dia_cpu_target){model->kernels, model->options.pool, plan->store, plan->inputs});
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
    pthread_mutex_lock(&model->lock);
    dia_status status = find_or_build(model, inputs, plan, error);
    pthread_mutex_unlock(&model->lock);
    return status;
}
