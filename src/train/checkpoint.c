/* A checkpoint has these tensors, where a variable that trains in float32 is stored so:
 *   variable/NAME, and for those that have been updated steps/NAME, first/NAME and second/NAME
 *   role/NAME, a dia_role, from version 2 on
 *   gradient/NAME, for those that have one
 *   average/NAME, for those that have a moving average
 *   best/NAME, where the best model of the epoch loop differs, if the metadata has "best"
 *   counters: the optimiser's steps, and the passes that have drawn random numbers
 * Its metadata has the optimiser's rule, and what checkpoint_notes.c adds. */

#include "train/checkpoint.h"

#include "onnx/untie.h"

const char *const DIA_MOMENT_KEYS[] = {"first", "second"};

const char *dia_checkpoint_rule(const dia_optimizer *optimizer) {
    static const char *const RULES[] = {"sgd", "sgd with momentum", "adam"};
    return !optimizer                                       ? "none"
           : optimizer->options.kind == DIA_OPTIMIZER_ADAMW ? "adamw"
                                                            : RULES[dia_moment_count(optimizer)];
}

typedef struct describer {
    const dia_trainer *trainer;
    dia_record *record;
    const dia_record *found;
    int version;
    dia_error *error;
} describer;

const char *dia_checkpoint_key(dia_arena *arena, const dia_trainer *trainer, const char *kind, int variable) {
    return dia_arena_format(arena, "%s/%s", kind, trainer->model->variables[variable].name);
}

/* `*is_there` comes as whether the trainer has the tensor, unless it is NULL for one that is required. */
static dia_status describe(const describer *d, const char *kind, int variable, dia_tensor tensor, bool *is_there) {
    const char *key = dia_checkpoint_key(&d->record->arena, d->trainer, kind, variable);
    if (!key)
        return dia_fail_memory(d->error);
    if (is_there && d->found)
        *is_there = dia_record_find(d->found, key) != NULL;
    return !is_there || *is_there ? dia_record_add(d->record, key, &tensor, d->error) : DIA_OK;
}

/* A file may hold an integer variable or its master, whichever of them the trainer has now. */
static dia_tensor values_of(const describer *d, int variable) {
    dia_tensor values = dia_latest_values(d->trainer, variable);
    const char *key = d->found ? dia_checkpoint_key(&d->record->arena, d->trainer, "variable", variable) : NULL;
    const dia_tensor *found = key ? dia_record_find(d->found, key) : NULL;
    if (found && d->trainer->variables[variable].dequantiser)
        values.dtype = found->dtype == DIA_F32 ? DIA_F32 : dia_stored(d->trainer, variable)->dtype;
    return values;
}

static dia_status describe_variable(const describer *d, int variable) {
    const dia_trainer *trainer = d->trainer;
    const dia_variable_state *state = &trainer->variables[variable];
    if (d->version > 1)
        DIA_TRY(describe(d, "role", variable, (dia_tensor){(void *)&state->role, DIA_U8}, NULL));
    else if (dia_origin_of(trainer->model->file, variable) != variable ||
             dia_is_in_subgraph(trainer->model->file, variable))
        return DIA_OK;
    DIA_TRY(describe(d, "variable", variable, values_of(d, variable), NULL));
    dia_tensor best = dia_best_values(trainer, variable);
    DIA_TRY(describe(d, "best", variable, best, &(bool){best.data != NULL}));
    DIA_TRY(describe(d, "gradient", variable, dia_floats_like(trainer, variable, state->gradient),
                     &(bool){state->has_gradient}));
    DIA_TRY(describe(d, "average", variable, dia_floats_like(trainer, variable, state->average),
                     &(bool){state->average != NULL}));
    if (!trainer->optimizer)
        return DIA_OK;
    dia_moments *moments = &trainer->optimizer->moments[variable];
    bool was_updated = moments->steps > 0;
    DIA_TRY(describe(d, "steps", variable, (dia_tensor){&moments->steps, DIA_I64}, &was_updated));
    for (int i = 0; was_updated && i < dia_min(dia_moment_count(trainer->optimizer), DIA_COUNT_OF(DIA_MOMENT_KEYS));
         i++)
        DIA_TRY(
            describe(d, DIA_MOMENT_KEYS[i], variable, dia_floats_like(trainer, variable, moments->values[i]), NULL));
    return DIA_OK;
}

dia_status dia_describe_checkpoint(const dia_trainer *trainer, const dia_record *found, int version, int64_t *counters,
                                   dia_record *record, dia_error *error) {
    for (int i = 0; i < trainer->variable_count; i++)
        DIA_TRY(describe_variable(&(describer){trainer, record, found, version, error}, i));
    dia_tensor tensor = dia_tensor_dense(DIA_I64, 1, (int64_t[]){DIA_COUNTERS}, counters);
    return dia_record_add(record, "counters", &tensor, error);
}

static dia_status save(dia_trainer *trainer, dia_record *record, const char *path, dia_error *error) {
    DIA_TRY(dia_follow_model(trainer, error));
    DIA_TRY(dia_fetch_state(trainer, error));
    int64_t counters[] = {[DIA_COUNTED_STEPS] = trainer->optimizer ? trainer->optimizer->steps : 0,
                          [DIA_COUNTED_PASSES] = trainer->passes};
    DIA_TRY(dia_describe_checkpoint(trainer, NULL, trainer->version, counters, record, error));
    DIA_TRY(dia_record_set_note(record, "optimizer", dia_checkpoint_rule(trainer->optimizer), error));
    if (trainer->kept.has_best)
        DIA_TRY(dia_record_set_note(record, "best", "kept", error));
    DIA_TRY(dia_write_checkpoint_notes(record, trainer, error));
    return dia_record_write(record, path, error);
}

dia_status dia_trainer_save(dia_trainer *trainer, const char *path, dia_error *error) {
    dia_record record = {dia_arena_make(trainer->model->options.allocator)};
    dia_model_lock(trainer->model);
    dia_status status = save(trainer, &record, path, error);
    dia_model_unlock(trainer->model);
    dia_record_clear(&record);
    return status;
}
