/* Operators that surround a tensor with a constant, or with more of itself. */

#include "ops/pad.h"

#include "cpu/lower/lowerings.h"
#include "cpu/lower/remap.h"

static dia_axis_map map_of(dia_lowering *lowering, const dia_padding *padding, int axis) {
    const dia_pad_axis *a = &padding->axes[axis];
    int64_t begin = a->kept ? a->before : 0, count = a->size - a->kept;
    int32_t *others = dia_lower_alloc(lowering, count, sizeof *others);
    for (int64_t i = 0; others && i < count; i++)
        others[i] = (int32_t)dia_pad_source(padding, axis, i < begin ? i : i + a->kept);
    return (dia_axis_map){true, begin, a->kept, a->first, others};
}

bool dia_pad_holds_input(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    dia_padding padding = dia_padding_of(node);
    for (int axis = 0; axis < x->rank; axis++)
        if (padding.axes[axis].kept != x->shape[axis])
            return false;
    return node->inputs[0]->uses == 1;
}

void dia_narrow_to_interior(dia_cpu_view *padded, const dia_node *node) {
    dia_padding padding = dia_padding_of(node);
    for (int axis = 0; axis < padded->tensor.rank; axis++)
        dia_view_narrow(padded, axis, padding.axes[axis].before, padding.axes[axis].kept, 1);
}

bool dia_lower_pad(dia_lowering *lowering, const dia_node *node) {
    if (!dia_fits_tables(node))
        return false;
    dia_padding padding = dia_padding_of(node);
    int order[DIA_MAX_RANK];
    dia_remap remap = {"pad", .from = dia_lower_ordered_input(lowering, node->inputs[0], order)};
    /* An axis of one position sorts as the slowest, which it should not stay once it is padded. */
    const dia_tensor *x = &remap.from.tensor;
    for (int axis = 0; axis < x->rank && x->shape[x->rank - 1] > 1 && dia_is_dense(x, NULL); axis++)
        order[axis] = axis;
    bool only_crops = true;
    for (int axis = 0; axis < remap.from.tensor.rank; axis++) {
        const dia_pad_axis *a = &padding.axes[axis];
        if (a->kept == a->size)
            dia_view_narrow(&remap.from, axis, a->first, a->kept, 1);
        else
            remap.maps[axis] = map_of(lowering, &padding, axis);
        only_crops &= a->kept == a->size;
    }
    if (only_crops) {
        dia_lower_alias(lowering, node->outputs[0], &remap.from);
        return true;
    }
    remap.fill = dia_lower_input(lowering, node->input_count > 2 ? node->inputs[2] : NULL);
    remap.to = dia_lower_output(lowering, node->outputs[0], order);
    dia_cpu_view interior = remap.to;
    dia_narrow_to_interior(&interior, node);
    remap.is_in_place = interior.buffer == remap.from.buffer && dia_same_place(&interior, &remap.from);
    dia_lower_remap(lowering, &remap);
    return true;
}

static void add_axis(dia_tensor *tensor, int64_t size, int64_t stride) {
    if (size > 1) {
        tensor->shape[tensor->rank] = size;
        tensor->strides[tensor->rank++] = stride;
    }
}

/* Each axis is cut in two, the repeats and the original, and the input is broadcast along the first. */
bool dia_lower_tile(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0), *y = dia_node_output(node, 0);
    int parts = 0, order[DIA_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        parts += (x->shape[axis] > 1) + (y->shape[axis] > x->shape[axis]);
    if (parts > DIA_MAX_RANK)
        return false;
    dia_cpu_view input = dia_lower_ordered_input(lowering, node->inputs[0], order), from = input;
    dia_cpu_view output = dia_lower_output(lowering, node->outputs[0], order), to = output;
    from.tensor.rank = to.tensor.rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t size = x->shape[axis], repeats = y->shape[axis] / size;
        add_axis(&from.tensor, repeats, 0);
        add_axis(&from.tensor, size, input.tensor.strides[axis]);
        add_axis(&to.tensor, repeats, size * output.tensor.strides[axis]);
        add_axis(&to.tensor, size, output.tensor.strides[axis]);
    }
    dia_lower_copy(lowering, &to, &from);
    return true;
}
