#include "onnx/importer.h"

dia_status dia_scope_bind(dia_importer *importer, dia_scope *scope, const char *name, dia_binding binding) {
    if (dia_scope_find(scope, name))
        return dia_fail(importer->error, DIA_ERROR_FORMAT, "the name \"%.200s\" is defined twice", name);
    dia_binding *copy = dia_arena_copy(scope->arena, &binding, 1, sizeof binding);
    if (!copy || !dia_map_put(&scope->names, scope->arena, name, strlen(name), copy))
        return dia_fail_memory(importer->error);
    return DIA_OK;
}

static const dia_binding *find_visible(const dia_scope *scope, const char *name) {
    const dia_binding *binding = NULL;
    for (; *name && scope && !binding; scope = scope->outer)
        binding = dia_scope_find(scope, name);
    return binding;
}

dia_value *dia_scope_use(dia_importer *importer, const dia_scope *scope, const char *name) {
    const dia_binding *binding = find_visible(scope, name);
    if (binding && !importer->refusal)
        importer->refusal = binding->refusal;
    return binding ? binding->value : NULL;
}

dia_value *dia_scope_use_packed(dia_importer *importer, const dia_scope *scope, const char *name, int *bits) {
    const dia_binding *binding = find_visible(scope, name);
    if (!binding || !binding->bits)
        return dia_scope_use(importer, scope, name);
    *bits = binding->bits;
    return binding->value;
}

int64_t dia_default_opset(Onnx__OperatorSetIdProto **imports, size_t count, int64_t absent) {
    int64_t highest = 0;
    for (size_t i = 0; i < count; i++)
        if (!*dia_onnx_domain(imports[i]->domain) && imports[i]->version > highest)
            highest = imports[i]->version;
    return highest ? highest : absent;
}

/* What a node reads: its inputs, and all that its subgraphs take from outside. */
typedef struct reads {
    const char **names;
    size_t count;
} reads;

typedef struct own_names {
    dia_map names;
    const struct own_names *outer;
} own_names;

static bool define(dia_arena *arena, own_names *own, const char *name) {
    return dia_map_put(&own->names, arena, dia_proto_text(name), strlen(dia_proto_text(name)), own);
}

static bool note_read(dia_arena *arena, const own_names *own, const char *name, reads *found) {
    while (own && !dia_map_get(&own->names, name, strlen(name)))
        own = own->outer;
    return own || DIA_APPEND(arena, found->names, found->count, name);
}

static bool list_reads(dia_arena *arena, const Onnx__NodeProto *node, const own_names *outer, reads *found);

static bool list_captures(dia_arena *arena, const Onnx__GraphProto *graph, const own_names *outer, reads *found) {
    own_names own = {.outer = outer};
    bool has_memory = true;
    for (size_t i = 0; i < graph->n_input; i++)
        has_memory &= define(arena, &own, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++)
        has_memory &= define(arena, &own, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        has_memory &=
            !graph->sparse_initializer[i]->values || define(arena, &own, graph->sparse_initializer[i]->values->name);
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_output; i++)
            has_memory &= define(arena, &own, graph->node[n]->output[i]);
    for (size_t n = 0; n < graph->n_node; n++)
        has_memory &= list_reads(arena, graph->node[n], &own, found);
    for (size_t i = 0; i < graph->n_output; i++)
        has_memory &= note_read(arena, &own, dia_proto_text(graph->output[i]->name), found);
    return has_memory;
}

static bool list_reads(dia_arena *arena, const Onnx__NodeProto *node, const own_names *outer, reads *found) {
    bool has_memory = true;
    for (size_t i = 0; i < node->n_input; i++)
        has_memory &= note_read(arena, outer, node->input[i], found);
    for (size_t i = 0; i < node->n_attribute; i++)
        has_memory &= !node->attribute[i]->g || list_captures(arena, node->attribute[i]->g, outer, found);
    return has_memory;
}

/* A depth-first walk, whose stack is a chain through `waiting`: a graph may be deeper than the C stack. */
typedef struct visit {
    enum { UNSEEN, OPEN, DONE } state;
    int waiting; /* the node that needs this one, or -1 */
    size_t next_input;
    reads inputs;
} visit;

/* Gives a node that must come before `node` and has not been imported, or -1. */
static dia_status find_needed(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *node,
                              visit *visits, visit *own, int *needed) {
    if (!own->inputs.count && !list_reads(scope->arena, node, NULL, &own->inputs))
        return dia_fail_memory(importer->error);
    for (*needed = -1; *needed < 0 && own->next_input < own->inputs.count; own->next_input++) {
        const char *name = own->inputs.names[own->next_input];
        const dia_binding *binding = dia_scope_find(scope, name);
        if (*name && !find_visible(scope, name))
            return dia_fail(importer->error, DIA_ERROR_FORMAT,
                            "node \"%.200s\" (%.60s) reads \"%.200s\", which nothing defines", dia_onnx_node_name(node),
                            dia_proto_text(node->op_type), name);
        if (!binding || binding->producer < 0 || visits[binding->producer].state == DONE)
            continue;
        if (visits[binding->producer].state == OPEN)
            return dia_fail(importer->error, DIA_ERROR_FORMAT, "the graph has a cycle: \"%.200s\" depends on itself",
                            name);
        *needed = binding->producer;
    }
    return DIA_OK;
}

static void set_origin(dia_node *node, Onnx__NodeProto *origin) {
    node->origin = origin;
    for (int k = 0; k < node->body_count; k++)
        for (int n = 0; n < node->bodies[k].node_count; n++)
            set_origin(node->bodies[k].nodes[n], origin);
}

dia_status dia_import_nodes(dia_importer *importer, dia_scope *scope, Onnx__NodeProto **nodes, size_t count) {
    visit *visits = DIA_NEW(scope->arena, visit, count);
    if (!visits)
        return dia_fail_memory(importer->error);
    for (int n = 0; n < (int)count; n++)
        for (size_t i = 0; i < nodes[n]->n_output; i++)
            if (*nodes[n]->output[i])
                DIA_TRY(dia_scope_bind(importer, scope, nodes[n]->output[i], (dia_binding){.producer = n}));
    for (int first = 0; first < (int)count; first++) {
        if (visits[first].state == DONE)
            continue;
        visits[first] = (visit){OPEN, -1};
        for (int n = first, needed; n >= 0; n = needed) {
            DIA_TRY(find_needed(importer, scope, nodes[n], visits, &visits[n], &needed));
            if (needed >= 0) {
                visits[needed] = (visit){OPEN, n};
                continue;
            }
            int added = importer->graph->node_count;
            DIA_TRY(dia_import_node(importer, scope, nodes[n]));
            while (!scope->path && added < importer->graph->node_count)
                set_origin(importer->graph->nodes[added++], nodes[n]);
            visits[n].state = DONE;
            needed = visits[n].waiting;
        }
    }
    return DIA_OK;
}
