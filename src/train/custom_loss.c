/* The public calls for a loop whose loss is the caller's own. */

#include "train/average.h"
#include "train/exchange.h"
#include "train/update.h"

static dia_status prepare(dia_tape *tape, const dia_named_tensor *inputs, size_t count, unsigned gradients,
                          dia_error *error) {
    if (gradients > (DIA_GRADIENT_VARIABLES | DIA_GRADIENT_INPUTS))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the kinds of gradients are %u, expected 0 to 3", gradients);
    tape->accumulates = gradients & DIA_GRADIENT_VARIABLES;
    return dia_prepare_tape(tape, DIA_FOR_TAPE, gradients, inputs, count, error);
}

static dia_status go_forward(dia_tape *tape, dia_error *error) {
    dia_status status = dia_merge_results(tape, dia_run_forward(tape, error), error);
    tape->can_go_back = tape->plan->request.gradients != 0;
    if (!tape->can_go_back)
        dia_release_variables(tape);
    return dia_commit(tape->trainer, tape, DIA_COMMIT_STATISTICS, status, error);
}

dia_tape *dia_trainer_forward(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                              unsigned gradients, dia_error *error) {
    dia_error unwanted;
    error = error ? error : &unwanted;
    dia_leave_average(trainer);
    dia_tape *tape = dia_take_tape(trainer, error);
    dia_status status = tape ? prepare(tape, inputs, input_count, gradients, error) : DIA_ERROR_MEMORY;
    if (dia_gather_shards(trainer, tape, status, error) == DIA_OK && tape && go_forward(tape, error) == DIA_OK)
        return tape;
    dia_tape_free(tape);
    return NULL;
}

const dia_tensor *dia_tape_output(const dia_tape *tape, size_t index) {
    return index < dia_model_output_count(tape->trainer->model) && tape->results[index].dtype ? &tape->results[index]
                                                                                              : NULL;
}

static dia_status fill_seed(const dia_tape *tape, int output, dia_error *error) {
    dia_tensor seed = dia_tape_result(tape, tape->plan->outputs[output].seed);
    dia_tensor given = tape->targets[output].dtype ? tape->targets[output] : dia_zeros_like(&seed);
    const char *name = tape->trainer->model->outputs[output].name;
    if (!seed.dtype && tape->targets[output].dtype)
        return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" has type %s, and so no gradient", name,
                        dia_dtype_name(tape->results[output].dtype));
    if (!dia_same_shape(&given, &seed))
        return dia_fail(error, DIA_ERROR_SHAPE, "the gradient of output \"%s\" has shape %s, expected %s", name,
                        dia_shape_of(&given).text, dia_shape_of(&seed).text);
    if (seed.dtype)
        dia_convert(&seed, &given);
    return DIA_OK;
}

static dia_status fill_seeds(dia_tape *tape, const dia_named_tensor *gradients, size_t count, dia_error *error) {
    if (!tape->can_go_back)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s",
                        tape->plan->request.gradients
                            ? "the backward pass has run already, and has used up what it needs"
                            : "the forward pass asked for no gradients");
    DIA_TRY(dia_bind_outputs(tape, gradients, count, error));
    for (int i = 0; i < tape->trainer->model->graph->output_count; i++)
        DIA_TRY(fill_seed(tape, i, error));
    return DIA_OK;
}

dia_status dia_tape_backward(dia_tape *tape, const dia_named_tensor *gradients, size_t count, dia_error *error) {
    const dia_graph *source = tape->trainer->model->graph;
    DIA_TRY(dia_ranks_agree(tape->trainer->ranks, fill_seeds(tape, gradients, count, error), error));
    tape->can_go_back = false;
    DIA_TRY(dia_commit(tape->trainer, tape, DIA_COMMIT_GRADIENTS, dia_run_backward(tape, DIA_OK, error), error));
    for (int i = 0; i < source->input_count; i++)
        tape->input_gradients[i] = dia_tape_result(tape, tape->plan->input_gradients[i]);
    return DIA_OK;
}

const dia_tensor *dia_tape_input_gradient(const dia_tape *tape, size_t index) {
    bool has_one = index < dia_model_input_count(tape->trainer->model) && tape->input_gradients[index].dtype;
    return has_one ? &tape->input_gradients[index] : NULL;
}
