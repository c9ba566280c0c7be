/* Gradients of the operators that make each output from a few neighbouring inputs. */

#include "ops/gradients/backward.h"
#include "ops/gradients/internal.h"
#include "ops/gradients/separable.h"

static bool is_empty(const dia_backward *b) {
    return !dia_tensor_count(&b->x[0]->tensor) || !dia_tensor_count(&b->dy->tensor);
}

dia_value *dia_separable_gradient(dia_backward *b, int input) {
    if (input || is_empty(b))
        return input ? NULL : dia_number(b, b->dy, 0);
    return dia_output_of(dia_build_node(b, &dia_op_separable_gradient, NULL, (dia_value *[]){b->dy}, 1, 1), 0);
}

/* `part` among zeros in the shape of the node's input, from `starts` on. */
static dia_value *placed(dia_backward *b, dia_value *part, const int64_t *starts) {
    const dia_tensor *x = &b->x[0]->tensor;
    if (!part || dia_same_shape(&part->tensor, x))
        return part;
    int64_t pads[2 * DIA_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        pads[axis] = starts[axis];
        pads[x->rank + axis] = x->shape[axis] - starts[axis] - part->tensor.shape[axis];
    }
    return DIA_BUILD(b, pad, NULL, part, dia_graph_ints(b->graph, pads, 2 * x->rank));
}

dia_value *dia_slice_gradient(dia_backward *b, int input) {
    if (is_empty(b))
        return dia_number(b, b->dy, 0);
    dia_axis_rule rules[DIA_MAX_RANK];
    dia_find_axis_rules(b->node, 0, 0, rules);
    int64_t starts[DIA_MAX_RANK] = {0};
    for (int axis = 0; axis < b->dy->tensor.rank; axis++) {
        if (rules[axis].stride != 1)
            return dia_separable_gradient(b, input);
        starts[axis] = rules[axis].offset;
    }
    return placed(b, b->dy, starts);
}

dia_value *dia_pad_gradient(dia_backward *b, int input) {
    dia_padding padding = dia_padding_of(b->node);
    if (padding.mode != DIA_PAD_CONSTANT)
        return dia_separable_gradient(b, input);
    dia_value *inside = b->dy;
    int64_t starts[DIA_MAX_RANK] = {0};
    for (int axis = 0; axis < b->dy->tensor.rank; axis++) {
        if (!padding.axes[axis].kept)
            return input ? b->dy : dia_number(b, b->dy, 0);
        inside = dia_narrowed(b, inside, axis, padding.axes[axis].before, padding.axes[axis].kept);
        starts[axis] = padding.axes[axis].first;
    }
    if (input)
        return dia_minus(b, dia_fitted(b, b->dy, b->x[input]), dia_fitted(b, inside, b->x[input]));
    return placed(b, inside, starts);
}

dia_value *dia_max_pool_gradient(dia_backward *b, int input) {
    return dia_output_of(dia_build_node(b, &dia_op_max_pool_gradient, NULL, (dia_value *[]){b->dy, b->x[input]}, 2, 1),
                         0);
}

dia_value *dia_grid_sample_gradient(dia_backward *b, int input) {
    if (!b->shared)
        b->shared =
            dia_build_node(b, &dia_op_grid_sample_gradient, NULL, (dia_value *[]){b->x[0], b->x[1], b->dy}, 3, 2);
    return dia_output_of(b->shared, input);
}
