/* A block that anyone else has retained never changes, so a new address is a new value. */

#include "tensor/view.h"
#include "train/fake_quantise.h"
#include "train/plan.h"

static void see(dia_variable_state *state, void *block) {
    dia_free(state->seen);
    state->seen = dia_retain(block);
}

static dia_status follow_variable(dia_trainer *trainer, int variable, dia_error *error) {
    dia_variable_state *state = &trainer->variables[variable];
    const dia_tensor *stored = dia_stored(trainer, variable);
    if ((state->is_live && stored->dtype == DIA_F32) || dia_leader_of(trainer, variable) != variable) {
        see(state, NULL);
        return DIA_OK;
    }
    DIA_TRY(dia_fetch_block(stored->data, error));
    if (state->seen != stored->data) {
        if (!state->is_live)
            dia_drop_plans(trainer);
        dia_free(state->master);
        state->master = NULL;
        see(state, stored->data);
    }
    if (!state->is_live || state->master)
        return DIA_OK;
    dia_tensor master = dia_floats_like(trainer, variable, NULL);
    master.data = state->master = dia_alloc(trainer->model->options.allocator, dia_tensor_bytes(&master));
    if (!master.data)
        return dia_fail_memory(error);
    dia_widen_variable(trainer, variable, state->master, stored->data);
    return DIA_OK;
}

dia_status dia_follow_model(dia_trainer *trainer, dia_error *error) {
    for (int i = 0; i < trainer->variable_count; i++)
        DIA_TRY(follow_variable(trainer, i, error));
    return DIA_OK;
}

float *dia_live_values(const dia_trainer *trainer, int variable) {
    float *master = trainer->variables[variable].master;
    return master ? master : dia_stored(trainer, variable)->data;
}

dia_status dia_own_block(const dia_trainer *trainer, void **block, bool is_for_update, dia_error *error) {
    void *old = *block;
    bool is_for_host = !is_for_update || !trainer->is_resident;
    if (is_for_host)
        DIA_TRY(dia_fetch_block(old, error));
    if (dia_is_shared(old)) {
        DIA_TRY(dia_clone_block(trainer->model->options.allocator, old, block, error));
        dia_free(old);
    }
    if (is_for_host)
        dia_drop_mirror(*block);
    return DIA_OK;
}

dia_status dia_open_variable(dia_trainer *trainer, int variable, bool is_for_update, dia_error *error) {
    dia_variable_state *state = &trainer->variables[variable];
    dia_tensor *stored = dia_stored(trainer, variable);
    see(state, NULL);
    dia_status status = dia_own_block(trainer, &stored->data, is_for_update, error);
    if (!state->master)
        return status;
    see(state, stored->data);
    void *master = state->master;
    if (status == DIA_OK)
        status = dia_own_block(trainer, &master, is_for_update, error);
    state->master = master;
    return status;
}

dia_status dia_fetch_state(dia_trainer *trainer, dia_error *error) {
    for (int i = 0; i < trainer->variable_count; i++) {
        const dia_variable_state *state = &trainer->variables[i];
        const dia_moments *moments = trainer->optimizer ? &trainer->optimizer->moments[i] : &(dia_moments){0};
        void *blocks[] = {dia_stored(trainer, i)->data,
                          trainer->kept.variables[i].best,
                          trainer->kept.variables[i].latest,
                          state->has_gradient ? state->gradient : NULL,
                          state->average,
                          moments->values[0],
                          moments->values[1]};
        for (int k = 0; k < DIA_COUNT_OF(blocks); k++)
            DIA_TRY(dia_fetch_block(blocks[k], error));
    }
    return DIA_OK;
}

void dia_close_variable(dia_trainer *trainer, int variable) {
    float *master = trainer->variables[variable].master;
    if (master)
        dia_narrow_variable(trainer, variable, dia_stored(trainer, variable)->data, master);
    for (int i = trainer->variable_count - 1; i >= 0 && dia_leader_of(trainer, i) != i; i--)
        if (dia_leader_of(trainer, i) == variable) {
            dia_free(dia_stored(trainer, i)->data);
            dia_stored(trainer, i)->data = dia_retain(dia_stored(trainer, variable)->data);
        }
}
