/* The integers that a DequantizeLinear turns into a weight are a variable, so that they can learn. */

#include "graph/node.h"
#include "onnx/importer.h"
#include "ops/ops.h"
#include "ops/quantize_linear.h"
#include "tensor/element.h"

/* Whether the node has stored scales for the whole of its input or along one axis, all of which can be divided by. */
static bool has_plain_scales(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, DIA_QUANTISER_X), *scale = dia_node_input(node, DIA_QUANTISER_SCALE),
                     *zero = dia_node_input(node, DIA_QUANTISER_ZERO);
    if (!scale->data || !dia_is_float(scale->dtype) || dia_int_attribute(node, "block_size", 0))
        return false;
    int64_t count = dia_tensor_count(scale), axis = dia_int_attribute(node, "axis", 1);
    if (zero && (!zero->data || dia_tensor_count(zero) != count))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (!(dia_get_real(scale, i) > 0))
            return false;
    return count == 1 || (axis >= -x->rank && axis < x->rank && x->shape[axis < 0 ? axis + x->rank : axis] == count);
}

static bool note_home(dia_arena *arena, dia_map *homes, Onnx__TensorProto *proto) {
    return !proto || !proto->raw_data.len || dia_map_put(homes, arena, &proto->raw_data.data, sizeof(void *), proto);
}

/* By the address of their elements, which leaves out integers that were unpacked. */
static bool find_homes(dia_arena *arena, const Onnx__GraphProto *graph, dia_map *homes) {
    bool has_memory = true;
    for (size_t i = 0; i < graph->n_initializer; i++)
        has_memory &= note_home(arena, homes, graph->initializer[i]);
    for (size_t n = 0; n < graph->n_node; n++)
        has_memory &= graph->node[n]->n_attribute != 1 || note_home(arena, homes, graph->node[n]->attribute[0]->t);
    return has_memory;
}

static dia_status adopt(dia_importer *importer, const dia_node *reader, dia_value *value, Onnx__TensorProto *home) {
    dia_graph *graph = importer->graph;
    int count = graph->variable_count;
    if (!DIA_APPEND(&graph->arena, importer->file->homes, count, (dia_onnx_home){home}) ||
        !DIA_APPEND(&graph->arena, graph->variables, graph->variable_count, value))
        return dia_fail_memory(importer->error);
    value->variable = graph->variable_count - 1;
    for (dia_node_info *info = importer->file->nodes; info < importer->file->nodes + importer->file->node_count; info++)
        info->parameters += info->name == reader->name ? dia_tensor_count(&value->tensor) : 0;
    home->raw_data = (ProtobufCBinaryData){0};
    dia_proto_disown(&importer->reader.store, value->tensor.data);
    return DIA_OK;
}

dia_status dia_adopt_integer_weights(dia_importer *importer) {
    dia_graph *graph = importer->graph;
    dia_proto_store *store = &importer->reader.store;
    dia_map homes = {0};
    bool has_any = false;
    for (int n = 0; n < graph->node_count; n++)
        has_any |= graph->nodes[n]->op == &dia_op_dequantize_linear;
    if (has_any)
        dia_graph_tidy(graph);
    for (int n = 0; n < graph->node_count; n++) {
        const dia_node *node = graph->nodes[n];
        dia_value *x = node->op == &dia_op_dequantize_linear ? node->inputs[DIA_QUANTISER_X] : NULL;
        if (!x || x->uses != 1 || !dia_proto_owns(store, x->tensor.data) ||
            !(dia_is_narrow(x->tensor.dtype) || x->tensor.dtype == DIA_I32) || !has_plain_scales(node))
            continue;
        if (!homes.count && !find_homes(&store->scratch, importer->file->model->graph, &homes))
            return dia_fail_memory(importer->error);
        Onnx__TensorProto *home = dia_map_get(&homes, &x->tensor.data, sizeof(void *));
        if (home)
            DIA_TRY(adopt(importer, node, x, home));
    }
    return DIA_OK;
}
