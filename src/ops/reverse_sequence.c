#include "ops/elementwise.h"
#include "ops/gradients/backward.h"

static dia_status infer(const dia_call *call) {
    int64_t batch = dia_int_attribute(call->node, "batch_axis", 1),
            time = dia_int_attribute(call->node, "time_axis", 0);
    if (batch < 0 || batch > 1 || time != 1 - batch)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT,
                        "batch_axis is %" PRId64 " and time_axis is %" PRId64 ", expected 0 and 1 in either order",
                        batch, time);
    DIA_TRY(dia_check_rank(call, 0, 2, DIA_MAX_RANK));
    DIA_TRY(dia_check_integer(call, 1));
    DIA_TRY(dia_check_shape(call, 1, 1, &call->inputs[0].shape[batch]));
    return dia_infer_same(call);
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    int time = (int)dia_int_attribute(call->node, "time_axis", 0);
    int64_t steps = x->shape[time], size = dia_shape_product(x, 2, x->rank);
    for (int64_t sample = 0; sample < x->shape[1 - time]; sample++) {
        int64_t length = dia_get_int(&call->inputs[1], sample), start = sample * x->strides[1 - time];
        if (length < 0 || length > steps)
            return dia_fail(call->error, DIA_ERROR_ARGUMENT,
                            "input \"%s\" holds length %" PRId64 ", expected 0 to %" PRId64, dia_input_name(call, 1),
                            length, steps);
        for (int64_t step = 0; step < steps; step++)
            dia_move(call->outputs, start + step * x->strides[time], x,
                     start + (step < length ? length - 1 - step : step) * x->strides[time], size);
    }
    return DIA_OK;
}

static dia_value *gradient(dia_backward *b, int input) {
    (void)input;
    return DIA_BUILD(b, reverse_sequence, b->node->attributes, b->dy, b->x[1]);
}

const dia_operator dia_op_reverse_sequence = {
    "ReverseSequence",
    2,
    2,
    1,
    "batch_axis:i time_axis:i",
    .flags = DIA_ONLY_MOVES,
    .infer = infer,
    .reference = reference,
    .gradient = DIA_IF_TRAINING(gradient),
};
