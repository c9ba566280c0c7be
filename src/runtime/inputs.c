#include "runtime/inputs.h"

#include "tensor/element.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Such as "[batch, 3, ?, ?]". */
static dia_shape_text declared_shape(const dia_tensor_info *info) {
    dia_shape_text shape = {"["};
    size_t length = 1;
    for (int axis = 0; axis < info->rank; axis++) {
        const char *name = info->axis_names[axis], *gap = axis ? ", " : "";
        char *end = shape.text + length;
        if (info->shape[axis] == DIA_FREE)
            length += (size_t)snprintf(end, sizeof shape.text - length, "%s%s", gap,
                                       *name && strlen(name) <= 20 ? name : "?");
        else
            length += (size_t)snprintf(end, sizeof shape.text - length, "%s%" PRId64, gap, info->shape[axis]);
    }
    shape.text[length] = ']';
    return shape;
}

dia_status dia_check_input(const dia_model *model, int index, const dia_tensor *tensor, bool is_batch,
                           dia_error *error) {
    const dia_tensor_info *info = &model->inputs[index];
    dia_status status = dia_tensor_check(tensor, error);
    if (status != DIA_OK) {
        dia_error_prefix(error, "input \"%s\"", info->name);
        return status;
    }
    if (tensor->dtype != info->dtype && !(is_batch && dia_is_half(info->dtype) && tensor->dtype == DIA_F32))
        return dia_fail(error, DIA_ERROR_TYPE, "input \"%s\" has type %s, expected %s", info->name,
                        dia_dtype_name(tensor->dtype), dia_dtype_name(info->dtype));
    bool has_rank = info->rank == DIA_FREE || info->rank == tensor->rank, has_sizes = has_rank;
    for (int axis = is_batch; has_rank && !model->options.free_shapes && axis < info->rank; axis++)
        has_sizes &= info->shape[axis] == DIA_FREE || info->shape[axis] == tensor->shape[axis];
    if (!has_sizes)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected %s%s", info->name,
                        dia_shape_of(tensor).text, declared_shape(info).text,
                        has_rank ? " (loading with `free_shapes = true` lifts the declared sizes)" : "");
    return DIA_OK;
}

dia_status dia_check_bound(const dia_model *model, const dia_tensor *inputs, bool will_run, dia_error *error) {
    for (int i = 0; i < model->graph->input_count; i++) {
        const dia_tensor *input = &inputs[i];
        const dia_tensor_info *info = &model->inputs[i];
        bool decides = model->input_decides[i];
        if (info->is_optional && !input->dtype)
            continue;
        if (!input->dtype)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "input \"%s\" is missing; expected %s %s", info->name,
                            dia_dtype_name(info->dtype),
                            info->rank == DIA_FREE ? "of any shape" : declared_shape(info).text);
        if (!input->data && dia_tensor_count(input) && (will_run || decides))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "input \"%s\" has no data%s", info->name,
                            decides ? ", and its values decide a shape" : "");
    }
    return DIA_OK;
}

bool dia_plan_reads_in_place(const dia_tensor *input) {
    if (dia_is_dense(input, NULL))
        return true;
    int order[DIA_MAX_RANK];
    dia_memory_order(input, order);
    return dia_is_dense(input, order);
}

dia_tensor dia_plan_layout(const dia_tensor *input) {
    dia_tensor layout = dia_tensor_dense(input->dtype, input->rank, input->shape, NULL);
    if (!dia_is_dense(input, NULL) && dia_plan_reads_in_place(input))
        for (int axis = 0; axis < input->rank; axis++)
            layout.strides[axis] = input->shape[axis] > 1 ? input->strides[axis] : 0;
    return layout;
}
