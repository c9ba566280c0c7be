/* Where values are 8 bits wide. A layer's input is quantised, and its result is not: the bias, the activation and a
 * residual follow in float, and only what the next layer reads is rounded. Between convolutions that rounding moves up
 * past the nodes that only move elements, to where the value is made, so that no float copy is stored. */

#include "quantise/job.h"

enum { IS_NARROW = 1 };

/* How many of its first inputs a node only moves to its outputs, or picks from. */
static size_t moved_inputs(const dia_quantising *job, const dia_file_node *node) {
    if (dia_is_type(node, "Concat")) {
        for (size_t i = 0; i < node->n_input; i++)
            if (!*node->input[i] || dia_input_wire(&job->net, node, i)->is_constant)
                return 0;
        return node->n_input;
    }
    if (dia_is_type(node, "Resize"))
        return dia_file_text_is(node, "mode", "nearest", true) &&
               !dia_file_text_is(node, "coordinate_transformation_mode", "tf_crop_and_resize", false);
    if (dia_is_type(node, "Pad"))
        return !dia_file_text_is(node, "mode", "constant", true) || !dia_input_wire(&job->net, node, 2);
    if (dia_is_type(node, "MaxPool"))
        return node->n_output == 1;
    return dia_is_type(node, "DepthToSpace Identity Reshape Slice SpaceToDepth Split Squeeze Transpose Unsqueeze");
}

static void join(dia_activation *first, dia_activation *second) {
    if (dia_leader_among(first) != dia_leader_among(second))
        dia_leader_among(second)->leader = dia_leader_among(first);
}

/* The activation that stands for all of the node's outputs, or NULL if one leads to no convolution. */
static dia_activation *join_outputs(const dia_quantising *job, const dia_file_node *node) {
    for (size_t i = 0; i < node->n_output; i++) {
        const dia_activation *own = dia_activation_named(job, node->output[i]);
        if (!own || !own->is_spatial)
            return NULL;
    }
    dia_activation *first = dia_activation_named(job, node->output[0]);
    for (size_t i = 1; i < node->n_output; i++)
        join(first, dia_activation_named(job, node->output[i]));
    return first;
}

dia_status dia_share_scales(dia_quantising *job, dia_error *error) {
    const Onnx__GraphProto *graph = job->net.graph;
    for (size_t n = graph->n_node; n-- > 0;) {
        const dia_file_node *node = graph->node[n];
        size_t count = moved_inputs(job, node);
        dia_activation *result = count ? join_outputs(job, node) : NULL;
        for (size_t i = 0; result && i < count; i++) {
            dia_activation *own = dia_activation_named(job, node->input[i]);
            if (own)
                join(result, own);
            else
                dia_name_activation(job, node->input[i], result);
        }
    }
    return dia_network_status(&job->net, error);
}

static bool is_narrow_move(const dia_quantising *job, const dia_file_node *node) {
    for (size_t i = 0; i < node->n_output; i++)
        if (!*node->output[i] || !(dia_wire_named(&job->net, node->output[i])->marks & IS_NARROW))
            return false;
    return moved_inputs(job, node);
}

/* A residual may read the rounded form of a convolution's input, whose range is known. Nothing that leads to a layer
 * in float may. */
static bool is_narrow(const dia_quantising *job, const dia_wire *wire) {
    const dia_activation *activation = dia_activation_named(job, wire->name);
    if (!activation || !activation->is_spatial || wire->is_pinned)
        return false;
    bool has_convolution = false, has_others = false;
    for (int i = 0; i < wire->reader_count; i++) {
        const dia_file_node *reader = wire->readers[i];
        const dia_layer_use *use = dia_use_at(job, reader);
        if (use ? !use->layer->is_integer
                : moved_inputs(job, reader) && dia_activation_named(job, reader->output[0]) &&
                      !is_narrow_move(job, reader))
            return false;
        has_convolution |= use != NULL;
        has_others |= !use && !is_narrow_move(job, reader) && !dia_is_type(reader, "Shape");
    }
    return has_convolution || !has_others;
}

void dia_find_narrow_wires(const dia_quantising *job) {
    const Onnx__GraphProto *graph = job->net.graph;
    for (size_t n = graph->n_node; n-- > 0;)
        for (size_t i = 0; i < graph->node[n]->n_output; i++) {
            dia_wire *wire = dia_wire_named(&job->net, graph->node[n]->output[i]);
            if (wire)
                wire->marks = is_narrow(job, wire) ? IS_NARROW : 0;
        }
}

bool dia_reads_narrow(const dia_quantising *job, const dia_file_node *node, size_t input) {
    const dia_wire *wire = dia_input_wire(&job->net, node, input);
    if (!wire || !dia_activation_named(job, wire->name))
        return false;
    const dia_layer_use *use = dia_use_at(job, node);
    if (use)
        return input == 0 && use->layer->is_integer;
    return (wire->producer && wire->marks & IS_NARROW) ||
           (input < moved_inputs(job, node) && is_narrow_move(job, node));
}
