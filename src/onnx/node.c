#include "onnx/importer.h"

#include "onnx/upgrade.h"
#include "ops/ops.h"
#include "tensor/element.h"

#include <inttypes.h>

const char *dia_onnx_node_name(const Onnx__NodeProto *node) {
    const char *name = dia_proto_text(node->name);
    for (size_t i = 0; !*name && i < node->n_output; i++)
        name = node->output[i];
    return name;
}

/* Quantised weights are no variables. */
static bool is_parameter(const dia_value *value) {
    return value->variable >= 0 || (value->tensor.data && value->tensor.rank > 1 && dia_is_narrow(value->tensor.dtype));
}

static dia_status describe(dia_importer *importer, const dia_draft *draft, const Onnx__NodeProto *proto,
                           bool is_supported) {
    dia_node_info info = {draft->node.name, dia_proto_text(proto->op_type), 0, is_supported};
    for (int i = 0; i < draft->node.input_count; i++)
        if (draft->node.inputs[i] && is_parameter(draft->node.inputs[i]))
            info.parameters += dia_tensor_count(&draft->node.inputs[i]->tensor);
    dia_onnx_file *file = importer->file;
    return DIA_APPEND(&importer->graph->arena, file->nodes, file->node_count, info) ? DIA_OK
                                                                                    : dia_fail_memory(importer->error);
}

/* Omitted inputs and outputs at the end do not count, unless the number of outputs is a setting, as in Split. */
static dia_status connect(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *proto,
                          dia_draft *draft) {
    dia_node *node = &draft->node;
    dia_value *names = DIA_NEW(scope->arena, dia_value, proto->n_output);
    node->inputs = DIA_NEW(scope->arena, dia_value *, proto->n_input + DIA_DRAFT_SPARE);
    draft->attributes = DIA_NEW(&importer->graph->arena, dia_attribute, proto->n_attribute + DIA_DRAFT_SPARE);
    if (!names || !node->inputs || !draft->attributes)
        return dia_fail_memory(importer->error);
    node->attributes = draft->attributes;
    for (int i = 0; i < (int)proto->n_input; i++) {
        node->inputs[i] = dia_reads_packed_integers(draft)
                              ? dia_scope_use_packed(importer, scope, proto->input[i], &draft->bits)
                              : dia_scope_use(importer, scope, proto->input[i]);
        node->input_count = node->inputs[i] ? i + 1 : node->input_count;
    }
    for (int i = 0; i < (int)proto->n_output; i++) {
        names[i].name = proto->output[i];
        node->outputs[i] = *names[i].name ? &names[i] : NULL;
        node->output_count = node->outputs[i] ? i + 1 : node->output_count;
    }
    if (node->output_count && node->op && node->op->max_outputs == DIA_VARIADIC)
        node->output_count = (int)proto->n_output;
    return DIA_OK;
}

static dia_status read_attributes(dia_importer *importer, const Onnx__NodeProto *proto, const dia_draft *draft) {
    dia_status status = dia_import_attributes(importer, proto, draft->attributes);
    const dia_attribute *type = status == DIA_OK ? dia_find_attribute(draft->attributes, "to") : NULL;
    if (type && type->kind == DIA_KIND_INT)
        status = dia_onnx_check_type(type->integer, importer->error);
    type = status == DIA_OK ? dia_find_attribute(draft->attributes, "output_dtype") : NULL;
    if (type && type->kind == DIA_KIND_INT && type->integer && !dia_onnx_packed_bits(type->integer))
        status = dia_onnx_check_type(type->integer, importer->error);
    if (status != DIA_OK)
        dia_error_prefix(importer->error, "node \"%.200s\" (%s)", draft->node.name, draft->type);
    return status;
}

/* An Identity of a sequence or an optional is that value itself, so no stage ever meets one. */
static bool passes_container(const dia_draft *draft) {
    dia_value *input = draft->node.inputs[0];
    if (draft->node.op != &dia_op_identity || draft->node.output_count != 1 || !input ||
        !(input->is_sequence || input->is_optional))
        return false;
    draft->node.outputs[0] = input;
    return true;
}

static void give_key(dia_importer *importer, dia_draft *draft) {
    int place = draft->node.op->max_inputs - 1;
    if (draft->node.input_count > place)
        dia_draft_fail(draft, "expected at most %d inputs, found %d", place, draft->node.input_count);
    dia_draft_set_input(draft, place, importer->graph->key);
    dia_draft_set(draft, (dia_attribute)DIA_INT("stream", importer->stream_count++));
}

static dia_status add_operator(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *proto,
                               dia_draft *draft) {
    static const dia_operator REFUSED = {"Unsupported", 0, DIA_VARIADIC, DIA_VARIADIC};
    DIA_TRY(connect(importer, scope, proto, draft));
    dia_status status = DIA_ERROR_UNSUPPORTED;
    if (!draft->node.op) {
        DIA_TRY(dia_note_unknown(importer, proto, draft->node.name, &draft->node.op));
    } else if (!draft->opset && !*draft->domain) {
        return dia_fail(importer->error, DIA_ERROR_FORMAT,
                        "it imports no version of the ONNX operators; it may have been cut short");
    } else {
        status = read_attributes(importer, proto, draft);
        DIA_TRY(dia_defer_refusal(importer, status, &importer->refusal));
        draft->node.op = status == DIA_OK ? draft->node.op : &REFUSED;
    }
    DIA_TRY(describe(importer, draft, proto, status == DIA_OK));
    dia_nesting_importer *nested = status == DIA_OK ? dia_find_nesting_importer(draft->type) : NULL;
    if (nested)
        return nested(&(dia_nesting){importer, scope, proto, draft});
    if (status != DIA_OK)
        draft->node.attributes = NULL;
    if (!draft->node.output_count || (status == DIA_OK && passes_container(draft)))
        return DIA_OK;
    if (status == DIA_OK) {
        if (draft->node.op->flags & DIA_IS_RANDOM)
            give_key(importer, draft);
        dia_draft_upgrade(draft);
    }
    dia_draft_add(draft);
    return dia_graph_status(importer->graph, importer->error);
}

/* An operator of the library's own wins over a function of the same name. */
static dia_status add_call_or_operator(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *proto,
                                       dia_value **results) {
    dia_draft draft = {importer->graph, dia_onnx_domain(proto->domain), dia_proto_text(proto->op_type), scope->opset};
    draft.node = (dia_node){dia_draft_operator(&draft), dia_onnx_node_name(proto), .outputs = results};
    if (scope->path)
        draft.node.name = dia_arena_format(&importer->graph->arena, "%.200s/%.100s", scope->path, draft.node.name);
    if (!draft.node.name)
        return dia_fail_memory(importer->error);
    const Onnx__FunctionProto *function = NULL;
    if (!draft.node.op)
        DIA_TRY(dia_find_function(importer, scope, proto, &function));
    return function ? dia_expand_call(importer, scope, function, proto, draft.node.name, results)
                    : add_operator(importer, scope, proto, &draft);
}

dia_status dia_import_node(dia_importer *importer, dia_scope *scope, const Onnx__NodeProto *node) {
    if (++importer->node_count > importer->options->max_nodes)
        return dia_fail(importer->error, DIA_ERROR_LIMIT, "it has too many nodes for `max_nodes`, which is %" PRId64,
                        importer->options->max_nodes);
    Onnx__NodeProto proto = *node;
    if (scope->is_in_function)
        DIA_TRY(dia_resolve_references(importer, scope, &proto));
    if (!*dia_onnx_domain(proto.domain) && !strcmp(dia_proto_text(proto.op_type), "Constant")) {
        dia_binding *binding = proto.n_output && *proto.output[0] ? dia_scope_find(scope, proto.output[0]) : NULL;
        return dia_import_constant(importer, scope, &proto, binding ? binding : &(dia_binding){0});
    }
    dia_value **results = DIA_NEW(scope->arena, dia_value *, proto.n_output);
    if (!results)
        return dia_fail_memory(importer->error);
    DIA_TRY(add_call_or_operator(importer, scope, &proto, results));
    for (size_t i = 0; i < proto.n_output; i++)
        if (*proto.output[i])
            dia_scope_find(scope, proto.output[i])->value = results[i];
    return DIA_OK;
}
