#include "graph/axes.h"

#include "tensor/shape.h"

void dia_find_axis_rules(const dia_node *node, int output, int read, dia_axis_rule rules[DIA_MAX_RANK]) {
    for (int axis = 0; axis < DIA_MAX_RANK; axis++)
        rules[axis] = (dia_axis_rule){DIA_NO_AXIS};
    const dia_value *input = *dia_node_read(node, read);
    const dia_tensor *y = dia_node_output(node, output);
    if (!input || !y || !dia_tensor_count(&input->tensor) || !dia_tensor_count(y))
        return;
    if (read >= node->input_count)
        dia_broadcast_axes(node, output, read, rules);
    else if (node->op->axes && !dia_decides_shape(node, read) && dia_reads_elements(node, read))
        node->op->axes(node, output, read, rules);
}

void dia_keep_axes(dia_axis_rule *rules, unsigned axes) {
    for (int axis = 0; axis < DIA_MAX_RANK; axis++)
        if (axes >> axis & 1)
            rules[axis] = dia_same_positions(axis);
}

void dia_broadcast_axes(const dia_node *node, int output, int read, dia_axis_rule *rules) {
    const dia_tensor *x = &(*dia_node_read(node, read))->tensor, *y = dia_node_output(node, output);
    for (int axis = y->rank - 1, own = x->rank - 1; axis >= 0 && own >= 0; axis--, own--)
        if (x->shape[own] == y->shape[axis])
            rules[axis] = dia_same_positions(own);
}
