#ifndef DIA_ONNX_PROTO_H
#define DIA_ONNX_PROTO_H

/* Protocol buffers, parsed so that a tensor can take over the memory that holds its elements. */

#include "base/map.h"

#include <diabolo/tensor.h>
#include <onnx.pb-c.h>

/* Parsed messages live in `arena`, except that each large array is a block from dia_alloc(). */
typedef struct dia_proto_store {
    dia_arena *arena;
    dia_arena scratch; /* cleared when the store closes */
    dia_map blocks;    /* from an address to its record */
    struct dia_proto_block *newest;
    bool ran_out;
} dia_proto_store;

dia_proto_store dia_proto_open(dia_arena *arena);

/* Hands the store's remaining blocks to its arena. False when memory runs out. */
bool dia_proto_close(dia_proto_store *store);

/* A new block that the store owns, or NULL. */
void *dia_proto_block(dia_proto_store *store, size_t bytes);
bool dia_proto_owns(const dia_proto_store *store, const void *block);

/* Passes the store's ownership of `block` to the caller. Does nothing for memory in the arena. */
void dia_proto_disown(dia_proto_store *store, const void *block);

/* Frees `memory` now if it is one of the store's blocks. */
void dia_proto_drop(dia_proto_store *store, void *memory);

typedef struct dia_proto_span {
    const uint8_t *next, *end;
} dia_proto_span;

/* Steps over one field, and gives its number and, unless it is a varint, its content. False at the end, or at damage.
 */
bool dia_proto_read_field(dia_proto_span *bytes, unsigned *number, dia_proto_span *content);

dia_status dia_proto_parse(dia_proto_store *store, const ProtobufCMessageDescriptor *type, const void *bytes,
                           size_t size, int max_nesting, ProtobufCMessage **message, dia_error *error);

/* The serialised message as a new uint8 tensor. */
dia_tensor *dia_proto_serialise(const ProtobufCMessage *message, dia_error *error);

/* The format allows no larger message. */
#define DIA_PROTO_MAX_BYTES ((size_t)INT32_MAX)

/* An absent string is NULL, and means the same as an empty one. */
static inline const char *dia_proto_text(const char *text) {
    return text ? text : "";
}

#endif
