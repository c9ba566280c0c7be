#ifndef DIA_OPS_LINES_H
#define DIA_OPS_LINES_H

/* For operators that treat each line along one axis by itself. */

#include "ops/checks.h"

/* The lines of a dense tensor: element i of a line lies `i * step` past its start. */
typedef struct dia_axis_lines {
    int64_t count, length, step;
} dia_axis_lines;

static inline dia_axis_lines dia_axis_lines_of(const dia_tensor *tensor, int axis) {
    int64_t step = dia_shape_product(tensor, axis + 1, tensor->rank);
    return (dia_axis_lines){dia_shape_product(tensor, 0, axis) * step, tensor->shape[axis], step};
}

static inline int64_t dia_line_start(const dia_axis_lines *lines, int64_t line) {
    return line / lines->step * lines->length * lines->step + line % lines->step;
}

/* The attribute "axis" of a node whose shape rule has passed, counted from the front of input 0. */
static inline int dia_axis_attribute(const dia_node *node, int absent) {
    int64_t axis = dia_int_attribute(node, "axis", absent);
    return (int)(axis < 0 ? axis + dia_node_input(node, 0)->rank : axis);
}

/* The `axes` of an operator that mixes only along its attribute "axis", by default the last. */
static inline void dia_line_axes(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    dia_broadcast_axes(node, output, input, rules);
    rules[dia_axis_attribute(node, -1)] = (dia_axis_rule){DIA_NO_AXIS};
}

static inline dia_status dia_check_axis_attribute(const dia_call *call, int absent, int *axis) {
    return dia_check_axis(dia_int_attribute(call->node, "axis", absent), call->inputs[0].rank, axis, call->error);
}

static inline dia_status dia_check_one_integer(const dia_call *call, int input) {
    const dia_tensor *tensor = dia_call_input(call, input);
    if (tensor && dia_tensor_count(tensor) != 1)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected one value",
                        dia_input_name(call, input), dia_shape_of(tensor).text);
    return dia_check_integer(call, input);
}

#endif
