#include "onnx/proto.h"

#include "base/memory.h"

enum { LARGE_BYTES = 512 };

typedef struct dia_proto_block {
    struct dia_proto_block *older;
    void *block; /* NULL once it is no longer the store's */
} block_record;

dia_proto_store dia_proto_open(dia_arena *arena) {
    return (dia_proto_store){.arena = arena, .scratch = dia_arena_make(&arena->allocator)};
}

bool dia_proto_close(dia_proto_store *store) {
    bool had_memory = true;
    for (block_record *record = store->newest; record; record = record->older)
        if (record->block && !dia_arena_adopt(store->arena, record->block))
            had_memory = false;
    dia_arena_clear(&store->scratch);
    return had_memory;
}

void *dia_proto_block(dia_proto_store *store, size_t bytes) {
    block_record *record = DIA_NEW(&store->scratch, block_record, 1);
    void *block = record ? dia_alloc(&store->arena->allocator, bytes) : NULL;
    if (!block || !dia_map_put(&store->blocks, &store->scratch, &block, sizeof block, record)) {
        dia_free(block);
        return NULL;
    }
    *record = (block_record){store->newest, block};
    store->newest = record;
    return block;
}

static block_record *record_of(const dia_proto_store *store, const void *block) {
    block_record *record = dia_map_get(&store->blocks, &block, sizeof block);
    return record && record->block ? record : NULL;
}

bool dia_proto_owns(const dia_proto_store *store, const void *block) {
    return record_of(store, block) != NULL;
}

void dia_proto_disown(dia_proto_store *store, const void *block) {
    block_record *record = record_of(store, block);
    if (record)
        record->block = NULL;
}

void dia_proto_drop(dia_proto_store *store, void *memory) {
    if (!dia_proto_owns(store, memory))
        return;
    dia_proto_disown(store, memory);
    dia_free(memory);
}

static void *allocate(void *user, size_t bytes) {
    dia_proto_store *store = user;
    void *memory = bytes < LARGE_BYTES ? dia_arena_alloc(store->arena, bytes, 1) : dia_proto_block(store, bytes);
    store->ran_out |= !memory;
    return memory;
}

static void release(void *user, void *memory) {
    dia_proto_drop(user, memory);
}

typedef dia_proto_span span;

static bool read_varint(span *bytes, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && bytes->next < bytes->end; shift += 7) {
        uint8_t byte = *bytes->next++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool dia_proto_read_field(span *bytes, unsigned *number, span *content) {
    uint64_t key, length = 0, ignored;
    if (!read_varint(bytes, &key) || key < 8 || key > UINT32_MAX)
        return false;
    bool is_whole = true;
    switch (key & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT: is_whole = read_varint(bytes, &ignored); break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED: is_whole = read_varint(bytes, &length); break;
    case PROTOBUF_C_WIRE_TYPE_64BIT: length = 8; break;
    case PROTOBUF_C_WIRE_TYPE_32BIT: length = 4; break;
    default: return false;
    }
    if (!is_whole || length > (uint64_t)(bytes->end - bytes->next))
        return false;
    *number = (unsigned)(key >> 3);
    *content = (span){bytes->next, bytes->next + length};
    bytes->next = content->end;
    return true;
}

static dia_status fail_damaged(dia_error *error) {
    return dia_fail(error, DIA_ERROR_FORMAT, "it is damaged, cut short, or in another format");
}

/* protobuf-c recurses without a limit, and takes quadratic time to merge a message that comes in pieces. */
static dia_status check_nesting(const ProtobufCMessageDescriptor *type, span bytes, int depth, int limit,
                                dia_error *error) {
    if (depth > limit)
        return dia_fail(error, DIA_ERROR_LIMIT, "its messages are nested deeper than `max_nesting`, which is %d",
                        limit);
    uint64_t seen = 0;
    while (bytes.next < bytes.end) {
        unsigned number;
        span content;
        if (!dia_proto_read_field(&bytes, &number, &content))
            return fail_damaged(error);
        const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(type, number);
        if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        uint64_t bit = UINT64_C(1) << (field - type->fields);
        if (field->label != PROTOBUF_C_LABEL_REPEATED && seen & bit)
            return dia_fail(error, DIA_ERROR_FORMAT, "it is damaged: a %s has its %s twice", type->short_name,
                            field->name);
        seen |= bit;
        DIA_TRY(check_nesting(field->descriptor, content, depth + 1, limit, error));
    }
    return DIA_OK;
}

dia_status dia_proto_parse(dia_proto_store *store, const ProtobufCMessageDescriptor *type, const void *bytes,
                           size_t size, int max_nesting, ProtobufCMessage **message, dia_error *error) {
    if (!size)
        return dia_fail(error, DIA_ERROR_FORMAT, "it is empty");
    if (!bytes)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "bytes is NULL");
    if (size > DIA_PROTO_MAX_BYTES)
        return dia_fail(error, DIA_ERROR_LIMIT, "it has %zu bytes, and the format allows under 2 GiB", size);
    DIA_TRY(check_nesting(type, (span){bytes, (const uint8_t *)bytes + size}, 1, max_nesting, error));
    *message = protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, release, store}, size, bytes);
    if (store->ran_out)
        return dia_fail_memory(error);
    return *message ? DIA_OK : fail_damaged(error);
}

dia_tensor *dia_proto_serialise(const ProtobufCMessage *message, dia_error *error) {
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > DIA_PROTO_MAX_BYTES) {
        dia_error_set(error, DIA_ERROR_LIMIT, "it would take %zu bytes, and ONNX's format allows under 2 GiB", size);
        return NULL;
    }
    dia_tensor *bytes = dia_tensor_new(DIA_U8, 1, (int64_t[]){(int64_t)size}, error);
    if (bytes)
        protobuf_c_message_pack(message, bytes->data);
    return bytes;
}
