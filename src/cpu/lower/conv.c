#include "cpu/lower/conv.h"

#include "cpu/conv/integers.h"
#include "cpu/conv/moments.h"
#include "cpu/lower/lowerings.h"
#include "graph/traits.h"
#include "ops/conv.h"
#include "ops/transpose.h"
#include "tensor/element.h"

/* [groups * a, b, kernel...] as [group, output, input, taps...], with transposed taps counted backwards. */
static dia_cpu_view weight_view(const dia_cpu_view *weight, const dia_conv_shape *shape) {
    dia_cpu_view view = *weight;
    int swap[DIA_MAX_RANK] = {1, 0, 2, 3, 4};
    view.tensor = dia_permuted(&view.tensor, swap);
    view = dia_grouped_view(&view, shape->groups);
    bool is_transposed = shape->window.is_transposed;
    view.tensor = dia_permuted(&view.tensor, is_transposed ? (int[]){1, 0, 2, 3, 4, 5} : (int[]){1, 2, 0, 3, 4, 5});
    for (int axis = DIA_DEPTH; is_transposed && axis < DIA_CONV_RANK; axis++)
        dia_view_narrow(&view, axis, view.tensor.shape[axis] - 1, view.tensor.shape[axis], -1);
    return view;
}

dia_conv_problem dia_conv_problem_of(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *x) {
    dia_conv_shape shape = dia_conv_shape_of(node);
    dia_cpu_view weight = dia_lower_input(lowering, node->inputs[1]);
    return (dia_conv_problem){dia_grid_of(&shape.window, shape.batch),
                              dia_grouped_view(x, shape.groups),
                              weight_view(&weight, &shape),
                              .groups = shape.groups,
                              shape.inputs,
                              shape.outputs};
}

void dia_gather_conv_chain(dia_lowering *lowering, const dia_node *node, dia_conv_problem *problem) {
    const dia_tensor *y = dia_node_output(node, 0);
    problem->chain.operand_count = 1;
    if (dia_node_input(node, 2) && dia_takes_weight(node, 2)) {
        dia_cpu_view *bias = &problem->operands[problem->chain.operand_count++];
        *bias = dia_lower_input(lowering, node->inputs[2]);
        dia_reshape(&bias->tensor, y->rank - 1, (int64_t[]){y->shape[1], 1, 1, 1});
        problem->chain.links[problem->chain.link_count++] = (dia_link){DIA_FN_ADD, 0, 1};
    }
    dia_lower_append_fusion(lowering, &problem->chain, problem->operands);
    for (int i = 1; i < problem->chain.operand_count; i++) {
        problem->operands[i].tensor = dia_broadcast(&problem->operands[i].tensor, y);
        problem->operands[i] = dia_grouped_view(&problem->operands[i], problem->groups);
    }
}

bool dia_lower_conv(dia_lowering *lowering, const dia_node *node) {
    const dia_value *output = node->outputs[0];
    bool is_integer = dia_is_byte(dia_node_input(node, 0)->dtype);
    if (!is_integer && output->tensor.dtype != DIA_F32)
        return false;
    dia_conv_shape shape = dia_conv_shape_of(node);
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    dia_conv_problem problem = dia_conv_problem_of(lowering, node, &x);
    bool leaves = dia_lower_only_leaves(lowering, output);
    if (leaves)
        problem.y = dia_grouped_view(&(dia_cpu_view){output->tensor}, shape.groups);
    const dia_conv_method *method = is_integer ? dia_choose_integer_method(lowering, node, &problem, false)
                                               : dia_choose_conv_method(lowering, &problem);
    if (!method)
        return false;
    dia_gather_conv_chain(lowering, node, &problem);
    bool is_last = !leaves && dia_conv_prefers_channels_last(lowering, &problem, method);
    const dia_node *shuffle =
        !is_integer && shape.groups == 1 && !shape.window.is_transposed ? dia_lower_take_shuffle(lowering) : NULL;
    if (shuffle) {
        output = shuffle->outputs[0];
        problem.shuffle = (dia_shuffle){dia_int_attribute(shuffle, "blocksize", 1), output->tensor.shape[1],
                                        dia_is_channel_major(shuffle)};
        is_last = !dia_lower_only_leaves(lowering, output) && problem.shuffle.channels > DIA_MOST_SHUFFLED_PLANES;
    }
    dia_cpu_view y = dia_lower_output(lowering, output, is_last ? dia_channels_last(output->tensor.rank) : NULL);
    problem.y = dia_grouped_view(&y, shape.groups);
    if (is_integer)
        dia_lower_integer_problem(lowering, &problem, method);
    else
        dia_lower_with_moments(lowering, &problem, method);
    return true;
}
