/* A convolution can store its result through the pixel shuffle that follows it. This pass brings the two together, and
 * orders the convolution's channels so that the store copies runs. */

#include "ops/checks.h"
#include "ops/conv.h"
#include "ops/gradients/backward.h"
#include "ops/transpose.h"
#include "passes/passes.h"

/* The node that makes `value`, if nothing else reads that. */
static dia_node *sole_source(const dia_value *value) {
    return value && value->uses == 1 && value->tensor.dtype == DIA_F32 ? value->producer : NULL;
}

/* Whether a node applies one function to each element of its first input, wherever that element lies. */
static bool is_uniform(const dia_node *node) {
    if (!node || !node->op->link || !node->op->link(node, &(dia_link){0}) ||
        !dia_same_shape(dia_node_input(node, 0), dia_node_output(node, 0)))
        return false;
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] && (node->inputs[i]->producer || dia_tensor_count(&node->inputs[i]->tensor) != 1))
            return false;
    return true;
}

/* The convolution that reaches a shuffle through uniform nodes alone, or NULL. */
static dia_node *convolution_before(const dia_node *shuffle) {
    dia_node *node = shuffle && shuffle->op == &dia_op_depth_to_space ? sole_source(shuffle->inputs[0]) : NULL;
    while (is_uniform(node))
        node = sole_source(node->inputs[0]);
    bool suits = node && node->op == &dia_op_conv && dia_conv_shape_of(node).groups == 1 &&
                 dia_tensor_count(dia_node_input(node, 1));
    return suits ? node : NULL;
}

/* Makes shuffle(f(x)) of f(shuffle(x)) by exchanging the two nodes' work, so that each value keeps its place. */
static void hoist(dia_node *shuffle, dia_node *function) {
    dia_value *x = shuffle->inputs[0], *between = shuffle->outputs[0];
    dia_node first = *function, second = *shuffle;
    first.outputs = shuffle->outputs;
    second.outputs = function->outputs;
    first.inputs[0] = x;
    second.inputs[0] = between;
    between->tensor = x->tensor;
    *shuffle = first;
    *function = second;
}

/* A few channels are stored as planes, along which the columns of a block are neighbours. More are stored last.
 * Gives the shuffle the mode that suits, and returns the rows of the matrix of channels to transpose for it, or 0. */
static int64_t change_mode(dia_graph *graph, dia_node *shuffle) {
    int64_t block = dia_int_attribute(shuffle, "blocksize", 1), channels = dia_node_output(shuffle, 0)->shape[1];
    bool is_channel_major = channels <= DIA_MOST_SHUFFLED_PLANES;
    if (channels == 1 || is_channel_major == dia_is_channel_major(shuffle))
        return 0;
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("blocksize", block), DIA_TEXT("mode", is_channel_major ? "CRD" : "DCR"));
    shuffle->attributes = dia_graph_check(graph, dia_copy_attributes(&graph->arena, attributes));
    return is_channel_major ? block * block : channels;
}

static int64_t transpose_first_axis(const dia_node *node, int index, dia_tensor *view) {
    (void)index;
    int64_t rows = dia_int_attribute(node, "rows", 1), *shape = view->shape;
    dia_reshape(view, view->rank + 1, (int64_t[]){rows, shape[0] / rows, shape[1], shape[2], shape[3]});
    *view = dia_permuted(view, (int[]){1, 0, 2, 3, 4});
    return 0;
}

static dia_value *transpose_back(dia_backward *b, int input) {
    int64_t rows = b->x[input]->tensor.shape[0] / dia_int_attribute(b->node, "rows", 1);
    return DIA_EMIT(b->graph, b->node->op, b->name, DIA_ATTRIBUTES(DIA_INT("rows", rows)), b->dy);
}

/* Reads the first axis of a weight or a bias as a matrix with so many rows, and transposes that. */
static const dia_operator REORDER = {
    "ReorderChannels",
    1,
    1,
    1,
    "rows:i",
    .flags = DIA_ONLY_MOVES,
    .infer = dia_infer_same,
    .view = transpose_first_axis,
    .gradient = DIA_IF_TRAINING(transpose_back),
};

static dia_value *reordered(dia_graph *graph, dia_weight_cache *weight_cache, dia_value *value, int64_t rows) {
    dia_value *result = DIA_EMIT(graph, &REORDER, value->name, DIA_ATTRIBUTES(DIA_INT("rows", rows)), value);
    struct {
        const void *op, *data;
        int64_t rows, size, count;
    } key = {&REORDER, value->tensor.data, rows, value->tensor.shape[0], dia_tensor_count(&value->tensor)};
    dia_fold(graph, result ? result->producer : NULL, weight_cache, &key, sizeof key);
    return result;
}

void dia_prepare_shuffles(dia_graph *graph, dia_weight_cache *weight_cache) {
    int64_t *rows = dia_graph_check(graph, DIA_NEW(&graph->arena, int64_t, graph->value_count));
    int count;
    dia_node **nodes = dia_graph_detach(graph, &count);
    for (int n = 0; n < count; n++) {
        dia_node *source = nodes[n]->input_count ? sole_source(nodes[n]->inputs[0]) : NULL;
        if (convolution_before(source) && is_uniform(nodes[n]))
            hoist(source, nodes[n]);
    }
    for (int n = 0; n < count; n++) {
        const dia_node *conv = convolution_before(nodes[n]);
        if (conv)
            rows[conv->outputs[0]->id] = change_mode(graph, nodes[n]);
    }
    for (int n = 0; n < count && graph->status == DIA_OK; n++) {
        dia_node *node = nodes[n];
        int64_t own_rows = node->op == &dia_op_conv ? rows[node->outputs[0]->id] : 0;
        for (int i = 1; own_rows && i < node->input_count; i++)
            node->inputs[i] = node->inputs[i] ? reordered(graph, weight_cache, node->inputs[i], own_rows) : NULL;
        dia_graph_keep(graph, node);
    }
    dia_graph_tidy(graph);
}
