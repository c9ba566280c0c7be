/* Most changes to a file's bytes only break its framing. These change its fields, and join two graphs. */

#include "base/arena.h"
#include "base/integers.h"
#include "ops/ops.h"

#include <onnx.pb-c.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t room, unsigned seed);

#define ADDRESS_OF(name) &dia_op_##name,
static const dia_operator *const OPERATORS[] = {DIA_EACH_OPERATOR(ADDRESS_OF)};
static const int64_t EDGES[] = {INT32_MAX, INT32_MIN,        INT64_MAX,       INT64_MIN,
                                1 << 16,   INT64_C(1) << 32, INT64_C(1) << 62};
static const float REALS[] = {0, 0.25F, 0.5F, 1, 1.5F, 2, 3, -1, 1e-30F, 1e30F, __builtin_inff(), __builtin_nanf("")};

typedef struct site {
    ProtobufCMessage *message;
    const ProtobufCFieldDescriptor *field;
} site;

typedef struct mutator {
    dia_arena arena;
    unsigned seed;
    site *sites;
    char **words;
    int site_count, word_count;
} mutator;

static size_t below(mutator *m, size_t count) {
    return (size_t)rand_r(&m->seed) % count;
}

static void *allocate(void *arena, size_t bytes) {
    return dia_arena_alloc(arena, bytes, 1);
}

static void keep(void *arena, void *block) {
    (void)arena, (void)block;
}

static Onnx__ModelProto *parse(mutator *m, const uint8_t *data, size_t size) {
    Onnx__ModelProto *model = onnx__model_proto__unpack(&(ProtobufCAllocator){allocate, keep, &m->arena}, size, data);
    return model && model->graph && model->graph->n_input && model->graph->n_output ? model : NULL;
}

static size_t finish(mutator *m, const Onnx__ModelProto *model, uint8_t *out, size_t room) {
    size_t size = model && onnx__model_proto__get_packed_size(model) <= room ? onnx__model_proto__pack(model, out) : 0;
    dia_arena_clear(&m->arena);
    return size;
}

/* The items of a field, which are none if it is absent. */
static void *items_of(site at, size_t *count) {
    char *member = (char *)at.message + at.field->offset,
         *quantifier = (char *)at.message + at.field->quantifier_offset;
    if (at.field->label == PROTOBUF_C_LABEL_REPEATED) {
        *count = *(size_t *)quantifier;
        return *(void **)member;
    }
    if (at.field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        *count = *(uint32_t *)quantifier == at.field->id;
    else
        *count = at.field->quantifier_offset ? *(protobuf_c_boolean *)quantifier != 0 : *(void **)member != NULL;
    return member;
}

static void survey(mutator *m, ProtobufCMessage *message) {
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        site at = {message, &message->descriptor->fields[i]};
        size_t count;
        void **items = items_of(at, &count);
        for (size_t item = 0; at.field->type == PROTOBUF_C_TYPE_MESSAGE && item < count; item++)
            survey(m, items[item]);
        for (size_t item = 0; at.field->type == PROTOBUF_C_TYPE_STRING && item < count; item++)
            (void)DIA_APPEND(&m->arena, m->words, m->word_count, (char *)items[item]);
        /* Sizes and attributes are where faults hide, so they count many times. */
        bool is_size = at.field->type == PROTOBUF_C_TYPE_INT64 || at.field->type == PROTOBUF_C_TYPE_BYTES;
        for (int copy = 0; count && copy < (is_size ? 8 : 1); copy++)
            (void)DIA_APPEND(&m->arena, m->sites, m->site_count, at);
    }
}

static size_t item_size(ProtobufCType type) {
    if (type == PROTOBUF_C_TYPE_BYTES)
        return sizeof(ProtobufCBinaryData);
    return type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_FLOAT || type == PROTOBUF_C_TYPE_ENUM ? 4 : 8;
}

static int64_t any_integer(mutator *m) {
    size_t kind = below(m, 8);
    return kind == 0 ? EDGES[below(m, DIA_COUNT_OF(EDGES))] : (int64_t)below(m, kind == 1 ? 70 : 10) - 2;
}

static void change_data(mutator *m, ProtobufCBinaryData *bytes) {
    int64_t integer = any_integer(m);
    size_t size = below(m, 2) ? sizeof(float) : sizeof integer;
    const void *value = size == sizeof integer ? (const void *)&integer : &REALS[below(m, DIA_COUNT_OF(REALS))];
    if (bytes->len >= size)
        memcpy(bytes->data + below(m, bytes->len / size) * size, value, size);
}

static void change(mutator *m, site at) {
    size_t count, size = item_size(at.field->type);
    char *items = items_of(at, &count), *item = count ? items + below(m, count) * size : NULL;
    if (!item)
        return;
    if (at.field->label == PROTOBUF_C_LABEL_REPEATED && below(m, 4) == 0) {
        char *more = dia_arena_alloc(&m->arena, count + 1, size);
        bool grows = below(m, 2);
        memcpy(more, items, count * size);
        memcpy(more + (grows ? count * size : (size_t)(item - items)), grows ? item : items + (count - 1) * size, size);
        *(void **)((char *)at.message + at.field->offset) = more;
        *(size_t *)((char *)at.message + at.field->quantifier_offset) = grows ? count + 1 : count - 1;
        return;
    }
    switch (at.field->type) {
    case PROTOBUF_C_TYPE_INT64: *(int64_t *)item = any_integer(m); break;
    case PROTOBUF_C_TYPE_INT32: *(int32_t *)item = (int32_t)below(m, DIA_BF16 + 2); break;
    case PROTOBUF_C_TYPE_FLOAT: *(float *)item = REALS[below(m, DIA_COUNT_OF(REALS))]; break;
    case PROTOBUF_C_TYPE_BYTES: change_data(m, (ProtobufCBinaryData *)item); break;
    case PROTOBUF_C_TYPE_STRING:
        *(const char **)item = strcmp(at.field->name, "op_type") ? m->words[below(m, (size_t)m->word_count)]
                                                                 : OPERATORS[below(m, DIA_COUNT_OF(OPERATORS))]->name;
        break;
    default: break;
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    mutator m = {dia_arena_make(NULL), seed};
    Onnx__ModelProto *model = below(&m, 5) ? parse(&m, data, size) : NULL;
    if (model) {
        survey(&m, &model->graph->base);
        for (size_t changes = 1 + below(&m, 2); changes > 0; changes--)
            change(&m, m.sites[below(&m, (size_t)m.site_count)]);
    }
    size_t changed = finish(&m, model, data, room);
    return changed ? changed : LLVMFuzzerMutate(data, size, room);
}

static void *joined(mutator *m, const void *first, size_t *count, const void *second, size_t second_count) {
    void **all = DIA_NEW(&m->arena, void *, *count + second_count + 1);
    for (size_t i = 0; i < *count + second_count; i++)
        all[i] = i < *count ? ((void *const *)first)[i] : ((void *const *)second)[i - *count];
    *count += second_count;
    return all;
}

/* Gives a name of the second graph a mark of its own, or makes it the first graph's output. */
static void rename_value(mutator *m, char **name, const char *input, char *output) {
    if (*name && **name)
        *name = input && !strcmp(*name, input) ? output : dia_arena_format(&m->arena, "%s%x", *name, m->seed % 256);
}

/* Subgraphs read the names around them, so theirs change alike. */
static void rename_graph(mutator *m, Onnx__GraphProto *graph, const char *input, char *output) {
    for (size_t n = 0; n < graph->n_node; n++) {
        Onnx__NodeProto *node = graph->node[n];
        for (size_t i = 0; i < node->n_input; i++)
            rename_value(m, &node->input[i], input, output);
        for (size_t i = 0; i < node->n_output; i++)
            rename_value(m, &node->output[i], input, output);
        for (size_t i = 0; i < node->n_attribute; i++)
            if (node->attribute[i]->g)
                rename_graph(m, node->attribute[i]->g, input, output);
    }
    for (size_t i = 0; i < graph->n_initializer; i++)
        rename_value(m, &graph->initializer[i]->name, input, output);
    for (size_t i = 0; i < graph->n_input; i++)
        rename_value(m, &graph->input[i]->name, input, output);
    for (size_t i = 0; i < graph->n_output; i++)
        rename_value(m, &graph->output[i]->name, input, output);
}

/* The graph, or at random one of its subgraphs that has an output. */
static Onnx__GraphProto *any_graph_in(mutator *m, Onnx__GraphProto *graph) {
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_attribute; i++) {
            Onnx__GraphProto *inner = graph->node[n]->attribute[i]->g;
            if (inner && inner->n_output && below(m, 2))
                return any_graph_in(m, inner);
        }
    return graph;
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t room, unsigned seed) {
    mutator m = {dia_arena_make(NULL), seed};
    Onnx__ModelProto *model = parse(&m, data, size), *sequel = parse(&m, other, other_size);
    if (!model || !sequel)
        return finish(&m, NULL, out, room);
    Onnx__GraphProto *a = any_graph_in(&m, model->graph), *b = sequel->graph;
    Onnx__ValueInfoProto **joint = &a->output[a == model->graph ? 0 : a->n_output - 1]; /* A Loop's first is a flag. */
    if (!(*joint)->name)
        return finish(&m, NULL, out, room);
    rename_graph(&m, b, b->input[0]->name, (*joint)->name);
    a->node = joined(&m, a->node, &a->n_node, b->node, b->n_node);
    a->initializer = joined(&m, a->initializer, &a->n_initializer, b->initializer, b->n_initializer);
    *joint = b->output[0];
    return finish(&m, model, out, room);
}
