#include "ops/gradients/backward.h"
#include "ops/quantize_linear.h"
#include "passes/integers/integers.h"

/* A scale or a zero point, as floats that broadcast along the node's axis. */
static dia_value *along_axis(dia_backward *b, const dia_quantiser *q, dia_value *parameter) {
    int64_t shape[DIA_MAX_RANK] = {parameter ? dia_tensor_count(&parameter->tensor) : 0, 1, 1, 1, 1, 1, 1, 1};
    int rank = q->axis < 0 ? 0 : b->x[DIA_QUANTISER_X]->tensor.rank - q->axis;
    return dia_folded(b->graph, dia_cast_to(b, dia_folded(b->graph, dia_reshaped(b, parameter, rank, shape)), DIA_F32));
}

/* A quantiser with a scale of 1 remains, to load or store the integers. */
static dia_value *spelled(dia_backward *b, const dia_quantiser *q) {
    dia_graph *graph = b->graph;
    dia_value *x = b->x[DIA_QUANTISER_X], *one = dia_graph_scalar(graph, DIA_F32, 1);
    dia_value *scale = along_axis(b, q, b->x[DIA_QUANTISER_SCALE]);
    dia_value *zero = along_axis(b, q, b->node->input_count > DIA_QUANTISER_ZERO ? b->x[DIA_QUANTISER_ZERO] : NULL);
    if (b->node->op == &dia_op_dequantize_linear) {
        x = DIA_BUILD(b, dequantize_linear, NULL, x, one);
        return dia_times(b, zero ? dia_minus(b, x, zero) : x, scale);
    }
    x = dia_plus(b, DIA_BUILD(b, round, NULL, dia_over(b, x, scale)), zero);
    if (dia_find_attribute(b->node->attributes, "bits"))
        x = DIA_BUILD(b, clip, NULL, x, dia_number(b, x, q->low), dia_number(b, x, q->high));
    return DIA_BUILD(b, quantize_linear, DIA_ATTRIBUTES(DIA_INT("output_dtype", b->y->tensor.dtype)), x, one);
}

static bool needs_spelling(const dia_node *node) {
    if (!dia_joins_floats_to_narrow(node))
        return false;
    dia_quantiser q = dia_quantiser_of(node);
    return !q.block && (q.axis >= 0 || dia_find_attribute(node->attributes, "bits"));
}

void dia_spell_quantisers(dia_graph *graph) {
    int first = 0, count;
    while (first < graph->node_count && !needs_spelling(graph->nodes[first]))
        first++;
    if (first == graph->node_count)
        return;
    dia_node **nodes = dia_graph_detach(graph, &count);
    for (int n = 0; n < count && graph->status == DIA_OK; n++) {
        dia_node *node = nodes[n];
        if (!needs_spelling(node)) {
            dia_graph_keep(graph, node);
            continue;
        }
        dia_quantiser q = dia_quantiser_of(node);
        dia_replace(node->outputs[0],
                    spelled(&(dia_backward){graph, node->name, node, node->inputs, node->outputs[0]}, &q));
    }
    dia_graph_tidy(graph);
}
