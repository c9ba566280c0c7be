#include "onnx/importer.h"
#include "onnx/untie.h"

#include "base/memory.h"
#include "base/read_file.h"
#include "onnx/files.h"
#include "onnx/lift.h"

#include <inttypes.h>

enum { LATEST_OPSET = 26, FIRST_IR_WITH_OPSETS = 3 };

static dia_status import_inputs(dia_importer *importer, dia_scope *scope, const Onnx__GraphProto *proto) {
    dia_graph *graph = importer->graph;
    for (size_t i = 0; i < proto->n_input; i++) {
        const dia_binding *known = dia_scope_find(scope, dia_proto_text(proto->input[i]->name));
        if (known && known->value->tensor.data)
            continue;
        dia_tensor_info info;
        int count = graph->input_count;
        DIA_TRY(dia_declare(importer, proto->input[i], true, &info));
        if (!DIA_APPEND(&graph->arena, importer->file->inputs, count, info))
            return dia_fail_memory(importer->error);
        dia_value *value = dia_graph_input(graph, info.name, &(dia_tensor){.dtype = info.dtype});
        DIA_TRY(dia_graph_status(graph, importer->error));
        value->is_sequence = info.is_sequence;
        value->is_optional = info.is_optional;
        DIA_TRY(dia_scope_bind(importer, scope, info.name, (dia_binding){value, -1}));
    }
    return DIA_OK;
}

static dia_status import_outputs(dia_importer *importer, const dia_scope *scope, const Onnx__GraphProto *proto) {
    if (!proto->n_output)
        return dia_fail(importer->error, DIA_ERROR_FORMAT, "its graph has no outputs");
    dia_tensor_info *infos = importer->file->outputs =
        DIA_NEW(&importer->graph->arena, dia_tensor_info, proto->n_output);
    if (!infos)
        return dia_fail_memory(importer->error);
    for (size_t i = 0; i < proto->n_output; i++) {
        DIA_TRY(dia_declare(importer, proto->output[i], false, &infos[i]));
        dia_value *value = dia_scope_use(importer, scope, infos[i].name);
        if (!value)
            return dia_fail(importer->error, DIA_ERROR_FORMAT, "nothing defines output \"%.200s\"", infos[i].name);
        infos[i].is_sequence = value->is_sequence;
        infos[i].is_optional |= value->is_optional;
        dia_graph_output(importer->graph, value);
    }
    return dia_graph_status(importer->graph, importer->error);
}

static dia_status import_metadata(dia_importer *importer, const Onnx__ModelProto *model) {
    dia_onnx_file *file = importer->file;
    for (size_t i = 0; i < model->n_metadata_props; i++) {
        const Onnx__StringStringEntryProto *proto = model->metadata_props[i];
        dia_metadata_entry entry = {dia_proto_text(proto->key), dia_proto_text(proto->value)};
        if (!DIA_APPEND(&importer->graph->arena, file->metadata, file->metadata_count, entry))
            return dia_fail_memory(importer->error);
    }
    return DIA_OK;
}

static dia_status import_model(dia_importer *importer) {
    const dia_model_options *options = importer->options;
    Onnx__ModelProto *model = importer->file->model;
    dia_scope scope = {.arena = &importer->reader.store.scratch};
    scope.opset =
        dia_default_opset(model->opset_import, model->n_opset_import, model->ir_version < FIRST_IR_WITH_OPSETS);
    if (scope.opset > LATEST_OPSET && options->on_warning) {
        dia_error warning;
        dia_error_set(&warning, DIA_OK, "the model uses opset %" PRId64 "; its operators are run as those of opset %d",
                      scope.opset, LATEST_OPSET);
        options->on_warning(options->warning_user, warning.message);
    }
    importer->graph->key = dia_graph_borrow(importer->graph, "key", &(dia_tensor){NULL, DIA_I64, 1, {3}});
    DIA_TRY(import_metadata(importer, model));
    DIA_TRY(dia_index_functions(importer, model));
    DIA_TRY(dia_untie_weights(&importer->reader, importer->file, importer->error));
    DIA_TRY(dia_import_initialisers(importer, &scope, model->graph));
    DIA_TRY(import_inputs(importer, &scope, model->graph));
    DIA_TRY(dia_import_nodes(importer, &scope, model->graph->node, model->graph->n_node));
    DIA_TRY(import_outputs(importer, &scope, model->graph));
    DIA_TRY(dia_adopt_integer_weights(importer));
    return dia_report_unsupported(importer);
}

static dia_status parse_model(dia_importer *importer, const void *bytes, size_t size, bool is_own) {
    ProtobufCMessage *message = NULL;
    dia_error *error = importer->error;
    DIA_TRY(dia_onnx_count_bytes(&importer->reader, size, error));
    dia_lifted *lifted = NULL;
    if (is_own && !importer->graph->arena.allocator.allocate)
        size = dia_lift_elements(&importer->reader.store, (uint8_t *)bytes, size, &lifted);
    dia_status status = dia_proto_parse(&importer->reader.store, &onnx__model_proto__descriptor, bytes, size,
                                        (int)importer->options->max_nesting, &message, error);
    importer->file->model = (Onnx__ModelProto *)message;
    if (status == DIA_OK && !importer->file->model->graph)
        status = dia_fail(error, DIA_ERROR_FORMAT, "it holds no graph");
    if (status == DIA_OK)
        dia_restore_elements(importer->file->model->graph, lifted);
    if (status != DIA_ERROR_FORMAT)
        return status;
    const char *identity = dia_onnx_identify(bytes, size);
    if (identity)
        dia_error_set(error, status, "it is %s", identity);
    dia_error_prefix(error, "not an ONNX model");
    return status;
}

/* With a path, `bytes` is a block that is freed as soon as it has been parsed. */
static dia_status import(const char *path, const void *bytes, size_t size, const dia_model_options *options,
                         dia_onnx_file *file, dia_error *error) {
    *file = (dia_onnx_file){.graph = dia_graph_new(options->allocator, error)};
    dia_error cause;
    dia_importer importer = {file, file->graph, .error = &cause, .options = options};
    dia_status status = DIA_ERROR_MEMORY;
    if (file->graph) {
        importer.reader = (dia_tensor_reader){dia_proto_open(&file->graph->arena), path, options->max_file_bytes};
        status = parse_model(&importer, bytes, size, path != NULL);
    }
    if (path)
        dia_free((void *)bytes);
    if (!file->graph)
        return status;
    if (status == DIA_OK)
        status = import_model(&importer);
    if (!dia_proto_close(&importer.reader.store) && status == DIA_OK)
        status = dia_fail_memory(&cause);
    if (status == DIA_OK)
        return DIA_OK;
    dia_graph_free(file->graph);
    *file = (dia_onnx_file){0};
    return dia_fail(error, status, "%s", cause.message);
}

dia_status dia_onnx_import_bytes(const void *bytes, size_t size, const dia_model_options *options, dia_onnx_file *file,
                                 dia_error *error) {
    return import(NULL, bytes, size, options, file, error);
}

dia_status dia_onnx_import_path(const char *path, const dia_model_options *options, dia_onnx_file *file,
                                dia_error *error) {
    void *bytes;
    size_t size;
    bool is_lowered = options->max_file_bytes < (int64_t)DIA_PROTO_MAX_BYTES;
    DIA_TRY(dia_read_whole_file(path, options->allocator,
                                is_lowered ? (uint64_t)options->max_file_bytes : DIA_PROTO_MAX_BYTES,
                                is_lowered ? "`max_file_bytes`" : "the format's limit", &bytes, &size, error));
    return import(path, bytes, size, options, file, error);
}
