/* The public calls that take a batch. */

#include "train/average.h"
#include "train/exchange.h"
#include "train/memory.h"
#include "train/update.h"

#include <math.h>
#include <string.h>

typedef struct batch {
    const dia_named_tensor *inputs;
    size_t input_count;
    const dia_named_tensor *targets;
    size_t target_count;
    bool accumulates, is_dry;
} batch;

static double loss_at(const dia_tape *tape, int port) {
    dia_tensor values = dia_tape_tensor(tape, port);
    return values.dtype ? dia_mean_loss(&values) : 0;
}

static dia_status explain_loss(dia_tape *tape, int output, dia_error *error) {
    static const char SYMPTOM[] = "the loss is not finite";
    dia_tensor target = dia_tape_tensor(tape, tape->plan->outputs[output].target);
    dia_error cause;
    dia_error_set(&cause, DIA_ERROR_NUMERIC, "%s", SYMPTOM);
    /* The origin is sought on the CPU, whose statistics have more range than a device's. */
    if (!dia_is_finite(&target))
        dia_error_set(&cause, DIA_ERROR_NUMERIC, "%s: the target holds a NaN or an infinity", SYMPTOM);
    else if (!dia_explain_nan(tape, false, &cause))
        dia_error_set(&cause, DIA_ERROR_NUMERIC, "%s: %s", SYMPTOM,
                      tape->plan->is_resident ? "the model's values have grown too large, or too far from the target"
                                              : "the target is too far from the output");
    return dia_fail(error, DIA_ERROR_NUMERIC, "output \"%.200s\": %s", tape->trainer->model->outputs[output].name,
                    cause.message);
}

/* After a forward pass. */
static dia_status read_loss(dia_tape *tape, dia_error *error) {
    double share = tape->part_size ? (double)tape->inputs->shape[0] / (double)tape->samples : 1;
    if (tape->is_idle || isfinite(tape->loss += share * loss_at(tape, tape->plan->loss)))
        return DIA_OK;
    for (int i = 0; i < tape->trainer->model->graph->output_count; i++)
        if (!isfinite(loss_at(tape, tape->plan->outputs[i].loss)))
            return explain_loss(tape, i, error);
    return dia_fail(error, DIA_ERROR_NUMERIC, "the loss is not finite: its sum over the outputs is too large");
}

/* The trainer keeps the tape until the next batch, since outputs and profiles point into it. */
static dia_status begin(dia_trainer *trainer, dia_purpose purpose, const batch *b, dia_error *error) {
    trainer->profile_count = 0;
    dia_tape_free(trainer->own_tape);
    dia_tape *tape = trainer->own_tape = dia_take_tape(trainer, error);
    if (!tape)
        return DIA_ERROR_MEMORY;
    tape->accumulates = b->accumulates;
    tape->is_dry = b->is_dry;
    DIA_TRY(dia_bind_outputs(tape, b->targets, b->target_count, error));
    return dia_prepare_tape(tape, purpose, purpose == DIA_FOR_LOSS ? DIA_GRADIENT_VARIABLES : 0, b->inputs,
                            b->input_count, error);
}

static dia_status end(dia_trainer *trainer, dia_status status) {
    if (trainer->own_tape)
        dia_release_variables(trainer->own_tape);
    if (status != DIA_OK) {
        dia_tape_free(trainer->own_tape);
        trainer->own_tape = NULL;
    }
    return status;
}

static dia_status check_learning(const dia_tape *tape, dia_error *error) {
    const dia_trainer *trainer = tape->trainer;
    bool has_effect = tape->trainer->model->graph->input_count && !dia_tensor_count(&tape->inputs[0]);
    for (int i = 0; i < trainer->variable_count; i++)
        has_effect |= tape->plan->variables[i].gradient != DIA_NO_PORT;
    for (int i = 0; i < trainer->norm_count; i++)
        has_effect |= tape->plan->norms[i].mean != DIA_NO_PORT;
    if (!has_effect)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "there is nothing to learn: the targets depend on no weight that is not frozen");
    return DIA_OK;
}

/* The steps of the last part's program, with room for the optimiser. */
static dia_status start_profile(dia_trainer *trainer, dia_error *error) {
    const dia_program *program = trainer->own_tape->plan->program;
    size_t count = (size_t)program->step_count;
    DIA_TRY(dia_grow(trainer->model->options.allocator, &trainer->profile, (count + 1) * sizeof(dia_step_info), error));
    trainer->own_tape->timings = memcpy(trainer->profile.data, program->steps, count * sizeof(dia_step_info));
    return DIA_OK;
}

static void finish_profile(dia_trainer *trainer) {
    int count = trainer->own_tape->plan->program->step_count;
    ((dia_step_info *)trainer->profile.data)[count] = trainer->update.summary;
    trainer->profile_count = (size_t)count + 1;
}

static size_t step_bytes(const dia_tape *tape) {
    return dia_add_bytes(dia_plan_bytes(tape->plan), tape->batch_bytes);
}

static dia_status begin_learning(dia_trainer *trainer, const batch *b, dia_error *error) {
    dia_tape_free(trainer->own_tape);
    trainer->own_tape = NULL;
    dia_leave_average(trainer);
    if (!b->accumulates)
        DIA_TRY(dia_check_optimizer(trainer, error));
    if (!b->target_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no target: at least one output needs one");
    DIA_TRY(begin(trainer, DIA_FOR_LOSS, b, error));
    trainer->step_bytes = step_bytes(trainer->own_tape);
    return check_learning(trainer->own_tape, error);
}

/* Only the last part's backward pass meets the other ranks. After a failure, that of the part at hand stands in. */
static dia_status run_parts(dia_tape *tape, bool is_timed, dia_error *error) {
    for (;;) {
        bool is_last = dia_is_last_part(tape);
        dia_status status = is_last && is_timed ? start_profile(tape->trainer, error) : DIA_OK;
        tape->defers = is_last && tape->plan->is_resident;
        if (status == DIA_OK)
            status = dia_run_forward(tape, error);
        else if (tape->trainer->ranks)
            status = dia_run_with_ranks(tape, false, status, error);
        if (status == DIA_OK && !tape->defers)
            status = read_loss(tape, error);
        if (is_last || status != DIA_OK)
            return dia_run_backward(tape, status, error);
        status = dia_run_backward(tape, DIA_OK, error);
        if (status != DIA_OK)
            return dia_run_backward(tape, status, error);
        DIA_TRY(dia_prepare_next_part(tape, error));
    }
}

static dia_status learn(dia_trainer *trainer, const batch *b, bool is_timed, double *loss, dia_error *error) {
    dia_error unwanted;
    error = error ? error : &unwanted;
    dia_status status = begin_learning(trainer, b, error);
    dia_tape *tape = trainer->own_tape;
    if ((status = dia_gather_shards(trainer, tape, status, error)) != DIA_OK || !tape)
        return status;
    tape->weight = (float)(trainer->weight / fmax(tape->batch_size, 1));
    status = dia_merge_results(tape, run_parts(tape, is_timed, error), error);
    bool has_run = status == DIA_OK;
    status = dia_commit(trainer, tape,
                        DIA_COMMIT_STATISTICS | DIA_COMMIT_GRADIENTS | (b->accumulates ? 0 : DIA_COMMIT_UPDATE), status,
                        error);
    /* A loss that is not finite has stopped the update, and is the better explanation. */
    if (tape->defers && has_run && (status == DIA_OK || status == DIA_ERROR_NUMERIC))
        DIA_TRY(read_loss(tape, error));
    DIA_TRY(status);
    if (loss)
        *loss = tape->loss;
    if (is_timed)
        finish_profile(trainer);
    return DIA_OK;
}

dia_status dia_trainer_step(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                            const dia_named_tensor *targets, size_t target_count, double *loss, dia_error *error) {
    return end(trainer, learn(trainer, &(batch){inputs, input_count, targets, target_count}, false, loss, error));
}

dia_status dia_trainer_accumulate(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                  const dia_named_tensor *targets, size_t target_count, double *loss,
                                  dia_error *error) {
    return end(trainer, learn(trainer, &(batch){inputs, input_count, targets, target_count, true}, false, loss, error));
}

dia_status dia_trainer_profile(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                               const dia_named_tensor *targets, size_t target_count, double *loss, dia_error *error) {
    return end(trainer, learn(trainer, &(batch){inputs, input_count, targets, target_count}, true, loss, error));
}

dia_status dia_plan_step(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                         const dia_named_tensor *targets, size_t target_count, bool accumulates, size_t *least,
                         dia_error *error) {
    dia_status status =
        begin(trainer, DIA_FOR_LOSS, &(batch){inputs, input_count, targets, target_count, accumulates, true}, error);
    const dia_tape *tape = trainer->own_tape;
    dia_model_lock(trainer->model);
    *least = status == DIA_OK ? dia_add_bytes(dia_step_state_bytes(trainer, accumulates), step_bytes(tape))
             : tape           ? tape->least_memory
                              : 0;
    dia_model_unlock(trainer->model);
    return end(trainer, status);
}

const dia_step_info *dia_trainer_profile_step(const dia_trainer *trainer, size_t index) {
    return index < trainer->profile_count ? (const dia_step_info *)trainer->profile.data + index : NULL;
}

static dia_tensor whole_result(const dia_tape *tape, int output) {
    dia_tensor part = dia_tape_tensor(tape, tape->plan->outputs[output].result);
    part.shape[0] = tape->samples;
    return dia_tensor_dense(part.dtype, part.rank, part.shape, NULL);
}

static dia_status reserve_results(dia_tape *tape, dia_error *error) {
    int count = tape->trainer->model->graph->output_count;
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        tape->results[i] = whole_result(tape, i);
        DIA_TRY(dia_tensor_check(&tape->results[i], error));
        bytes = dia_add_bytes(bytes, dia_slot_bytes(&tape->results[i]));
    }
    DIA_TRY(dia_grow(tape->trainer->model->options.allocator, &tape->joined, bytes, error));
    char *next = tape->joined.data;
    for (int i = 0; i < count; next += dia_slot_bytes(&tape->results[i++]))
        tape->results[i].data = next;
    return DIA_OK;
}

/* Copies a part's outputs to their place among the batch's. */
static dia_status join_results(dia_tape *tape, dia_error *error) {
    const dia_model *model = tape->trainer->model;
    if (!tape->part_start)
        DIA_TRY(reserve_results(tape, error));
    for (int i = 0; i < model->graph->output_count; i++) {
        dia_tensor part = dia_tape_tensor(tape, tape->plan->outputs[i].result), place = tape->results[i];
        place.shape[0] = tape->inputs->shape[0];
        if (!dia_same_shape(&part, &place))
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "output \"%.200s\" has shape %s for some samples, and %s for others",
                            model->outputs[i].name, dia_shape_of(&place).text, dia_shape_of(&part).text);
        place.data = (char *)place.data + tape->part_start * place.strides[0] * (int64_t)dia_dtype_size(place.dtype);
        dia_convert(&place, &part);
    }
    return DIA_OK;
}

static dia_status evaluate(dia_trainer *trainer, const batch *b, double *loss, dia_error *error) {
    DIA_TRY(begin(trainer, DIA_FOR_EVALUATION, b, error));
    for (dia_tape *tape = trainer->own_tape;;) {
        DIA_TRY(dia_run_forward(tape, error));
        DIA_TRY(read_loss(tape, error));
        if (tape->part_size)
            DIA_TRY(join_results(tape, error));
        if (dia_is_last_part(tape))
            break;
        DIA_TRY(dia_prepare_next_part(tape, error));
    }
    if (loss)
        *loss = trainer->own_tape->loss;
    return DIA_OK;
}

dia_status dia_trainer_evaluate(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                const dia_named_tensor *targets, size_t target_count, double *loss, dia_error *error) {
    return end(trainer, evaluate(trainer, &(batch){inputs, input_count, targets, target_count}, loss, error));
}

static dia_status observe(dia_trainer *trainer, const batch *b, dia_error *error) {
    dia_status status = begin(trainer, DIA_FOR_OBSERVATION, b, error);
    dia_tape *tape = trainer->own_tape;
    DIA_TRY(dia_gather_shards(trainer, tape, status, error));
    return dia_observe_statistics(tape, dia_merge_results(tape, dia_run_forward(tape, error), error), error);
}

dia_status dia_trainer_observe(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                               dia_error *error) {
    return end(trainer, observe(trainer, &(batch){inputs, input_count}, error ? error : &(dia_error){0}));
}

const dia_tensor *dia_trainer_output(const dia_trainer *trainer, size_t index) {
    return trainer->own_tape ? dia_tape_output(trainer->own_tape, index) : NULL;
}
