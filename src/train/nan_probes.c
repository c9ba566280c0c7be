/* To find where a NaN arose, the step runs again with a check after every node. */

#include "graph/node.h"
#include "tensor/element.h"
#include "train/plan.h"

#include <math.h>

bool dia_is_finite(const dia_tensor *tensor) {
    int64_t count = dia_is_float(tensor->dtype) ? dia_tensor_count(tensor) : 0;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(dia_get_real(tensor, i)))
            return false;
    return true;
}

static dia_status infer(const dia_call *call) {
    call->outputs[0] = dia_tensor_dense(DIA_BOOL, 0, NULL, NULL);
    return DIA_OK;
}

static dia_status check(const dia_call *call) {
    if (!dia_is_finite(&call->inputs[0]))
        return dia_fail(call->error, DIA_ERROR_NUMERIC, "a NaN or an infinity first arose here");
    return DIA_OK;
}

/* A probe bears the names of the node that it checks, which the error then gives. */
static void probe(dia_graph *graph, const dia_node *node, dia_value *value) {
    dia_operator *op = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_operator, 1));
    if (!op)
        return;
    *op = (dia_operator){node->op->name, 1, 1, 1, .infer = infer, .reference = check};
    DIA_EMIT(graph, op, node->name, NULL, value);
    value->uses++; /* lowering goes by the count, and dia_graph_tidy() would drop the probe */
}

void dia_insert_probes(dia_graph *graph) {
    int count;
    dia_node **nodes = dia_graph_detach(graph, &count);
    for (int n = 0; n < count; n++) {
        dia_graph_keep(graph, nodes[n]);
        for (int i = 0; i < nodes[n]->output_count && !nodes[n]->op->view && nodes[n]->name != DIA_LOSS_NAME; i++)
            if (nodes[n]->outputs[i] && nodes[n]->outputs[i]->uses)
                probe(graph, nodes[n], nodes[n]->outputs[i]);
    }
}
