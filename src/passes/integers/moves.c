/* A DequantizeLinear moves past the nodes that only move its result, and a QuantizeLinear before a Concat or a MaxPool.
 * Where the two then meet and agree, both go. */

#include "graph/traits.h"
#include "ops/quantize_linear.h"
#include "ops/resize.h"
#include "passes/integers/integers.h"
#include "passes/pattern.h"
#include "tensor/shape.h"

#include <math.h>
#include <string.h>

enum { X = DIA_QUANTISER_X, PAD_VALUE = 2, FEWEST_POOLED_CHANNELS = 16, MOST_STEPS_BACK = 8 };

/* With such a scale, integers keep their order as floats, and quantising gives them back. */
static bool is_plain(const dia_node *node, dia_link *link) {
    return dia_quantiser_link(node, link) && link->alpha > 1e-30 && link->alpha < 1e30;
}

static bool is_dequantised_as(const dia_value *value, const dia_link *wanted, dia_dtype dtype) {
    dia_link link;
    return dia_is_dequantised(value) && is_plain(value->producer, &link) && link.alpha == wanted->alpha &&
           link.beta == wanted->beta && value->producer->inputs[X]->tensor.dtype == dtype;
}

/* With a copy of its inputs, which the caller may change. */
static dia_node pattern_like(dia_graph *graph, const dia_node *node) {
    dia_node pattern = *node;
    pattern.inputs = dia_graph_check(
        graph, dia_arena_copy(&graph->arena, node->inputs, (size_t)node->input_count, sizeof(dia_value *)));
    return pattern;
}

/* What `quantiser` makes of another input. */
static dia_value *applied(dia_graph *graph, const dia_node *quantiser, dia_value *x) {
    dia_node pattern = pattern_like(graph, quantiser);
    if (pattern.inputs)
        pattern.inputs[X] = x;
    const dia_node *node = dia_graph_add(graph, &pattern);
    return node ? node->outputs[0] : NULL;
}

static int data_inputs(const dia_node *node) {
    return dia_has_trait(node, DIA_JOINS) ? node->input_count : 1;
}

static bool pools_bytes(const dia_node *node, dia_dtype dtype) {
    return node->op == &dia_op_max_pool && node->outputs[0] && !dia_node_output(node, 1) && dia_is_byte(dtype) &&
           dia_node_input(node, 0)->shape[1] >= FEWEST_POOLED_CHANNELS;
}

static bool only_moves(const dia_node *node) {
    if (node->op != &dia_op_resize)
        return node->op->view || node->op == &dia_op_concat || node->op == &dia_op_gather || node->op == &dia_op_pad ||
               node->op == &dia_op_tile;
    dia_resize resize = dia_resize_of(node);
    return resize.mode == DIA_NEAREST && resize.transform != DIA_RESIZE_TF_CROP_AND_RESIZE;
}

static bool move_forward(dia_graph *graph, const dia_node *node) {
    dia_link link;
    if (!node->input_count || !dia_is_dequantised(node->inputs[0]) || !is_plain(node->inputs[0]->producer, &link))
        return false;
    const dia_node *source = node->inputs[0]->producer;
    dia_dtype dtype = source->inputs[X]->tensor.dtype;
    bool pads = node->op == &dia_op_pad;
    /* Only a Gather gains from reading a weight's integers. */
    if ((!only_moves(node) && !pools_bytes(node, dtype)) || (dia_is_held(source) && node->op != &dia_op_gather) ||
        (pads && dia_node_input(node, PAD_VALUE) && dia_scalar_of(node->inputs[PAD_VALUE]) != 0))
        return false;
    for (int i = 1; i < data_inputs(node); i++)
        if (!is_dequantised_as(node->inputs[i], &link, dtype))
            return false;
    dia_node pattern = pattern_like(graph, node);
    dia_value *padded[PAD_VALUE + 2] = {0};
    if (pads) {
        pattern.inputs = memcpy(padded, node->inputs, (size_t)node->input_count * sizeof(dia_value *));
        pattern.input_count = (int)dia_max(node->input_count, PAD_VALUE + 1);
        padded[PAD_VALUE] = dia_graph_scalar(graph, dtype, link.beta);
    }
    for (int i = 0; pattern.inputs && i < data_inputs(node); i++)
        pattern.inputs[i] = node->inputs[i]->producer->inputs[X];
    const dia_node *moved = dia_graph_add(graph, &pattern);
    for (int i = 0; moved && i < node->output_count; i++)
        if (node->outputs[i])
            dia_replace(node->outputs[i], applied(graph, source, moved->outputs[i]));
    return true;
}

/* Whether the node is a Relu or a Clip whose bounds quantise to the ends of the range. */
static bool is_implied(const dia_node *node, const dia_node *quantiser, const dia_link *link) {
    dia_link clip = {0};
    dia_quantiser q = dia_quantiser_of(quantiser);
    return node && node->op->link && node->op->link(node, &clip) && clip.function == DIA_FN_CLIP &&
           dia_evaluate(link->function, clip.alpha, 0, link->alpha, link->beta) <= q.low &&
           dia_evaluate(link->function, clip.beta, 0, link->alpha, link->beta) >= q.high;
}

static dia_value *quantised(dia_graph *graph, const dia_node *quantiser, const dia_link *link, dia_value *x,
                            int steps) {
    const dia_node *maker = x->producer;
    dia_dtype dtype = dia_node_output(quantiser, 0)->dtype;
    if (is_dequantised_as(x, link, dtype))
        return maker->inputs[X];
    if (steps && is_implied(maker, quantiser, link))
        return quantised(graph, quantiser, link, maker->inputs[0], steps - 1);
    if (!steps || !maker || x->uses != 1 ||
        !(maker->op == &dia_op_concat || (pools_bytes(maker, dtype) && maker->inputs[0]->uses == 1)))
        return applied(graph, quantiser, x);
    dia_node pattern = pattern_like(graph, maker);
    for (int i = 0; pattern.inputs && i < maker->input_count; i++)
        pattern.inputs[i] = quantised(graph, quantiser, link, maker->inputs[i], steps - 1);
    const dia_node *moved = dia_graph_add(graph, &pattern);
    return moved ? moved->outputs[0] : NULL;
}

void dia_move_integers(dia_graph *graph) {
    int count;
    dia_node **nodes = dia_graph_detach(graph, &count);
    for (int n = 0; n < count && graph->status == DIA_OK; n++) {
        dia_node *node = nodes[n];
        dia_link link;
        dia_node_resolve(node);
        if (node->op == &dia_op_quantize_linear && is_plain(node, &link))
            dia_replace(node->outputs[0], quantised(graph, node, &link, node->inputs[X], MOST_STEPS_BACK));
        else if (!move_forward(graph, node))
            dia_graph_keep(graph, node);
    }
    dia_graph_tidy(graph);
}

void dia_dequantise_at_readers(dia_graph *graph) {
    int count;
    dia_node **nodes = dia_graph_detach(graph, &count);
    for (int n = 0; n < count && graph->status == DIA_OK; n++) {
        dia_node *node = nodes[n];
        dia_link link;
        bool is_elementwise =
            node->op->link || node->op == &dia_op_quantize_linear || node->op == &dia_op_batch_normalization;
        for (int i = 0; is_elementwise && i < node->input_count; i++) {
            const dia_node *source = dia_is_dequantised(node->inputs[i]) ? node->inputs[i]->producer : NULL;
            if (source && dia_quantiser_link(source, &link))
                node->inputs[i] = applied(graph, source, source->inputs[X]);
        }
        dia_graph_keep(graph, node);
    }
    dia_graph_tidy(graph);
}
