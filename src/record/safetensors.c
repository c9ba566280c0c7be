/* A file is 8 bytes that give the header's length, a JSON header, and the tensors without a gap. All
 * numbers are little-endian. */

#include "base/memory.h"
#include "base/read_file.h"
#include "base/whole_file.h"
#include "record/record.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { PREFIX_BYTES = 8, WIDEST_TYPE = 8, MAX_NOTES = 10000 };
static const uint64_t MAX_HEADER_BYTES = 100000000;
static const char NOTES[] = "__metadata__";

static const char *const TYPE_NAMES[] = {
    [DIA_F32] = "F32", [DIA_U8] = "U8",   [DIA_I8] = "I8",     [DIA_U16] = "U16", [DIA_I16] = "I16",
    [DIA_I32] = "I32", [DIA_I64] = "I64", [DIA_BOOL] = "BOOL", [DIA_F16] = "F16", [DIA_F64] = "F64",
    [DIA_U32] = "U32", [DIA_U64] = "U64", [DIA_BF16] = "BF16",
};

static dia_status fail_text(const char *name, dia_error *error) {
    return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot record \"%s\": it is not UTF-8, or memory ran out", name);
}

static json_t *describe_tensor(const dia_tensor *tensor, size_t offset) {
    json_t *shape = json_array();
    int failures = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        failures |= json_array_append_new(shape, json_integer(tensor->shape[axis]));
    json_t *entry =
        failures ? NULL
                 : json_pack("{s:s, s:O, s:[I,I]}", "dtype", TYPE_NAMES[tensor->dtype], "shape", shape, "data_offsets",
                             (json_int_t)offset, (json_int_t)offset + (json_int_t)dia_tensor_bytes(tensor));
    json_decref(shape);
    return entry;
}

/* The widest types come first, so that each tensor is aligned. Only those that are not dense are copied. */
static dia_status describe(const dia_record *record, json_t *header, dia_arena *arena, dia_file_part *parts,
                           dia_error *error) {
    if (record->note_count && json_object_set_new(header, NOTES, json_object()))
        return dia_fail_memory(error);
    for (int i = 0; i < record->note_count; i++)
        if (json_object_set_new(json_object_get(header, NOTES), record->notes[i].key,
                                json_string(record->notes[i].value)))
            return fail_text(record->notes[i].key, error);
    size_t end = 0;
    for (size_t width = WIDEST_TYPE; width; width /= 2)
        for (int i = 0; i < record->tensor_count; i++) {
            const dia_record_tensor *entry = record->tensors[i];
            if (dia_dtype_size(entry->tensor.dtype) != width)
                continue;
            if (!strcmp(entry->name, NOTES))
                return dia_fail(error, DIA_ERROR_ARGUMENT, "no tensor may be called \"%s\"", NOTES);
            if (json_object_set_new(header, entry->name, describe_tensor(&entry->tensor, end)))
                return fail_text(entry->name, error);
            const dia_tensor *from = &entry->tensor;
            dia_tensor dense = dia_tensor_dense(from->dtype, from->rank, from->shape, from->data);
            if (!dia_is_dense(from, NULL)) {
                if (!(dense.data = dia_arena_buffer(arena, dia_tensor_bytes(from))))
                    return dia_fail_memory(error);
                dia_convert(&dense, from);
            }
            *parts++ = (dia_file_part){dense.data, dia_tensor_bytes(from)};
            end += dia_tensor_bytes(from);
        }
    return DIA_OK;
}

static dia_status format_header(const json_t *header, dia_arena *arena, dia_file_part *part, dia_error *error) {
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t padded = (uint64_t)dia_round_up((int64_t)length, WIDEST_TYPE);
    char *bytes = length ? dia_arena_take(arena, PREFIX_BYTES + (size_t)padded) : NULL;
    if (!bytes)
        return dia_fail_memory(error);
    memcpy(bytes, &padded, PREFIX_BYTES);
    memset(bytes + PREFIX_BYTES, ' ', (size_t)padded);
    *part = (dia_file_part){bytes, PREFIX_BYTES + (size_t)padded};
    return json_dumpb(header, bytes + PREFIX_BYTES, length, JSON_COMPACT) == length ? DIA_OK : dia_fail_memory(error);
}

dia_status dia_record_write(const dia_record *record, const char *path, dia_error *error) {
    if (!path)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "path is NULL");
    json_t *header = json_object();
    dia_arena arena = dia_arena_make(&record->arena.allocator);
    size_t count = (size_t)record->tensor_count + 1;
    dia_file_part *parts = DIA_NEW(&arena, dia_file_part, count);
    dia_status status = header && parts ? describe(record, header, &arena, parts + 1, error) : dia_fail_memory(error);
    if (status == DIA_OK)
        status = format_header(header, &arena, parts, error);
    if (status == DIA_OK)
        status = dia_write_file_parts(path, parts, count, error);
    json_decref(header);
    dia_arena_clear(&arena);
    return status;
}

static dia_status read_notes(dia_record *record, json_t *notes, dia_error *error) {
    if (!(json_is_object(notes) || json_is_null(notes)) || json_object_size(notes) > MAX_NOTES)
        return dia_fail(error, DIA_ERROR_FORMAT, "its metadata is not a map of at most %d texts", MAX_NOTES);
    const char *key;
    json_t *value;
    json_object_foreach(notes, key, value) {
        if (!json_is_string(value))
            return dia_fail(error, DIA_ERROR_FORMAT, "its metadata \"%.200s\" is not a text", key);
        DIA_TRY(dia_record_set_note(record, key, json_string_value(value), error));
    }
    return DIA_OK;
}

static dia_status read_form(const char *type, const json_t *shape, dia_tensor *tensor, dia_error *error) {
    int dtype = 0;
    while (dtype < DIA_COUNT_OF(TYPE_NAMES) && !(TYPE_NAMES[dtype] && !strcmp(TYPE_NAMES[dtype], type)))
        dtype++;
    if (dtype == DIA_COUNT_OF(TYPE_NAMES))
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "its type %.40s is not supported", type);
    int64_t sizes[DIA_MAX_RANK];
    bool is_list = json_is_array(shape) && json_array_size(shape) <= DIA_MAX_RANK;
    int rank = is_list ? (int)json_array_size(shape) : 0;
    for (int axis = 0; axis < rank; axis++) {
        is_list &= json_is_integer(json_array_get(shape, (size_t)axis));
        sizes[axis] = json_integer_value(json_array_get(shape, (size_t)axis));
    }
    if (!is_list)
        return dia_fail(error, DIA_ERROR_FORMAT, "its shape is not a list of at most %d sizes", DIA_MAX_RANK);
    *tensor = dia_tensor_dense((dia_dtype)dtype, rank, sizes, NULL);
    return dia_tensor_check(tensor, error);
}

typedef struct extent {
    json_int_t begin, end;
    dia_tensor *tensor;
} extent;

static dia_status read_tensor(dia_record *record, const char *name, json_t *entry, extent *place, dia_error *error) {
    const char *type;
    json_t *shape;
    json_error_t cause;
    if (json_unpack_ex(entry, &cause, 0, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                       &place->begin, &place->end))
        return dia_fail(error, DIA_ERROR_FORMAT, "its entry is damaged: %s", cause.text);
    dia_tensor tensor;
    DIA_TRY(read_form(type, shape, &tensor, error));
    if (place->begin < 0 || place->end < place->begin ||
        (uint64_t)(place->end - place->begin) != dia_tensor_bytes(&tensor))
        return dia_fail(error, DIA_ERROR_FORMAT, "it lies from byte %lld to %lld, but %s %s takes %zu bytes",
                        (long long)place->begin, (long long)place->end, dia_dtype_name(tensor.dtype),
                        dia_shape_of(&tensor).text, dia_tensor_bytes(&tensor));
    DIA_TRY(dia_record_add(record, name, &tensor, error));
    place->tensor = &record->tensors[record->tensor_count - 1]->tensor;
    return DIA_OK;
}

static int compare_extents(const void *left, const void *right) {
    const extent *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : (a->end > b->end) - (a->end < b->end);
}

/* The format does not promise alignment, so a tensor that lacks it is copied. */
static dia_status place_tensors(dia_record *record, extent *places, char *data, size_t size, dia_error *error) {
    qsort(places, (size_t)record->tensor_count, sizeof *places, compare_extents);
    json_int_t end = 0;
    for (int i = 0; i < record->tensor_count; end = places[i++].end)
        if (places[i].begin != end)
            return dia_fail(error, DIA_ERROR_FORMAT, "its tensors overlap or leave a gap at byte %lld", (long long)end);
    if ((uint64_t)end != size)
        return dia_fail(error, DIA_ERROR_FORMAT, "it has %zu bytes of tensors, expected %lld%s", size, (long long)end,
                        (uint64_t)end > size ? ": it was cut short" : "");
    for (int i = 0; i < record->tensor_count; i++) {
        dia_tensor *tensor = places[i].tensor;
        tensor->data = data + places[i].begin;
        if ((uintptr_t)tensor->data % dia_dtype_size(tensor->dtype))
            tensor->data = dia_arena_copy(&record->arena, tensor->data, dia_tensor_bytes(tensor), 1);
        if (!tensor->data)
            return dia_fail_memory(error);
    }
    return DIA_OK;
}

static dia_status read_header(dia_record *record, json_t *header, char *data, size_t size, dia_error *error) {
    extent *places = DIA_NEW(&record->arena, extent, json_object_size(header));
    if (!places)
        return dia_fail_memory(error);
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (!strcmp(name, NOTES)) {
            DIA_TRY(read_notes(record, entry, error));
            continue;
        }
        dia_status status = read_tensor(record, name, entry, &places[record->tensor_count], error);
        if (status != DIA_OK) {
            dia_error_prefix(error, "tensor \"%.200s\"", name);
            return status;
        }
    }
    return place_tensors(record, places, data, size, error);
}

dia_status dia_record_parse(dia_record *record, void *block, size_t size, dia_error *error) {
    if (!dia_arena_adopt(&record->arena, block))
        return dia_fail_memory(error);
    char *bytes = block;
    uint64_t length = UINT64_MAX;
    if (size > PREFIX_BYTES && bytes[PREFIX_BYTES] == '{')
        memcpy(&length, bytes, PREFIX_BYTES);
    if (length > MAX_HEADER_BYTES)
        return dia_fail(error, DIA_ERROR_FORMAT, "it is not a safetensors file");
    if (length > size - PREFIX_BYTES)
        return dia_fail(error, DIA_ERROR_FORMAT, "it has %zu bytes, but its header takes %" PRIu64 ": it was cut short",
                        size, length);
    json_error_t cause;
    json_t *header = json_loadb(bytes + PREFIX_BYTES, (size_t)length, JSON_REJECT_DUPLICATES, &cause);
    if (!header)
        return dia_fail(error, DIA_ERROR_FORMAT, "its header is damaged: %s", cause.text);
    size_t start = PREFIX_BYTES + (size_t)length;
    dia_status status = read_header(record, header, bytes + start, size - start, error);
    json_decref(header);
    return status;
}

dia_status dia_record_read(dia_record *record, const char *path, dia_error *error) {
    if (!path)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "path is NULL");
    void *block;
    size_t size;
    dia_status status =
        dia_read_whole_file(path, &record->arena.allocator, DIA_MAX_BYTES, "the limit", &block, &size, error);
    if (status == DIA_OK)
        status = dia_record_parse(record, block, size, error);
    if (status != DIA_OK)
        dia_error_prefix(error, "%s", path);
    return status;
}
