#include "quantise/network.h"

#include "onnx/importer.h"

bool dia_is_among(const char *word, const char *words) {
    size_t length = strlen(word);
    for (const char *at = words; length && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

bool dia_is_type(const dia_file_node *node, const char *types) {
    return node && !*dia_onnx_domain(node->domain) && dia_is_among(dia_proto_text(node->op_type), types);
}

static bool is_taken(const dia_network *net, const char *name) {
    return net && (dia_map_get(&net->names, name, strlen(name)) || is_taken(net->parent, name));
}

char *dia_new_name(dia_network *net, const char *stem) {
    char *name = (char *)stem;
    while (name && is_taken(net, name))
        name = dia_arena_format(&net->arena, "%s%d", stem, net->next_name++);
    return dia_network_check(net, name && dia_map_put(&net->names, &net->arena, name, strlen(name), net) ? name : NULL);
}

static void *new_message(dia_network *net, const ProtobufCMessageDescriptor *type) {
    void *message = DIA_NETWORK_NEW(net, char, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

#define MESSAGE(net, type) new_message(net, &onnx__##type##__descriptor)

/* A copy of a list of pointers, with room for `count`. Forks share their lists, so none changes in place. */
static void *longer(dia_network *net, const void *items, size_t old_count, size_t count) {
    void **copy = DIA_NETWORK_NEW(net, void *, count);
    return copy && old_count ? memcpy(copy, items, old_count * sizeof *copy) : copy;
}

dia_file_node *dia_add_node(dia_network *net, const char *type, char *output, char *const *inputs, size_t count) {
    dia_file_node *node = MESSAGE(net, node_proto);
    output = output ? output : dia_new_name(net, "v");
    if (!node || !(node->input = longer(net, inputs, count, count)) || !(node->output = longer(net, &output, 1, 1)))
        return NULL;
    node->op_type = (char *)type;
    node->n_input = count;
    node->n_output = 1;
    return DIA_NETWORK_APPEND(net, net->graph->node, net->graph->n_node, node) ? node : NULL;
}

void dia_set_input(dia_network *net, dia_file_node *node, size_t index, char *name) {
    size_t count = index < node->n_input ? node->n_input : index + 1;
    char **inputs = longer(net, node->input, node->n_input, count);
    if (!inputs)
        return;
    while (node->n_input < count)
        inputs[node->n_input++] = "";
    inputs[index] = name;
    node->input = inputs;
}

/* Tidying keeps the last initialiser of each name. */
char *dia_add_initialiser(dia_network *net, char *name, const dia_tensor *tensor) {
    Onnx__TensorProto *proto = MESSAGE(net, tensor_proto);
    int64_t *dims = DIA_NETWORK_NEW(net, int64_t, tensor->rank);
    if (!proto || !dims)
        return NULL;
    proto->name = name ? name : dia_new_name(net, "c");
    proto->n_dims = (size_t)tensor->rank;
    proto->dims = memcpy(dims, tensor->shape, proto->n_dims * sizeof *dims);
    proto->has_data_type = proto->has_raw_data = true;
    proto->data_type = (int32_t)tensor->dtype;
    proto->raw_data = (ProtobufCBinaryData){dia_tensor_bytes(tensor), tensor->data};
    Onnx__GraphProto *graph = net->model->graph;
    return DIA_NETWORK_APPEND(net, graph->initializer, graph->n_initializer, proto) ? proto->name : NULL;
}

dia_tensor dia_network_tensor(dia_network *net, dia_dtype dtype, int rank, const int64_t *shape) {
    dia_tensor tensor = dia_tensor_dense(dtype, rank, shape, NULL);
    tensor.data = dia_network_check(net, dia_arena_buffer(&net->arena, dia_tensor_bytes(&tensor)));
    return tensor;
}

char *dia_add_list(dia_network *net, dia_dtype dtype, const void *elements, int64_t count) {
    dia_tensor list = dia_network_tensor(net, dtype, count != DIA_SCALAR_COUNT, &count);
    if (list.data && count)
        memcpy(list.data, elements, dia_tensor_bytes(&list));
    return dia_add_initialiser(net, NULL, &list);
}

void dia_set_outputs(dia_network *net, char *const *names, size_t count) {
    Onnx__ValueInfoProto **outputs = longer(net, NULL, 0, count);
    for (size_t i = 0; outputs && i < count; i++)
        if ((outputs[i] = MESSAGE(net, value_info_proto)))
            outputs[i]->name = names[i];
    if (net->status != DIA_OK)
        return;
    net->graph->output = outputs;
    net->graph->n_output = count;
}

Onnx__AttributeProto *dia_file_attribute(const dia_file_node *node, const char *name) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (!strcmp(dia_proto_text(node->attribute[i]->name), name))
            return node->attribute[i];
    return NULL;
}

int64_t dia_file_int(const dia_file_node *node, const char *name, int64_t absent) {
    const Onnx__AttributeProto *attribute = dia_file_attribute(node, name);
    return attribute ? attribute->i : absent;
}

float dia_file_real(const dia_file_node *node, const char *name, float absent) {
    const Onnx__AttributeProto *attribute = dia_file_attribute(node, name);
    return attribute ? attribute->f : absent;
}

bool dia_file_text_is(const dia_file_node *node, const char *name, const char *text, bool absent) {
    const Onnx__AttributeProto *attribute = dia_file_attribute(node, name);
    return attribute ? attribute->s.len == strlen(text) && !memcmp(attribute->s.data, text, attribute->s.len) : absent;
}

Onnx__AttributeProto *dia_take_attribute(dia_file_node *node, const char *name) {
    Onnx__AttributeProto *taken = dia_file_attribute(node, name);
    for (size_t i = 0; taken && i < node->n_attribute; i++)
        if (node->attribute[i] == taken)
            node->attribute[i] = node->attribute[--node->n_attribute];
    return taken;
}

static Onnx__AttributeProto *add_attribute(dia_network *net, dia_file_node *node, const char *name,
                                           Onnx__AttributeProto__AttributeType type) {
    Onnx__AttributeProto *attribute = node ? MESSAGE(net, attribute_proto) : NULL;
    Onnx__AttributeProto **list =
        attribute ? longer(net, node->attribute, node->n_attribute, node->n_attribute + 1) : NULL;
    if (!list)
        return NULL;
    node->attribute = list;
    dia_take_attribute(node, name);
    attribute->name = (char *)name;
    attribute->has_type = true;
    attribute->type = type;
    return list[node->n_attribute++] = attribute;
}

dia_file_node *dia_set_int_attribute(dia_network *net, dia_file_node *node, const char *name, int64_t value) {
    Onnx__AttributeProto *attribute = add_attribute(net, node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT);
    if (attribute) {
        attribute->has_i = true;
        attribute->i = value;
    }
    return node;
}

dia_file_node *dia_set_real_attribute(dia_network *net, dia_file_node *node, const char *name, float value) {
    Onnx__AttributeProto *attribute = add_attribute(net, node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT);
    if (attribute) {
        attribute->has_f = true;
        attribute->f = value;
    }
    return node;
}

dia_file_node *dia_set_text_attribute(dia_network *net, dia_file_node *node, const char *name, const char *value) {
    Onnx__AttributeProto *attribute = add_attribute(net, node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING);
    if (attribute) {
        attribute->has_s = true;
        attribute->s = (ProtobufCBinaryData){strlen(value), (uint8_t *)value};
    }
    return node;
}

void dia_each_graph(dia_network *net, Onnx__GraphProto *graph, void (*visit)(dia_network *, Onnx__GraphProto *, void *),
                    void *context) {
    if (net->status == DIA_OK)
        visit(net, graph, context);
    for (size_t n = 0; net->status == DIA_OK && n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_attribute; i++)
            if (graph->node[n]->attribute[i]->g)
                dia_each_graph(net, graph->node[n]->attribute[i]->g, visit, context);
}

void dia_network_set_metadata(dia_network *net, const char *key, const char *value) {
    Onnx__ModelProto *model = net->model;
    Onnx__StringStringEntryProto *entry = MESSAGE(net, string_string_entry_proto),
                                 **entries = longer(net, NULL, 0, model->n_metadata_props + 1);
    if (!entry || !entries)
        return;
    entry->key = (char *)key;
    entry->value = dia_network_check(net, dia_arena_format(&net->arena, "%s", value));
    size_t count = 0;
    for (size_t i = 0; i < model->n_metadata_props; i++)
        if (strcmp(dia_proto_text(model->metadata_props[i]->key), key) != 0)
            entries[count++] = model->metadata_props[i];
    entries[count++] = entry;
    model->metadata_props = entries;
    model->n_metadata_props = count;
}
