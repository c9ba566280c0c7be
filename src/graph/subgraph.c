#include "graph/subgraph.h"

#include "base/map.h"

static void swap_nodes(dia_graph *graph, dia_body *body) {
    dia_body other = *body;
    body->nodes = graph->nodes;
    body->node_count = graph->node_count;
    graph->nodes = other.nodes;
    graph->node_count = other.node_count;
}

void dia_open_subgraph(dia_graph *graph, dia_body *body) {
    *body = (dia_body){.first_id = graph->value_count};
    swap_nodes(graph, body);
}

void dia_close_subgraph(dia_graph *graph, dia_body *body) {
    swap_nodes(graph, body);
}

dia_value *dia_subgraph_input(dia_graph *graph, dia_body *body, const char *name, const dia_tensor *type) {
    dia_value *value = dia_graph_borrow(graph, name, type ? type : &(dia_tensor){0});
    return value && DIA_APPEND(&graph->arena, body->inputs, body->input_count, value) ? value
                                                                                      : dia_graph_check(graph, NULL);
}

void dia_subgraph_output(dia_graph *graph, dia_body *body, dia_value *value, const dia_tensor *declared) {
    int count = body->output_count;
    if (graph->status == DIA_OK &&
        !(DIA_APPEND(&graph->arena, body->declared, count, declared ? *declared : (dia_tensor){0}) &&
          DIA_APPEND(&graph->arena, body->outputs, body->output_count, value)))
        dia_graph_check(graph, NULL);
}

typedef struct collector {
    dia_arena arena;
    dia_map seen;
    dia_node node;
} collector;

static bool capture(collector *c, const dia_body *body, dia_value *value) {
    if (!value || value->id >= body->first_id || dia_map_get(&c->seen, &value->id, sizeof value->id))
        return true;
    c->node.capture_count++;
    return dia_map_put(&c->seen, &c->arena, &value->id, sizeof value->id, value) &&
           DIA_APPEND(&c->arena, c->node.inputs, c->node.input_count, value);
}

/* What a nested subgraph captures is among its node's inputs already. */
static bool capture_all(collector *c, const dia_body *body) {
    bool has_memory = true;
    for (int n = 0; n < body->node_count; n++)
        for (int i = 0; has_memory && i < body->nodes[n]->input_count; i++)
            has_memory = capture(c, body, body->nodes[n]->inputs[i]);
    for (int i = 0; has_memory && i < body->output_count; i++)
        has_memory = capture(c, body, body->outputs[i]);
    return has_memory;
}

dia_node *dia_add_with_subgraphs(dia_graph *graph, const dia_node *pattern) {
    if (graph->status != DIA_OK)
        return NULL;
    collector c = {dia_arena_make(&graph->arena.allocator), .node = *pattern};
    c.node.input_count = 0;
    c.node.bodies = dia_arena_copy(&graph->arena, pattern->bodies, (size_t)pattern->body_count, sizeof(dia_body));
    bool has_memory = c.node.bodies != NULL;
    for (int i = 0; has_memory && i < pattern->input_count; i++)
        has_memory = DIA_APPEND(&c.arena, c.node.inputs, c.node.input_count, pattern->inputs[i]);
    for (int i = 0; has_memory && i < pattern->body_count; i++)
        has_memory = capture_all(&c, &pattern->bodies[i]);
    dia_node *node = has_memory ? dia_graph_add(graph, &c.node) : dia_graph_check(graph, NULL);
    dia_arena_clear(&c.arena);
    return node;
}
