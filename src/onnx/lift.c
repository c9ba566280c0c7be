#include "onnx/lift.h"

#include "base/os/system.h"

#include <string.h>

enum { GRAPH_FIELD = 7, INITIALISER_FIELD = 5, RAW_DATA_FIELD = 9 };
enum { LEAST_BYTES = 64 << 10, PIECE_BYTES = 2 << 20 };

/* The bytes before `read` have been moved out, or up to `written`. The pages before `kept` and after that are gone. */
typedef struct lifter {
    uint8_t *written;
    const uint8_t *read;
    uintptr_t kept;
} lifter;

typedef struct field {
    const uint8_t *start;
    dia_proto_span content;
} field;

/* Finds a field that a whole message has exactly once, if it is large. */
static bool find_only(dia_proto_span message, unsigned wanted, field *found) {
    int count = 0;
    while (message.next < message.end) {
        field own = {message.next};
        unsigned number;
        if (!dia_proto_read_field(&message, &number, &own.content))
            return false;
        if (number == wanted && count++)
            return false;
        if (number == wanted)
            *found = own;
    }
    return count && found->content.end - found->content.next >= LEAST_BYTES;
}

/* Returns where the byte at `end` will lie. */
static uint8_t *keep_until(lifter *l, const uint8_t *end) {
    if (l->written != l->read)
        memmove(l->written, l->read, (size_t)(end - l->read));
    l->written += end - l->read;
    l->read = end;
    return l->written;
}

/* Rewrites the length of a field, whose content now lies from `content` to what has been written, in as many bytes. */
static void set_length(const lifter *l, uint8_t *start, const uint8_t *content) {
    size_t length = (size_t)(l->written - content);
    while (*start++ & 0x80) {
    }
    for (; start < content; length >>= 7, start++)
        *start = (uint8_t)((length & 0x7F) | (start + 1 < content ? 0x80 : 0));
}

static void release_pages(lifter *l) {
    const uintptr_t mask = PIECE_BYTES - 1, first = ((uintptr_t)l->written + mask) & ~mask,
                    end = (uintptr_t)l->read & ~mask;
    l->kept = l->kept > first ? l->kept : first;
    if (l->kept >= end)
        return;
    dia_discard_pages(l->written + (l->kept - (uintptr_t)l->written), end - l->kept);
    l->kept = end;
}

static void move_out(lifter *l, uint8_t *to, dia_proto_span from) {
    for (l->read = from.next; l->read < from.end; release_pages(l)) {
        size_t count = from.end - l->read < PIECE_BYTES ? (size_t)(from.end - l->read) : PIECE_BYTES;
        memcpy(to + (l->read - from.next), l->read, count);
        l->read += count;
    }
}

/* Elements for which there is no memory stay, and the parser reports that. */
static void lift_tensor(dia_proto_store *store, lifter *l, const field *tensor, size_t index, dia_lifted **lifted) {
    field raw;
    if (!find_only(tensor->content, RAW_DATA_FIELD, &raw))
        return;
    size_t size = (size_t)(raw.content.end - raw.content.next);
    dia_lifted *own = DIA_NEW(&store->scratch, dia_lifted, 1);
    uint8_t *block = own ? dia_proto_block(store, size) : NULL;
    if (!block)
        return;
    *own = (dia_lifted){*lifted, index, {size, block}};
    *lifted = own;
    uint8_t *start = keep_until(l, tensor->start), *content = keep_until(l, tensor->content.next);
    keep_until(l, raw.start);
    move_out(l, block, raw.content);
    keep_until(l, tensor->content.end);
    set_length(l, start, content);
}

static bool is_whole(dia_proto_span message) {
    unsigned number;
    dia_proto_span content;
    while (message.next < message.end)
        if (!dia_proto_read_field(&message, &number, &content))
            return false;
    return true;
}

size_t dia_lift_elements(dia_proto_store *store, uint8_t *bytes, size_t size, dia_lifted **lifted) {
    field graph, own;
    if (!find_only((dia_proto_span){bytes, bytes + size}, GRAPH_FIELD, &graph) || !is_whole(graph.content))
        return size;
    lifter l = {bytes, bytes};
    uint8_t *start = keep_until(&l, graph.start), *content = keep_until(&l, graph.content.next);
    dia_proto_span rest = graph.content;
    unsigned number;
    for (size_t index = 0; own.start = rest.next, dia_proto_read_field(&rest, &number, &own.content);)
        if (number == INITIALISER_FIELD)
            lift_tensor(store, &l, &own, index++, lifted);
    keep_until(&l, graph.content.end);
    set_length(&l, start, content);
    return (size_t)(keep_until(&l, bytes + size) - bytes);
}

void dia_restore_elements(Onnx__GraphProto *graph, const dia_lifted *lifted) {
    for (; lifted; lifted = lifted->next) {
        graph->initializer[lifted->index]->has_raw_data = true;
        graph->initializer[lifted->index]->raw_data = lifted->elements;
    }
}
