/* A block that anyone else has retained never changes, so a new address is a new value. */

#include "tensor/view.h"
#include "train/levels.h"
#include "train/plan.h"

#include <string.h>

static void see(dia_trainee *trainee, void *block) {
    dia_free(trainee->seen);
    trainee->seen = dia_retain(block);
}

static dia_status follow_variable(dia_trainer *trainer, int variable, dia_error *error) {
    dia_trainee *trainee = &trainer->variables[variable];
    const dia_tensor *stored = dia_stored(trainer, variable);
    if ((trainee->is_live && stored->dtype == DIA_F32) || dia_leader_of(trainer, variable) != variable) {
        see(trainee, NULL);
        return DIA_OK;
    }
    if (trainee->seen != stored->data) {
        if (!trainee->is_live)
            dia_drop_plans(trainer);
        dia_free(trainee->master);
        trainee->master = NULL;
        see(trainee, stored->data);
    }
    if (!trainee->is_live || trainee->master)
        return DIA_OK;
    dia_tensor master = dia_floats_like(trainer, variable, NULL);
    master.data = trainee->master = dia_alloc(trainer->model->options.allocator, dia_tensor_bytes(&master));
    if (!master.data)
        return dia_fail_memory(error);
    dia_widen_variable(trainer, variable, trainee->master, stored->data);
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

void *dia_own_block(const dia_trainer *trainer, void *block, size_t bytes) {
    if (!dia_is_shared(block))
        return block;
    void *copy = dia_alloc(trainer->model->options.allocator, bytes);
    if (copy) {
        memcpy(copy, block, bytes);
        dia_free(block);
    }
    return copy;
}

dia_status dia_open_variable(dia_trainer *trainer, int variable, dia_error *error) {
    dia_trainee *trainee = &trainer->variables[variable];
    dia_tensor *stored = dia_stored(trainer, variable);
    see(trainee, NULL);
    void *block = dia_own_block(trainer, stored->data, dia_tensor_bytes(stored));
    if (block)
        stored->data = block;
    if (trainee->master) {
        see(trainee, stored->data);
        block =
            block ? dia_own_block(trainer, trainee->master, (size_t)dia_tensor_count(stored) * sizeof(float)) : NULL;
        if (block)
            trainee->master = block;
    }
    return block ? DIA_OK : dia_fail_memory(error);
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
