#include "quantise/network.h"

#include "tensor/element.h"
#include "tensor/view.h"

static void widen_tensor(dia_network *net, Onnx__TensorProto *proto) {
    dia_tensor half;
    if (!proto || !dia_is_half((dia_dtype)proto->data_type) || net->status != DIA_OK ||
        (net->status = dia_onnx_read_tensor(&net->reader, proto, &half, &net->error)) != DIA_OK)
        return;
    dia_tensor wide = dia_tensor_dense(DIA_F32, half.rank, half.shape, NULL);
    if (!(wide.data = dia_network_check(net, dia_proto_block(&net->reader.store, dia_tensor_bytes(&wide)))))
        return;
    dia_convert(&wide, &half);
    dia_proto_drop(&net->reader.store, half.data);
    proto->data_type = DIA_F32;
    proto->raw_data = (ProtobufCBinaryData){dia_tensor_bytes(&wide), wide.data};
}

/* NULL unless the port is a tensor of a half type. */
static int32_t *half_type_of(const Onnx__ValueInfoProto *port) {
    bool is_tensor = port->type && port->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    return is_tensor && dia_is_half((dia_dtype)port->type->tensor_type->elem_type) ? &port->type->tensor_type->elem_type
                                                                                   : NULL;
}

static void widen_graph(dia_network *net, Onnx__GraphProto *graph, void *context) {
    (void)context;
    for (size_t i = 0; graph != net->graph && i < graph->n_input + graph->n_output; i++) {
        int32_t *type = half_type_of(i < graph->n_input ? graph->input[i] : graph->output[i - graph->n_input]);
        if (type)
            *type = DIA_F32;
    }
    for (size_t i = 0; i < graph->n_initializer; i++)
        widen_tensor(net, graph->initializer[i]);
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_attribute; i++) {
            Onnx__AttributeProto *attribute = graph->node[n]->attribute[i];
            widen_tensor(net, attribute->t);
            if (dia_is_among(dia_proto_text(attribute->name), "to dtype output_datatype") &&
                (attribute->i == DIA_F16 || attribute->i == DIA_BF16))
                attribute->i = DIA_F32;
        }
}

typedef struct renaming {
    const char *from;
    char *to;
} renaming;

static void rename_slot(char **slot, const renaming *change) {
    if (*slot && !strcmp(*slot, change->from))
        *slot = change->to;
}

static void rename_in_graph(dia_network *net, Onnx__GraphProto *graph, void *change) {
    for (size_t i = 0; graph != net->graph && i < graph->n_output; i++)
        rename_slot(&graph->output[i]->name, change);
    for (size_t i = 0; i < graph->n_initializer; i++)
        rename_slot(&graph->initializer[i]->name, change);
    for (size_t n = 0; n < graph->n_node; n++) {
        for (size_t i = 0; i < graph->node[n]->n_input; i++)
            rename_slot(&graph->node[n]->input[i], change);
        for (size_t i = 0; i < graph->node[n]->n_output; i++)
            rename_slot(&graph->node[n]->output[i], change);
    }
}

/* The port keeps its name, and all within the graph use another. */
static void cast_port(dia_network *net, const Onnx__ValueInfoProto *port, bool is_input) {
    const int32_t *type = half_type_of(port);
    if (!type || (!is_input && dia_wire_named(net, port->name)->is_input))
        return;
    renaming change = {port->name, dia_new_name(net, "v")};
    dia_each_graph(net, net->graph, rename_in_graph, &change);
    dia_file_node *cast =
        is_input ? DIA_ADD_NODE(net, "Cast", change.to, port->name) : DIA_ADD_NODE(net, "Cast", port->name, change.to);
    dia_set_int_attribute(net, cast, "to", is_input ? DIA_F32 : *type);
}

void dia_widen_halves(dia_network *net) {
    Onnx__GraphProto *graph = net->graph;
    dia_each_graph(net, graph, widen_graph, NULL);
    for (size_t i = 0; net->status == DIA_OK && i < graph->n_input; i++)
        cast_port(net, graph->input[i], true);
    for (size_t i = 0; net->status == DIA_OK && i < graph->n_output; i++)
        cast_port(net, graph->output[i], false);
    dia_network_tidy(net);
}
