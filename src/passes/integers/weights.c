#include "graph/traits.h"
#include "ops/quantize_linear.h"
#include "passes/integers/integers.h"

#include <string.h>

bool dia_is_held(const dia_node *node) {
    if (!node || node->op != &dia_op_dequantize_linear)
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->tensor.data)
            return false;
    const dia_tensor *x = dia_node_input(node, DIA_QUANTISER_X);
    return dia_is_byte(x->dtype) && x->rank >= 2;
}

static void release(dia_graph *graph, dia_weight_cache *weight_cache, dia_node *node) {
    const dia_tensor *y = dia_node_output(node, 0);
    dia_quantiser q = dia_quantiser_of(node);
    int64_t key[] = {(intptr_t)node->op, q.axis, q.block, y->dtype, [4 + 2 * 3 + DIA_MAX_RANK - 1] = 0}, *at = key + 4;
    for (int i = 0; i <= DIA_QUANTISER_ZERO; i++, at += 2)
        if (dia_node_input(node, i)) {
            at[0] = (intptr_t)node->inputs[i]->tensor.data;
            at[1] = node->inputs[i]->tensor.dtype;
        }
    memcpy(at, y->shape, (size_t)y->rank * sizeof *at);
    dia_fold(graph, node, weight_cache, key, sizeof key);
}

static bool can_read_integers(const dia_node *pattern, int input, const dia_node *held) {
    return dia_is_product(pattern) ? input < 2 && !pattern->op->define
                                   : pattern->op == &dia_op_gather && !input && dia_quantiser_of(held).axis < 0;
}

/* The node that holds back a constant, or NULL. One Transpose waits with it, as PyTorch puts that before a MatMul. */
static dia_node *holder_of(const dia_value *value) {
    dia_node *maker = value ? value->producer : NULL;
    if (maker && maker->op == &dia_op_transpose)
        maker = maker->inputs[0]->producer;
    return dia_is_held(maker) ? maker : NULL;
}

static bool reads_data(const dia_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->tensor.data && !holder_of(node->inputs[i]))
            return true;
    return false;
}

void dia_release_inputs(dia_graph *graph, dia_weight_cache *weight_cache, const dia_node *pattern) {
    for (int i = 0; i < pattern->input_count; i++) {
        dia_value *input = pattern->inputs[i];
        dia_node *held = holder_of(input);
        if (!held || !dia_reads_elements(pattern, i) || (pattern->op == &dia_op_transpose && held == input->producer) ||
            (can_read_integers(pattern, i, held) && reads_data(pattern)))
            continue;
        release(graph, weight_cache, held);
        dia_folded(graph, input);
    }
}

void dia_release_all(dia_graph *graph, dia_weight_cache *weight_cache) {
    for (int n = 0; n < graph->node_count && graph->status == DIA_OK; n++)
        if (dia_is_held(graph->nodes[n]))
            release(graph, weight_cache, graph->nodes[n]);
    dia_graph_tidy(graph);
}

dia_value *dia_folded(dia_graph *graph, dia_value *value) {
    dia_fold(graph, value ? value->producer : NULL, NULL, NULL, 0);
    return value;
}
