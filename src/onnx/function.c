#include "onnx/importer.h"

#include <inttypes.h>

/* Functions that call each other can expand exponentially, also in the size of their nodes. A node, input,
 * output or attribute costs PART_COST, and so do 256 bytes of the file. Each node allowed pays for NODE_COST. */
enum { PART_COST = 64, NODE_COST = 16 * PART_COST };

static const char *key_of(dia_arena *arena, const char *domain, const char *name, const char *overload) {
    domain = dia_onnx_domain(domain);
    name = dia_proto_text(name);
    return dia_arena_format(arena, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name,
                            dia_proto_text(overload));
}

static dia_status read_if_external(dia_importer *importer, Onnx__TensorProto *tensor) {
    return tensor && tensor->n_external_data
               ? dia_onnx_read_tensor(&importer->reader, tensor, &(dia_tensor){0}, importer->error)
               : DIA_OK;
}

/* A saved model holds all its data, also that of functions which nothing calls. */
static dia_status read_external_attributes(dia_importer *importer, Onnx__AttributeProto **attributes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const Onnx__GraphProto *graph = attributes[i]->g;
        DIA_TRY(read_if_external(importer, attributes[i]->t));
        for (size_t k = 0; graph && k < graph->n_initializer; k++)
            DIA_TRY(read_if_external(importer, graph->initializer[k]));
        for (size_t n = 0; graph && n < graph->n_node; n++)
            DIA_TRY(read_external_attributes(importer, graph->node[n]->attribute, graph->node[n]->n_attribute));
    }
    return DIA_OK;
}

dia_status dia_index_functions(dia_importer *importer, const Onnx__ModelProto *model) {
    dia_arena *scratch = &importer->reader.store.scratch;
    for (size_t i = 0; i < model->n_functions; i++) {
        Onnx__FunctionProto *function = model->functions[i];
        const char *key = key_of(scratch, function->domain, function->name, function->overload);
        if (key && dia_map_get(&importer->functions, key, strlen(key)))
            return dia_fail(importer->error, DIA_ERROR_FORMAT, "function \"%.200s\" is defined twice",
                            dia_proto_text(function->name));
        if (!key || !dia_map_put(&importer->functions, scratch, key, strlen(key), function))
            return dia_fail_memory(importer->error);
        DIA_TRY(read_external_attributes(importer, function->attribute_proto, function->n_attribute_proto));
        for (size_t n = 0; n < function->n_node; n++)
            DIA_TRY(read_external_attributes(importer, function->node[n]->attribute, function->node[n]->n_attribute));
    }
    return DIA_OK;
}

dia_status dia_find_function(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *node,
                             const Onnx__FunctionProto **function) {
    const char *key = key_of(scope->arena, node->domain, node->op_type, node->overload);
    if (!key)
        return dia_fail_memory(importer->error);
    *function = dia_map_get(&importer->functions, key, strlen(key));
    return DIA_OK;
}

static dia_status charge(dia_importer *importer, size_t parts, const ProtobufCMessage *message) {
    uint64_t cost = (uint64_t)parts * PART_COST + protobuf_c_message_get_packed_size(message) / 4;
    int64_t limit = importer->options->max_nodes;
    if (cost > (uint64_t)limit * NODE_COST - importer->expansion)
        return dia_fail(importer->error, DIA_ERROR_LIMIT,
                        "its functions expand to too many nodes for `max_nodes`, which is %" PRId64, limit);
    importer->expansion += cost;
    return DIA_OK;
}

dia_status dia_resolve_references(dia_importer *importer, const dia_scope *scope, Onnx__NodeProto *node) {
    Onnx__AttributeProto **resolved = DIA_NEW(scope->arena, Onnx__AttributeProto *, node->n_attribute);
    if (!resolved)
        return dia_fail_memory(importer->error);
    size_t count = 0;
    for (size_t i = 0; i < node->n_attribute; i++) {
        const char *reference = dia_proto_text(node->attribute[i]->ref_attr_name);
        const Onnx__AttributeProto *source =
            *reference ? dia_map_get(&scope->arguments, reference, strlen(reference)) : node->attribute[i];
        if (!source)
            continue;
        resolved[count] = dia_arena_copy(scope->arena, source, 1, sizeof *source);
        if (!resolved[count])
            return dia_fail_memory(importer->error);
        resolved[count++]->name = node->attribute[i]->name;
    }
    size_t parts = 1 + node->n_input + node->n_output + node->n_attribute;
    node->attribute = resolved;
    node->n_attribute = count;
    return charge(importer, parts, &node->base);
}

static dia_status pass_attributes(dia_importer *importer, dia_scope *scope, Onnx__AttributeProto **attributes,
                                  size_t count) {
    for (size_t i = 0; i < count; i++) {
        const char *name = dia_proto_text(attributes[i]->name);
        if (!dia_map_put(&scope->arguments, scope->arena, name, strlen(name), attributes[i]))
            return dia_fail_memory(importer->error);
    }
    return DIA_OK;
}

static dia_status expand(dia_importer *importer, const dia_scope *caller, dia_scope *scope,
                         const Onnx__FunctionProto *function, const Onnx__NodeProto *node, dia_value **results) {
    DIA_TRY(pass_attributes(importer, scope, function->attribute_proto, function->n_attribute_proto));
    DIA_TRY(pass_attributes(importer, scope, node->attribute, node->n_attribute));
    for (size_t i = 0; i < function->n_input; i++) {
        dia_value *argument = i < node->n_input ? dia_scope_use(importer, caller, node->input[i]) : NULL;
        DIA_TRY(dia_scope_bind(importer, scope, function->input[i], (dia_binding){argument, -1}));
    }
    DIA_TRY(dia_import_nodes(importer, scope, function->node, function->n_node));
    for (size_t i = 0; i < node->n_output; i++) {
        results[i] = dia_scope_use(importer, scope, function->output[i]);
        if (!results[i] && *node->output[i])
            return dia_fail(importer->error, DIA_ERROR_FORMAT, "nothing in function \"%.200s\" defines \"%.200s\"",
                            dia_proto_text(function->name), function->output[i]);
    }
    return DIA_OK;
}

dia_status dia_expand_call(dia_importer *importer, const dia_scope *caller, const Onnx__FunctionProto *function,
                           const Onnx__NodeProto *node, const char *name, dia_value **results) {
    if (caller->depth == importer->options->max_nesting)
        return dia_fail(importer->error, DIA_ERROR_LIMIT,
                        "function \"%.200s\" is recursive, or lies deeper than `max_nesting`, which is %d",
                        dia_proto_text(function->name), caller->depth);
    if (node->n_input > function->n_input || node->n_output > function->n_output)
        return dia_fail(importer->error, DIA_ERROR_FORMAT,
                        "node \"%.200s\" has %zu inputs and %zu outputs, but function \"%.200s\" has %zu and %zu", name,
                        node->n_input, node->n_output, dia_proto_text(function->name), function->n_input,
                        function->n_output);
    DIA_TRY(charge(importer, function->n_input + function->n_attribute_proto, &function->base));
    dia_arena arena = dia_arena_make(&importer->graph->arena.allocator);
    dia_scope scope = {.arena = &arena, .path = name, .is_in_function = true, .depth = caller->depth + 1};
    scope.opset = dia_default_opset(function->opset_import, function->n_opset_import, caller->opset);
    dia_status status = expand(importer, caller, &scope, function, node, results);
    dia_arena_clear(&arena);
    return status;
}
