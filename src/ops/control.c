#include "ops/control.h"

#include "ops/definition.h"
#include "ops/lines.h"

static void inherit(dia_value *value, const dia_value *from) {
    if (value && from) {
        value->is_sequence |= from->is_sequence;
        value->is_optional |= from->is_optional;
    }
}

void dia_mark_containers(const dia_node *node) {
    dia_control kind = (dia_control)node->op->variant;
    for (int i = 0; i < node->output_count; i++) {
        for (int k = 0; k < node->body_count; k++)
            inherit(node->outputs[i], node->bodies[k].outputs[i + (kind == DIA_CONTROL_LOOP)]);
        if (kind == DIA_CONTROL_LOOP && DIA_LOOP_CARRIED + i < node->bodies->input_count)
            inherit(node->outputs[i], node->inputs[DIA_LOOP_CARRIED + i]);
    }
    dia_value *result = node->outputs[0];
    if (!result || node->body_count)
        return;
    if ((kind == DIA_CONTROL_OPTIONAL || kind == DIA_CONTROL_GET_ELEMENT) && node->input_count)
        inherit(result, node->inputs[0]);
    result->is_optional = kind == DIA_CONTROL_OPTIONAL;
    result->is_sequence |= kind >= DIA_CONTROL_FIRST_TO_GIVE_SEQUENCE;
}

#define CONTROL(name, least, most, attributes, kind)                                                                   \
    { name, least, most, 1, attributes, .flags = DIA_IS_INTERPRETED, .variant = DIA_CONTROL_##kind }

const dia_operator dia_op_if = {
    "If", 1, DIA_VARIADIC, DIA_VARIADIC, .shape_inputs = 1, .flags = DIA_IS_INTERPRETED, .variant = DIA_CONTROL_IF};
const dia_operator dia_op_loop = {
    "Loop", 0, DIA_VARIADIC, DIA_VARIADIC, .flags = DIA_IS_INTERPRETED, .variant = DIA_CONTROL_LOOP};
const dia_operator dia_op_optional = CONTROL("Optional", 0, 1, "", OPTIONAL);
const dia_operator dia_op_optional_has_element = CONTROL("OptionalHasElement", 0, 1, "", HAS_ELEMENT);
const dia_operator dia_op_optional_get_element = CONTROL("OptionalGetElement", 1, 1, "", GET_ELEMENT);
const dia_operator dia_op_sequence_at = CONTROL("SequenceAt", 2, 2, "passes_tensors:i", AT);
const dia_operator dia_op_sequence_length = CONTROL("SequenceLength", 1, 1, "", LENGTH);
const dia_operator dia_op_concat_from_sequence = CONTROL("ConcatFromSequence", 1, 1, "axis:i new_axis:i", CONCAT);
const dia_operator dia_op_sequence_empty = CONTROL("SequenceEmpty", 0, 0, "dtype:i", EMPTY);
const dia_operator dia_op_sequence_construct = CONTROL("SequenceConstruct", 1, DIA_VARIADIC, "", CONSTRUCT);
const dia_operator dia_op_sequence_insert = CONTROL("SequenceInsert", 2, 3, "", INSERT);
const dia_operator dia_op_sequence_erase = CONTROL("SequenceErase", 1, 2, "", ERASE);
const dia_operator dia_op_split_to_sequence = CONTROL("SplitToSequence", 1, 2, "axis:i keepdims:i", SPLIT);

static dia_status move_axis(dia_backward *b, const dia_call *call, dia_value **results) {
    int target = 0;
    DIA_TRY(dia_check_axis_attribute(call, 0, &target));
    int64_t order[DIA_MAX_RANK];
    for (int axis = 0; axis < DIA_MAX_RANK; axis++)
        order[axis] = axis == target ? 0 : axis + (axis < target);
    results[0] = dia_transposed(b, b->x[0], order);
    return DIA_OK;
}

const dia_operator dia_op_move_axis = {"MoveAxis", 1, 1, 1, "axis:i", .define = move_axis};
