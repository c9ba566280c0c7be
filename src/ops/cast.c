#include "ops/cast.h"

#include "ops/checks.h"

dia_status dia_read_type(const dia_call *call, const char *name, dia_dtype absent, dia_dtype *dtype) {
    if (!absent && !dia_find_attribute(call->node->attributes, name))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"%s\" is required", name);
    int64_t code = dia_int_attribute(call->node, name, absent);
    if (code < 0 || code > DIA_BF16 || !dia_dtype_size((dia_dtype)code))
        return dia_fail(call->error, DIA_ERROR_UNSUPPORTED,
                        "element type %" PRId64
                        " is not supported: expected bool, an integer of 8 to 64 bits or a float of 16 to 64",
                        code);
    *dtype = (dia_dtype)code;
    return DIA_OK;
}

static dia_status infer_cast(const dia_call *call) {
    dia_dtype to = 0;
    DIA_TRY(dia_read_type(call, "to", 0, &to));
    return dia_set_output(call, 0, to, call->inputs[0].rank, call->inputs[0].shape);
}

static dia_status infer_cast_like(const dia_call *call) {
    return dia_set_output(call, 0, call->inputs[1].dtype, call->inputs[0].rank, call->inputs[0].shape);
}

static dia_status cast(const dia_call *call) {
    dia_convert(&call->outputs[0], &call->inputs[0]);
    return DIA_OK;
}

#define SHARED .flags = DIA_COPIES, .reference = cast, .axes = dia_broadcast_axes

const dia_operator dia_op_cast = {
    "Cast", 1, 1, 1, "to:i", SHARED, .infer = infer_cast, .gradient = DIA_IF_TRAINING(dia_same_gradient)};
const dia_operator dia_op_cast_like = {"CastLike", 2, 2, 1, "", SHARED, .unread_inputs = 2, .infer = infer_cast_like};
