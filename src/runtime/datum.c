#include "runtime/datum.h"

#include "tensor/view.h"

#include <inttypes.h>
#include <string.h>

/* About what an item of a sequence costs beside its elements: its datum, two blocks' headers, and its places in lists.
 */
enum { ITEM_OVERHEAD = 512 };

dia_status dia_heap_check(dia_heap *heap, size_t more, dia_error *error) {
    size_t bytes = dia_add_bytes(heap->bytes, more);
    heap->peak = bytes > heap->peak ? bytes : heap->peak;
    if (bytes > (uint64_t)heap->max_bytes)
        return dia_fail(error, DIA_ERROR_LIMIT, "the run needs %zu bytes, and `max_plan_bytes` is %" PRId64, bytes,
                        heap->max_bytes);
    return DIA_OK;
}

static void charge(dia_heap *heap, dia_datum *datum, size_t bytes) {
    heap->bytes = dia_add_bytes(heap->bytes - datum->charged, bytes);
    datum->charged = bytes;
}

static void free_list(dia_heap *heap, dia_item_list *list) {
    if (!list || --list->owners)
        return;
    for (int64_t i = 0; i < list->count; i++)
        dia_datum_free(heap, ((dia_datum **)list->items.data)[i]);
    heap->bytes -= (size_t)list->count * ITEM_OVERHEAD;
    dia_free(list->items.data);
    dia_free(list);
}

static void make_absent(dia_heap *heap, dia_datum *datum) {
    charge(heap, datum, 0);
    free_list(heap, datum->list);
    *datum = (dia_datum){datum->owners, .memory = datum->memory};
}

dia_datum *dia_datum_new(const dia_heap *heap, dia_error *error) {
    dia_datum *datum = dia_alloc(heap->allocator, sizeof *datum);
    if (datum)
        *datum = (dia_datum){1};
    else
        (void)dia_fail_memory(error);
    return datum;
}

void dia_datum_free(dia_heap *heap, dia_datum *datum) {
    if (!datum || --datum->owners)
        return;
    make_absent(heap, datum);
    dia_free(datum->memory.data);
    dia_free(datum);
}

void dia_datum_declare(dia_heap *heap, dia_datum *datum, const dia_tensor *like) {
    datum->kind = DIA_DATUM_TENSOR;
    datum->tensor = dia_tensor_dense(like->dtype, like->rank, like->shape, NULL);
    charge(heap, datum, dia_slot_bytes(like));
}

dia_status dia_datum_allocate(dia_heap *heap, dia_datum *datum, dia_error *error) {
    DIA_TRY(dia_heap_check(heap, 0, error));
    DIA_TRY(dia_grow(heap->allocator, &datum->memory, datum->charged, error));
    datum->tensor.data = datum->memory.data;
    return DIA_OK;
}

dia_status dia_datum_copy(dia_heap *heap, dia_datum *datum, const dia_tensor *from, dia_error *error) {
    dia_datum_declare(heap, datum, from);
    if (!dia_has_data(from))
        return DIA_OK;
    DIA_TRY(dia_datum_allocate(heap, datum, error));
    dia_convert(&datum->tensor, from);
    return DIA_OK;
}

/* As dia_grow(), but it keeps the first `used` bytes. */
static dia_status extend(const dia_heap *heap, dia_reserve *memory, size_t used, size_t bytes, dia_error *error) {
    if (memory->data && bytes <= memory->bytes)
        return DIA_OK;
    dia_reserve larger = {0};
    DIA_TRY(dia_grow(heap->allocator, &larger, dia_add_bytes(bytes, bytes / 3), error));
    if (used && memory->data)
        memcpy(larger.data, memory->data, used);
    dia_free(memory->data);
    *memory = larger;
    return DIA_OK;
}

dia_status dia_datum_append_row(dia_heap *heap, dia_datum *datum, const dia_tensor *row, dia_error *error) {
    bool is_first = datum->kind == DIA_DATUM_ABSENT, has_data = dia_has_data(row) && (is_first || datum->tensor.data);
    dia_tensor whole = {NULL, row->dtype, row->rank + 1, {is_first ? 0 : datum->tensor.shape[0]}};
    if (whole.rank > DIA_MAX_RANK)
        return dia_fail(error, DIA_ERROR_LIMIT, "it would have rank %d, and the limit is %d", whole.rank, DIA_MAX_RANK);
    memcpy(whole.shape + 1, row->shape, (size_t)row->rank * sizeof *row->shape);
    if (!is_first && (whole.dtype != datum->tensor.dtype || !dia_same_shape(&whole, &datum->tensor)))
        return dia_fail(error, DIA_ERROR_SHAPE, "it is %s %s in this turn, and %s %s over those before",
                        dia_dtype_name(row->dtype), dia_shape_of(row).text, dia_dtype_name(datum->tensor.dtype),
                        dia_shape_of(&datum->tensor).text);
    size_t used = dia_tensor_bytes(&whole);
    whole.shape[0]++;
    dia_datum_declare(heap, datum, &whole);
    /* Growing holds the old block and the new at once. */
    DIA_TRY(dia_heap_check(heap, used, error));
    if (!has_data)
        return DIA_OK;
    DIA_TRY(extend(heap, &datum->memory, used, datum->charged, error));
    datum->tensor.data = datum->memory.data;
    dia_tensor last = dia_tensor_dense(row->dtype, row->rank, row->shape, (char *)datum->memory.data + used);
    dia_convert(&last, row);
    return DIA_OK;
}

void dia_sequence_start(dia_datum *datum, dia_dtype dtype, const dia_datum *from, int64_t length) {
    datum->kind = DIA_DATUM_SEQUENCE;
    datum->tensor = (dia_tensor){.dtype = dtype};
    datum->length = length;
    if (length && (datum->list = from->list))
        datum->list->owners++;
}

static dia_status push(dia_heap *heap, dia_item_list *list, dia_datum *item, dia_error *error) {
    size_t used = (size_t)list->count * sizeof(dia_datum *);
    DIA_TRY(dia_heap_check(heap, ITEM_OVERHEAD, error));
    DIA_TRY(extend(heap, &list->items, used, used + sizeof(dia_datum *), error));
    ((dia_datum **)list->items.data)[list->count++] = item;
    item->owners++;
    heap->bytes += ITEM_OVERHEAD;
    return DIA_OK;
}

/* Gives the sequence a list that ends where it does. */
static dia_status own_end(dia_heap *heap, dia_datum *sequence, dia_error *error) {
    if (sequence->list && sequence->list->count == sequence->length)
        return DIA_OK;
    dia_item_list *list = dia_alloc(heap->allocator, sizeof *list);
    if (!list)
        return dia_fail_memory(error);
    *list = (dia_item_list){1};
    dia_status status = DIA_OK;
    for (int64_t i = 0; sequence->list && i < sequence->length && status == DIA_OK; i++)
        status = push(heap, list, dia_item_of_list(sequence, i), error);
    free_list(heap, status == DIA_OK ? sequence->list : list);
    if (status == DIA_OK)
        sequence->list = list;
    return status;
}

static dia_status append_own(dia_heap *heap, dia_datum *sequence, dia_datum *item, dia_error *error) {
    if (sequence->tensor.dtype && sequence->tensor.dtype != item->tensor.dtype)
        return dia_fail(error, DIA_ERROR_TYPE, "a sequence of %s cannot hold a tensor of %s",
                        dia_dtype_name(sequence->tensor.dtype), dia_dtype_name(item->tensor.dtype));
    DIA_TRY(own_end(heap, sequence, error));
    DIA_TRY(push(heap, sequence->list, item, error));
    sequence->tensor.dtype = item->tensor.dtype;
    sequence->length++;
    return DIA_OK;
}

dia_status dia_sequence_append_copy(dia_heap *heap, dia_datum *sequence, const dia_tensor *item, dia_error *error) {
    dia_datum *copy = dia_datum_new(heap, error);
    dia_status status = copy ? dia_datum_copy(heap, copy, item, error) : DIA_ERROR_MEMORY;
    if (status == DIA_OK)
        status = append_own(heap, sequence, copy, error);
    dia_datum_free(heap, copy);
    return status;
}

dia_status dia_sequence_append(dia_heap *heap, dia_datum *sequence, dia_datum *item, dia_error *error) {
    return dia_is_borrowed(item) ? dia_sequence_append_copy(heap, sequence, &item->tensor, error)
                                 : append_own(heap, sequence, item, error);
}

void dia_slot_set(dia_heap *heap, dia_slot *slot, dia_datum *value) {
    if (value)
        value->owners++;
    dia_datum_free(heap, slot->value);
    slot->value = value;
}

dia_datum *dia_slot_renew(dia_heap *heap, dia_slot *slot, dia_error *error) {
    dia_slot_set(heap, slot, NULL);
    dia_datum **kept = &slot->kept[slot->kept[0] && slot->kept[0]->owners > 1];
    if (*kept && (*kept)->owners == 1) {
        make_absent(heap, *kept);
    } else {
        dia_datum_free(heap, *kept);
        *kept = dia_datum_new(heap, error);
    }
    dia_slot_set(heap, slot, *kept);
    return *kept;
}

void dia_slots_clear(dia_heap *heap, dia_slot *slots, int count, bool keeps_memory) {
    for (dia_slot *slot = slots; slot < slots + count; slot++) {
        dia_slot_set(heap, slot, NULL);
        for (int i = 0; i < DIA_COUNT_OF(slot->kept); i++) {
            if (slot->kept[i])
                make_absent(heap, slot->kept[i]);
            if (!keeps_memory) {
                dia_datum_free(heap, slot->kept[i]);
                slot->kept[i] = NULL;
            }
        }
    }
}
