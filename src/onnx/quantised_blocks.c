/* Weights of a few bits, packed into bytes, with a scale for each block. */

#include "onnx/quantised.h"

#include "ops/checks.h"

#define LIST(draft, ...)                                                                                               \
    dia_graph_ints((draft)->graph, (int64_t[]){__VA_ARGS__}, DIA_COUNT_OF(((int64_t[]){__VA_ARGS__})))

static dia_status infer_unpacked(const dia_call *call) {
    dia_tensor y = call->inputs[0];
    DIA_TRY(dia_check_type(call, 0, DIA_U8));
    DIA_TRY(dia_check_rank(call, 0, 1, DIA_MAX_RANK));
    y.shape[y.rank - 1] = dia_saturating_mul(y.shape[y.rank - 1], 8 / dia_int_attribute(call->node, "bits", 8));
    return dia_set_output(call, 0, DIA_U8, y.rank, y.shape);
}

static dia_status unpack(const dia_call *call) {
    int bits = (int)dia_int_attribute(call->node, "bits", 8);
    const uint8_t *from = call->inputs[0].data;
    uint8_t *to = call->outputs[0].data;
    for (int64_t i = 0, bit = 0, count = dia_tensor_count(&call->outputs[0]); i < count; i++, bit += bits)
        to[i] = (uint8_t)(from[bit / 8] >> bit % 8 & ((1 << bits) - 1));
    return DIA_OK;
}

/* Along the last axis, the low bits first. */
static const dia_operator UNPACK = {"UnpackBits", 1, 1, 1, "bits:i", .infer = infer_unpacked, .reference = unpack};

static int read_bits(dia_draft *draft) {
    int64_t bits = dia_int_attribute(&draft->node, "bits", 4);
    if (bits == 2 || bits == 4 || bits == 8)
        return (int)bits;
    dia_draft_fail(draft, "bits is %" PRId64 ", expected 2, 4 or 8", bits);
    return 8;
}

static int64_t read_size(dia_draft *draft, const char *name, int64_t absent) {
    int64_t size = dia_int_attribute(&draft->node, name, absent);
    if (size > 0 && size <= INT32_MAX)
        return size;
    dia_draft_fail(draft, "%s is %" PRId64 ", expected a positive size", name, size);
    return 1;
}

static dia_value *unpacked(dia_draft *draft, dia_value *x, int bits) {
    return bits == 8 ? x : DIA_EMIT(draft->graph, &UNPACK, draft->node.name, DIA_ATTRIBUTES(DIA_INT("bits", bits)), x);
}

static dia_value *first_columns(dia_draft *draft, dia_value *x, dia_value *count) {
    return DIA_DRAFT_EMIT(draft, slice, NULL, x, LIST(draft, 0), count, LIST(draft, -1));
}

/* The zero points in the shape of `scales`. By default they lie in the middle of the range. */
static dia_value *zero_points(dia_draft *draft, dia_value *packed, dia_value *scales, int bits) {
    if (!packed)
        return DIA_DRAFT_EMIT(draft, expand, NULL, dia_graph_scalar(draft->graph, DIA_U8, 1 << (bits - 1)),
                              DIA_DRAFT_EMIT(draft, shape, NULL, scales));
    dia_value *columns = DIA_DRAFT_EMIT(draft, shape, DIA_ATTRIBUTES(DIA_INT("start", -1)), scales);
    return first_columns(draft, unpacked(draft, packed, bits), columns);
}

static dia_value *dequantised(dia_draft *draft, dia_value **x, int64_t axis, int64_t block) {
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_INT("axis", axis), DIA_INT("block_size", block));
    return DIA_DRAFT_EMIT(draft, dequantize_linear, attributes, x[0], x[1], x[2]);
}

void dia_rewrite_matmul_bits(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { X, WEIGHT, SCALES, ZEROS, BLOCKS, BIAS };
    int bits = read_bits(draft);
    int64_t depth = read_size(draft, "K", 0), block = read_size(draft, "block_size", 0);
    dia_draft_refuse_unless(draft, !dia_int_attribute(&draft->node, "weight_prepacked", 0), "\"weight_prepacked\"");
    bool has_float_zeros = x[ZEROS] && x[ZEROS]->tensor.data && dia_is_float(x[ZEROS]->tensor.dtype);
    dia_value *rows = LIST(draft, read_size(draft, "N", 0), -1), *float_zeros = NULL;
    for (int i = WEIGHT; i <= ZEROS; i++)
        x[i] = x[i] ? DIA_DRAFT_EMIT(draft, reshape, NULL, x[i], rows) : NULL;
    x[WEIGHT] = first_columns(draft, unpacked(draft, x[WEIGHT], bits), LIST(draft, depth));
    if (!has_float_zeros)
        x[ZEROS] = zero_points(draft, x[ZEROS], x[SCALES], bits);
    /* Each column is given the scale and the zero point of its block. */
    if (has_float_zeros && !x[BLOCKS]) {
        dia_value *columns = DIA_DRAFT_EMIT(draft, range, NULL, LIST(draft, 0), LIST(draft, depth), LIST(draft, 1));
        x[BLOCKS] = DIA_DRAFT_EMIT(draft, div, NULL, columns, LIST(draft, block));
    }
    for (int i = SCALES; x[BLOCKS] && i <= ZEROS; i++)
        x[i] = DIA_DRAFT_EMIT(draft, gather, DIA_ATTRIBUTES(DIA_INT("axis", 1)), x[i], x[BLOCKS]);
    if (has_float_zeros) {
        float_zeros = DIA_DRAFT_EMIT(draft, mul, NULL, x[ZEROS], x[SCALES]);
        x[ZEROS] = NULL;
    }
    dia_value *weight = dequantised(draft, x + WEIGHT, 1, x[BLOCKS] ? 1 : block);
    weight = float_zeros ? DIA_DRAFT_EMIT(draft, sub, NULL, weight, float_zeros) : weight;
    weight = DIA_DRAFT_EMIT(draft, transpose, NULL, weight);
    y[0] = dia_draft_plus(draft, DIA_DRAFT_EMIT(draft, matmul, NULL, x[X], weight), x[BIAS]);
}

/* Only what is gathered is dequantised, unless the blocks lie along the same axis. */
void dia_rewrite_gather_blocks(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { DATA, INDICES, SCALES, ZEROS };
    dia_draft_refuse_unless(draft, x[DATA]->tensor.data, "a table that is not constant");
    int rank = x[DATA]->tensor.rank, bits = draft->bits ? 8 : read_bits(draft), gathered = 0, blocked = 0;
    int64_t block = read_size(draft, "block_size", 128);
    dia_error cause;
    if (dia_check_axis(dia_int_attribute(&draft->node, "gather_axis", 0), rank, &gathered, &cause) != DIA_OK ||
        dia_check_axis(dia_int_attribute(&draft->node, "quantize_axis", 1), rank, &blocked, &cause) != DIA_OK)
        dia_draft_fail(draft, "%s", cause.message);
    const dia_attribute *along = DIA_ATTRIBUTES(DIA_INT("axis", gathered));
    dia_value *parts[] = {x[DATA], x[SCALES], x[ZEROS]};
    bool gathers_first = gathered != blocked && (bits == 8 || gathered < rank - 1);
    for (int i = 0; gathers_first && i < DIA_COUNT_OF(parts); i++)
        parts[i] = parts[i] ? DIA_DRAFT_EMIT(draft, gather, along, parts[i], x[INDICES]) : NULL;
    parts[0] = unpacked(draft, parts[0], bits);
    if (!draft->bits)
        parts[2] = zero_points(draft, parts[2], parts[1], bits);
    y[0] = dequantised(draft, parts, blocked > gathered ? blocked - rank : blocked, block);
    y[0] = gathers_first ? y[0] : DIA_DRAFT_EMIT(draft, gather, along, y[0], x[INDICES]);
}
