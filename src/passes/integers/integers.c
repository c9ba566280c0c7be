#include "passes/integers/integers.h"

static bool is_quantised(const dia_graph *graph) {
    for (int n = 0; n < graph->node_count; n++) {
        const dia_operator *op = graph->nodes[n]->op;
        if (op == &dia_op_quantize_linear || op == &dia_op_dequantize_linear || op == &dia_op_conv_integer ||
            op == &dia_op_matmul_integer)
            return true;
    }
    return false;
}

/* Rules that ask for constant weights get another turn once those are released. */
void dia_use_integers(dia_graph *graph, dia_weight_cache *weight_cache) {
    if (graph->status != DIA_OK || !graph->is_cpu_inference || !is_quantised(graph))
        return;
    dia_move_integers(graph);
    dia_multiply_integers(graph);
    dia_release_all(graph, weight_cache);
    dia_simplify(graph);
    dia_dequantise_at_readers(graph);
}
