/* Normalisations with the sums before them. */

#include "onnx/microsoft.h"

#include "graph/node.h"
#include "ops/legacy.h"
#include "ops/microsoft.h"
#include "ops/ops.h"

#define LIST(draft, ...)                                                                                               \
    dia_graph_ints((draft)->graph, (int64_t[]){__VA_ARGS__}, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)))

enum { RESULT, MEAN, GAIN, SUM };

static dia_attribute epsilon_of(const dia_draft *draft, float absent) {
    return (dia_attribute)DIA_REAL("epsilon", dia_real_attribute(&draft->node, "epsilon", absent));
}

static dia_value *sizes(dia_draft *draft, dia_value *x, int64_t start, int64_t end) {
    return DIA_DRAFT_EMIT(draft, shape, DIA_ATTRIBUTES(DIA_INT("start", start), DIA_INT("end", end)), x);
}

static dia_value *zeros(dia_draft *draft, dia_dtype dtype, dia_value *shape) {
    return DIA_DRAFT_EMIT(draft, expand, NULL, dia_graph_scalar(draft->graph, dtype, 0), shape);
}

void dia_rewrite_skip_layer_norm(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { X, SKIP, GAMMA, BETA, BIAS };
    y[SUM] = dia_draft_plus(draft, dia_draft_plus(draft, x[X], x[BIAS]), x[SKIP]);
    dia_draft_emit_all(draft, &dia_op_layer_normalization, DIA_ATTRIBUTES(epsilon_of(draft, 1e-12F)),
                       (dia_value *[]){y[SUM], x[GAMMA], x[BETA]}, 3, y, SUM);
}

/* The mean that it takes away is zero. */
void dia_rewrite_skip_rms_norm(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { X, SKIP, GAMMA, BIAS };
    dia_graph *graph = draft->graph;
    y[SUM] = dia_draft_plus(draft, dia_draft_plus(draft, x[X], x[BIAS]), x[SKIP]);
    const dia_attribute *attributes =
        dia_graph_check(graph, dia_copy_attributes(&graph->arena, DIA_ATTRIBUTES(epsilon_of(draft, 1e-12F))));
    const dia_node *norm = dia_graph_add(graph, &(dia_node){&dia_op_simplified_layer_normalization, draft->node.name,
                                                            attributes, 2, 2, (dia_value *[]){y[SUM], x[GAMMA]}});
    if (!norm)
        return;
    y[RESULT] = norm->outputs[0];
    y[GAIN] = norm->outputs[1];
    if (dia_node_output(&draft->node, MEAN))
        y[MEAN] = zeros(draft, DIA_F32, DIA_DRAFT_EMIT(draft, shape, NULL, y[GAIN]));
}

/* How many tokens of each sample the mask keeps, or zeros without one. */
static dia_value *count_tokens(dia_draft *draft, dia_value *ids, dia_value *mask) {
    if (!mask)
        return zeros(draft, DIA_I32, sizes(draft, ids, 0, 1));
    dia_value *is_kept = DIA_DRAFT_EMIT(draft, equal, NULL, mask, dia_draft_number(draft, 1, mask));
    dia_value *ones = DIA_DRAFT_EMIT(draft, cast, DIA_ATTRIBUTES(DIA_INT("to", DIA_F32)), is_kept);
    dia_value *counts = DIA_DRAFT_EMIT(draft, reduce_sum, DIA_ATTRIBUTES(DIA_INT("keepdims", 0)), ones, LIST(draft, 1));
    return DIA_DRAFT_EMIT(draft, cast, DIA_ATTRIBUTES(DIA_INT("to", DIA_I32)), counts);
}

void dia_rewrite_embed_layer_norm(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
    dia_graph *graph = draft->graph;
    if (!x[WORDS] || !x[POSITIONS] || !x[GAMMA] || !x[SEGMENT_IDS] != !x[SEGMENTS])
        dia_draft_fail(draft, "expected tables of words and of positions, a scale, and segments only with their table");
    if (!x[POSITION_IDS])
        x[POSITION_IDS] = DIA_DRAFT_EMIT(draft, range, NULL, dia_graph_scalar(graph, DIA_I64, 0),
                                         sizes(draft, x[IDS], 1, 2), dia_graph_scalar(graph, DIA_I64, 1));
    dia_value *sum = DIA_DRAFT_EMIT(draft, gather, NULL, x[WORDS], x[IDS]);
    sum = dia_draft_plus(draft, sum, DIA_DRAFT_EMIT(draft, gather, NULL, x[POSITIONS], x[POSITION_IDS]));
    if (x[SEGMENTS])
        sum = dia_draft_plus(draft, sum, DIA_DRAFT_EMIT(draft, gather, NULL, x[SEGMENTS], x[SEGMENT_IDS]));
    dia_draft_emit_all(draft, &dia_op_layer_normalization, DIA_ATTRIBUTES(epsilon_of(draft, 1e-12F)),
                       (dia_value *[]){sum, x[GAMMA], x[BETA]}, 3, y, 1);
    if (dia_node_output(&draft->node, 1))
        y[1] = count_tokens(draft, x[IDS], x[MASK]);
    y[2] = sum;
}

/* A skip of shape [N, C] gains axes of size 1 for the rows and columns. */
static dia_value *as_picture(dia_draft *draft, dia_value *skip, dia_value *x, bool is_channels_last) {
    const dia_attribute *first = DIA_ATTRIBUTES(DIA_INT("axis", 0));
    dia_value *shape;
    if (is_channels_last) {
        dia_value *padded = DIA_DRAFT_EMIT(draft, concat, first, sizes(draft, skip, 0, -1), LIST(draft, 1, 1));
        dia_value *pixels = DIA_DRAFT_EMIT(draft, slice, NULL, padded, LIST(draft, 0), LIST(draft, 3));
        shape = DIA_DRAFT_EMIT(draft, concat, first, pixels, sizes(draft, skip, -1, DIA_MAX_RANK));
    } else {
        shape = DIA_DRAFT_EMIT(draft, aligned_shape, first, x, skip);
    }
    return DIA_DRAFT_EMIT(draft, reshape, DIA_ATTRIBUTES(DIA_INT("allowzero", 1)), skip, shape);
}

/* GroupNorm, and SkipGroupNorm. */
void dia_rewrite_group_norm(dia_draft *draft, dia_value **x, dia_value **y) {
    enum { X, GAMMA, BETA, SKIP, BIAS };
    const dia_node *node = &draft->node;
    bool is_channels_last = dia_int_attribute(node, "channels_last", 1);
    int64_t activation = dia_int_attribute(node, "activation", 0);
    if (activation != 0 && activation != 1)
        dia_draft_fail(draft, "attribute \"activation\" must be 0, or 1 for SiLU");
    if (x[BIAS] && !is_channels_last)
        x[BIAS] = DIA_DRAFT_EMIT(draft, unsqueeze, NULL, x[BIAS], LIST(draft, 1, 2));
    dia_value *sum = dia_draft_plus(draft, x[X], x[BIAS]);
    if (x[SKIP])
        y[1] = sum = dia_draft_plus(draft, sum, as_picture(draft, x[SKIP], x[X], is_channels_last));
    y[0] = DIA_DRAFT_EMIT(
        draft, group_normalization,
        DIA_ATTRIBUTES(DIA_INT("num_groups", dia_int_attribute(node, "groups", 0)), epsilon_of(draft, 1e-5F)),
        is_channels_last ? dia_draft_channels_first(draft, sum) : sum, x[GAMMA], x[BETA]);
    if (activation)
        y[0] = dia_draft_swish(draft, y[0], 1);
    if (is_channels_last)
        y[0] = dia_draft_channels_last(draft, y[0]);
}
