/* The public calls that take a batch. */

#include "train/average.h"
#include "train/exchange.h"
#include "train/update.h"

#include <math.h>
#include <string.h>

typedef struct batch {
    const dia_named_tensor *inputs;
    size_t input_count;
    const dia_named_tensor *targets;
    size_t target_count;
} batch;

static double loss_at(const dia_tape *tape, int port) {
    dia_tensor values = dia_tape_tensor(tape, port);
    return values.dtype ? dia_mean_loss(&values) : 0;
}

static dia_status explain_loss(dia_tape *tape, int output, dia_error *error) {
    static const char SYMPTOM[] = "the loss is not finite";
    dia_tensor target = dia_tape_tensor(tape, tape->plan->outputs[output].target);
    dia_error cause;
    if (!dia_is_finite(&target) || dia_explain_nan(tape, false, SYMPTOM, &cause) == DIA_OK ||
        !strcmp(cause.message, SYMPTOM))
        dia_error_set(&cause, DIA_ERROR_NUMERIC, "%s: the target holds a NaN, or is too far from the output", SYMPTOM);
    return dia_fail(error, DIA_ERROR_NUMERIC, "output \"%.200s\": %s", tape->trainer->model->file.outputs[output].name,
                    cause.message);
}

/* After the forward part. */
static dia_status read_loss(dia_tape *tape, dia_error *error) {
    if (tape->is_idle || isfinite(tape->loss = loss_at(tape, tape->plan->loss)))
        return DIA_OK;
    for (int i = 0; i < tape->trainer->model->file.graph->output_count; i++)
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
    bool has_effect = tape->trainer->model->file.graph->input_count && !dia_tensor_count(&tape->inputs[0]);
    for (int i = 0; i < trainer->variable_count; i++)
        has_effect |= tape->plan->variables[i].gradient != DIA_NO_PORT;
    for (int i = 0; i < trainer->norm_count; i++)
        has_effect |= tape->plan->norms[i].mean != DIA_NO_PORT;
    if (!has_effect)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "there is nothing to learn: the targets depend on no weight that is not frozen");
    return DIA_OK;
}

/* The program's steps, with room for the optimiser. */
static dia_status start_profile(dia_trainer *trainer, dia_error *error) {
    const dia_cpu_program *program = trainer->own_tape->plan->program;
    size_t count = (size_t)program->step_count;
    DIA_TRY(dia_grow(trainer->model->options.allocator, &trainer->profile, (count + 1) * sizeof(dia_step_info), error));
    trainer->own_tape->timings = memcpy(trainer->profile.data, program->infos, count * sizeof(dia_step_info));
    return DIA_OK;
}

static void finish_profile(dia_trainer *trainer) {
    int count = trainer->own_tape->plan->program->step_count;
    ((dia_step_info *)trainer->profile.data)[count] = trainer->update.summary;
    trainer->profile_count = (size_t)count + 1;
}

static dia_status begin_learning(dia_trainer *trainer, const batch *b, bool updates, bool is_timed, dia_error *error) {
    dia_tape_free(trainer->own_tape);
    trainer->own_tape = NULL;
    dia_leave_average(trainer);
    if (updates)
        DIA_TRY(dia_check_optimizer(trainer, error));
    if (!b->target_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no target: at least one output needs one");
    DIA_TRY(begin(trainer, DIA_FOR_LOSS, b, error));
    DIA_TRY(check_learning(trainer->own_tape, error));
    return is_timed ? start_profile(trainer, error) : DIA_OK;
}

static dia_status learn(dia_trainer *trainer, const batch *b, bool updates, bool is_timed, double *loss,
                        dia_error *error) {
    dia_error unwanted;
    error = error ? error : &unwanted;
    dia_status status = begin_learning(trainer, b, updates, is_timed, error);
    dia_tape *tape = trainer->own_tape;
    if ((status = dia_call_roll(trainer, tape, status, error)) != DIA_OK || !tape)
        return status;
    tape->weight = (float)(trainer->weight / fmax(tape->batch_size, 1));
    status = dia_run_forward(tape, error);
    if (status == DIA_OK)
        status = read_loss(tape, error);
    status = dia_merge_results(tape, dia_run_backward(tape, status, error), error);
    DIA_TRY(dia_commit(trainer, tape, DIA_COMMIT_STATISTICS | DIA_COMMIT_GRADIENTS | (updates ? DIA_COMMIT_UPDATE : 0),
                       status, error));
    if (loss)
        *loss = tape->loss;
    if (is_timed)
        finish_profile(trainer);
    return DIA_OK;
}

dia_status dia_trainer_step(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                            const dia_named_tensor *targets, size_t target_count, double *loss, dia_error *error) {
    return end(trainer, learn(trainer, &(batch){inputs, input_count, targets, target_count}, true, false, loss, error));
}

dia_status dia_trainer_accumulate(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                  const dia_named_tensor *targets, size_t target_count, double *loss,
                                  dia_error *error) {
    return end(trainer,
               learn(trainer, &(batch){inputs, input_count, targets, target_count}, false, false, loss, error));
}

dia_status dia_trainer_profile(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                               const dia_named_tensor *targets, size_t target_count, double *loss, dia_error *error) {
    return end(trainer, learn(trainer, &(batch){inputs, input_count, targets, target_count}, true, true, loss, error));
}

const dia_step_info *dia_trainer_profile_step(const dia_trainer *trainer, size_t index) {
    return index < trainer->profile_count ? (const dia_step_info *)trainer->profile.data + index : NULL;
}

static dia_status evaluate(dia_trainer *trainer, const batch *b, double *loss, dia_error *error) {
    DIA_TRY(begin(trainer, DIA_FOR_EVALUATION, b, error));
    DIA_TRY(dia_run_forward(trainer->own_tape, error));
    DIA_TRY(read_loss(trainer->own_tape, error));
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
    DIA_TRY(dia_call_roll(trainer, tape, status, error));
    return dia_observe_statistics(tape, dia_merge_results(tape, dia_run_forward(tape, error), error), error);
}

dia_status dia_trainer_observe(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                               dia_error *error) {
    return end(trainer, observe(trainer, &(batch){inputs, input_count}, error ? error : &(dia_error){0}));
}

const dia_tensor *dia_trainer_output(const dia_trainer *trainer, size_t index) {
    return trainer->own_tape ? dia_tape_output(trainer->own_tape, index) : NULL;
}
