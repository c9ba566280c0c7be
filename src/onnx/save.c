#include "onnx/save.h"

#include "onnx/importer.h"

/* The entries of `file->metadata` and of the parsed file correspond one to one. */
static bool append_entry(dia_onnx_file *file, const char *key) {
    dia_arena *arena = &file->graph->arena;
    Onnx__ModelProto *model = file->model;
    size_t count = model->n_metadata_props;
    Onnx__StringStringEntryProto **entries = DIA_NEW(arena, Onnx__StringStringEntryProto *, count + 1);
    Onnx__StringStringEntryProto *entry = DIA_NEW(arena, Onnx__StringStringEntryProto, 1);
    char *copy = dia_arena_format(arena, "%s", key);
    if (!entries || !entry || !copy ||
        !DIA_APPEND(arena, file->metadata, file->metadata_count, ((dia_metadata_entry){copy, ""})))
        return false;
    onnx__string_string_entry_proto__init(entry);
    entry->key = copy;
    for (size_t i = 0; i < count; i++)
        entries[i] = model->metadata_props[i];
    entries[model->n_metadata_props++] = entry;
    model->metadata_props = entries;
    return true;
}

dia_status dia_onnx_set_metadata(dia_onnx_file *file, const char *key, const char *value, dia_error *error) {
    int first = 0;
    while (first < file->metadata_count && strcmp(file->metadata[first].key, key) != 0)
        first++;
    char *copy = dia_arena_format(&file->graph->arena, "%s", value);
    if (!copy || (first == file->metadata_count && !append_entry(file, key)))
        return dia_fail_memory(error);
    for (int i = first; i < file->metadata_count; i++)
        if (!strcmp(file->metadata[i].key, key))
            file->metadata[i].value = file->model->metadata_props[i]->value = copy;
    return DIA_OK;
}

/* The parsed file borrows the elements. Nothing reads them there but the save that follows. */
static void lend(const dia_onnx_home *home, const dia_tensor *variable) {
    if (home->tensor) {
        home->tensor->raw_data = (ProtobufCBinaryData){dia_tensor_bytes(variable), variable->data};
    } else if (variable->rank) {
        home->attribute->floats = variable->data;
    } else {
        home->attribute->has_f = true;
        home->attribute->f = *(const float *)variable->data;
    }
}

dia_tensor *dia_onnx_save(dia_onnx_file *file, dia_error *error) {
    if (file->unsupported) {
        dia_error_set(error, DIA_ERROR_UNSUPPORTED, "%s", file->unsupported);
        return NULL;
    }
    for (int i = 0; i < file->graph->variable_count; i++)
        lend(&file->homes[i], &file->graph->variables[i]->tensor);
    return dia_proto_serialise(&file->model->base, error);
}
