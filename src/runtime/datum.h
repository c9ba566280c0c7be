#ifndef DIA_RUNTIME_DATUM_H
#define DIA_RUNTIME_DATUM_H

/* The values that pass between stages, in one session. A datum counts its owners, and never changes while it has
 * several. */

#include "runtime/reserve.h"

/* Counts the bytes of a run's data against its limit. */
typedef struct dia_heap {
    const dia_allocator *allocator;
    int64_t max_bytes;
    size_t bytes, peak;
} dia_heap;

typedef enum dia_datum_kind { DIA_DATUM_ABSENT, DIA_DATUM_TENSOR, DIA_DATUM_SEQUENCE } dia_datum_kind;

/* Sequences that grew from one another share their first items, so appending in a loop takes constant time. */
typedef struct dia_item_list {
    int owners;
    int64_t count;
    dia_reserve items;
} dia_item_list;

typedef struct dia_datum {
    int owners;
    dia_datum_kind kind;
    dia_tensor tensor; /* without data if it is only planned; of a sequence, the type alone */
    dia_reserve memory;
    size_t charged;
    dia_item_list *list;
    int64_t length;
} dia_datum;

/* Holds one value. It keeps two data for their memory, since a loop reads the last turn's while it writes the next. */
typedef struct dia_slot {
    dia_datum *value; /* NULL if it is not known */
    dia_datum *kept[2];
} dia_slot;

static inline bool dia_has_data(const dia_tensor *tensor) {
    return tensor->data || !dia_tensor_count(tensor);
}

/* Whether the tensor lies in memory of another's, such as an input, a weight or the caller's buffer. */
static inline bool dia_is_borrowed(const dia_datum *datum) {
    return datum->tensor.data && datum->tensor.data != datum->memory.data;
}

static inline dia_datum *dia_item_of_list(const dia_datum *sequence, int64_t index) {
    return ((dia_datum **)sequence->list->items.data)[index];
}

/* Whether the run may have `more` bytes beside its data. */
dia_status dia_heap_check(dia_heap *heap, size_t more, dia_error *error);

/* The result has one owner, and is absent. */
dia_datum *dia_datum_new(const dia_heap *heap, dia_error *error);
void dia_datum_free(dia_heap *heap, dia_datum *datum);

/* Makes an absent datum a dense tensor like `like`, and counts its bytes. It has no data until it is given some. */
void dia_datum_declare(dia_heap *heap, dia_datum *datum, const dia_tensor *like);
dia_status dia_datum_allocate(dia_heap *heap, dia_datum *datum, dia_error *error);

/* The two together, with a copy of `from`'s elements if it has data. */
dia_status dia_datum_copy(dia_heap *heap, dia_datum *datum, const dia_tensor *from, dia_error *error);

/* Adds a row like `row` to a tensor that starts absent, in constant time on average. */
dia_status dia_datum_append_row(dia_heap *heap, dia_datum *datum, const dia_tensor *row, dia_error *error);

/* Makes an absent datum the sequence of the first `length` items of `from`, which may be NULL for none. */
void dia_sequence_start(dia_datum *datum, dia_dtype dtype, const dia_datum *from, int64_t length);

/* Appends a tensor, of which it becomes an owner, or a copy if that is borrowed. */
dia_status dia_sequence_append(dia_heap *heap, dia_datum *sequence, dia_datum *item, dia_error *error);
dia_status dia_sequence_append_copy(dia_heap *heap, dia_datum *sequence, const dia_tensor *item, dia_error *error);

/* `value` may be NULL. The slot becomes one of its owners. */
void dia_slot_set(dia_heap *heap, dia_slot *slot, dia_datum *value);

/* Gives the slot an absent datum that nothing else reads. */
dia_datum *dia_slot_renew(dia_heap *heap, dia_slot *slot, dia_error *error);

/* Forgets all values. Unless `keeps_memory`, the slots are then as new. */
void dia_slots_clear(dia_heap *heap, dia_slot *slots, int count, bool keeps_memory);

#endif
