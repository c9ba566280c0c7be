/* Loading a checkpoint changes all of a trainer or nothing: its state is read into new blocks, and then swapped in. */

#include "base/read_file.h"
#include "onnx/untie.h"
#include "runtime/roles.h"
#include "tensor/element.h"
#include "train/checkpoint.h"
#include "train/fake_quantise.h"
#include "train/plan.h"

#include <inttypes.h>
#include <string.h>

static const int64_t MAX_COUNTER = INT64_MAX / 2;

static dia_status check_rule(const dia_trainer *trainer, const dia_record *found, dia_error *error) {
    const char *rule = dia_record_find_note(found, "optimizer");
    if (!rule || strcmp(rule, dia_checkpoint_rule(trainer->optimizer)) != 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "its optimiser is \"%.40s\", expected \"%s\"", rule ? rule : "",
                        dia_checkpoint_rule(trainer->optimizer));
    return DIA_OK;
}

/* One variable's new state, in blocks of its own until all are ready. */
typedef struct loaded {
    void *stored, *best, *master, *gradient, *average, *moments[2];
    int64_t steps;
} loaded;

typedef struct loader {
    dia_trainer *trainer;
    dia_record found, expected, notes;
    loaded *variables;
    uint8_t *roles;
    int version;
    int64_t counters[DIA_COUNTERS];
} loader;

static dia_status find(loader *l, const char *kind, int variable, const dia_tensor **tensor, dia_error *error) {
    const char *key = dia_checkpoint_key(&l->expected.arena, l->trainer, kind, variable);
    *tensor = key ? dia_record_find(&l->found, key) : NULL;
    return key ? DIA_OK : dia_fail_memory(error);
}

static dia_status load_block(loader *l, const char *kind, int variable, dia_dtype dtype, void **block,
                             dia_error *error) {
    const dia_tensor *from;
    DIA_TRY(find(l, kind, variable, &from, error));
    if (!from)
        return DIA_OK;
    dia_tensor to = dia_tensor_dense(dtype, from->rank, from->shape, NULL);
    if (!(*block = to.data = dia_alloc(l->trainer->model->options.allocator, dia_tensor_bytes(&to))))
        return dia_fail_memory(error);
    dia_convert(&to, from);
    return DIA_OK;
}

static dia_status load_counters(const dia_tensor *from, int64_t *counters, dia_error *error) {
    dia_tensor to = dia_tensor_dense(DIA_I64, from->rank, from->shape, counters);
    dia_convert(&to, from);
    for (int64_t i = 0; i < dia_tensor_count(&to); i++)
        if (counters[i] < 0 || counters[i] > MAX_COUNTER)
            return dia_fail(error, DIA_ERROR_FORMAT, "it counts %" PRId64 " steps", counters[i]);
    return DIA_OK;
}

static dia_status load_variable(loader *l, int variable, dia_error *error) {
    loaded *state = &l->variables[variable];
    dia_dtype dtype = dia_stored(l->trainer, variable)->dtype;
    const dia_tensor *values, *steps;
    DIA_TRY(find(l, "variable", variable, &values, error));
    DIA_TRY(load_block(l, "variable", variable, dtype, &state->stored, error));
    if (!values && dia_is_in_subgraph(l->trainer->model->file, variable)) /* version 1 has none of these */
        state->stored = dia_retain(dia_stored(l->trainer, variable)->data);
    if (values && values->dtype == DIA_F32 && dtype != DIA_F32)
        DIA_TRY(load_block(l, "variable", variable, DIA_F32, &state->master, error));
    if (state->master)
        dia_narrow_variable(l->trainer, variable, state->stored, state->master);
    if (dia_record_find_note(&l->found, "best")) {
        DIA_TRY(load_block(l, "best", variable, dtype, &state->best, error));
        state->best = state->best ? state->best : dia_retain(state->stored);
    }
    DIA_TRY(load_block(l, "gradient", variable, DIA_F32, &state->gradient, error));
    if (l->trainer->ema > 0)
        DIA_TRY(load_block(l, "average", variable, DIA_F32, &state->average, error));
    for (int i = 0; i < DIA_COUNT_OF(DIA_MOMENT_KEYS); i++)
        DIA_TRY(load_block(l, DIA_MOMENT_KEYS[i], variable, DIA_F32, &state->moments[i], error));
    DIA_TRY(find(l, "steps", variable, &steps, error));
    return steps ? load_counters(steps, &state->steps, error) : DIA_OK;
}

/* Whether a tensor learns depends in part on the values with which its run began, but what it serves as does not. */
static dia_status load_roles(loader *l, dia_error *error) {
    const dia_model *model = l->trainer->model;
    dia_arena *arena = &l->expected.arena;
    l->roles =
        l->version == 1 ? dia_first_version_roles(model, arena) : DIA_NEW(arena, uint8_t, l->trainer->variable_count);
    if (!l->roles)
        return dia_fail_memory(error);
    for (int i = 0; l->version > 1 && i < l->trainer->variable_count; i++) {
        const dia_tensor *stored;
        DIA_TRY(find(l, "role", i, &stored, error));
        int64_t role = dia_get_int(stored, 0);
        bool may_differ =
            !(model->uses[model->graph->variables[i]->id] & (DIA_AS_SHAPE | DIA_AS_MEAN | DIA_AS_VARIANCE));
        if (role != model->variables[i].role && !(may_differ && (role == DIA_ROLE_FIXED || role == DIA_ROLE_LEARNED)))
            return dia_fail(error, DIA_ERROR_SHAPE, "it belongs to another model: \"%.200s\" has another role in it",
                            model->variables[i].name);
        l->roles[i] = (uint8_t)role;
    }
    return DIA_OK;
}

static dia_status prepare(loader *l, dia_error *error) {
    DIA_TRY(dia_read_checkpoint_notes(&l->found, &l->version, &l->notes, error));
    DIA_TRY(check_rule(l->trainer, &l->found, error));
    DIA_TRY(dia_describe_checkpoint(l->trainer, &l->found, l->version, l->counters, &l->expected, error));
    dia_status status = dia_record_match(&l->expected, &l->found, error);
    if (status != DIA_OK) {
        dia_error_prefix(error, "it belongs to another model");
        return status;
    }
    DIA_TRY(load_counters(dia_record_find(&l->found, "counters"), l->counters, error));
    DIA_TRY(load_roles(l, error));
    if (!(l->variables = DIA_NEW(&l->expected.arena, loaded, l->trainer->variable_count)))
        return dia_fail_memory(error);
    for (int i = 0; i < l->trainer->variable_count; i++)
        DIA_TRY(load_variable(l, i, error));
    return DIA_OK;
}

static void *exchange(void **with, void *block) {
    void *other = *with;
    *with = block;
    return other;
}

/* Leaves the old state with the loader, to be freed. */
static void swap_in(loader *l) {
    dia_trainer *trainer = l->trainer;
    trainer->version = l->version;
    dia_forget_snapshots(trainer);
    trainer->kept.has_best = dia_record_find_note(&l->found, "best") != NULL;
    for (int i = 0; i < trainer->variable_count; i++) {
        loaded *state = &l->variables[i];
        dia_variable_state *own = &trainer->variables[i];
        own->role = l->roles[i];
        if (dia_leader_of(trainer, i) != i) {
            state->stored = dia_retain(dia_stored(trainer, dia_leader_of(trainer, i))->data);
            state->best = dia_retain(trainer->kept.variables[dia_leader_of(trainer, i)].best);
        }
        dia_free(own->seen);
        own->seen = dia_retain(state->stored);
        dia_stored(trainer, i)->data = exchange(&state->stored, dia_stored(trainer, i)->data);
        trainer->kept.variables[i].best = exchange(&state->best, NULL);
        own->master = exchange(&state->master, own->master);
        own->gradient = exchange(&state->gradient, own->gradient);
        own->average = exchange(&state->average, own->average);
        own->has_gradient = own->gradient != NULL;
        if (!trainer->optimizer)
            continue;
        dia_moments *moments = &trainer->optimizer->moments[i];
        moments->steps = state->steps;
        for (int k = 0; k < DIA_COUNT_OF(DIA_MOMENT_KEYS); k++)
            moments->values[k] = exchange(&state->moments[k], moments->values[k]);
    }
    if (trainer->optimizer)
        trainer->optimizer->steps = l->counters[DIA_COUNTED_STEPS];
    trainer->passes = l->counters[DIA_COUNTED_PASSES];
    dia_record old_notes = trainer->notes;
    trainer->notes = l->notes;
    l->notes = old_notes;
    /* In those runs, thawing a fixed variable did nothing. */
    for (int i = 0; l->version == 1 && i < trainer->choice_count; i++)
        trainer->choices[i].may_unfix = false;
    dia_select_afresh(trainer);
    dia_model_next_version(trainer->model);
}

/* Rank 0 reads the file for all, so they need share no file system. The caller frees the block. */
static dia_status fetch(const dia_trainer *trainer, const char *path, void **block, size_t *size, dia_error *error) {
    const dia_allocator *allocator = trainer->model->options.allocator;
    dia_ranks *ranks = trainer->ranks;
    bool reads = !dia_ranks_index(ranks);
    dia_status status = !path   ? dia_fail(error, DIA_ERROR_ARGUMENT, "path is NULL")
                        : reads ? dia_read_whole_file(path, allocator, DIA_MAX_BYTES, "the limit", block, size, error)
                                : DIA_OK;
    if (status != DIA_OK)
        *block = NULL;
    DIA_TRY(dia_ranks_agree(ranks, status, error));
    DIA_TRY(dia_ranks_broadcast(ranks, size, sizeof *size, 0, error));
    if (!reads)
        *block = dia_alloc(allocator, *size);
    DIA_TRY(dia_ranks_agree(ranks, *block ? DIA_OK : dia_fail_memory(error), error));
    return dia_ranks_broadcast(ranks, *block, *size, 0, error);
}

/* The vetting sees the file's notes as the trainer's. */
static dia_status vet(loader *l, dia_vetting *vetting, const void *context, dia_error *error) {
    dia_trainer *trainer = l->trainer;
    bool keeps_roles = true;
    for (int i = 0; i < trainer->variable_count; i++)
        keeps_roles &= l->roles[i] == trainer->variables[i].role;
    dia_record own = trainer->notes;
    trainer->notes = l->notes;
    dia_status status = vetting(trainer, keeps_roles, context, error);
    l->notes = trainer->notes;
    trainer->notes = own;
    return status;
}

dia_status dia_trainer_load(dia_trainer *trainer, const char *path, dia_error *error) {
    return dia_load_vetted(trainer, path, NULL, NULL, error);
}

dia_status dia_load_vetted(dia_trainer *trainer, const char *path, dia_vetting *vetting, const void *context,
                           dia_error *error) {
    dia_record empty = {dia_arena_make(trainer->model->options.allocator)};
    loader l = {trainer, empty, empty, empty};
    void *file = NULL;
    size_t size = 0;
    dia_status status = fetch(trainer, path, &file, &size, error);
    if (status == DIA_OK)
        status = dia_record_parse(&l.found, dia_retain(file), size, error);
    dia_free(file);
    dia_model_lock(trainer->model);
    status = dia_ranks_agree(trainer->ranks, status == DIA_OK ? prepare(&l, error) : status, error);
    if (status != DIA_OK && path)
        dia_error_prefix(error, "%s", path);
    if (status == DIA_OK && vetting && l.roles)
        status = dia_ranks_agree(trainer->ranks, vet(&l, vetting, context, error), error);
    if (status == DIA_OK && l.variables)
        swap_in(&l);
    dia_model_unlock(trainer->model);
    for (int i = 0; l.variables && i < trainer->variable_count; i++) {
        const loaded *state = &l.variables[i];
        void *blocks[] = {state->stored,  state->best,       state->master,    state->gradient,
                          state->average, state->moments[0], state->moments[1]};
        for (int k = 0; k < DIA_COUNT_OF(blocks); k++)
            dia_free(blocks[k]);
    }
    dia_record_clear(&l.found);
    dia_record_clear(&l.expected);
    dia_record_clear(&l.notes);
    return status;
}
