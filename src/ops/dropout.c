#include "ops/dropout.h"

#include "ops/operands.h"

static dia_status infer(const dia_call *call) {
    DIA_TRY(dia_check_float(call, DIA_DROPOUT_X));
    DIA_TRY(dia_check_float(call, DIA_DROPOUT_RATIO));
    DIA_TRY(dia_check_single(call, DIA_DROPOUT_RATIO));
    DIA_TRY(dia_check_type(call, DIA_DROPOUT_MODE, DIA_BOOL));
    DIA_TRY(dia_check_single(call, DIA_DROPOUT_MODE));
    DIA_TRY(dia_check_type(call, DIA_DROPOUT_KEY, DIA_I64));
    DIA_TRY(dia_check_shape(call, DIA_DROPOUT_KEY, 1, (int64_t[]){3}));
    DIA_TRY(dia_set_output(call, 1, DIA_BOOL, call->inputs[0].rank, call->inputs[0].shape));
    return dia_infer_same(call);
}

static double setting(const dia_node *node, const dia_tensor *inputs, int input, double absent) {
    return dia_node_input(node, input) ? dia_get_real(&inputs[input], 0) : absent;
}

dia_status dia_dropout_of(const dia_node *node, const dia_tensor *inputs, dia_dropout *dropout, dia_error *error) {
    double ratio = setting(node, inputs, DIA_DROPOUT_MODE, 0) != 0 ? setting(node, inputs, DIA_DROPOUT_RATIO, 0.5) : 0;
    if (!(ratio >= 0 && ratio < 1))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the ratio must be in [0, 1), not %g", ratio);
    uint64_t key[3] = {0};
    for (int i = 0; i < DIA_COUNT_OF(key) && dia_node_input(node, DIA_DROPOUT_KEY); i++)
        key[i] = (uint64_t)dia_get_int(&inputs[DIA_DROPOUT_KEY], i);
    dia_random_key own = dia_random_seed((uint64_t)dia_int_attribute(node, "seed", 0));
    *dropout = (dia_dropout){ratio, dia_random_branch(dia_random_branch(own, key[0]), key[1]), key[2]};
    return DIA_OK;
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = dia_call_output(call, 0), *mask = dia_call_output(call, 1);
    dia_dropout dropout;
    DIA_TRY(dia_dropout_of(call->node, call->inputs, &dropout, call->error));
    for (int64_t i = 0, count = dia_tensor_count(x), size = dia_shape_product(x, 1, x->rank); i < count; i++) {
        bool is_kept = dia_dropout_keeps(&dropout, dia_dropout_sample(&dropout, i / size), i % size);
        if (y)
            dia_set_real(y, i, dia_get_real(x, i) * is_kept / (1 - dropout.ratio));
        if (mask)
            dia_set_int(mask, i, is_kept);
    }
    return DIA_OK;
}

/* In training, what is dropped depends on an element's place in the whole. */
static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    if (input == DIA_DROPOUT_X && !dia_node_input(node, DIA_DROPOUT_MODE))
        dia_broadcast_axes(node, output, input, rules);
}

const dia_operator dia_op_dropout = {
    "Dropout",
    1,
    DIA_DROPOUT_INPUTS,
    2,
    "seed:i trains:i",
    .flags = DIA_KEEPS_CHANNELS,
    .infer = infer,
    .reference = reference,
    .gradient = DIA_IF_TRAINING(dia_dropout_gradient),
    .axes = axis_rules,
};
