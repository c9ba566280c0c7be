#include "record/record.h"

#include "tensor/element.h"
#include "tensor/shape.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void dia_record_clear(dia_record *record) {
    dia_allocator allocator = record->arena.allocator;
    dia_arena_clear(&record->arena);
    *record = (dia_record){dia_arena_make(&allocator)};
}

dia_status dia_record_add(dia_record *record, const char *name, const dia_tensor *tensor, dia_error *error) {
    if (dia_record_find(record, name))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "two tensors are called \"%s\"", name);
    dia_arena *arena = &record->arena;
    dia_record_tensor *entry = DIA_NEW(arena, dia_record_tensor, 1);
    if (entry)
        *entry = (dia_record_tensor){dia_arena_format(arena, "%s", name), *tensor};
    if (!entry || !entry->name || !DIA_APPEND(arena, record->tensors, record->tensor_count, entry) ||
        !dia_map_put(&record->tensors_by_name, arena, name, strlen(name), &entry->tensor))
        return dia_fail_memory(error);
    return DIA_OK;
}

const dia_tensor *dia_record_find(const dia_record *record, const char *name) {
    return dia_map_get(&record->tensors_by_name, name, strlen(name));
}

static dia_record_note *note_of(const dia_record *record, const char *key) {
    for (int i = 0; i < record->note_count; i++)
        if (!strcmp(record->notes[i].key, key))
            return &record->notes[i];
    return NULL;
}

dia_status dia_record_set_note(dia_record *record, const char *key, const char *value, dia_error *error) {
    dia_record_note *old = note_of(record, key);
    dia_arena *arena = &record->arena;
    dia_record_note note = {old ? old->key : dia_arena_format(arena, "%s", key), dia_arena_format(arena, "%s", value)};
    if (!note.key || !note.value || (!old && !DIA_APPEND(arena, record->notes, record->note_count, note)))
        return dia_fail_memory(error);
    if (old)
        *old = note;
    return DIA_OK;
}

const char *dia_record_find_note(const dia_record *record, const char *key) {
    const dia_record_note *note = note_of(record, key);
    return note ? note->value : NULL;
}

typedef struct differences {
    char text[800];
    size_t length;
    int count, listed;
} differences;

/* Those that no longer fit are only counted. */
DIA_PRINTF(2) static void differ(differences *list, const char *format, ...) {
    char line[sizeof list->text - 2];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (list->count++ > list->listed || list->length + strlen(line) + 2 >= sizeof list->text)
        return;
    list->length += (size_t)snprintf(list->text + list->length, sizeof list->text - list->length, "%s%s",
                                     list->listed++ ? "; " : "", line);
}

dia_status dia_record_match(const dia_record *expected, const dia_record *found, dia_error *error) {
    differences list = {""};
    for (int i = 0; i < expected->tensor_count; i++) {
        const char *name = expected->tensors[i]->name;
        const dia_tensor *wanted = &expected->tensors[i]->tensor, *tensor = dia_record_find(found, name);
        if (!tensor)
            differ(&list, "\"%.200s\" is missing", name);
        else if (!dia_same_shape(tensor, wanted))
            differ(&list, "\"%.200s\" has shape %s, expected %s", name, dia_shape_of(tensor).text,
                   dia_shape_of(wanted).text);
        else if (dia_is_float(tensor->dtype) != dia_is_float(wanted->dtype))
            differ(&list, "\"%.200s\" has type %s, expected %s", name, dia_dtype_name(tensor->dtype),
                   dia_dtype_name(wanted->dtype));
    }
    for (int i = 0; i < found->tensor_count; i++)
        if (!dia_record_find(expected, found->tensors[i]->name))
            differ(&list, "\"%.200s\" is extra", found->tensors[i]->name);
    if (list.count > list.listed)
        return dia_fail(error, DIA_ERROR_SHAPE, "%s; and %d more", list.text, list.count - list.listed);
    return list.count ? dia_fail(error, DIA_ERROR_SHAPE, "%s", list.text) : DIA_OK;
}
