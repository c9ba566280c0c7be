#include "ops/lines.h"
#include "ops/microsoft.h"
#include "ops/spelling.h"

/* x / sqrt(mean(x^2) + epsilon) * scale, in the scale's type. Half floats could not hold the epsilon. */
static dia_status define(dia_backward *b, const dia_call *call, dia_value **results) {
    const dia_tensor *x = &call->inputs[0], *scale = &call->inputs[1];
    int axis = 0;
    dia_dtype stash = DIA_F32;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_float(call, 1));
    DIA_TRY(dia_check_axis_attribute(call, -1, &axis));
    DIA_TRY(dia_read_float_type(call, "stash_type", &stash));
    if (!dia_broadcasts_to(scale, x))
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, which does not broadcast to %s",
                        dia_input_name(call, 1), dia_shape_of(scale).text, dia_shape_of(x).text);
    dia_value *wide = dia_cast_to(b, b->x[0], x->dtype == DIA_F64 || stash == DIA_F64 ? DIA_F64 : DIA_F32);
    int64_t count = dia_shape_product(x, axis, x->rank);
    dia_value *squares =
        count == 1 ? dia_times(b, wide, wide) : dia_reduced(b, &dia_op_reduce_sum_square, wide, ~0U << axis);
    dia_value *mean = dia_scaled(b, squares, 1 / (double)dia_max(count, 1));
    dia_value *root = DIA_BUILD(b, sqrt, NULL, dia_shifted(b, mean, dia_real_attribute(call->node, "epsilon", 1e-5F)));
    dia_value *gain = DIA_BUILD(b, reciprocal, NULL, root);
    results[0] = dia_times(b, dia_cast_to(b, dia_times(b, wide, gain), scale->dtype), b->x[1]);
    if (dia_node_output(call->node, 1))
        results[1] = dia_cast_to(b, gain, stash);
    return DIA_OK;
}

#define SHARED "axis:i epsilon:f stash_type:i", .flags = DIA_IS_NORMALISATION, .define = define, .weight_inputs = 1 << 1

const dia_operator dia_op_rms_normalization = {"RMSNormalization", 2, 2, 1, SHARED};
const dia_operator dia_op_simplified_layer_normalization = {"SimplifiedLayerNormalization", 2, 2, 2, SHARED};
