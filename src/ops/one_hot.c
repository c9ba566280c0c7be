/* Operators that mark one position along an axis. */

#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/lines.h"
#include "ops/spelling.h"

static dia_value *marked(dia_backward *b, dia_value *indices, int rank, int axis, int64_t first, int64_t count) {
    return DIA_BUILD(b, equal, NULL, indices, dia_counting(b, rank, axis, first, count));
}

static dia_status hardmax(dia_backward *b, const dia_call *call, dia_value **results) {
    const dia_tensor *x = &call->inputs[0];
    int axis = 0;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_axis_attribute(call, -1, &axis));
    if (!dia_tensor_count(x)) {
        results[0] = b->x[0];
        return DIA_OK;
    }
    dia_value *first = DIA_BUILD(b, arg_max, DIA_ATTRIBUTES(DIA_INT("axis", axis)), b->x[0]);
    results[0] = dia_truths_as(b, marked(b, first, x->rank, axis, 0, x->shape[axis]), x->dtype);
    return DIA_OK;
}

/* Where has a tuned kernel for four bytes. For int64, which PyTorch writes, wrapping arithmetic is as exact. */
static dia_value *chosen(dia_backward *b, dia_value *is_on, dia_value *values) {
    dia_value *off = dia_narrowed(b, values, 0, 0, 1), *on = dia_narrowed(b, values, 0, 1, 1);
    if (!values || values->tensor.dtype != DIA_I64)
        return DIA_BUILD(b, where, NULL, is_on, on, off);
    return dia_plus(b, dia_times(b, dia_truths_as(b, is_on, DIA_I64), dia_minus(b, on, off)), off);
}

static dia_status one_hot(dia_backward *b, const dia_call *call, dia_value **results) {
    int rank = call->inputs[0].rank + 1, axis = 0;
    DIA_TRY(dia_check_number(call, 0));
    DIA_TRY(dia_check_rank(call, 0, 0, DIA_MAX_RANK - 1));
    DIA_TRY(dia_check_number(call, 1));
    DIA_TRY(dia_check_single(call, 1));
    DIA_TRY(dia_check_shape(call, 2, 1, (int64_t[]){2}));
    DIA_TRY(dia_check_axis(dia_int_attribute(call->node, "axis", -1), rank, &axis, call->error));
    int64_t depth = dia_get_int(&call->inputs[1], 0);
    if (depth < 0 || depth > DIA_MAX_BYTES)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "the depth \"%s\" is %" PRId64 ", expected 0 to %" PRId64,
                        dia_input_name(call, 1), depth, DIA_MAX_BYTES);
    dia_value *indices = dia_unsqueezed(b, dia_cast_to(b, b->x[0], DIA_I64), axis);
    dia_value *is_on = marked(b, indices, rank, axis, 0, depth);
    if (!dia_is_unsigned(call->inputs[0].dtype))
        is_on = DIA_BUILD(b, or, NULL, is_on, marked(b, indices, rank, axis, -depth, depth));
    results[0] = chosen(b, is_on, b->x[2]);
    return DIA_OK;
}

static dia_status infer_eye(const dia_call *call) {
    dia_dtype dtype = 0;
    DIA_TRY(dia_check_rank(call, 0, 2, 2));
    DIA_TRY(dia_read_type(call, "dtype", call->inputs[0].dtype, &dtype));
    return dia_set_output(call, 0, dtype, 2, call->inputs[0].shape);
}

static dia_status eye(const dia_call *call) {
    const dia_tensor *y = &call->outputs[0];
    int64_t rows = y->shape[0], columns = y->shape[1],
            k = dia_clamp(dia_int_attribute(call->node, "k", 0), -rows, columns);
    memset(y->data, 0, dia_tensor_bytes(y));
    for (int64_t row = dia_max(-k, 0); row < dia_min(rows, columns - k); row++)
        dia_set_int(y, row * columns + row + k, 1);
    return DIA_OK;
}

const dia_operator dia_op_eye_like = {"EyeLike",       1, 1, 1, "dtype:i k:i", .unread_inputs = 1, .infer = infer_eye,
                                      .reference = eye};
const dia_operator dia_op_hardmax = {"Hardmax", 1, 1, 1, "axis:i", .define = hardmax};
const dia_operator dia_op_one_hot = {"OneHot", 3, 3, 1, "axis:i", .shape_inputs = 1 << 1, .define = one_hot};
