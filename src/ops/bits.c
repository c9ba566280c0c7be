/* Operators on the bits of their elements. */

#include "ops/cast.h"
#include "ops/elementwise.h"

typedef enum operation { AND, OR, XOR, NOT, LEFT, RIGHT } operation;

static dia_status infer_bitwise(const dia_call *call) {
    DIA_TRY(dia_check_integer(call, 0));
    return dia_infer_numbers(call);
}

static dia_status infer_shift(const dia_call *call) {
    int direction;
    if (!dia_find_attribute(call->node->attributes, "direction"))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"direction\" is required");
    DIA_TRY(dia_check_word(call->node, "direction", "LEFT RIGHT", &direction, call->error));
    if (!dia_is_unsigned(call->inputs[0].dtype))
        return dia_fail(call->error, DIA_ERROR_TYPE, "input \"%s\" has type %s, expected an unsigned integer type",
                        dia_input_name(call, 0), dia_dtype_name(call->inputs[0].dtype));
    return dia_infer_numbers(call);
}

/* A shift by the type's width or more leaves zero. */
static uint64_t evaluate(operation kind, uint64_t a, uint64_t b) {
    switch (kind) {
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case NOT: return ~a;
    case LEFT: return b < 64 ? a << b : 0;
    default: return b < 64 ? a >> b : 0;
    }
}

static dia_status element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    uint64_t a = (uint64_t)dia_int_operand(call, 0, index),
             b = (uint64_t)dia_int_operand(call, call->node->input_count - 1, index);
    dia_set_int(call->outputs, flat, (int64_t)evaluate(*(const operation *)context, a, b));
    return DIA_OK;
}

static dia_status bitwise(const dia_call *call) {
    operation kind = (operation)call->node->op->variant;
    return dia_each_element(call, element, &kind);
}

static dia_status shift(const dia_call *call) {
    operation kind = strcmp(dia_text_attribute(call->node, "direction", ""), "LEFT") ? RIGHT : LEFT;
    return dia_each_element(call, element, &kind);
}

static dia_status infer_bit_cast(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_dtype to = 0;
    DIA_TRY(dia_read_type(call, "to", 0, &to));
    if (dia_dtype_size(to) != dia_dtype_size(x->dtype))
        return dia_fail(call->error, DIA_ERROR_TYPE, "input \"%s\" has type %s, which is not as wide as %s",
                        dia_input_name(call, 0), dia_dtype_name(x->dtype), dia_dtype_name(to));
    return dia_set_output(call, 0, to, x->rank, x->shape);
}

/* A bool holds only 0 or 1, so any other byte becomes true. */
static dia_status bit_cast(const dia_call *call) {
    if (call->outputs->dtype == DIA_BOOL)
        dia_convert(call->outputs, call->inputs);
    else
        memcpy(call->outputs->data, call->inputs->data, dia_tensor_bytes(call->inputs));
    return DIA_OK;
}

#define BITWISE(name, inputs, kind)                                                                                    \
    {                                                                                                                  \
        name, inputs, inputs, 1, "", .variant = (kind), .infer = infer_bitwise, .reference = bitwise,                  \
                                     .axes = dia_broadcast_axes                                                        \
    }

const dia_operator dia_op_bitwise_and = BITWISE("BitwiseAnd", 2, AND);
const dia_operator dia_op_bitwise_not = BITWISE("BitwiseNot", 1, NOT);
const dia_operator dia_op_bitwise_or = BITWISE("BitwiseOr", 2, OR);
const dia_operator dia_op_bitwise_xor = BITWISE("BitwiseXor", 2, XOR);
const dia_operator dia_op_bit_shift = {
    "BitShift", 2, 2, 1, "direction:s", .infer = infer_shift, .reference = shift, .axes = dia_broadcast_axes};
const dia_operator dia_op_bit_cast = {"BitCast",
                                      1,
                                      1,
                                      1,
                                      "to:i",
                                      .flags = DIA_READS_BITS,
                                      .infer = infer_bit_cast,
                                      .reference = bit_cast,
                                      .axes = dia_broadcast_axes};
