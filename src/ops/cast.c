#include "ops/checks.h"

static dia_status infer_cast(const dia_call *call) {
    if (!dia_find_attribute(call->node->attributes, "to"))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"to\" is required");
    int64_t to = dia_int_attribute(call->node, "to", 0);
    if (to < 0 || to > DIA_BF16 || !dia_dtype_size((dia_dtype)to))
        return dia_fail(call->error, DIA_ERROR_UNSUPPORTED,
                        "element type %" PRId64
                        " is not supported: expected bool, an integer of 8 to 64 bits or a float of 16 to 64",
                        to);
    return dia_set_output(call, 0, (dia_dtype)to, call->inputs[0].rank, call->inputs[0].shape);
}

static dia_status infer_cast_like(const dia_call *call) {
    return dia_set_output(call, 0, call->inputs[1].dtype, call->inputs[0].rank, call->inputs[0].shape);
}

static dia_status cast(const dia_call *call) {
    dia_convert(&call->outputs[0], &call->inputs[0]);
    return DIA_OK;
}

const dia_operator dia_op_cast = {
    "Cast", 1, 1, 1, "to:i", .infer = infer_cast, .reference = cast, .gradient = dia_same_gradient};
const dia_operator dia_op_cast_like = {"CastLike",       2, 2, 1, "", .unread_inputs = 2, .infer = infer_cast_like,
                                       .reference = cast};
