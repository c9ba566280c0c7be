#include "base/lock.h"
#include "base/memory.h"
#include "runtime/shadow.h"

/* Held only to look at the flags, so networks that share nothing do not wait for each other's work. */
static dia_mutex claims = DIA_MUTEX_INITIALIZER;
static dia_condition claim_ended = DIA_CONDITION_INITIALIZER;

dia_shared_variable *dia_shared_variable_new(void) {
    dia_shared_variable *variable = dia_alloc_zeroed(NULL, sizeof *variable);
    if (variable)
        atomic_init(&variable->owners, 1);
    return variable;
}

void dia_shared_variable_free(dia_shared_variable *variable) {
    if (!variable || atomic_fetch_sub(&variable->owners, 1) > 1)
        return;
    dia_free(variable->block);
    dia_free(variable);
}

static bool is_any_claimed(dia_shared_variable *const *variables, int count) {
    for (int i = 0; i < count; i++)
        if (variables[i]->is_claimed)
            return true;
    return false;
}

void dia_claim(dia_shared_variable *const *variables, int count) {
    dia_hold_forks();
    dia_mutex_lock(&claims);
    while (is_any_claimed(variables, count))
        dia_condition_wait(&claim_ended, &claims);
    for (int i = 0; i < count; i++)
        variables[i]->is_claimed = true;
    dia_mutex_unlock(&claims);
}

void dia_unclaim(dia_shared_variable *const *variables, int count) {
    dia_mutex_lock(&claims);
    for (int i = 0; i < count; i++)
        variables[i]->is_claimed = false;
    dia_condition_broadcast(&claim_ended);
    dia_mutex_unlock(&claims);
    dia_allow_forks();
}

void dia_model_share(dia_model *model, dia_shared_variable **variables) {
    const dia_graph *graph = model->graph;
    model->shared = variables;
    for (int i = 0; i < graph->variable_count; i++) {
        atomic_fetch_add(&variables[i]->owners, 1);
        dia_free(graph->variables[i]->tensor.data);
    }
}

void dia_model_stop_sharing(dia_model *model) {
    const dia_graph *graph = model->graph;
    for (int i = 0; model->shared && i < graph->variable_count; i++) {
        graph->variables[i]->tensor.data = NULL;
        dia_shared_variable_free(model->shared[i]);
    }
}

static void borrow_blocks(dia_model *model) {
    const dia_graph *graph = model->graph;
    bool has_changed = false;
    dia_claim(model->shared, graph->variable_count);
    for (int i = 0; i < graph->variable_count; i++)
        if (graph->variables[i]->tensor.data != model->shared[i]->block) {
            graph->variables[i]->tensor.data = model->shared[i]->block;
            has_changed = true;
        }
    if (has_changed)
        dia_model_next_version(model);
}

void dia_model_lock(dia_model *model) {
    dia_model *owner = model->shadow ? model->shadow->owner : model;
    dia_lock(&owner->lock);
    if (owner->shared)
        borrow_blocks(owner);
    if (owner->ahead != model->shadow)
        dia_merge_shadow(owner);
    if (model->shadow)
        dia_follow_owner(model->shadow);
}

void dia_model_unlock(dia_model *model) {
    model = model->shadow ? model->shadow->owner : model;
    const dia_graph *graph = model->graph;
    if (model->shared) {
        dia_merge_shadow(model); /* the others that share the variables would not */
        for (int i = 0; i < graph->variable_count; i++)
            model->shared[i]->block = graph->variables[i]->tensor.data;
        dia_unclaim(model->shared, graph->variable_count);
    }
    dia_unlock(&model->lock);
}

dia_status dia_model_catch_up(dia_model *model, dia_error *error) {
    if (model->shared) {
        dia_model_lock(model);
        dia_model_unlock(model);
    }
    return dia_ask_keeper(model, NULL, error);
}
