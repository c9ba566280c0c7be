#include "base/random.h"
#include "ops/operands.h"

static dia_status infer(const dia_call *call) {
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_float(call, 1));
    DIA_TRY(dia_check_single(call, 1));
    DIA_TRY(dia_check_type(call, 2, DIA_BOOL));
    DIA_TRY(dia_check_single(call, 2));
    DIA_TRY(dia_set_output(call, 1, DIA_BOOL, call->inputs[0].rank, call->inputs[0].shape));
    return dia_infer_same(call);
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *given = dia_call_input(call, 1), *mode = dia_call_input(call, 2);
    const dia_tensor *y = dia_call_output(call, 0), *mask = dia_call_output(call, 1);
    double ratio = !mode || !dia_get_int(mode, 0) ? 0 : given ? dia_get_real(given, 0) : 0.5;
    if (!(ratio >= 0 && ratio < 1))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "the ratio must be in [0, 1), not %g", ratio);
    dia_random_key key = dia_random_seed((uint64_t)dia_int_attribute(call->node, "seed", 0));
    for (int64_t i = 0, count = dia_tensor_count(x); i < count; i++) {
        bool is_kept = dia_random_uniform(key, (uint64_t)i) >= ratio;
        if (y)
            dia_set_real(y, i, dia_get_real(x, i) * is_kept / (1 - ratio));
        if (mask)
            dia_set_int(mask, i, is_kept);
    }
    return DIA_OK;
}

const dia_operator dia_op_dropout = {"Dropout", 1, 3, 2, "seed:i", .infer = infer, .reference = reference};
