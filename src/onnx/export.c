#include "onnx/export.h"

#include "base/integers.h"
#include "onnx/importer.h"

/* The first opset whose GroupNormalization has the graph's meaning, and the IR version that came with it. */
enum { OPSET = 21, IR_VERSION = 10 };

/* Attributes that only the engine knows. None of them changes the result of inference. */
static const char *const PRIVATE[] = {"unbiased", "dimensions", "trains"};

/* The graph keeps the first failure, after which messages are NULL. */
typedef struct exporter {
    dia_onnx_file *file;
    dia_graph *graph;
    Onnx__GraphProto *proto;
    char **names; /* by value */
    dia_map value_names, node_names;
} exporter;

static void *allocate(exporter *e, size_t count, size_t size) {
    return dia_graph_check(e->graph, dia_arena_alloc(&e->graph->arena, count, size));
}

static void *new_message(exporter *e, const ProtobufCMessageDescriptor *type) {
    void *message = allocate(e, 1, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

#define MESSAGE(e, type) new_message(e, &onnx__##type##__descriptor)
#define POINTERS(e, count) allocate(e, (size_t)(count), sizeof(void *))

/* The name itself if it is free, or else with a number after it. */
static char *unique(exporter *e, dia_map *taken, const char *name) {
    dia_arena *arena = &e->graph->arena;
    char *text = (char *)name;
    for (size_t number = taken->count; text && dia_map_get(taken, text, strlen(text)); number++)
        text = dia_arena_format(arena, "%s_%zu", name, number);
    return dia_graph_check(e->graph, text && dia_map_put(taken, arena, text, strlen(text), text) ? text : NULL);
}

static void keep_name(exporter *e, const dia_value *value, const char *name) {
    if (e->graph->status == DIA_OK && dia_map_get(&e->value_names, name, strlen(name)))
        e->graph->status = dia_fail(&e->graph->error, DIA_ERROR_ARGUMENT,
                                    "a variable and an input or output are both called \"%s\"", name);
    e->names[value->id] = unique(e, &e->value_names, name);
}

static Onnx__TensorProto *add_initialiser(exporter *e, dia_value *value) {
    Onnx__TensorProto *proto = MESSAGE(e, tensor_proto);
    if (!proto || !DIA_APPEND(&e->graph->arena, e->proto->initializer, e->proto->n_initializer, proto))
        return dia_graph_check(e->graph, NULL);
    proto->name = e->names[value->id];
    proto->dims = value->tensor.shape;
    proto->n_dims = (size_t)value->tensor.rank;
    proto->has_data_type = proto->has_raw_data = true;
    proto->data_type = (int32_t)value->tensor.dtype;
    proto->raw_data = (ProtobufCBinaryData){dia_tensor_bytes(&value->tensor), value->tensor.data};
    return proto;
}

static Onnx__TensorShapeProto *export_shape(exporter *e, const dia_tensor_info *info) {
    Onnx__TensorShapeProto *shape = MESSAGE(e, tensor_shape_proto);
    if (!shape || !(shape->dim = POINTERS(e, info->rank)))
        return NULL;
    for (int axis = 0; axis < info->rank; axis++) {
        Onnx__TensorShapeProto__Dimension *dim = shape->dim[shape->n_dim++] = MESSAGE(e, tensor_shape_proto__dimension);
        if (dim && info->shape[axis] == DIA_FREE) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim->dim_param = (char *)info->axis_names[axis];
        } else if (dim) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim->dim_value = info->shape[axis];
        }
    }
    return shape;
}

static Onnx__ValueInfoProto **export_ports(exporter *e, dia_value **values, const dia_tensor_info *infos, int count) {
    Onnx__ValueInfoProto **ports = POINTERS(e, count);
    for (int i = 0; ports && i < count; i++) {
        keep_name(e, values[i], infos[i].name);
        Onnx__TypeProto *type = MESSAGE(e, type_proto);
        Onnx__TypeProto__Tensor *tensor = MESSAGE(e, type_proto__tensor);
        if (!(ports[i] = MESSAGE(e, value_info_proto)) || !type || !tensor)
            return NULL;
        ports[i]->name = (char *)infos[i].name;
        ports[i]->type = type;
        type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
        type->tensor_type = tensor;
        tensor->has_elem_type = true;
        tensor->elem_type = (int32_t)infos[i].dtype;
        tensor->shape = infos[i].rank == DIA_FREE ? NULL : export_shape(e, &infos[i]);
    }
    return ports;
}

static void add_attribute(exporter *e, Onnx__NodeProto *node, const dia_attribute *attribute) {
    for (int i = 0; i < DIA_COUNT_OF(PRIVATE); i++)
        if (!strcmp(attribute->name, PRIVATE[i]))
            return;
    Onnx__AttributeProto *proto = MESSAGE(e, attribute_proto);
    if (!proto || !DIA_APPEND(&e->graph->arena, node->attribute, node->n_attribute, proto)) {
        dia_graph_check(e->graph, NULL);
        return;
    }
    proto->name = (char *)attribute->name;
    proto->has_type = true;
    if ((proto->has_i = attribute->kind == DIA_KIND_INT)) {
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
        proto->i = attribute->integer;
    } else if ((proto->has_f = attribute->kind == DIA_KIND_REAL)) {
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
        proto->f = (float)attribute->real;
    } else if ((proto->has_s = attribute->kind == DIA_KIND_TEXT)) {
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
        proto->s = (ProtobufCBinaryData){strlen(attribute->text), (uint8_t *)attribute->text};
    } else {
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
        proto->ints = (int64_t *)attribute->integers;
        proto->n_ints = (size_t)attribute->count;
    }
}

/* A value is named, and a constant is added, where it first appears. */
static char **export_values(exporter *e, dia_value **values, int count) {
    char **names = POINTERS(e, count);
    for (int i = 0; names && i < count; i++) {
        dia_value *value = values[i];
        if (value && !e->names[value->id]) {
            e->names[value->id] = unique(e, &e->value_names, *value->name ? value->name : "value");
            if (!value->producer)
                add_initialiser(e, value);
        }
        names[i] = value ? e->names[value->id] : "";
    }
    return names;
}

static Onnx__NodeProto *export_node(exporter *e, const dia_node *node) {
    Onnx__NodeProto *proto = MESSAGE(e, node_proto);
    if (!proto)
        return NULL;
    proto->name = unique(e, &e->node_names, node->name);
    proto->op_type = (char *)node->op->name;
    proto->input = export_values(e, node->inputs, node->input_count);
    proto->n_input = (size_t)node->input_count;
    proto->output = export_values(e, node->outputs, node->output_count);
    proto->n_output = (size_t)node->output_count;
    for (const dia_attribute *attribute = node->attributes; attribute && attribute->name; attribute++)
        add_attribute(e, proto, attribute);
    return proto;
}

static void export_graph(exporter *e) {
    const dia_graph *graph = e->graph;
    Onnx__GraphProto *proto = e->proto;
    for (int i = 0; i < graph->variable_count; i++) {
        keep_name(e, graph->variables[i], graph->variables[i]->name);
        e->file->homes[i].tensor = add_initialiser(e, graph->variables[i]);
    }
    proto->input = export_ports(e, graph->inputs, e->file->inputs, graph->input_count);
    proto->n_input = (size_t)graph->input_count;
    proto->output = export_ports(e, graph->outputs, e->file->outputs, graph->output_count);
    proto->n_output = (size_t)graph->output_count;
    proto->node = POINTERS(e, graph->node_count);
    for (int n = 0; proto->node && n < graph->node_count; n++)
        proto->node[proto->n_node++] = export_node(e, graph->nodes[n]);
}

dia_status dia_onnx_export(dia_onnx_file *file, const char *name, dia_error *error) {
    exporter e = {file, file->graph};
    Onnx__ModelProto *model = file->model = MESSAGE(&e, model_proto);
    Onnx__OperatorSetIdProto *opset = MESSAGE(&e, operator_set_id_proto), **opsets = POINTERS(&e, 1);
    e.proto = MESSAGE(&e, graph_proto);
    e.names = POINTERS(&e, file->graph->value_count);
    file->homes = allocate(&e, (size_t)file->graph->variable_count, sizeof(dia_onnx_home));
    if (!model || !opset || !opsets || !e.proto || !e.names || !file->homes)
        return dia_graph_status(file->graph, error);
    opset->domain = "";
    opset->has_version = model->has_ir_version = true;
    opset->version = OPSET;
    opsets[model->n_opset_import++] = opset;
    model->opset_import = opsets;
    model->ir_version = IR_VERSION;
    model->producer_name = "diabolo";
    model->producer_version = DIA_VERSION;
    model->graph = e.proto;
    e.proto->name = *name ? (char *)name : "Network";
    export_graph(&e);
    return dia_graph_status(file->graph, error);
}
