/* Dense blocks join all their earlier results again for each layer. Where a Concat starts or ends with all the parts of
 * an earlier one, it takes that one's result in their place. Each part is then written once, into the last. */

#include "ops/lines.h"
#include "ops/ops.h"
#include "passes/passes.h"

#include <string.h>

typedef struct joining {
    const dia_node *node;
    dia_value **parts; /* as the graph had them */
    int count;
} joining;

static bool holds(const joining *own, const joining *earlier, int first) {
    return earlier->node && earlier->count < own->count &&
           dia_axis_attribute(earlier->node, 0) == dia_axis_attribute(own->node, 0) &&
           !memcmp(own->parts + first, earlier->parts, (size_t)earlier->count * sizeof(dia_value *));
}

static void nest(dia_graph *graph, dia_node *node, const joining *earlier, int first) {
    int count = node->input_count - earlier->count + 1;
    dia_value **inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, count));
    if (!inputs)
        return;
    for (int i = 0; i < count; i++)
        inputs[i] = i == first ? earlier->node->outputs[0] : node->inputs[i < first ? i : i + earlier->count - 1];
    node->inputs = inputs;
    node->input_count = count;
}

void dia_nest_concats(dia_graph *graph) {
    /* By a value's id: the latest Concat that starts with it, and the latest that ends with it. */
    joining *latest = NULL;
    bool has_changed = false;
    for (int n = 0; graph->is_cpu_inference && n < graph->node_count && graph->status == DIA_OK; n++) {
        dia_node *node = graph->nodes[n];
        if (node->op != &dia_op_concat || node->input_count < 2)
            continue;
        latest = latest ? latest : dia_graph_check(graph, DIA_NEW(&graph->arena, joining, 2L * graph->value_count));
        if (!latest)
            return;
        joining own = {node, node->inputs, node->input_count};
        joining *start = &latest[2L * own.parts[0]->id], *end = &latest[2L * own.parts[own.count - 1]->id + 1];
        if (holds(&own, start, 0))
            nest(graph, node, start, 0);
        else if (holds(&own, end, own.count - end->count))
            nest(graph, node, end, own.count - end->count);
        has_changed |= node->inputs != own.parts;
        *start = *end = own;
    }
    if (has_changed)
        dia_graph_tidy(graph);
}
