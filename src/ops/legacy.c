#include "ops/legacy.h"

#include "ops/checks.h"

static dia_status count_trailing_ones(const dia_call *call, int *count) {
    const dia_tensor *whole = &call->inputs[0], *part = &call->inputs[1];
    int64_t given = dia_int_attribute(call->node, "axis", 0);
    *count = 0;
    if (dia_tensor_count(part) == 1)
        return DIA_OK;
    if (dia_int_attribute(call->node, "only_vectors", 0) &&
        (part->rank != 1 || given >= whole->rank || whole->shape[given] != part->shape[0]))
        return DIA_OK;
    int axis;
    DIA_TRY(dia_check_axis(given, whole->rank, &axis, call->error));
    *count = whole->rank - axis - part->rank;
    if (*count < 0)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "\"%s\" of shape %s does not fit shape %s from axis %d on",
                        dia_input_name(call, 1), dia_shape_of(part).text, dia_shape_of(whole).text, axis);
    return DIA_OK;
}

static dia_status infer(const dia_call *call) {
    int ones;
    DIA_TRY(count_trailing_ones(call, &ones));
    return dia_set_output(call, 0, DIA_I64, 1, (int64_t[]){call->inputs[1].rank + ones});
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *part = &call->inputs[1];
    for (int axis = 0; axis < call->outputs[0].shape[0]; axis++)
        dia_set_int(&call->outputs[0], axis, axis < part->rank ? part->shape[axis] : 1);
    return DIA_OK;
}

const dia_operator dia_op_aligned_shape = {
    "AlignedShape", 2, 2, 1, "axis:i only_vectors:i", .unread_inputs = 3, .infer = infer, .reference = reference,
};
