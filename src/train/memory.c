#include "train/memory.h"

#include "train/tape.h"

size_t dia_state_bytes(const dia_trainer *trainer, bool accumulates) {
    size_t bytes = 0;
    for (int i = 0; i < trainer->variable_count; i++) {
        const dia_variable_state *state = &trainer->variables[i];
        const dia_tensor *stored = dia_stored(trainer, i);
        int copies = (state->is_live && stored->dtype != DIA_F32) + (state->gradient || (state->learns && accumulates));
        if (state->learns && trainer->optimizer)
            copies += dia_moment_count(trainer->optimizer) + (trainer->ema > 0);
        bytes = dia_add_bytes(bytes, dia_leader_of(trainer, i) == i ? dia_tensor_bytes(stored) : 0);
        for (; copies; copies--)
            bytes = dia_add_bytes(bytes, (size_t)dia_tensor_count(stored) * sizeof(float));
    }
    return bytes;
}

/* With ranks, their sums arrive in a second copy. */
size_t dia_step_state_bytes(const dia_trainer *trainer, bool accumulates) {
    size_t bytes = dia_state_bytes(trainer, accumulates);
    for (int i = 0; i < trainer->variable_count; i++) {
        dia_tensor gradient = dia_floats_like(trainer, i, NULL);
        for (int copies = trainer->variables[i].learns * (trainer->ranks ? 2 : 1); copies; copies--)
            bytes = dia_add_bytes(bytes, dia_slot_bytes(&gradient));
    }
    return bytes;
}

size_t dia_trainer_memory(const dia_trainer *trainer) {
    dia_model_lock(trainer->model);
    size_t bytes = dia_add_bytes(dia_step_state_bytes(trainer, false), trainer->step_bytes);
    dia_model_unlock(trainer->model);
    return bytes;
}

void dia_release_tapes(dia_trainer *trainer) {
    dia_tape_free(trainer->own_tape);
    trainer->own_tape = NULL;
    trainer->profile_count = 0;
    dia_model_lock(trainer->model);
    dia_destroy_tapes(trainer->idle_tapes);
    trainer->idle_tapes = NULL;
    dia_model_unlock(trainer->model);
}
