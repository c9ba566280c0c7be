#include "onnx/importer.h"

#include "onnx/untie.h"
#include "tensor/element.h"

/* Two subgraphs may use one name, and the later then gets its path in front. NULL without memory. */
static const char *distinct_name(dia_importer *importer, const dia_scope *scope, const char *name) {
    dia_arena *arena = &importer->graph->arena;
    const dia_scope *main = scope;
    while (main->outer)
        main = main->outer;
    const char *own = name;
    for (int n = 1; own && (dia_scope_find(main, own) || dia_map_get(&importer->inner_names, own, strlen(own))); n++)
        own = n == 1 ? dia_arena_format(arena, "%s/%s", scope->path, name)
                     : dia_arena_format(arena, "%s/%s.%d", scope->path, name, importer->graph->variable_count + n);
    return own && dia_map_put(&importer->inner_names, main->arena, own, strlen(own), importer) ? own : NULL;
}

/* A float tensor becomes a variable. One in a function stays fixed, as does a scalar in a subgraph. */
static dia_status add_stored(dia_importer *importer, const dia_scope *scope, const char *name, const dia_tensor *tensor,
                             dia_onnx_home home, dia_value **value) {
    dia_graph *graph = importer->graph;
    if (scope->is_in_function || (scope->path && !tensor->rank) || !dia_is_float(tensor->dtype)) {
        *value = dia_graph_borrow(graph, name, tensor);
        return dia_graph_status(graph, importer->error);
    }
    int count = graph->variable_count;
    home.is_in_subgraph = scope->path != NULL;
    name = scope->path ? distinct_name(importer, scope, name) : name;
    if (!name || !DIA_APPEND(&graph->arena, importer->file->homes, count, home))
        return dia_fail_memory(importer->error);
    if (home.tensor)
        home.tensor->raw_data = (ProtobufCBinaryData){0};
    dia_proto_disown(&importer->reader.store, tensor->data);
    *value = dia_graph_variable(graph, name, tensor);
    return dia_graph_status(graph, importer->error);
}

bool dia_is_in_subgraph(const dia_onnx_file *file, int variable) {
    return file->homes && file->homes[variable].is_in_subgraph;
}

static dia_status add_tensor(dia_importer *importer, const dia_scope *scope, const char *name, Onnx__TensorProto *proto,
                             dia_binding *binding) {
    dia_tensor tensor;
    int bits = dia_onnx_packed_bits(proto->data_type);
    DIA_TRY((bits ? dia_onnx_unpack : dia_onnx_read_tensor)(&importer->reader, proto, &tensor, importer->error));
    DIA_TRY(add_stored(importer, scope, name, &tensor, (dia_onnx_home){.tensor = proto}, &binding->value));
    binding->bits = bits;
    return dia_onnx_check_type(proto->data_type, importer->error);
}

/* A tensor of an unsupported type gets a stand-in, and is refused only if something reads it. */
static dia_status conclude(dia_importer *importer, dia_status status, const char *name, dia_binding *binding) {
    if (status == DIA_OK)
        return DIA_OK;
    dia_error_prefix(importer->error, "tensor \"%.200s\"", name);
    if (status == DIA_ERROR_UNSUPPORTED && !binding->bits)
        binding->value = dia_graph_scalar(importer->graph, DIA_BOOL, 0);
    DIA_TRY(dia_defer_refusal(importer, status, &binding->refusal));
    return dia_graph_status(importer->graph, importer->error);
}

/* Training would fill the gaps of a sparse tensor, so it joins the dense ones for good. */
static dia_status densify_initialisers(dia_importer *importer, Onnx__GraphProto *graph) {
    Onnx__TensorProto **all =
        DIA_NEW(&importer->graph->arena, Onnx__TensorProto *, graph->n_initializer + graph->n_sparse_initializer);
    if (!all)
        return dia_fail_memory(importer->error);
    for (size_t i = 0; i < graph->n_initializer; i++)
        all[i] = graph->initializer[i];
    graph->initializer = all;
    for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
        Onnx__SparseTensorProto *sparse = graph->sparse_initializer[i];
        dia_status status = dia_onnx_densify(&importer->reader, sparse, importer->error);
        if (status != DIA_OK) {
            dia_error_prefix(importer->error, "sparse tensor \"%.200s\"",
                             dia_proto_text(sparse->values ? sparse->values->name : NULL));
            return status;
        }
        all[graph->n_initializer++] = sparse->values;
    }
    graph->n_sparse_initializer = 0;
    return DIA_OK;
}

dia_status dia_import_initialisers(dia_importer *importer, dia_scope *scope, Onnx__GraphProto *graph) {
    if (graph->n_sparse_initializer)
        DIA_TRY(densify_initialisers(importer, graph));
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const char *name = dia_proto_text(graph->initializer[i]->name);
        dia_binding binding = {.producer = -1};
        dia_status status = add_tensor(importer, scope, name, graph->initializer[i], &binding);
        DIA_TRY(conclude(importer, status, name, &binding));
        DIA_TRY(dia_scope_bind(importer, scope, name, binding));
    }
    return DIA_OK;
}

/* The numbers of `value_float`, `value_floats`, `value_int` or `value_ints`, or a tensor without a type. */
static dia_tensor listed_numbers(Onnx__AttributeProto *attribute, const char *form) {
    if (!strcmp(form, "value_float"))
        return dia_tensor_dense(DIA_F32, 0, NULL, &attribute->f);
    if (!strcmp(form, "value_floats"))
        return dia_tensor_dense(DIA_F32, 1, (int64_t[]){(int64_t)attribute->n_floats}, attribute->floats);
    if (!strcmp(form, "value_int"))
        return dia_tensor_dense(DIA_I64, 0, NULL, &attribute->i);
    if (!strcmp(form, "value_ints"))
        return dia_tensor_dense(DIA_I64, 1, (int64_t[]){(int64_t)attribute->n_ints}, attribute->ints);
    return (dia_tensor){0};
}

static dia_status add_listed(dia_importer *importer, const dia_scope *scope, const char *name,
                             Onnx__AttributeProto *attribute, dia_value **value) {
    const char *form = dia_proto_text(attribute->name);
    if (!strcmp(form, "value_string") || !strcmp(form, "value_strings"))
        return dia_onnx_check_type(ONNX__TENSOR_PROTO__DATA_TYPE__STRING, importer->error);
    dia_tensor listed = listed_numbers(attribute, form), tensor = listed;
    if (!listed.dtype)
        return dia_fail(importer->error, DIA_ERROR_FORMAT, "attribute \"%.100s\" of its Constant holds no value", form);
    size_t bytes = dia_tensor_bytes(&tensor);
    tensor.data = dia_proto_block(&importer->reader.store, bytes);
    if (!tensor.data)
        return dia_fail_memory(importer->error);
    if (bytes)
        memcpy(tensor.data, listed.data, bytes);
    return add_stored(importer, scope, name, &tensor, (dia_onnx_home){.attribute = attribute}, value);
}

static dia_status add_constant(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *node,
                               const char *name, dia_binding *binding) {
    if (node->n_attribute != 1 || node->n_output != 1)
        return dia_fail(importer->error, DIA_ERROR_FORMAT,
                        "its Constant has %zu attributes and %zu outputs, expected one of each", node->n_attribute,
                        node->n_output);
    Onnx__AttributeProto *attribute = node->attribute[0];
    if (attribute->sparse_tensor && scope->is_in_function)
        return dia_fail(importer->error, DIA_ERROR_UNSUPPORTED, "sparse constants are not supported in functions");
    if (attribute->sparse_tensor) {
        DIA_TRY(dia_onnx_densify(&importer->reader, attribute->sparse_tensor, importer->error));
        attribute->name = "value";
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
        attribute->t = attribute->sparse_tensor->values;
        attribute->sparse_tensor = NULL;
    }
    return attribute->t ? add_tensor(importer, scope, name, attribute->t, binding)
                        : add_listed(importer, scope, name, attribute, &binding->value);
}

dia_status dia_import_constant(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *node,
                               dia_binding *result) {
    const char *name = node->n_output ? node->output[0] : "";
    return conclude(importer, add_constant(importer, scope, node, name, result), name, result);
}
