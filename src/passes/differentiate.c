#include "ops/gradients/backward.h"
#include "ops/gradients/reasons.h"
#include "passes/passes.h"

/* Tables by id, of the values that there were at the start. */
typedef struct differentiator {
    dia_graph *graph;
    int value_count;
    bool *varies; /* with the values that gradients are wanted for */
    dia_value **gradients;
} differentiator;

static dia_value *current(dia_value *value) {
    while (value && value->replacement)
        value = value->replacement;
    return value;
}

static bool varies(const differentiator *d, const dia_value *value) {
    return value && value->id < d->value_count && d->varies[value->id];
}

static void mark(const differentiator *d, const dia_value *value) {
    if (value && dia_is_float(value->tensor.dtype))
        d->varies[value->id] = true;
}

static bool passes_variation(const differentiator *d, const dia_node *node) {
    for (int i = 0; i < node->input_count && !(node->op->flags & DIA_STOPS_GRADIENT); i++)
        if (varies(d, node->inputs[i]))
            return true;
    return false;
}

/* Adding each part as it arises frees it early, and lets the sum fuse into its store. */
static void accumulate(const differentiator *d, dia_backward *b, const dia_value *value, dia_value *part) {
    d->gradients[value->id] = dia_plus(b, d->gradients[value->id], dia_fitted(b, part, value));
}

/* The gradients of the node's outputs, or NULL if it has none. */
static dia_value **output_gradients(const differentiator *d, const dia_node *node) {
    dia_value **dys = NULL;
    for (int i = 0; i < node->output_count; i++) {
        if (!varies(d, node->outputs[i]) || !d->gradients[node->outputs[i]->id])
            continue;
        if (!dys && !(dys = dia_graph_check(d->graph, DIA_NEW(&d->graph->arena, dia_value *, node->output_count))))
            return NULL;
        dys[i] = d->gradients[node->outputs[i]->id];
    }
    return dys;
}

/* Weights come before the data, so that a saved input is dead by the time its gradient needs room. */
static void differentiate_node(const differentiator *d, dia_node *node) {
    dia_graph *graph = d->graph;
    dia_value **dys = passes_variation(d, node) ? output_gradients(d, node) : NULL;
    if (!dys)
        return;
    if (!node->op->gradient) {
        const char *reason = dia_why_no_gradient(node->op);
        graph->status = dia_fail(&graph->error, DIA_ERROR_UNSUPPORTED,
                                 "the operator has no gradient, since %s: freeze the weights that come before it",
                                 reason ? reason : "it works on quantised values");
        dia_node_blame(node, &graph->error);
        return;
    }
    const char *name = dia_graph_check(graph, dia_arena_format(&graph->arena, "%s/gradient", node->name));
    dia_backward b = {graph, name, node, node->inputs, node->outputs[0], dys, node->output_count, dys[0]};
    for (int i = node->input_count - 1; i >= 0 && graph->status == DIA_OK; i--)
        if (varies(d, node->inputs[i]))
            accumulate(d, &b, node->inputs[i], node->op->gradient(&b, i));
}

void dia_differentiate(dia_graph *graph, dia_value *const *values, dia_value *const *seeds, int count,
                       dia_value *const *wrt, dia_value **gradients, int wrt_count) {
    differentiator d = {graph, graph->value_count,
                        dia_graph_check(graph, DIA_NEW(&graph->arena, bool, graph->value_count)),
                        dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, graph->value_count))};
    int forward_count = graph->node_count;
    for (int i = 0; i < wrt_count && graph->status == DIA_OK; i++)
        mark(&d, current(wrt[i]));
    for (int n = 0; n < forward_count && graph->status == DIA_OK; n++) {
        dia_node *node = graph->nodes[n];
        dia_node_resolve(node);
        for (int i = passes_variation(&d, node) ? 0 : node->output_count; i < node->output_count; i++)
            mark(&d, node->outputs[i]);
    }
    for (int i = 0; i < count && graph->status == DIA_OK; i++)
        if (varies(&d, current(values[i])))
            accumulate(&d, &(dia_backward){graph, "seed"}, current(values[i]), current(seeds[i]));
    for (int n = forward_count - 1; n >= 0 && graph->status == DIA_OK; n--)
        differentiate_node(&d, graph->nodes[n]);
    for (int i = 0; i < wrt_count; i++)
        gradients[i] = graph->status == DIA_OK && varies(&d, current(wrt[i])) ? d.gradients[current(wrt[i])->id] : NULL;
}
