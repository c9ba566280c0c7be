/* Equal nodes with equal inputs give equal results, so all but the first are dropped. */

#include "base/integers.h"
#include "base/map.h"
#include "graph/traits.h"
#include "ops/ops.h"
#include "passes/passes.h"

#include <string.h>

/* What a value is made of. A result is of the highest kind among the node's inputs. */
typedef enum source { FROM_CONSTANTS, FROM_WEIGHTS, FROM_DATA } source;

typedef struct merger {
    dia_graph *graph;
    dia_arena arena;
    dia_map firsts;   /* nodes by key */
    uint8_t *sources; /* by id */
    bool *is_pinned;  /* by id */
} merger;

/* A longer key is not made, and its node stays. */
enum { KEY_BYTES = 512, COMPARED_BYTES = 128 };

typedef struct key {
    size_t size;
    char bytes[KEY_BYTES];
} key;

static void add_bytes(key *k, const void *bytes, size_t size) {
    if (size && size <= KEY_BYTES && k->size <= KEY_BYTES - size)
        memcpy(k->bytes + k->size, bytes, size);
    k->size = (size_t)dia_min((int64_t)k->size + (int64_t)size, KEY_BYTES + 1);
}

static void add_number(key *k, int64_t number) {
    add_bytes(k, &number, sizeof number);
}

static void add_text(key *k, const char *text) {
    add_bytes(k, text, strlen(text) + 1);
}

static void add_tensor(key *k, const dia_tensor *tensor) {
    add_number(k, (int64_t)tensor->dtype << 8 | tensor->rank);
    add_bytes(k, tensor->shape, (size_t)tensor->rank * sizeof(int64_t));
    add_bytes(k, tensor->data, dia_tensor_bytes(tensor));
}

static void add_attribute(key *k, const dia_attribute *a) {
    add_text(k, a->name);
    add_number(k, (int64_t)a->count << 8 | a->kind);
    switch (a->kind) {
    case DIA_KIND_INT: add_number(k, a->integer); break;
    case DIA_KIND_REAL: add_bytes(k, &a->real, sizeof a->real); break;
    case DIA_KIND_TEXT: add_text(k, a->text); break;
    case DIA_KIND_TENSOR: add_tensor(k, a->tensor); break;
    case DIA_KIND_INTS: add_bytes(k, a->integers, (size_t)a->count * sizeof *a->integers); break;
    case DIA_KIND_REALS: add_bytes(k, a->reals, (size_t)a->count * sizeof *a->reals); break;
    case DIA_KIND_TEXTS:
        for (int i = 0; i < a->count; i++)
            add_text(k, a->texts[i]);
    }
}

/* Exporters write a small constant anew for each node that reads it, so those go by their elements. */
static void add_input(key *k, const dia_value *input) {
    enum { OMITTED = -1, ELEMENTS = -2 };
    bool is_small =
        input && input->tensor.data && input->variable < 0 && dia_tensor_bytes(&input->tensor) <= COMPARED_BYTES;
    add_number(k, is_small ? ELEMENTS : input ? input->id : OMITTED);
    if (is_small)
        add_tensor(k, &input->tensor);
}

/* A subgraph lists what it reads from outside, so nodes merge only within one. */
static void make_key(key *k, const dia_body *body, const dia_node *node) {
    k->size = 0;
    add_number(k, (intptr_t)body);
    add_number(k, (intptr_t)node->op);
    add_number(k, (int64_t)node->input_count << 32 | node->output_count);
    for (int i = 0; i < node->input_count; i++)
        add_input(k, node->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        add_bytes(k, &(bool){node->outputs[i] != NULL}, 1);
    for (const dia_attribute *a = node->attributes; a && a->name; a++)
        add_attribute(k, a);
}

/* Outputs keep their own nodes. So does all that lies between them and the last layers: another number of classes
 * changes those nodes and their constants in the file, one by one. */
static void pin_tails(const merger *m, const dia_body *body) {
    for (int i = 0; i < body->output_count; i++)
        m->is_pinned[body->outputs[i]->id] = true;
    for (int n = body->node_count - 1; n >= 0; n--) {
        const dia_node *node = body->nodes[n];
        bool is_in_tail = node->outputs[0] && m->is_pinned[node->outputs[0]->id] && dia_keeps_channels(node);
        for (int i = 0; is_in_tail && i < node->input_count; i++)
            if (node->inputs[i])
                m->is_pinned[node->inputs[i]->id] = true;
    }
}

static source source_of(const merger *m, const dia_value *value) {
    return !value ? FROM_CONSTANTS : value->variable >= 0 ? FROM_WEIGHTS : (source)m->sources[value->id];
}

static void follow_sources(const merger *m, const dia_node *node) {
    int64_t highest = FROM_CONSTANTS;
    for (int i = 0; i < node->input_count; i++)
        if (dia_reads_elements(node, i))
            highest = dia_max(highest, source_of(m, node->inputs[i]));
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            m->sources[node->outputs[i]->id] = (uint8_t)highest;
}

/* Weights are frozen by the names of the nodes that read them. In training, each Dropout draws for itself, and each
 * normalisation has its own mode. */
static bool has_identity(const merger *m, const dia_node *node) {
    if (dia_has_trait(node, DIA_IS_RANDOM | DIA_IS_INTERPRETED | DIA_IS_NORMALISATION) || node->op == &dia_op_dropout)
        return true;
    for (int i = 0; i < node->input_count; i++) {
        const dia_value *input = node->inputs[i];
        if (source_of(m, input) == FROM_WEIGHTS || (input && input->tensor.data && m->is_pinned[input->id]))
            return true;
    }
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && m->is_pinned[node->outputs[i]->id])
            return true;
    return false;
}

static void merge_node(merger *m, const dia_body *body, dia_node *node) {
    key k;
    make_key(&k, body, node);
    if (k.size > KEY_BYTES)
        return;
    const dia_node *first = dia_map_get(&m->firsts, k.bytes, k.size);
    if (!first && !dia_map_put(&m->firsts, &m->arena, k.bytes, k.size, node))
        dia_graph_check(m->graph, NULL);
    for (int i = 0; first && i < node->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->replacement = first->outputs[i];
}

static void merge_body(merger *m, const dia_body *body) {
    pin_tails(m, body);
    for (int i = 0; i < body->input_count; i++)
        m->sources[body->inputs[i]->id] = FROM_DATA;
    for (int n = 0; n < body->node_count && m->graph->status == DIA_OK; n++) {
        dia_node *node = body->nodes[n];
        dia_node_resolve(node);
        follow_sources(m, node);
        for (int i = 0; i < node->body_count; i++)
            merge_body(m, &node->bodies[i]);
        if (!has_identity(m, node))
            merge_node(m, body, node);
    }
}

void dia_merge_equal_nodes(dia_graph *graph) {
    merger m = {graph, dia_arena_make(&graph->arena.allocator)};
    m.sources = dia_graph_check(graph, DIA_NEW(&m.arena, uint8_t, graph->value_count));
    m.is_pinned = dia_graph_check(graph, DIA_NEW(&m.arena, bool, graph->value_count));
    dia_body whole = dia_graph_body(graph);
    if (graph->status == DIA_OK)
        merge_body(&m, &whole);
    dia_arena_clear(&m.arena);
    dia_graph_tidy(graph);
}
