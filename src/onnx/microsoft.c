#include "onnx/microsoft.h"

#include "base/integers.h"
#include "graph/node.h"
#include "onnx/quantised.h"
#include "ops/microsoft.h"
#include "ops/ops.h"

#include <string.h>

dia_value *dia_draft_number(dia_draft *draft, double number, dia_value *like) {
    return DIA_DRAFT_EMIT(draft, cast_like, NULL, dia_graph_scalar(draft->graph, DIA_F64, number), like);
}

dia_value *dia_draft_plus(dia_draft *draft, dia_value *x, dia_value *term) {
    return term ? DIA_DRAFT_EMIT(draft, add, NULL, x, term) : x;
}

dia_value *dia_draft_swish(dia_draft *draft, dia_value *x, double alpha) {
    dia_value *scaled =
        alpha == 1 ? x : DIA_DRAFT_EMIT(draft, mul, NULL, x, dia_draft_number(draft, alpha, draft->node.inputs[0]));
    return DIA_DRAFT_EMIT(draft, mul, NULL, x, DIA_DRAFT_EMIT(draft, sigmoid, NULL, scaled));
}

dia_value *dia_draft_move_channels(dia_draft *draft, dia_value *x, int rank, bool to_last) {
    int64_t order[DIA_MAX_RANK] = {0};
    if (rank < 3 || rank > DIA_MAX_RANK) {
        dia_draft_fail(draft, "expected 1 to %d spatial axes, found %d", DIA_MAX_RANK - 2, rank - 2);
        return NULL;
    }
    for (int axis = 1; axis < rank; axis++)
        order[axis] = 1 + (axis + (to_last ? 0 : rank - 3)) % (rank - 1);
    return x ? DIA_DRAFT_EMIT(draft, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", order, rank)), x) : NULL;
}

dia_value *dia_draft_channels_first(dia_draft *draft, dia_value *x) {
    return dia_draft_move_channels(draft, x, 4, false);
}

dia_value *dia_draft_channels_last(dia_draft *draft, dia_value *x) {
    return dia_draft_move_channels(draft, x, 4, true);
}

void dia_draft_emit_all(dia_draft *draft, const dia_operator *op, const dia_attribute *attributes, dia_value **x,
                        int input_count, dia_value **y, int output_count) {
    dia_graph *graph = draft->graph;
    while (input_count > op->min_inputs && !x[input_count - 1])
        input_count--;
    if (attributes)
        attributes = dia_graph_check(graph, dia_copy_attributes(&graph->arena, attributes));
    output_count = (int)dia_min(output_count, draft->node.output_count);
    const dia_node *node = dia_graph_add(
        graph, &(dia_node){op, draft->node.name, attributes, input_count, output_count, x, draft->node.outputs});
    for (int i = 0; node && i < output_count; i++)
        y[i] = node->outputs[i];
}

void dia_draft_refuse_unless(dia_draft *draft, bool is_supported, const char *what) {
    if (is_supported || draft->graph->status != DIA_OK)
        return;
    draft->graph->status = dia_fail(&draft->graph->error, DIA_ERROR_UNSUPPORTED, "%s is not supported", what);
    dia_node_blame(&draft->node, &draft->graph->error);
}

static void gelu(dia_draft *draft, dia_value **x, dia_value **y) {
    y[0] = DIA_DRAFT_EMIT(draft, gelu, NULL, dia_draft_plus(draft, x[0], x[1]));
}

static void fast_gelu(dia_draft *draft, dia_value **x, dia_value **y) {
    y[0] =
        DIA_DRAFT_EMIT(draft, gelu, DIA_ATTRIBUTES(DIA_TEXT("approximate", "tanh")), dia_draft_plus(draft, x[0], x[1]));
}

static void gemm_fast_gelu(dia_draft *draft, dia_value **x, dia_value **y) {
    fast_gelu(draft, (dia_value *[]){DIA_DRAFT_EMIT(draft, matmul, NULL, x[0], x[1]), x[2]}, y);
}

static void quick_gelu(dia_draft *draft, dia_value **x, dia_value **y) {
    y[0] = dia_draft_swish(draft, x[0], dia_real_attribute(&draft->node, "alpha", 1.702F));
}

static void bias_split_gelu(dia_draft *draft, dia_value **x, dia_value **y) {
    static const dia_attribute HALVES[] = {DIA_INT("axis", -1), DIA_INT("num_outputs", 2), {0}};
    dia_value *sum = dia_draft_plus(draft, x[0], x[1]);
    const dia_node *split =
        dia_graph_add(draft->graph, &(dia_node){&dia_op_split, draft->node.name, HALVES, 1, 2, &sum});
    if (split)
        y[0] =
            DIA_DRAFT_EMIT(draft, mul, NULL, split->outputs[0], DIA_DRAFT_EMIT(draft, gelu, NULL, split->outputs[1]));
}

static void bias_add(dia_draft *draft, dia_value **x, dia_value **y) {
    y[0] = dia_draft_plus(draft, dia_draft_plus(draft, x[0], x[1]), x[2]);
}

static void bias_softmax(dia_draft *draft, dia_value **x, dia_value **y) {
    y[0] = DIA_DRAFT_EMIT(draft, bias_softmax, draft->attributes, x[0], x[1]);
}

static void grid_sample(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_upgrade_grid_sample(draft);
    y[0] = DIA_DRAFT_EMIT(draft, grid_sample, draft->attributes, x[0], x[1]);
}

void dia_draft_attend(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { PAST_LENGTH = 4 };
    dia_draft_refuse_unless(draft, !dia_int_attribute(&draft->node, "do_rotary", 0), "\"do_rotary\"");
    dia_draft_refuse_unless(draft, !dia_int_attribute(&draft->node, "past_present_share_buffer", 0) && !x[PAST_LENGTH],
                            "a buffer that the past and the present share");
    dia_draft_emit_all(draft, &dia_op_projected_attention, draft->attributes, x, PAST_LENGTH, y, 2);
}

static void attention(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { X, WEIGHTS, BIAS };
    x[BIAS] = dia_draft_plus(draft, DIA_DRAFT_EMIT(draft, matmul, NULL, x[X], x[WEIGHTS]), x[BIAS]);
    dia_draft_attend(draft, x + BIAS, y);
}

static void multi_head_attention(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { PAST_LENGTH = 8, BEAMS };
    dia_draft_refuse_unless(draft, !x[PAST_LENGTH] && !x[BEAMS], "a buffer that the past and the present share");
    dia_draft_emit_all(draft, &dia_op_multi_head_attention, draft->attributes, x, PAST_LENGTH, y, 4);
}

static void rotary_embedding(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_draft_refuse_unless(draft, !dia_int_attribute(&draft->node, "is_packed_batching", 0), "\"is_packed_batching\"");
    dia_draft_refuse_unless(draft, dia_real_attribute(&draft->node, "scale", 1) == 1, "a \"scale\" other than 1");
    dia_draft_emit_all(draft, &dia_op_microsoft_rotary_embedding, draft->attributes, x, 4, y, 1);
}

#define CONV "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"
#define FUSED_CONV CONV " activation:s activation_params:F"
#define ACTIVATION " activation:s activation_alpha:f activation_beta:f activation_gamma:f"
#define MATMUL "alpha:f transA:i transB:i"
#define FUSED_MATMUL MATMUL " transBatchA:i transBatchB:i"
#define POOL "auto_pad:s ceil_mode:i kernel_shape:I pads:I strides:I"
#define LSTM "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i input_forget:i"
#define GROUP_NORM "activation:i channels_last:i epsilon:f groups:i"
#define ATTENTION "mask_filter_value:f num_heads:i scale:f unidirectional:i"

static const struct entry {
    dia_operator op;
    dia_microsoft_rewrite *rewrite;
} ENTRIES[] = {
    {{"Attention", 2, 7, 2,
      ATTENTION " do_rotary:i past_present_share_buffer:i qkv_hidden_sizes:I rotary_embedding_dim:i"},
     attention},
    {{"BiasAdd", 3, 3, 1, ""}, bias_add},
    {{"BiasGelu", 2, 2, 1, ""}, gelu},
    {{"BiasSoftmax", 2, 2, 1, "axis:i is_inner_broadcast:i"}, bias_softmax},
    {{"BiasSplitGelu", 2, 2, 1, ""}, bias_split_gelu},
    {{"EmbedLayerNormalization", 1, 9, 3, "epsilon:f mask_index_type:i"}, dia_rewrite_embed_layer_norm},
    {{"FastGelu", 1, 2, 1, ""}, fast_gelu},
    {{"FusedConv", 2, 4, 1, FUSED_CONV}, dia_rewrite_fused_conv},
    {{"FusedGemm", 2, 3, 1, MATMUL " beta:f" ACTIVATION}, dia_rewrite_fused_gemm},
    {{"FusedMatMul", 2, 2, 1, FUSED_MATMUL}, dia_rewrite_fused_matmul},
    {{"FusedMatMulActivation", 2, 2, 1, FUSED_MATMUL ACTIVATION " activation_axis:i"}, dia_rewrite_fused_matmul},
    {{"Gelu", 1, 1, 1, ""}, gelu},
    {{"GemmFastGelu", 2, 3, 1, ""}, gemm_fast_gelu},
    {{"GridSample", 2, 2, 1, "align_corners:i mode:s padding_mode:s"}, grid_sample},
    {{"GroupNorm", 3, 3, 1, GROUP_NORM}, dia_rewrite_group_norm},
    {{"MultiHeadAttention", 1, 10, 4, ATTENTION}, multi_head_attention},
    {{"NhwcConv", 2, 3, 1, CONV}, dia_rewrite_nhwc_conv},
    {{"NhwcFusedConv", 2, 4, 1, FUSED_CONV}, dia_rewrite_nhwc_fused_conv},
    {{"QuickGelu", 1, 1, 1, "alpha:f"}, quick_gelu},
    {{"RotaryEmbedding", 4, 4, 1, "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f"},
     rotary_embedding},
    {{"SkipGroupNorm", 4, 5, 2, GROUP_NORM}, dia_rewrite_group_norm},
    {{"SkipLayerNormalization", 3, 5, 4, "epsilon:f"}, dia_rewrite_skip_layer_norm},
    {{"SkipSimplifiedLayerNormalization", 3, 4, 4, "epsilon:f"}, dia_rewrite_skip_rms_norm},
    {{"TransposeMatMul", 2, 2, 1, MATMUL}, dia_rewrite_fused_matmul},

    {{"DequantizeLinear", 2, 3, 1, "axis:i"}, dia_rewrite_dequantize},
    {{"DynamicQuantizeLSTM", 3, 12, 3, LSTM}, dia_rewrite_dynamic_lstm},
    {{"DynamicQuantizeMatMul", 3, 5, 1, ""}, dia_rewrite_dynamic_matmul},
    {{"GatherBlockQuantized", 3, 4, 1, "bits:i block_size:i gather_axis:i quantize_axis:i"}, dia_rewrite_gather_blocks},
    {{"MatMulIntegerToFloat", 4, 7, 1, ""}, dia_rewrite_matmul_to_float},
    {{"MatMulNBits", 3, 6, 1, "K:i N:i accuracy_level:i bits:i block_size:i weight_prepacked:i"},
     dia_rewrite_matmul_bits},
    {{"NhwcMaxPool", 1, 1, 1, POOL " dilations:I"}, dia_rewrite_nhwc_max_pool},
    {{"QAttention", 5, 9, 2, ATTENTION " do_rotary:i past_present_share_buffer:i"}, dia_rewrite_qattention},
    {{"QEmbedLayerNormalization", 1, 18, 2, "epsilon:f"}, dia_rewrite_qembed_layer_norm},
    {{"QGemm", 5, 9, 1, MATMUL}, dia_rewrite_qgemm},
    {{"QLinearAdd", 2, 8, 1, ""}, dia_rewrite_qlinear_binary},
    {{"QLinearAveragePool", 2, 5, 1, POOL " channels_last:i count_include_pad:i"}, dia_rewrite_qlinear_pool},
    {{"QLinearConcat", 4, DIA_VARIADIC, 1, "axis:i"}, dia_rewrite_qlinear_concat},
    {{"QLinearConv", 8, 9, 1, CONV " channels_last:i"}, dia_rewrite_qlinear_conv},
    {{"QLinearConvTranspose", 8, 9, 1, CONV " output_padding:I output_shape:I"}, dia_rewrite_qlinear_conv},
    {{"QLinearGlobalAveragePool", 2, 5, 1, "channels_last:i"}, dia_rewrite_qlinear_pool},
    {{"QLinearLeakyRelu", 2, 5, 1, "alpha:f"}, dia_rewrite_qlinear_unary},
    {{"QLinearMatMul", 8, 8, 1, ""}, dia_rewrite_qlinear_matmul},
    {{"QLinearMul", 2, 8, 1, ""}, dia_rewrite_qlinear_binary},
    {{"QLinearReduceMean", 2, 5, 1, "axes:I keepdims:i"}, dia_rewrite_qlinear_mean},
    {{"QLinearSigmoid", 2, 5, 1, ""}, dia_rewrite_qlinear_unary},
    {{"QLinearSoftmax", 2, 5, 1, "axis:i opset:i"}, dia_rewrite_qlinear_softmax},
    {{"QLinearWhere", 3, 9, 1, ""}, dia_rewrite_qlinear_where},
    {{"QuantizeLinear", 2, 3, 1, "axis:i"}, dia_rewrite_quantize},
};

static const struct entry *entry_of(const char *type) {
    for (int i = 0; i < DIA_COUNT_OF(ENTRIES); i++)
        if (!strcmp(ENTRIES[i].op.name, type))
            return &ENTRIES[i];
    return NULL;
}

const dia_operator *dia_find_microsoft_operator(const char *type) {
    const struct entry *entry = entry_of(type);
    return entry ? &entry->op : NULL;
}

static bool declares(const dia_operator *op, const char *name) {
    size_t length = strlen(name);
    for (const char *word = op->attributes; *word; word += strcspn(word, " "), word += *word == ' ')
        if (strcspn(word, ":") == length && !memcmp(word, name, length))
            return true;
    return false;
}

/* These operators gain attributes without a new version, so one that is unknown may well change the result. */
static void verify(dia_draft *draft) {
    dia_graph *graph = draft->graph;
    if (graph->status != DIA_OK)
        return;
    graph->status = dia_node_verify(&draft->node, &graph->error);
    if (graph->status == DIA_OK)
        graph->status = dia_verify_attributes(&draft->node, &graph->error);
    for (const dia_attribute *a = draft->attributes; a->name && graph->status == DIA_OK; a++)
        if (!declares(draft->node.op, a->name))
            graph->status =
                dia_fail(&graph->error, DIA_ERROR_UNSUPPORTED, "attribute \"%.100s\" is not supported", a->name);
    if (graph->status != DIA_OK)
        dia_node_blame(&draft->node, &graph->error);
}

void dia_upgrade_microsoft(dia_draft *draft) {
    dia_node *node = &draft->node;
    draft->is_added = true;
    verify(draft);
    if (draft->graph->status != DIA_OK)
        return;
    dia_value *x[DIA_MICROSOFT_MOST_INPUTS] = {0}, *y[DIA_MICROSOFT_MOST_OUTPUTS] = {0};
    for (int i = 0; i < dia_min(node->input_count, DIA_MICROSOFT_MOST_INPUTS); i++)
        x[i] = node->inputs[i];
    entry_of(draft->type)->rewrite(draft, x, y);
    for (int i = 0; i < node->output_count && draft->graph->status == DIA_OK; i++)
        if (node->outputs[i]) {
            y[i]->name = node->outputs[i]->name;
            node->outputs[i] = y[i];
        }
}
