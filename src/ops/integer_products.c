/* Each leaves its geometry to its float operator, and its plain kernel too: float64 holds the sums exactly. */

#include "ops/integer_products.h"

#include "graph/traits.h"
#include "ops/checks.h"
#include "ops/conv.h"
#include "ops/matmul.h"

#include <math.h>

const dia_operator *dia_integer_product(const dia_operator *op) {
    return op == &dia_op_conv                           ? &dia_op_integer_conv
           : op == &dia_op_conv_transpose               ? &dia_op_integer_conv_transpose
           : op == &dia_op_matmul || op == &dia_op_gemm ? &dia_op_integer_matmul
                                                        : NULL;
}

const dia_operator *dia_float_product(const dia_operator *op) {
    return !op->window ? &dia_op_matmul : op->variant == DIA_CONV_WIDE ? &dia_op_conv_transpose : &dia_op_conv;
}

static double largest_difference(const dia_value *integers, const dia_value *zero) {
    double middle = integers->tensor.dtype == DIA_U8 ? 127.5 : -0.5, distance = zero ? 0 : fabs(middle);
    if (zero && !zero->tensor.data)
        return 255;
    for (int64_t i = 0, count = zero ? dia_tensor_count(&zero->tensor) : 0; i < count; i++)
        distance = fmax(distance, fabs(dia_get_real(&zero->tensor, i) - middle));
    return 127.5 + distance;
}

double dia_largest_sum(const dia_node *node, const dia_value *x, const dia_value *x_zero, const dia_value *weight,
                       const dia_value *weight_zero) {
    double terms;
    if (node->op->window) {
        dia_conv_shape shape = dia_conv_shape_of(node);
        const dia_window *w = &shape.window;
        terms = (double)shape.inputs;
        for (int i = 0; i < DIA_WINDOW_AXES; i++) /* transposed taps take turns */
            terms *= (double)dia_ceil_div(w->kernel[i], w->is_transposed && w->dilation[i] == 1 ? w->stride[i] : 1);
    } else {
        dia_tensor left = dia_as_matrices(node, dia_node_input(node, 0), 0);
        terms = (double)left.shape[left.rank - 1];
    }
    return terms * largest_difference(x, x_zero) * largest_difference(weight, weight_zero);
}

static dia_node float_node(const dia_node *node) {
    dia_node twin = *node;
    twin.op = dia_float_product(node->op);
    twin.input_count = 2;
    return twin;
}

/* The zero points of a factor, in a shape that should broadcast to it. A list has one for each row of the left matrix,
 * column of the right one, or channel of a convolution's result. */
static dia_tensor zero_points(const dia_call *call, int input) {
    static const uint8_t NONE = 0;
    const dia_tensor *zero = dia_call_input(call, DIA_X_ZERO + input);
    if (!zero || dia_tensor_count(zero) == 1)
        return (dia_tensor){zero ? zero->data : (void *)&NONE, call->inputs[input].dtype};
    int rank = call->inputs[input].rank;
    if (call->node->op->window)
        rank -= call->node->op->variant == DIA_CONV_WIDE || !input;
    else
        rank = 2 - input;
    return zero->rank > 1 ? *zero
                          : dia_tensor_dense(zero->dtype, rank, (int64_t[]){zero->shape[0], 1, 1, 1, 1}, zero->data);
}

static dia_status infer(const dia_call *call) {
    dia_tensor inputs[] = {call->inputs[0], call->inputs[1]};
    for (int i = 0; i < 2; i++) {
        if (!dia_is_byte(inputs[i].dtype))
            return dia_fail(call->error, DIA_ERROR_TYPE, "input \"%s\" has type %s, expected int8 or uint8",
                            dia_input_name(call, i), dia_dtype_name(inputs[i].dtype));
        DIA_TRY(dia_check_type(call, DIA_X_ZERO + i, inputs[i].dtype));
        inputs[i].dtype = DIA_F32;
    }
    dia_node twin = float_node(call->node);
    DIA_TRY(twin.op->infer(&(dia_call){&twin, inputs, call->outputs, NULL, call->error}));
    for (int i = 0; i < 2; i++) {
        dia_tensor zero = zero_points(call, i);
        if (!dia_broadcasts_to(&zero, &inputs[i]))
            return dia_fail(call->error, DIA_ERROR_SHAPE, "zero point \"%s\" has shape %s, which does not fit %s",
                            dia_input_name(call, DIA_X_ZERO + i), dia_shape_of(&call->inputs[DIA_X_ZERO + i]).text,
                            dia_shape_of(&inputs[i]).text);
    }
    call->outputs[0].dtype = dia_is_product(call->node) ? DIA_F32 : DIA_I32;
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    dia_node twin = float_node(node);
    int64_t count = dia_tensor_count(dia_node_input(node, 0)) + dia_tensor_count(dia_node_input(node, 1)) +
                    dia_tensor_count(dia_node_output(node, 0));
    return count * (int64_t)sizeof(double) + (twin.op->scratch ? twin.op->scratch(&twin) : 0);
}

static void subtract_zero_points(const dia_call *call, int input, double *differences) {
    const dia_tensor *x = &call->inputs[input];
    dia_tensor zero = zero_points(call, input);
    zero = dia_broadcast(&zero, x);
    int64_t index[DIA_MAX_RANK] = {0};
    for (int64_t i = 0, count = dia_tensor_count(x); i < count; i++, dia_next_index(index, x->shape, x->rank))
        differences[i] = (double)(dia_get_int(x, i) - dia_get_int(&zero, dia_offset_of(index, zero.strides, x->rank)));
}

static dia_status reference(const dia_call *call) {
    dia_tensor wide[] = {call->inputs[0], call->inputs[1], call->outputs[0]};
    double *next = call->scratch;
    for (int i = 0; i < DIA_COUNT_OF(wide); next += dia_tensor_count(&wide[i++])) {
        wide[i].dtype = DIA_F64;
        wide[i].data = next;
        if (i < 2)
            subtract_zero_points(call, i, next);
    }
    dia_node twin = float_node(call->node);
    DIA_TRY(twin.op->reference(&(dia_call){&twin, wide, wide + 2, next, call->error}));
    dia_convert(&call->outputs[0], &wide[2]);
    return DIA_OK;
}

static double flops(const dia_node *node) {
    return dia_float_product(node->op)->flops(node);
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    if (input < DIA_X_ZERO)
        dia_float_product(node->op)->axes(node, output, input, rules);
}

static dia_window window_of(const dia_node *node) {
    return dia_conv_shape_of(node).window;
}

static dia_weight_form weight_form(const dia_node *node, int input, const dia_tensor *weight) {
    return dia_float_product(node->op)->weight_form(node, input, weight);
}

#define SHARED .infer = infer, .reference = reference, .scratch = scratch, .flops = flops, .axes = axis_rules
#define CONV(part) DIA_WINDOW_ATTRIBUTES " group:i", SHARED, .variant = (part), .window = window_of
#define MATMUL "", SHARED, .variant = DIA_MATMUL
#define TUNED(traits) .flags = DIA_IS_PRODUCT | DIA_TAKES_CHAIN | (traits), .weight_form = weight_form

const dia_operator dia_op_conv_integer = {"ConvInteger", 2, 4, 1, CONV(DIA_CONV_NARROW)};
const dia_operator dia_op_matmul_integer = {"MatMulInteger", 2, 4, 1, MATMUL};
const dia_operator dia_op_integer_conv = {"IntegerConv", 2, 4, 1, CONV(DIA_CONV_NARROW), TUNED(DIA_RUNS_IN_BANDS)};
const dia_operator dia_op_integer_conv_transpose = {"IntegerConvTranspose",  2, 4, 1, CONV(DIA_CONV_WIDE),
                                                    TUNED(DIA_RUNS_IN_BANDS)};
const dia_operator dia_op_integer_matmul = {"IntegerMatMul", 2, 4, 1, MATMUL, TUNED(0)};
