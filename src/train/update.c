#include "train/update.h"

#include "base/float_mode.h"
#include "base/parallel.h"
#include "tensor/view.h"
#include "train/ranks.h"

#include <math.h>
#include <string.h>

/* Floats in one task. It never depends on the threads, so neither does the norm. */
enum { PIECE = 8192 };

static const dia_descent ADDITION = {.scale = 1, .shrink = 1, .rate = -1};

dia_status dia_reserve_parts(dia_trainer *trainer, dia_error *error) {
    int64_t pieces = 0;
    for (int i = 0; i < trainer->variable_count; i++)
        pieces += dia_ceil_div(dia_tensor_count(dia_stored(trainer, i)), PIECE);
    trainer->parts = DIA_NEW(&trainer->arena, dia_descent_part, trainer->variable_count + 1);
    trainer->piece_sums = DIA_NEW(&trainer->arena, float, pieces);
    return trainer->parts && trainer->piece_sums ? DIA_OK : dia_fail_memory(error);
}

/* The gradients of `tape`, which may be NULL. For an update, those that have accumulated join them in
 * the tape's memory, so that a failure spoils nothing. The part after the last holds the number of pieces. */
static void list_parts(dia_trainer *trainer, const dia_tape *tape, bool is_for_update) {
    int64_t pieces = 0;
    trainer->part_count = 0;
    for (int i = 0; i < trainer->variable_count; i++) {
        const dia_trainee *trainee = &trainer->variables[i];
        float *fresh = tape ? dia_tape_tensor(tape, tape->plan->variables[i].gradient).data : NULL;
        const float *earlier = is_for_update && trainee->has_gradient ? trainee->gradient : NULL;
        if (!trainee->learns || !(fresh || earlier))
            continue;
        int64_t count = dia_tensor_count(dia_stored(trainer, i));
        if (fresh && earlier)
            trainer->kernels->descend(&ADDITION, fresh, earlier, NULL, NULL, count);
        trainer->parts[trainer->part_count++] = (dia_descent_part){i, count, pieces, fresh ? fresh : earlier};
        pieces += dia_ceil_div(count, PIECE);
    }
    trainer->parts[trainer->part_count].first_piece = pieces;
}

static const dia_descent_part *part_of(const dia_trainer *trainer, int64_t piece, int64_t *start, int64_t *count) {
    int low = 0, high = trainer->part_count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        *(trainer->parts[middle].first_piece <= piece ? &low : &high) = middle;
    }
    const dia_descent_part *part = &trainer->parts[low];
    *start = (piece - part->first_piece) * PIECE;
    *count = dia_min(PIECE, part->count - *start);
    return part;
}

static void measure_piece(void *context, int64_t piece, int worker) {
    (void)worker;
    const dia_trainer *trainer = context;
    int64_t start, count;
    const dia_descent_part *part = part_of(trainer, piece, &start, &count);
    trainer->piece_sums[piece] = trainer->kernels->sum_squares(part->gradient + start, count);
}

static void descend_piece(void *context, int64_t piece, int worker) {
    (void)worker;
    const dia_trainer *trainer = context;
    int64_t start, count;
    const dia_descent_part *part = part_of(trainer, piece, &start, &count);
    trainer->kernels->descend(&part->rule, part->weights + start, part->gradient + start,
                              part->moments[0] ? part->moments[0] + start : NULL,
                              part->moments[1] ? part->moments[1] + start : NULL, count);
}

static void for_each_piece(dia_trainer *trainer, dia_task_function *function) {
    dia_float_mode callers_mode = dia_float_mode_get();
    dia_float_mode_set(DIA_FLOAT_MODE_FLUSH);
    dia_parallel_for(trainer->model->options.pool, trainer->parts[trainer->part_count].first_piece, function, trainer);
    dia_float_mode_set(callers_mode);
}

/* A gradient whose square overflows would spoil Adam's state as a NaN would. */
static dia_status measure_parts(dia_trainer *trainer, double *norm, dia_error *error) {
    for_each_piece(trainer, measure_piece);
    double sum = 0;
    for (const dia_descent_part *part = trainer->parts; part < trainer->parts + trainer->part_count; part++) {
        for (int64_t piece = part->first_piece; piece < part[1].first_piece; piece++)
            sum += trainer->piece_sums[piece];
        if (!isfinite(sum))
            return dia_fail(error, DIA_ERROR_NUMERIC, "the gradient of \"%.200s\" is %s",
                            trainer->model->variables[part->variable].name,
                            isnan(sum) ? "NaN" : "too large for float32");
    }
    *norm = sqrt(sum);
    return DIA_OK;
}

static dia_status reserve_gradients(dia_trainer *trainer, dia_error *error) {
    for (int i = 0; i < trainer->part_count; i++) {
        dia_trainee *trainee = &trainer->variables[trainer->parts[i].variable];
        if (!trainee->gradient)
            trainee->gradient =
                dia_alloc(trainer->model->options.allocator, (size_t)trainer->parts[i].count * sizeof(float));
        if (!trainee->gradient)
            return dia_fail_memory(error);
    }
    return DIA_OK;
}

static void accumulate_parts(dia_trainer *trainer) {
    for (int i = 0; i < trainer->part_count; i++) {
        dia_descent_part *part = &trainer->parts[i];
        dia_trainee *trainee = &trainer->variables[part->variable];
        if (!trainee->has_gradient)
            memset(trainee->gradient, 0, (size_t)part->count * sizeof(float));
        trainee->has_gradient = true;
        part->weights = trainee->gradient;
        part->rule = ADDITION;
    }
    for_each_piece(trainer, descend_piece);
}

static dia_status open_parts(dia_trainer *trainer, dia_error *error) {
    dia_model_next_version(trainer->model);
    for (int i = 0; i < trainer->part_count; i++) {
        int variable = trainer->parts[i].variable;
        DIA_TRY(dia_open_variable(trainer, variable, error));
        DIA_TRY(dia_reserve_moments(trainer->optimizer, &trainer->optimizer->moments[variable],
                                    trainer->model->options.allocator, error));
    }
    return DIA_OK;
}

static void forget_gradients(dia_trainer *trainer) {
    for (int i = 0; i < trainer->variable_count; i++)
        trainer->variables[i].has_gradient = false;
}

static void update_parts(dia_trainer *trainer, double norm) {
    dia_optimizer *optimizer = trainer->optimizer;
    for (int i = 0; i < trainer->part_count; i++) {
        dia_descent_part *part = &trainer->parts[i];
        dia_moments *moments = &optimizer->moments[part->variable];
        part->weights = dia_live_values(trainer, part->variable);
        memcpy(part->moments, moments->values, sizeof part->moments);
        part->rule = dia_next_descent(optimizer, moments, norm);
        moments->steps++;
    }
    for_each_piece(trainer, descend_piece);
    for (int i = 0; i < trainer->part_count; i++)
        dia_close_variable(trainer, trainer->parts[i].variable);
    optimizer->steps++;
    forget_gradients(trainer);
}

/* All that can fail comes before the first change. */
static dia_status open_all(dia_trainer *trainer, dia_tape *tape, unsigned commitments, double *norm, dia_error *error) {
    bool updates = commitments & DIA_COMMIT_UPDATE, has_gradients = commitments & DIA_COMMIT_GRADIENTS;
    DIA_TRY(dia_follow_model(trainer, error));
    list_parts(trainer, has_gradients ? tape : NULL, updates);
    DIA_TRY(measure_parts(trainer, norm, error));
    if (has_gradients)
        dia_release_variables(tape);
    DIA_TRY(updates ? open_parts(trainer, error) : reserve_gradients(trainer, error));
    return commitments & DIA_COMMIT_STATISTICS ? dia_open_statistics(tape, error) : DIA_OK;
}

static void change_all(dia_trainer *trainer, const dia_tape *tape, unsigned commitments, double norm) {
    if (commitments & DIA_COMMIT_STATISTICS)
        dia_move_statistics(tape);
    if (commitments & DIA_COMMIT_UPDATE)
        update_parts(trainer, norm);
    else
        accumulate_parts(trainer);
}

/* A NaN in the summed gradients shows on all ranks, and the one that can say where it arose speaks for them. */
static dia_status explain(dia_tape *tape, dia_status status, const dia_error *cause, dia_error *error) {
    if (tape)
        tape->progress++;
    if (status != DIA_ERROR_NUMERIC || !tape)
        return dia_fail(error, status, "%s", cause->message);
    dia_error explained;
    status = dia_explain_nan(tape, true, cause->message, &explained);
    tape->progress += !strcmp(explained.message, cause->message);
    return dia_fail(error, status, "%s", explained.message);
}

dia_status dia_commit(dia_trainer *trainer, dia_tape *tape, unsigned commitments, dia_status status, dia_error *error) {
    dia_error cause, loss_of_touch;
    double norm = 0;
    dia_model_lock(trainer->model);
    dia_status opened = status == DIA_OK ? open_all(trainer, tape, commitments, &norm, &cause) : DIA_OK;
    double are_all_open = status == DIA_OK && opened == DIA_OK;
    dia_status told = dia_ranks_reduce(trainer->ranks, &are_all_open, 1, DIA_COMBINE_MINIMUM, &loss_of_touch);
    bool changes = told == DIA_OK && are_all_open != 0;
    if (changes)
        change_all(trainer, tape, commitments, norm);
    dia_model_unlock(trainer->model);
    if (changes)
        return DIA_OK;
    if (told != DIA_OK)
        return dia_fail(error, told, "%s", loss_of_touch.message);
    if (opened != DIA_OK)
        status = explain(tape, opened, &cause, error);
    return dia_agree_on_first(trainer->ranks, status, tape ? tape->progress : 0, error);
}

dia_status dia_check_optimizer(const dia_trainer *trainer, dia_error *error) {
    return trainer->optimizer ? DIA_OK : dia_fail(error, DIA_ERROR_ARGUMENT, "the trainer has no optimiser");
}

dia_status dia_trainer_update(dia_trainer *trainer, dia_error *error) {
    return dia_commit(trainer, NULL, DIA_COMMIT_UPDATE, dia_check_optimizer(trainer, error), error);
}

void dia_trainer_clear_gradients(dia_trainer *trainer) {
    dia_model_lock(trainer->model);
    forget_gradients(trainer);
    dia_model_unlock(trainer->model);
}

dia_status dia_trainer_read_gradient(dia_trainer *trainer, const char *name, const dia_tensor *to, dia_error *error) {
    dia_value *variable;
    DIA_TRY(dia_find_variable(trainer->model, name, to, &variable, error));
    const dia_trainee *trainee = &trainer->variables[variable->variable];
    dia_model_lock(trainer->model);
    dia_tensor gradient =
        trainee->has_gradient ? dia_floats_like(trainer, variable->variable, trainee->gradient) : dia_zeros_like(to);
    dia_convert(to, &gradient);
    dia_model_unlock(trainer->model);
    return DIA_OK;
}
