/* The caller's tensors, checked and brought to the form in which plans read them. */

#include "runtime/inputs.h"
#include "tensor/element.h"
#include "tensor/view.h"
#include "train/tape.h"

#include <string.h>

static dia_status sort_tensors(const dia_tensor_info *infos, int info_count, const char *kind,
                               const dia_named_tensor *tensors, size_t count, dia_tensor *sorted, dia_error *error) {
    memset(sorted, 0, (size_t)info_count * sizeof *sorted);
    if (count && !tensors)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the list of tensors for the %ss is NULL", kind);
    for (size_t i = 0; i < count; i++) {
        int index = (int)i;
        if (tensors[i].name)
            DIA_TRY(dia_find_tensor(infos, info_count, kind, tensors[i].name, &index, error));
        else if (i >= (size_t)info_count)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "there are %zu tensors for the model's %d %ss", count,
                            info_count, kind);
        if (sorted[index].dtype)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s \"%s\" is named twice", kind, infos[index].name);
        dia_status status = dia_check_argument(&tensors[i].tensor, "its tensor", error);
        if (status != DIA_OK) {
            dia_error_prefix(error, "%s \"%s\"", kind, infos[index].name);
            return status;
        }
        sorted[index] = tensors[i].tensor;
    }
    return DIA_OK;
}

dia_status dia_bind_outputs(dia_tape *tape, const dia_named_tensor *tensors, size_t count, dia_error *error) {
    const dia_model *model = tape->trainer->model;
    return sort_tensors(model->outputs, model->graph->output_count, "output", tensors, count, tape->targets, error);
}

/* The input as the plan reads it: the caller's own, or a dense one without data yet. */
static dia_tensor staged_form(const dia_tensor *input, bool must_copy) {
    bool are_samples_apart =
        !input->rank || input->shape[0] < 2 || input->strides[0] == dia_tensor_count(input) / input->shape[0];
    if (!must_copy && !dia_is_half(input->dtype) && are_samples_apart && dia_plan_reads_in_place(input))
        return *input;
    return dia_tensor_dense(dia_is_half(input->dtype) ? DIA_F32 : input->dtype, input->rank, input->shape, NULL);
}

/* The same for a target, which may be absent. */
static dia_tensor staged_target(const dia_tensor *target) {
    bool is_in_place = target->dtype == DIA_F32 && dia_is_dense(target, NULL);
    return target->dtype ? dia_tensor_dense(DIA_F32, target->rank, target->shape, is_in_place ? target->data : NULL)
                         : *target;
}

static size_t staged_bytes(const dia_tensor *staged) {
    return staged->dtype && !staged->data ? dia_slot_bytes(staged) : 0;
}

static void stage(dia_tensor *staged, const dia_tensor *given, char **next) {
    if (!staged->dtype || staged->data)
        return;
    staged->data = *next;
    *next += dia_slot_bytes(staged);
    dia_convert(staged, given);
}

dia_status dia_bind_inputs(dia_tape *tape, const dia_named_tensor *tensors, size_t count, bool must_copy,
                           dia_error *error) {
    const dia_model *model = tape->trainer->model;
    int input_count = model->graph->input_count, output_count = model->graph->output_count;
    DIA_TRY(sort_tensors(model->inputs, input_count, "input", tensors, count, tape->given, error));
    DIA_TRY(dia_check_bound(model, tape->given, true, error));
    dia_tensor *targets = tape->whole + dia_first_target(tape->trainer);
    size_t bytes = 0;
    for (int i = 0; i < input_count; i++) {
        DIA_TRY(dia_check_input(model, i, &tape->given[i], true, error));
        tape->whole[i] = staged_form(&tape->given[i], must_copy);
        bytes = dia_add_bytes(bytes, staged_bytes(&tape->whole[i]));
    }
    for (int i = 0; i < output_count; i++) {
        targets[i] = staged_target(&tape->targets[i]);
        bytes = dia_add_bytes(bytes, staged_bytes(&targets[i]));
    }
    DIA_TRY(dia_grow(model->options.allocator, &tape->staged, bytes, error));
    char *next = tape->staged.data;
    for (int i = 0; i < input_count; i++)
        stage(&tape->whole[i], &tape->given[i], &next);
    for (int i = 0; i < output_count; i++)
        stage(&targets[i], &tape->targets[i], &next);
    return DIA_OK;
}
