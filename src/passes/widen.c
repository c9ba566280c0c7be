#include "ops/ops.h"
#include "passes/passes.h"
#include "tensor/element.h"

typedef struct widener {
    dia_graph *graph;
    dia_weight_cache *weight_cache;
    dia_value **wide; /* the float32 form of each half value that has one, by id */
} widener;

static dia_value *cast(dia_graph *graph, dia_value *value, const char *name, dia_dtype dtype) {
    return DIA_EMIT(graph, &dia_op_cast, name, DIA_ATTRIBUTES(DIA_INT("to", dtype)), value);
}

static dia_value *widened(widener *w, dia_value *value) {
    if (!value || !dia_is_half(value->tensor.dtype))
        return value;
    dia_value **wide = &w->wide[value->id];
    if (!*wide && (*wide = cast(w->graph, value, value->name, DIA_F32))) {
        int64_t key[] = {(intptr_t)value->tensor.data, dia_tensor_count(&value->tensor), value->tensor.dtype};
        dia_fold(w->graph, (*wide)->producer, w->weight_cache, key, sizeof key);
    }
    return *wide;
}

/* Data that is only moved about stays narrow, unless it has been widened already. Bits are read as they are. */
static bool needs_widening(const widener *w, const dia_node *node) {
    bool computes = !(node->op->flags & (DIA_ONLY_MOVES | DIA_COPIES));
    for (int i = 0; i < node->input_count && !(node->op->flags & DIA_READS_BITS); i++) {
        const dia_value *input = node->inputs[i];
        if (input && dia_is_half(input->tensor.dtype) && (computes || w->wide[input->id]))
            return true;
    }
    return false;
}

static void widen_node(widener *w, const dia_node *narrow) {
    dia_graph *graph = w->graph;
    dia_node pattern = *narrow;
    pattern.inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, narrow->input_count));
    for (int i = 0; pattern.inputs && i < narrow->input_count; i++)
        pattern.inputs[i] = widened(w, narrow->inputs[i]);
    const dia_node *node = dia_graph_add(graph, &pattern);
    for (int i = 0; node && i < node->output_count; i++) {
        dia_value *old = narrow->outputs[i], *result = node->outputs[i];
        if (old && old->tensor.dtype != result->tensor.dtype) {
            w->wide[old->id] = result;
            result = cast(graph, result, old->name, old->tensor.dtype);
        }
        if (old)
            old->replacement = result;
    }
}

static bool has_halves(const dia_graph *graph) {
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n]->input_count; i++)
            if (graph->nodes[n]->inputs[i] && dia_is_half(graph->nodes[n]->inputs[i]->tensor.dtype))
                return true;
    return false;
}

void dia_widen(dia_graph *graph, dia_weight_cache *weight_cache) {
    if (graph->status != DIA_OK || !has_halves(graph))
        return;
    widener w = {graph, weight_cache, dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, graph->value_count))};
    int count;
    dia_node **nodes = dia_graph_detach(graph, &count);
    for (int n = 0; n < count && graph->status == DIA_OK; n++) {
        if (needs_widening(&w, nodes[n]))
            widen_node(&w, nodes[n]);
        else
            dia_graph_keep(graph, nodes[n]);
    }
    dia_graph_tidy(graph);
}
