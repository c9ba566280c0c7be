#include "onnx/quantised.h"

#include "graph/node.h"
#include "onnx/tensor.h"
#include "ops/ops.h"

#include <string.h>

bool dia_reads_packed_integers(const dia_draft *draft) {
    return !strcmp(draft->type, "DequantizeLinear") || !strcmp(draft->type, "QuantizeLinear") ||
           !strcmp(draft->type, "GatherBlockQuantized");
}

void dia_upgrade_quantize(dia_draft *draft) {
    dia_attribute type = dia_draft_take(draft, "output_dtype", DIA_KIND_INT);
    int bits = type.name ? dia_onnx_packed_bits(type.integer) : 0;
    if (bits)
        type.integer = dia_onnx_unpacked_type(type.integer);
    if (type.name)
        dia_draft_set(draft, type);
    if (bits || draft->bits)
        dia_draft_set(draft, (dia_attribute)DIA_INT("bits", bits ? bits : draft->bits));
}

void dia_rewrite_quantize(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_upgrade_quantize(draft);
    dia_draft_emit_all(draft, &dia_op_quantize_linear, draft->attributes, x, 3, y, 1);
}

void dia_rewrite_dequantize(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_draft_emit_all(draft, &dia_op_dequantize_linear, draft->attributes, x, 3, y, 1);
}

dia_value *dia_draft_dequantised(dia_draft *draft, dia_value *x, dia_value *const *parameters, int64_t axis) {
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_INT("axis", axis), DIA_INT("output_dtype", DIA_F32));
    return DIA_DRAFT_EMIT(draft, dequantize_linear, attributes, x, parameters[0], parameters[1]);
}

dia_value *dia_draft_quantised(dia_draft *draft, dia_value *x, dia_value *const *parameters, dia_value *like) {
    dia_value *zero = parameters[1] ? parameters[1] : dia_draft_number(draft, 0, like);
    return DIA_DRAFT_EMIT(draft, quantize_linear, NULL, x, parameters[0], zero);
}

/* Most operators list each tensor with its scale and its zero point, and end with those of the result. */
enum { SECOND = 3, THIRD = 6 };

static dia_value *floats_of(dia_draft *draft, dia_value **x) {
    return dia_draft_dequantised(draft, x[0], x + 1, 1);
}

/* The operator that follows "QLinear" in the draft's name. */
static const dia_operator *float_operator(const dia_draft *draft) {
    return dia_find_operator(draft->type + strlen("QLinear"));
}

void dia_rewrite_qlinear_binary(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_value *a = floats_of(draft, x), *b = floats_of(draft, x + SECOND);
    y[0] = dia_draft_quantised(draft, DIA_EMIT(draft->graph, float_operator(draft), draft->node.name, NULL, a, b),
                               x + THIRD, x[0]);
}

static dia_value *applied(dia_draft *draft, dia_value *floats) {
    return DIA_EMIT(draft->graph, float_operator(draft), draft->node.name, draft->attributes, floats);
}

void dia_rewrite_qlinear_unary(dia_draft *draft, dia_value **x, dia_value **y) {
    y[0] = dia_draft_quantised(draft, applied(draft, floats_of(draft, x)), x + SECOND, x[0]);
}

void dia_rewrite_qlinear_concat(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_graph *graph = draft->graph;
    int count = (draft->node.input_count - 2 + SECOND - 1) / SECOND;
    dia_value **parts = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, count));
    for (int64_t i = 0; parts && i < count; i++)
        parts[i] = floats_of(draft, draft->node.inputs + 2 + SECOND * i);
    y[0] = dia_draft_quantised(
        draft, dia_graph_emit(graph, &dia_op_concat, draft->node.name, draft->attributes, parts, count), x, x[2]);
}

void dia_rewrite_qlinear_where(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_value *a = floats_of(draft, x + 1), *b = floats_of(draft, x + 1 + SECOND);
    y[0] = dia_draft_quantised(draft, DIA_DRAFT_EMIT(draft, where, NULL, x[0], a, b), x + 1 + THIRD, x[1]);
}

/* Before opset 13, the axes from `axis` on count as one. */
void dia_rewrite_qlinear_softmax(dia_draft *draft, dia_value **x, dia_value **y) {
    bool is_old = dia_int_attribute(&draft->node, "opset", 13) < 13;
    int64_t axis = dia_int_attribute(&draft->node, "axis", -1);
    const dia_attribute *along = DIA_ATTRIBUTES(DIA_INT("axis", axis));
    dia_value *floats = floats_of(draft, x);
    if (is_old && axis != -1) {
        dia_value *rows = DIA_DRAFT_EMIT(draft, softmax, NULL, DIA_DRAFT_EMIT(draft, flatten, along, floats));
        floats = DIA_DRAFT_EMIT(draft, reshape, DIA_ATTRIBUTES(DIA_INT("allowzero", 1)), rows,
                                DIA_DRAFT_EMIT(draft, shape, NULL, x[0]));
    } else {
        floats = DIA_DRAFT_EMIT(draft, softmax, along, floats);
    }
    y[0] = dia_draft_quantised(draft, floats, x + SECOND, x[0]);
}

void dia_rewrite_qlinear_mean(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_attribute list = dia_draft_take(draft, "axes", DIA_KIND_INTS);
    dia_value *axes = list.count ? dia_graph_ints(draft->graph, list.integers, list.count) : NULL;
    y[0] = dia_draft_quantised(draft, DIA_DRAFT_EMIT(draft, reduce_mean, draft->attributes, floats_of(draft, x), axes),
                               x + SECOND, x[0]);
}

static int pooled_rank(const dia_draft *draft) {
    const dia_attribute *kernel = dia_find_attribute(draft->attributes, "kernel_shape");
    return kernel ? kernel->count + 2 : 0;
}

static dia_value *mean_of_inner_axes(dia_draft *draft, dia_value *x) {
    dia_value *one = dia_graph_scalar(draft->graph, DIA_I64, 1);
    dia_value *rank = DIA_DRAFT_EMIT(draft, size, NULL, DIA_DRAFT_EMIT(draft, shape, NULL, x));
    dia_value *axes = DIA_DRAFT_EMIT(draft, range, NULL, one, DIA_DRAFT_EMIT(draft, sub, NULL, rank, one), one);
    return DIA_DRAFT_EMIT(draft, reduce_mean, NULL, x, axes);
}

void dia_rewrite_qlinear_pool(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_value *floats = floats_of(draft, x);
    int rank = pooled_rank(draft);
    if (!dia_int_attribute(&draft->node, "channels_last", 0))
        floats = applied(draft, floats);
    else if (float_operator(draft) == &dia_op_global_average_pool)
        floats = mean_of_inner_axes(draft, floats);
    else
        floats = dia_draft_move_channels(draft, applied(draft, dia_draft_move_channels(draft, floats, rank, false)),
                                         rank, true);
    y[0] = dia_draft_quantised(draft, floats, x + SECOND, x[0]);
}

void dia_rewrite_nhwc_max_pool(dia_draft *draft, dia_value **x, dia_value **y) {
    int rank = pooled_rank(draft);
    dia_value *first = dia_draft_move_channels(draft, x[0], rank, false);
    y[0] = dia_draft_move_channels(draft, DIA_DRAFT_EMIT(draft, max_pool, draft->attributes, first), rank, true);
}

void dia_rewrite_qembed_layer_norm(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { TABLES = 2, MASK = 7, SCALES, ZEROS = 13, COUNT = MASK - TABLES };
    for (int i = 0; i < COUNT; i++)
        if (x[TABLES + i])
            x[TABLES + i] =
                dia_draft_dequantised(draft, x[TABLES + i], (dia_value *[]){x[SCALES + i], x[ZEROS + i]}, 0);
    x[SCALES] = NULL;
    dia_rewrite_embed_layer_norm(draft, x, y);
}
