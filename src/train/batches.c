/* The public calls that take a batch. */

#include "base/clock.h"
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

static dia_status add_loss(dia_tape *tape, int output, dia_error *error) {
    const dia_trainer *trainer = tape->trainer;
    const dia_model_options *options = &trainer->model->options;
    const dia_output_ports *ports = &tape->plan->outputs[output];
    dia_tensor logits = dia_tape_tensor(tape, ports->logits);
    dia_loss_plan plan;
    DIA_TRY(dia_plan_loss(&plan, &trainer->loss, ports->head, &logits, &tape->targets[output], error));
    plan.batch /= tape->share * trainer->weight;
    DIA_TRY(dia_grow(options->allocator, &tape->loss_scratch, dia_loss_scratch(&plan, dia_pool_threads(options->pool)),
                     error));
    dia_loss_job job = {logits.data, dia_tape_tensor(tape, ports->seed).data, tape->loss_scratch.data, trainer->kernels,
                        options->pool};
    double loss;
    DIA_TRY(dia_run_loss(&plan, &job, &loss, error));
    tape->loss += loss / trainer->weight;
    if (isfinite(loss))
        return DIA_OK;
    if (!dia_is_finite(&logits))
        return dia_explain_nan(tape, false, "the loss is not finite", error);
    return dia_fail(error, DIA_ERROR_NUMERIC,
                    "the loss is not finite: the target holds a NaN, or is too far from the output");
}

/* Also fills the seeds. */
static dia_status compute_loss(dia_tape *tape, dia_error *error) {
    const dia_onnx_file *file = &tape->trainer->model->file;
    for (int i = 0; !tape->is_idle && i < file->graph->output_count; i++) {
        dia_status status = tape->has_target[i] ? add_loss(tape, i, error) : DIA_OK;
        if (status != DIA_OK) {
            dia_error_prefix(error, "output \"%.200s\"", file->outputs[i].name);
            return status;
        }
    }
    return DIA_OK;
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

/* The program's steps, with room for the loss and the optimiser. */
static dia_status start_profile(dia_trainer *trainer, dia_error *error) {
    const dia_cpu_program *program = trainer->own_tape->plan->program;
    size_t count = (size_t)program->step_count;
    DIA_TRY(dia_grow(trainer->model->options.allocator, &trainer->profile, (count + 2) * sizeof(dia_step_info), error));
    trainer->own_tape->timings = memcpy(trainer->profile.data, program->infos, count * sizeof(dia_step_info));
    return DIA_OK;
}

static void finish_profile(dia_trainer *trainer, double loss_seconds) {
    static const char *const LOSSES[] = {[DIA_LOSS_MSE] = "mse", "l1", "bce", "cross-entropy", "dice"};
    const dia_cpu_program *program = trainer->own_tape->plan->program;
    dia_step_info *steps = trainer->profile.data, *loss = steps + program->early_steps;
    memmove(loss + 1, loss, (size_t)(program->step_count - program->early_steps) * sizeof *steps);
    *loss = (dia_step_info){
        "loss", "Loss", "", "cpu", LOSSES[trainer->loss.kind], {.dtype = DIA_F32}, .seconds = loss_seconds};
    steps[program->step_count + 1] = trainer->update.summary;
    trainer->profile_count = (size_t)program->step_count + 2;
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
    status = dia_run_forward(tape, error);
    double start = dia_seconds();
    if (status == DIA_OK)
        status = compute_loss(tape, error);
    double loss_seconds = dia_seconds() - start;
    status = dia_merge_results(tape, dia_run_backward(tape, status, error), error);
    DIA_TRY(dia_commit(trainer, tape, DIA_COMMIT_STATISTICS | DIA_COMMIT_GRADIENTS | (updates ? DIA_COMMIT_UPDATE : 0),
                       status, error));
    if (loss)
        *loss = tape->loss;
    if (is_timed)
        finish_profile(trainer, loss_seconds);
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
    DIA_TRY(compute_loss(trainer->own_tape, error));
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
