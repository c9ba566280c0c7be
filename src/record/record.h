#ifndef DIA_RECORD_RECORD_H
#define DIA_RECORD_RECORD_H

/* Named tensors and notes, as a safetensors file holds them. */

#include "base/map.h"

#include <diabolo/tensor.h>

typedef struct dia_record_tensor {
    const char *name;
    dia_tensor tensor;
} dia_record_tensor;

typedef struct dia_record_note {
    const char *key, *value;
} dia_record_note;

/* Start from `{dia_arena_make(allocator)}`. Texts, and the elements of a file that was read, live in the arena. */
typedef struct dia_record {
    dia_arena arena;
    dia_record_tensor **tensors;
    dia_record_note *notes;
    int tensor_count, note_count;
    dia_map tensors_by_name;
} dia_record;

/* Frees all, and leaves an empty record. */
void dia_record_clear(dia_record *record);

/* Both copy their texts. The tensor's elements are borrowed, and it may have any strides. */
dia_status dia_record_add(dia_record *record, const char *name, const dia_tensor *tensor, dia_error *error);
dia_status dia_record_set_note(dia_record *record, const char *key, const char *value, dia_error *error);

/* NULL if there is none. */
const dia_tensor *dia_record_find(const dia_record *record, const char *name);
const char *dia_record_find_note(const dia_record *record, const char *key);

/* Fails, with a list of all differences, unless `found` has just the names and shapes of `expected`,
 * and floats wherever that has. */
dia_status dia_record_match(const dia_record *expected, const dia_record *found, dia_error *error);

/* Writes whole and then renames. */
dia_status dia_record_write(const dia_record *record, const char *path, dia_error *error);

/* Fills an empty record, which the caller clears whatever the outcome. Errors name the path. */
dia_status dia_record_read(dia_record *record, const char *path, dia_error *error);

/* The same from a file's bytes, in a block from dia_alloc() that it takes over. Errors call the file "it". */
dia_status dia_record_parse(dia_record *record, void *block, size_t size, dia_error *error);

#endif
