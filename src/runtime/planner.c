#include "runtime/planner.h"

#include "base/lock.h"
#include "base/memory.h"
#include "runtime/inputs.h"
#include "tensor/view.h"

#include <string.h>

void dia_plan_free(dia_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->owners, 1) > 1)
        return;
    dia_release_program(plan->program);
    dia_graph_free(plan->graph);
    dia_weight_cache_free(plan->weight_cache);
    dia_free(plan);
}

dia_planner *dia_planner_retain(dia_planner *planner) {
    atomic_fetch_add(&planner->owners, 1);
    return planner;
}

void dia_planner_free(dia_planner *planner) {
    if (!planner || atomic_fetch_sub(&planner->owners, 1) > 1)
        return;
    for (int cache = 0; cache < planner->cache_count; cache++)
        for (int i = 0; i < DIA_PLAN_CACHE_SIZE; i++)
            dia_plan_free(planner->caches[cache][i]);
    dia_mutex_destroy(&planner->lock);
    dia_weight_cache_free(planner->weight_cache);
    dia_free(planner->variables);
    dia_free(planner);
}

/* The weight cache holds on to the variables' blocks, so that plans outlive a change of the model. */
dia_planner *dia_planner_new(const dia_model *model, int cache_count, bool (*is_live)(const void *user, int variable),
                             const void *user, dia_error *error) {
    const dia_allocator *allocator = model->options.allocator;
    const dia_graph *source = model->graph;
    dia_planner *planner = dia_alloc_zeroed(allocator, sizeof *planner + (size_t)cache_count * sizeof *planner->caches);
    if (planner) {
        atomic_init(&planner->owners, 1);
        dia_mutex_init(&planner->lock);
        planner->model = model;
        planner->version = atomic_load(&model->version);
        planner->cache_count = cache_count;
        planner->weight_cache = dia_weight_cache_new(allocator);
        planner->variables = dia_alloc_zeroed(allocator, (size_t)source->variable_count * sizeof(void *));
    }
    bool has_memory = planner && planner->weight_cache && planner->variables;
    for (int i = 0; has_memory && i < source->variable_count; i++)
        if (!is_live || !is_live(user, i)) {
            planner->variables[i] =
                dia_weight_cache_keep(planner->weight_cache, NULL, 0, dia_retain(source->variables[i]->tensor.data));
            has_memory = planner->variables[i] != NULL;
        }
    if (has_memory)
        return planner;
    dia_planner_free(planner);
    (void)dia_fail_memory(error);
    return NULL;
}

static bool same_values(const dia_tensor *kept, const dia_tensor *given) {
    int64_t index[DIA_MAX_RANK] = {0}, count = dia_tensor_count(kept);
    for (int64_t i = 0; i < count; i++, dia_next_index(index, given->shape, given->rank))
        if (memcmp(dia_address(kept, i), dia_address(given, dia_offset_of(index, given->strides, given->rank)),
                   dia_dtype_size(kept->dtype)) != 0)
            return false;
    return true;
}

bool dia_plan_suits(const dia_plan *plan, const dia_plan_key *key) {
    if (!plan || plan->key.tag_size != key->tag_size ||
        (key->tag_size && memcmp(plan->key.tag, key->tag, key->tag_size) != 0))
        return false;
    for (int i = 0; i < key->input_count; i++) {
        const dia_tensor *kept = &plan->key.inputs[i];
        dia_tensor given = dia_plan_layout(&key->inputs[i]);
        if (kept->dtype != given.dtype || kept->rank != given.rank ||
            memcmp(kept->shape, given.shape, sizeof given.shape) != 0)
            return false;
        if (kept->data ? !same_values(kept, &key->inputs[i])
                       : memcmp(kept->strides, given.strides, sizeof given.strides) != 0)
            return false;
    }
    return true;
}

static void copy_key(dia_plan *plan, const dia_plan_key *key) {
    dia_graph *graph = plan->graph;
    dia_tensor *kept = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_tensor, key->input_count));
    for (int i = 0; kept && i < key->input_count; i++) {
        const dia_tensor *input = &key->inputs[i];
        const dia_value *copy = key->decides[i] && input->dtype ? dia_graph_constant(graph, input->dtype, input) : NULL;
        kept[i] = copy ? copy->tensor : dia_plan_layout(input);
    }
    plan->key = *key;
    plan->key.inputs = kept;
    plan->key.tag = dia_graph_check(graph, dia_arena_copy(&graph->arena, key->tag, key->tag_size, 1));
}

dia_status dia_planner_make(const dia_planner *planner, const dia_plan_key *key, dia_plan_builder *build,
                            const void *context, dia_plan **made, dia_error *error) {
    const dia_allocator *allocator = planner->model->options.allocator;
    dia_plan *plan = *made = dia_alloc_zeroed(allocator, sizeof *plan);
    if (!plan)
        return dia_fail_memory(error);
    atomic_init(&plan->owners, 1);
    plan->weight_cache = dia_weight_cache_retain(planner->weight_cache);
    if (!(plan->graph = dia_graph_new(allocator, error)))
        return DIA_ERROR_MEMORY;
    copy_key(plan, key);
    if (plan->graph->status == DIA_OK)
        build(plan, planner, context);
    return dia_graph_status(plan->graph, error);
}

/* Gives the cache's plan for the key, or else `fresh`, which may be NULL. The cache takes over the caller's ownership
 * of that, and the caller becomes an owner of the result. */
static dia_plan *consult(dia_planner *planner, int cache, const dia_plan_key *key, dia_plan *fresh) {
    dia_plan **plans = planner->caches[cache];
    dia_lock(&planner->lock);
    int slot = 0;
    while (slot < DIA_PLAN_CACHE_SIZE && !dia_plan_suits(plans[slot], key))
        slot++;
    dia_plan *found = slot < DIA_PLAN_CACHE_SIZE ? plans[slot] : fresh, *dropped = fresh;
    if (fresh && found == fresh)
        dropped = plans[--slot];
    if (found) {
        memmove(plans + 1, plans, (size_t)slot * sizeof(dia_plan *));
        plans[0] = found;
        atomic_fetch_add(&found->owners, 1);
    }
    dia_unlock(&planner->lock);
    dia_plan_free(dropped);
    return found;
}

dia_status dia_planner_find(dia_planner *planner, int cache, const dia_plan_key *key, dia_plan_builder *build,
                            const void *context, dia_plan **plan, dia_error *error) {
    if ((*plan = consult(planner, cache, key, NULL)))
        return DIA_OK;
    dia_plan *fresh;
    dia_status status = dia_planner_make(planner, key, build, context, &fresh, error);
    if (status == DIA_OK)
        *plan = consult(planner, cache, key, fresh);
    else
        dia_plan_free(fresh);
    return status;
}

dia_target dia_target_of(const dia_plan *plan, const dia_model *model) {
    return (dia_target){.pool = model->options.pool,
                        .weight_cache = plan->weight_cache,
                        .inputs = plan->key.inputs,
                        .avoids_winograd = !model->options.winograd,
                        .is_fast = !strcmp(model->options.precision, "fast")};
}
