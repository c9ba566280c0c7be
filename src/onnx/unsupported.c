#include "base/text.h"
#include "onnx/importer.h"

#include <stdio.h>

typedef struct dia_unknown_operator {
    dia_operator stand_in;
    const char *domain, *first_node;
    int count;
} unknown_operator;

dia_status dia_note_unknown(dia_importer *importer, const Onnx__NodeProto *node, const char *name,
                            const dia_operator **stand_in) {
    dia_arena *scratch = &importer->reader.store.scratch;
    const char *domain = dia_onnx_domain(node->domain), *type = dia_proto_text(node->op_type);
    char key[256];
    size_t key_size = (size_t)snprintf(key, sizeof key, "%.100s\n%.100s", domain, type);
    unknown_operator *unknown = dia_map_get(&importer->unknown_by_name, key, key_size);
    if (!unknown) {
        unknown = DIA_NEW(&importer->graph->arena, unknown_operator, 1);
        if (!unknown || !dia_map_put(&importer->unknown_by_name, scratch, key, key_size, unknown) ||
            !DIA_APPEND(scratch, importer->unknown, importer->unknown_count, unknown))
            return dia_fail_memory(importer->error);
        *unknown = (unknown_operator){{type, 0, DIA_VARIADIC, DIA_VARIADIC}, domain, name};
    }
    unknown->count++;
    *stand_in = &unknown->stand_in;
    return DIA_OK;
}

dia_status dia_defer_refusal(dia_importer *importer, dia_status status, const char **refusal) {
    if (status != DIA_ERROR_UNSUPPORTED)
        return status;
    if (!*refusal)
        *refusal = dia_arena_format(&importer->graph->arena, "%s", importer->error->message);
    return *refusal ? DIA_OK : dia_fail_memory(importer->error);
}

static const char *advice(const dia_importer *importer) {
    for (int i = 0; i < importer->unknown_count; i++)
        if (!strcmp(importer->unknown[i]->domain, "com.microsoft.nchwc"))
            return "ONNX Runtime has laid the model out for one processor, so use the original file, or optimise it at "
                   "the extended level (ORT_ENABLE_EXTENDED); ";
    return "";
}

/* A width of 0 leaves the node's name out, so that a long list fits an error message. */
static size_t write_entry(char *to, size_t room, const unknown_operator *unknown, int name_width) {
    char example[128] = "";
    if (name_width)
        snprintf(example, sizeof example, ", %s\"%.*s%s\"", unknown->count > 1 ? "first " : "", name_width,
                 unknown->first_node, strnlen(unknown->first_node, 128) > (size_t)name_width ? "..." : "");
    return (size_t)snprintf(to, room, "%.60s%s%.60s (%d node%s%s)", unknown->domain, *unknown->domain ? "." : "",
                            unknown->stand_in.name, unknown->count, unknown->count > 1 ? "s" : "", example);
}

static size_t write_list(const dia_importer *importer, char *to, int name_width) {
    size_t length = 0;
    for (int i = 0; i < importer->unknown_count; i++) {
        char entry[320];
        size_t entry_length = write_entry(entry, sizeof entry, importer->unknown[i], name_width);
        if (to)
            dia_put_text(dia_put_text(to + length, i ? ", " : ""), entry);
        length += entry_length + (i ? 2 : 0);
    }
    return length;
}

dia_status dia_report_unsupported(dia_importer *importer) {
    enum { ROOM = 800, NAME_WIDTH = 80 };
    importer->file->unsupported = importer->refusal;
    if (!importer->unknown_count)
        return DIA_OK;
    int width = write_list(importer, NULL, NAME_WIDTH) <= ROOM ? NAME_WIDTH : 0;
    char *list = DIA_NEW(&importer->reader.store.scratch, char, write_list(importer, NULL, width) + sizeof ", ");
    if (!list)
        return dia_fail_memory(importer->error);
    write_list(importer, list, width);
    importer->file->unsupported = dia_arena_format(&importer->graph->arena, "%sunsupported operator%s: %s",
                                                   advice(importer), importer->unknown_count > 1 ? "s" : "", list);
    return importer->file->unsupported ? DIA_OK : dia_fail_memory(importer->error);
}
