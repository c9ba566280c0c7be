#include "train/snapshot.h"

#include "train/plan.h"

static void *retained(void *old, void *block) {
    void *kept = dia_retain(block);
    dia_free(old);
    return kept;
}

static bool is_set_aside(const dia_trainer *trainer) {
    return trainer->kept.shows_average ||
           (trainer->kept.has_latest && trainer->kept.version == trainer->model->version);
}

static void forget_latest(dia_trainer *trainer) {
    for (int i = 0; i < trainer->variable_count; i++) {
        dia_kept_variable *kept = &trainer->kept.variables[i];
        kept->latest = retained(kept->latest, NULL);
        kept->latest_master = retained(kept->latest_master, NULL);
    }
    trainer->kept.has_latest = trainer->kept.shows_average = false;
}

void dia_forget_snapshots(dia_trainer *trainer) {
    forget_latest(trainer);
    for (int i = 0; i < trainer->variable_count; i++)
        trainer->kept.variables[i].best = retained(trainer->kept.variables[i].best, NULL);
    trainer->kept.has_best = false;
}

void dia_keep_best(dia_trainer *trainer) {
    dia_model_lock(trainer->model);
    for (int i = 0; i < trainer->variable_count; i++)
        trainer->kept.variables[i].best = retained(trainer->kept.variables[i].best, dia_stored(trainer, i)->data);
    trainer->kept.has_best = true;
    dia_model_unlock(trainer->model);
}

void dia_keep_latest(dia_trainer *trainer) {
    if (trainer->kept.shows_average)
        dia_restore_latest(trainer);
    dia_model_lock(trainer->model);
    for (int i = 0; i < trainer->variable_count; i++) {
        dia_kept_variable *kept = &trainer->kept.variables[i];
        const dia_variable_state *state = &trainer->variables[i];
        kept->latest = retained(kept->latest, dia_stored(trainer, i)->data);
        kept->latest_master = retained(kept->latest_master, state->seen == kept->latest ? state->master : NULL);
    }
    dia_model_unlock(trainer->model);
}

void dia_put_variable(dia_trainer *trainer, int variable, void *block, float *master) {
    dia_variable_state *state = &trainer->variables[variable];
    dia_tensor *stored = dia_stored(trainer, variable);
    if (!state->is_live && stored->data != block)
        dia_drop_plans(trainer);
    stored->data = retained(stored->data, block);
    state->seen = retained(state->seen, block);
    state->master = retained(state->master, master);
}

void dia_set_latest_aside(dia_trainer *trainer, bool shows_best) {
    dia_model_lock(trainer->model);
    for (int i = 0; shows_best && i < trainer->variable_count; i++) {
        const dia_kept_variable *kept = &trainer->kept.variables[i];
        dia_put_variable(trainer, i, kept->best, kept->best == kept->latest ? kept->latest_master : NULL);
    }
    dia_model_next_version(trainer->model);
    trainer->kept.has_latest = true;
    trainer->kept.version = trainer->model->version;
    dia_model_unlock(trainer->model);
}

void dia_restore_latest(dia_trainer *trainer) {
    dia_model_lock(trainer->model);
    if (is_set_aside(trainer)) {
        for (int i = 0; i < trainer->variable_count; i++)
            dia_put_variable(trainer, i, trainer->kept.variables[i].latest, trainer->kept.variables[i].latest_master);
        dia_model_next_version(trainer->model);
    }
    forget_latest(trainer);
    dia_model_unlock(trainer->model);
}

dia_status dia_copy_variables(dia_trainer *trainer, dia_model *from, dia_error *error) {
    dia_model_lock(from);
    dia_status status = dia_model_fetch(from, error);
    dia_model_unlock(from);
    DIA_TRY(status);
    for (int i = 0; i < trainer->variable_count; i++) {
        const char *name = trainer->model->variables[dia_leader_of(trainer, i)].name;
        dia_value *found;
        if (dia_find_variable(from, name, dia_stored(trainer, i), &found, NULL) == DIA_OK)
            DIA_TRY(dia_model_write_variable(trainer->model, trainer->model->variables[i].name, &found->tensor, error));
    }
    return DIA_OK;
}

static void *latest_block(const dia_trainer *trainer, int variable) {
    return is_set_aside(trainer) ? trainer->kept.variables[variable].latest : dia_stored(trainer, variable)->data;
}

dia_tensor dia_latest_values(const dia_trainer *trainer, int variable) {
    const float *master =
        is_set_aside(trainer) ? trainer->kept.variables[variable].latest_master : trainer->variables[variable].master;
    dia_tensor values = *dia_stored(trainer, variable);
    values.data = latest_block(trainer, variable);
    return master ? dia_floats_like(trainer, variable, master) : values;
}

dia_tensor dia_best_values(const dia_trainer *trainer, int variable) {
    dia_tensor values = *dia_stored(trainer, variable);
    void *best = trainer->kept.variables[variable].best;
    values.data = best == latest_block(trainer, variable) ? NULL : best;
    return values;
}
