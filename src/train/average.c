#include "train/average.h"

#include "train/fake_quantise.h"

#include <math.h>

/* Early on the average forgets faster, or a short run would keep mostly the weights that it began with. */
float dia_average_share(double decay, int64_t updates) {
    return (float)(1 - fmin(decay, (double)(updates + 1) / (double)(updates + 10)));
}

dia_status dia_open_average(dia_trainer *trainer, int variable, dia_error *error) {
    dia_variable_state *state = &trainer->variables[variable];
    void *block = state->average;
    DIA_TRY(
        block ? dia_own_block(trainer, &block, true, error)
              : dia_clone_block(trainer->model->options.allocator, dia_live_values(trainer, variable), &block, error));
    state->average = block;
    return DIA_OK;
}

static dia_status show_variable(dia_trainer *trainer, int variable, dia_error *error) {
    const dia_tensor *stored = dia_stored(trainer, variable);
    int leader = dia_leader_of(trainer, variable);
    float *average = trainer->variables[leader].average;
    if (!average)
        return DIA_OK;
    if (leader != variable || stored->dtype == DIA_F32) {
        dia_put_variable(trainer, variable, leader != variable ? dia_stored(trainer, leader)->data : average, NULL);
        return DIA_OK;
    }
    void *rounded = dia_alloc(trainer->model->options.allocator, dia_tensor_bytes(stored));
    if (!rounded)
        return dia_fail_memory(error);
    dia_narrow_variable(trainer, variable, rounded, average);
    dia_put_variable(trainer, variable, rounded, NULL);
    dia_free(rounded);
    return DIA_OK;
}

dia_status dia_show_average(dia_trainer *trainer, dia_error *error) {
    dia_status status = DIA_OK;
    dia_model_lock(trainer->model);
    for (int i = 0; i < trainer->variable_count && status == DIA_OK; i++)
        status = show_variable(trainer, i, error);
    dia_model_next_version(trainer->model);
    dia_model_unlock(trainer->model);
    return status;
}

void dia_leave_average(dia_trainer *trainer) {
    if (trainer->kept.shows_average)
        dia_restore_latest(trainer);
}

dia_status dia_trainer_use_average(dia_trainer *trainer, bool is_used, dia_error *error) {
    if (!(trainer->ema > 0))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the trainer keeps no moving average: its ema is 0");
    dia_leave_average(trainer);
    if (!is_used)
        return DIA_OK;
    dia_restore_latest(trainer);
    dia_keep_latest(trainer);
    dia_status status = dia_show_average(trainer, error);
    dia_set_latest_aside(trainer, false);
    trainer->kept.shows_average = true;
    if (status != DIA_OK)
        dia_leave_average(trainer);
    return status;
}
