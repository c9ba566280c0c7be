#include "ops/quantize_linear.h"

#include "ops/cast.h"
#include "ops/definition.h"

#include <math.h>

enum { X = DIA_QUANTISER_X, SCALE = DIA_QUANTISER_SCALE, ZERO = DIA_QUANTISER_ZERO };

static bool quantises(const dia_node *node) {
    return node->op == &dia_op_quantize_linear;
}

static dia_dtype integer_type(const dia_node *node) {
    return (quantises(node) ? dia_node_output(node, 0) : dia_node_input(node, X))->dtype;
}

dia_quantiser dia_quantiser_of(const dia_node *node) {
    dia_dtype dtype = integer_type(node);
    int64_t width = 8 * (int64_t)dia_dtype_size(dtype), axis = dia_int_attribute(node, "axis", 1);
    double count = ldexp(1, (int)(quantises(node) ? dia_int_attribute(node, "bits", width) : width));
    dia_quantiser q = {-1, 0, dia_is_unsigned(dtype) ? 0 : -count / 2};
    q.high = q.low + count - 1;
    if (dia_tensor_count(dia_node_input(node, SCALE)) != 1) {
        q.axis = (int)(axis < 0 ? axis + dia_node_input(node, X)->rank : axis);
        q.block = dia_int_attribute(node, "block_size", 0);
    }
    return q;
}

bool dia_joins_floats_to_narrow(const dia_node *node) {
    if (!node || (!quantises(node) && node->op != &dia_op_dequantize_linear))
        return false;
    const dia_tensor *reals = quantises(node) ? dia_node_input(node, X) : dia_node_output(node, 0);
    return reals->dtype == DIA_F32 && dia_node_input(node, SCALE)->dtype == DIA_F32 &&
           dia_is_narrow(integer_type(node));
}

bool dia_quantiser_link(const dia_node *node, dia_link *link) {
    if (!dia_joins_floats_to_narrow(node))
        return false;
    const dia_tensor *scale = dia_node_input(node, SCALE), *zero = dia_node_input(node, ZERO);
    if (dia_tensor_count(scale) != 1 || !scale->data || (zero && !zero->data) ||
        dia_find_attribute(node->attributes, "bits"))
        return false;
    link->function = quantises(node) ? DIA_FN_QUANTISE : DIA_FN_DEQUANTISE;
    link->alpha = dia_get_real(scale, 0);
    link->beta = zero ? dia_get_real(zero, 0) : 0;
    return true;
}

static dia_status check_parameters(const dia_call *call) {
    const dia_tensor *x = &call->inputs[X], *scale = &call->inputs[SCALE];
    if (dia_tensor_count(scale) == 1)
        return dia_check_single(call, ZERO);
    int axis = 0;
    int64_t block = dia_int_attribute(call->node, "block_size", 0);
    DIA_TRY(dia_check_axis(dia_int_attribute(call->node, "axis", 1), x->rank, &axis, call->error));
    if (block < 0)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "block_size is %" PRId64 ", expected at least 0", block);
    dia_tensor wanted = block ? *x : dia_tensor_dense(x->dtype, 1, &x->shape[axis], NULL);
    if (block)
        wanted.shape[axis] = x->shape[axis] / block + (x->shape[axis] % block != 0);
    DIA_TRY(dia_check_shape(call, SCALE, wanted.rank, wanted.shape));
    return dia_check_shape(call, ZERO, wanted.rank, wanted.shape);
}

static dia_status read_result_type(const dia_call *call, dia_dtype absent, dia_dtype *dtype) {
    *dtype = absent;
    return dia_int_attribute(call->node, "output_dtype", 0) ? dia_read_type(call, "output_dtype", 0, dtype) : DIA_OK;
}

static dia_status infer_quantize(const dia_call *call) {
    dia_dtype dtype = DIA_U8;
    for (int i = X; i <= SCALE; i++)
        if (call->inputs[i].dtype != DIA_I32)
            DIA_TRY(dia_check_float(call, i));
    DIA_TRY(read_result_type(call, dia_call_input(call, ZERO) ? call->inputs[ZERO].dtype : DIA_U8, &dtype));
    DIA_TRY(dia_check_type(call, ZERO, dtype));
    if (!dia_is_narrow(dtype))
        return dia_fail(call->error, DIA_ERROR_TYPE, "the result has type %s, expected an integer of 8 or 16 bits",
                        dia_dtype_name(dtype));
    int64_t bits = dia_int_attribute(call->node, "bits", 2);
    if (bits != 2 && bits != 4)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "bits is %" PRId64 ", expected 2 or 4", bits);
    DIA_TRY(check_parameters(call));
    return dia_set_output(call, 0, dtype, call->inputs[X].rank, call->inputs[X].shape);
}

static dia_status infer_dequantize(const dia_call *call) {
    const dia_tensor *x = &call->inputs[X];
    dia_dtype dtype = DIA_F32;
    if (!dia_is_narrow(x->dtype) && x->dtype != DIA_I32 && x->dtype != DIA_U32)
        return dia_fail(call->error, DIA_ERROR_TYPE, "input \"%s\" has type %s, expected an integer of 8 to 32 bits",
                        dia_input_name(call, X), dia_dtype_name(x->dtype));
    DIA_TRY(dia_check_float(call, SCALE));
    DIA_TRY(dia_check_type(call, ZERO, x->dtype));
    DIA_TRY(read_result_type(call, call->inputs[SCALE].dtype, &dtype));
    if (!dia_is_float(dtype))
        return dia_fail(call->error, DIA_ERROR_TYPE, "output_dtype is %s, expected a float type",
                        dia_dtype_name(dtype));
    DIA_TRY(check_parameters(call));
    return dia_set_output(call, 0, dtype, x->rank, x->shape);
}

/* Elements [first, end) have the scale and the zero point at `place`. */
static void convert_run(const dia_call *call, const dia_quantiser *q, int64_t first, int64_t end, int64_t place) {
    const dia_tensor *x = &call->inputs[X], *y = &call->outputs[0];
    float scale = (float)dia_get_real(&call->inputs[SCALE], place);
    int64_t zero = dia_call_input(call, ZERO) ? dia_get_int(&call->inputs[ZERO], place) : 0;
    if (quantises(call->node)) {
        for (int64_t i = first; i < end; i++) {
            double level = nearbyintf((float)dia_get_real(x, i) / scale) + (double)zero;
            dia_set_int(y, i, (int64_t)(level > q->high ? q->high : level > q->low ? level : q->low));
        }
    } else if (dia_is_byte(x->dtype) && y->dtype == DIA_F32) { /* whole weights pass here */
        int sign = x->dtype == DIA_I8 ? 128 : 0, offset = sign + (int)zero;
        for (int64_t i = first; i < end; i++)
            ((float *)y->data)[i] = (float)((((const uint8_t *)x->data)[i] ^ sign) - offset) * scale;
    } else {
        for (int64_t i = first; i < end; i++)
            dia_set_real(y, i, (float)(dia_get_int(x, i) - zero) * scale);
    }
}

static dia_status convert(const dia_call *call) {
    const dia_tensor *x = &call->inputs[X];
    dia_quantiser q = dia_quantiser_of(call->node);
    int64_t count = dia_tensor_count(x), size = q.axis < 0 ? 1 : x->shape[q.axis];
    int64_t inner = dia_shape_product(x, q.axis + 1, x->rank);
    for (int64_t at = 0, line = 0; at < count; line++) {
        int64_t position = line % size;
        if (!q.block) {
            convert_run(call, &q, at, at + inner, position);
            at += inner;
            continue;
        }
        int64_t place = (line / size * call->inputs[SCALE].shape[q.axis] + position / q.block) * inner;
        int64_t length = inner == 1 ? dia_min(q.block, size - position) : 1;
        for (int64_t i = 0; i < inner; i++, at += length)
            convert_run(call, &q, at, at + length, place + i);
        line += length - 1;
    }
    return DIA_OK;
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    dia_quantiser q = dia_quantiser_of(node);
    if (input == X)
        dia_broadcast_axes(node, output, input, rules);
    else if (q.axis >= 0 && !q.block)
        rules[q.axis] = dia_same_positions(0);
}

#define PARAMETERS "axis:i block_size:i output_dtype:i"
#define SHARED .reference = convert, .axes = axis_rules

const dia_operator dia_op_quantize_linear = {
    "QuantizeLinear", 2, 3, 1, PARAMETERS " bits:i precision:i saturate:i", SHARED, .infer = infer_quantize,
};

const dia_operator dia_op_dequantize_linear = {
    "DequantizeLinear", 2, 3, 1, PARAMETERS, SHARED, .infer = infer_dequantize,
};

/* If 0 is all, any scale will do, and ONNX Runtime takes 1. */
void dia_fit_range(float least, float greatest, float *scale, uint8_t *zero) {
    *scale = least == greatest ? 1 : (greatest - least) / 255;
    *zero = (uint8_t)nearbyintf(fminf(fmaxf(-least / *scale, 0), 255));
}

static dia_status infer_range(const dia_call *call) {
    DIA_TRY(dia_check_type(call, X, DIA_F32));
    DIA_TRY(dia_set_output(call, 0, DIA_F32, 0, NULL));
    return dia_set_output(call, 1, DIA_U8, 0, NULL);
}

static dia_status find_range(const dia_call *call) {
    const float *x = call->inputs[X].data;
    float least = 0, greatest = 0;
    for (int64_t i = 0, count = dia_tensor_count(&call->inputs[X]); i < count; i++) {
        least = x[i] < least ? x[i] : least;
        greatest = x[i] > greatest || isnan(x[i]) ? x[i] : greatest;
    }
    dia_fit_range(least, greatest, call->outputs[0].data, call->outputs[1].data);
    return DIA_OK;
}

const dia_operator dia_op_dynamic_range = {"DynamicRange", 1, 1, 2, "", .infer = infer_range, .reference = find_range};

static dia_status define_dynamic(dia_backward *b, const dia_call *call, dia_value **results) {
    DIA_TRY(dia_check_float(call, X));
    dia_value *x = dia_cast_to(b, b->x[X], DIA_F32);
    const dia_node *range = dia_graph_add(b->graph, &(dia_node){&dia_op_dynamic_range, b->name, NULL, 1, 2, &x});
    results[SCALE] = dia_output_of(range, 0);
    results[ZERO] = dia_output_of(range, 1);
    results[X] = DIA_BUILD(b, quantize_linear, NULL, x, results[SCALE], results[ZERO]);
    return DIA_OK;
}

const dia_operator dia_op_dynamic_quantize_linear = {"DynamicQuantizeLinear", 1, 1, 3, "", .define = define_dynamic};
