#include "cpu/lower/lowerings.h"
#include "ops/transpose.h"

/* Whether the axes of `source` that make up the channels of `wanted` lie before its columns, and end in a long one or
 * fill a pixel, as after a shuffle of channels. */
static bool has_channels_last(const dia_tensor *source, const dia_tensor *wanted) {
    if (wanted->rank < 3 || source->shape[0] != wanted->shape[0])
        return false;
    int64_t column_step = source->strides[source->rank - 1], widest = 0;
    for (int axis = 1; axis < source->rank; axis++) {
        widest = dia_max(widest, source->strides[axis]);
        if (dia_shape_product(source, 1, axis + 1) == wanted->shape[1])
            return (source->shape[axis] > DIA_MOST_SHUFFLED_PLANES && source->strides[axis] < column_step) ||
                   (wanted->shape[1] > DIA_MOST_SHUFFLED_PLANES && widest < column_step);
    }
    return false;
}

/* Copies elements that no view can give the output's shape. Where the output's axes split into the
 * view's, as after a pixel shuffle, channels stay last if they were. */
static void copy_reshaped(dia_lowering *lowering, const dia_value *output, const dia_cpu_view *from) {
    const dia_tensor *source = &from->tensor;
    dia_tensor wanted = output->tensor;
    bool is_last = has_channels_last(source, &wanted) && !dia_lower_only_leaves(lowering, output);
    const int *order = is_last ? dia_channels_last(wanted.rank) : NULL;
    dia_make_dense(&wanted, order);
    if (!dia_reshape(&wanted, source->rank, source->shape))
        order = NULL;
    dia_cpu_view to = dia_lower_dense_output(lowering, output, order);
    dia_reshape(&to.tensor, source->rank, source->shape);
    dia_lower_copy(lowering, &to, from);
}

bool dia_lower_view(dia_lowering *lowering, const dia_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        const dia_value *output = node->outputs[i];
        if (!output || !output->uses)
            continue;
        dia_cpu_view view = dia_lower_input(lowering, node->inputs[0]);
        view.offset += node->op->view(node, i, &view.tensor);
        if (dia_reshape(&view.tensor, output->tensor.rank, output->tensor.shape))
            dia_lower_alias(lowering, output, &view);
        else
            copy_reshaped(lowering, output, &view);
    }
    return true;
}

/* Parts that their producers wrote in place need no step. The result takes the largest part's layout. */
bool dia_lower_concat(dia_lowering *lowering, const dia_node *node) {
    const dia_value *largest = node->inputs[0];
    for (int i = 1; i < node->input_count; i++)
        if (dia_tensor_count(&node->inputs[i]->tensor) > dia_tensor_count(&largest->tensor))
            largest = node->inputs[i];
    dia_cpu_view model = dia_lower_input(lowering, largest);
    int order[DIA_MAX_RANK], axis = (int)dia_int_attribute(node, "axis", 0);
    axis += axis < 0 ? model.tensor.rank : 0;
    dia_memory_order(&model.tensor, order);
    bool is_free = !dia_lower_only_leaves(lowering, node->outputs[0]) && !dia_is_dense(&model.tensor, NULL);
    dia_cpu_view whole = dia_lower_output(lowering, node->outputs[0], is_free ? order : NULL);
    int64_t start = 0;
    for (int i = 0; i < node->input_count; i++) {
        dia_cpu_view part = dia_lower_input(lowering, node->inputs[i]), slice = whole;
        dia_view_narrow(&slice, axis, start, part.tensor.shape[axis], 1);
        start += part.tensor.shape[axis];
        if (part.buffer != slice.buffer || !dia_same_place(&part, &slice))
            dia_lower_copy(lowering, &slice, &part);
    }
    return true;
}
