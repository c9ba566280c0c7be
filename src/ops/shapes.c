/* Operators that give a tensor's shape, or make a tensor from a few numbers. */

#include "ops/elementwise.h"

#include <math.h>

static int64_t shape_bound(const dia_call *call, const char *name, int64_t absent) {
    int64_t rank = call->inputs[0].rank, bound = dia_int_attribute(call->node, name, absent);
    return dia_clamp(bound < 0 ? bound + rank : bound, 0, rank);
}

static dia_status infer_shape(const dia_call *call) {
    int64_t count = dia_max(shape_bound(call, "end", DIA_MAX_RANK) - shape_bound(call, "start", 0), 0);
    return dia_set_output(call, 0, DIA_I64, 1, &count);
}

static dia_status shape(const dia_call *call) {
    for (int64_t i = 0, start = shape_bound(call, "start", 0); i < call->outputs[0].shape[0]; i++)
        dia_set_int(&call->outputs[0], i, call->inputs[0].shape[start + i]);
    return DIA_OK;
}

static dia_status infer_size(const dia_call *call) {
    return dia_set_output(call, 0, DIA_I64, 0, NULL);
}

static dia_status size(const dia_call *call) {
    dia_set_int(&call->outputs[0], 0, dia_tensor_count(&call->inputs[0]));
    return DIA_OK;
}

static const dia_tensor *fill_value(const dia_node *node) {
    static const float ZERO = 0;
    static const dia_tensor ABSENT = {.data = (void *)&ZERO, .dtype = DIA_F32};
    const dia_attribute *value = dia_find_attribute(node->attributes, "value");
    return value ? value->tensor : &ABSENT;
}

static dia_status infer_constant_of_shape(const dia_call *call) {
    const dia_tensor *value = fill_value(call->node);
    if (dia_tensor_count(value) != 1)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "attribute \"value\" has shape %s, expected a single value",
                        dia_shape_of(value).text);
    dia_list sizes;
    DIA_TRY(dia_read_list(call->node, 0, DIA_MAX_RANK, &sizes, call->error));
    return dia_set_output(call, 0, value->dtype, sizes.count, sizes.items);
}

static dia_status constant_of_shape(const dia_call *call) {
    dia_tensor value = *fill_value(call->node);
    value.rank = 0;
    value = dia_broadcast(&value, &call->outputs[0]);
    dia_convert(&call->outputs[0], &value);
    return DIA_OK;
}

static int64_t integer_range_count(const dia_tensor *inputs) {
    int64_t start = dia_get_int(&inputs[0], 0), limit = dia_get_int(&inputs[1], 0), delta = dia_get_int(&inputs[2], 0);
    bool descends = dia_is_less(inputs[0].dtype, delta, 0);
    int64_t low = descends ? limit : start, high = descends ? start : limit;
    if (!dia_is_less(inputs[0].dtype, low, high))
        return 0;
    uint64_t count = ((uint64_t)high - (uint64_t)low - 1) / (descends ? -(uint64_t)delta : (uint64_t)delta) + 1;
    return count > INT64_MAX ? INT64_MAX : (int64_t)count;
}

static dia_status infer_range(const dia_call *call) {
    const dia_tensor *inputs = call->inputs;
    DIA_TRY(dia_check_number(call, 0));
    DIA_TRY(dia_check_same_types(call));
    for (int i = 0; i < 3; i++)
        DIA_TRY(dia_check_single(call, i));
    double start = dia_get_real(&inputs[0], 0), limit = dia_get_real(&inputs[1], 0),
           delta = dia_get_real(&inputs[2], 0);
    double steps = ceil((limit - start) / delta);
    if (!isfinite(steps))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "the range from %g to %g by %g has no end", start, limit,
                        delta);
    int64_t count = dia_is_float(inputs[0].dtype) ? (int64_t)fmin(fmax(steps, 0), 0x1p62) : integer_range_count(inputs);
    return dia_set_output(call, 0, inputs[0].dtype, 1, &count);
}

static dia_status range(const dia_call *call) {
    const dia_tensor *start = &call->inputs[0], *delta = &call->inputs[2], *y = &call->outputs[0];
    for (int64_t i = 0; i < y->shape[0]; i++)
        if (dia_is_float(y->dtype))
            dia_set_real(y, i, dia_get_real(start, 0) + (double)i * dia_get_real(delta, 0));
        else
            dia_set_int(y, i,
                        (int64_t)((uint64_t)dia_get_int(start, 0) + (uint64_t)i * (uint64_t)dia_get_int(delta, 0)));
    return DIA_OK;
}

const dia_operator dia_op_shape = {
    "Shape", 1, 1, 1, "start:i end:i", .unread_inputs = 1, .infer = infer_shape, .reference = shape,
};

const dia_operator dia_op_size = {
    "Size", 1, 1, 1, "", .unread_inputs = 1, .infer = infer_size, .reference = size,
};

const dia_operator dia_op_constant_of_shape = {"ConstantOfShape",
                                               1,
                                               1,
                                               1,
                                               "value:t",
                                               .shape_inputs = 1,
                                               .infer = infer_constant_of_shape,
                                               .reference = constant_of_shape};

const dia_operator dia_op_range = {"Range", 3, 3, 1, "", .shape_inputs = 7, .infer = infer_range, .reference = range};
