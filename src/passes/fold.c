#include "base/memory.h"
#include "graph/budget.h"
#include "passes/passes.h"
#include "tensor/view.h"

static bool all_inputs(const dia_node *node, bool must_last) {
    for (int i = 0; i < node->input_count; i++) {
        const dia_value *input = node->inputs[i];
        if (input && !(must_last ? input->is_lasting : input->tensor.data || !dia_reads_elements(node, i)))
            return false;
    }
    return true;
}

static void make_constant(dia_value *value, void *data, bool is_lasting) {
    value->tensor.data = data;
    value->is_lasting = is_lasting;
    value->producer = NULL;
}

/* A Reshape of a weight, say, shares the weight's memory. */
static bool fold_as_alias(dia_node *node) {
    if (!node->op->view || node->output_count != 1 || dia_node_is_empty(node))
        return false;
    const dia_value *input = node->inputs[0];
    dia_tensor view = input->tensor;
    view.data = NULL;
    int64_t start = node->op->view(node, 0, &view);
    if (!dia_is_dense(&view, NULL))
        return false;
    make_constant(node->outputs[0], dia_address(&input->tensor, start), all_inputs(node, true));
    return true;
}

/* The outputs lie one after another in one block. */
static int64_t slot_bytes(const dia_value *output) {
    return output ? dia_round_up((int64_t)dia_tensor_bytes(&output->tensor), DIA_ALIGNMENT) : 0;
}

static size_t block_bytes(const dia_node *node) {
    int64_t bytes = 0;
    for (int i = 0; i < node->output_count; i++)
        bytes = dia_min(bytes + slot_bytes(node->outputs[i]), DIA_MAX_BYTES + 1);
    return (size_t)bytes;
}

static dia_status compute(const dia_node *node, char *block, const dia_allocator *allocator, dia_error *error) {
    if (dia_node_is_empty(node))
        return DIA_OK;
    size_t head =
        (size_t)dia_round_up((int64_t)sizeof(dia_tensor) * (node->input_count + node->output_count), DIA_ALIGNMENT);
    int64_t scratch = node->op->scratch ? dia_min(node->op->scratch(node), DIA_MAX_BYTES) : 0;
    dia_tensor few[8];
    dia_tensor *inputs = scratch || head > sizeof few ? dia_alloc(allocator, head + (size_t)scratch) : few;
    if (!inputs)
        return dia_fail_memory(error);
    dia_tensor *outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? node->inputs[i]->tensor : (dia_tensor){0};
    for (int i = 0; i < node->output_count; block += slot_bytes(node->outputs[i++])) {
        outputs[i] = node->outputs[i] ? node->outputs[i]->tensor : (dia_tensor){0};
        outputs[i].data = node->outputs[i] ? block : NULL;
    }
    dia_status status = dia_run_reference(&(dia_call){node, inputs, outputs, (char *)inputs + head, error});
    dia_free(inputs == few ? NULL : inputs);
    return status;
}

static char *compute_block(dia_graph *graph, const dia_node *node, dia_weight_cache *weight_cache, const void *key,
                           size_t key_size) {
    const dia_allocator *allocator = &graph->arena.allocator;
    char *block = weight_cache ? dia_weight_cache_alloc(weight_cache, block_bytes(node))
                               : dia_arena_buffer(&graph->arena, block_bytes(node));
    if (dia_graph_check(graph, block))
        graph->status = compute(node, block, allocator, &graph->error);
    if (graph->status != DIA_OK) {
        dia_node_blame(node, &graph->error);
        dia_free(weight_cache ? block : NULL);
        return NULL;
    }
    return weight_cache ? dia_graph_check(graph, dia_weight_cache_keep(weight_cache, key, key_size, block)) : block;
}

void dia_fold(dia_graph *graph, dia_node *node, dia_weight_cache *weight_cache, const void *key, size_t key_size) {
    if (!node || graph->status != DIA_OK)
        return;
    bool has_data = all_inputs(node, false);
    if (!has_data && !dia_node_is_empty(node))
        return;
    if (has_data && fold_as_alias(node))
        return;
    dia_budget_folding(graph, node, block_bytes(node));
    if (graph->status != DIA_OK)
        return;
    bool is_lasting = weight_cache && key && all_inputs(node, true);
    char *block = is_lasting ? dia_weight_cache_find(weight_cache, key, key_size) : NULL;
    if (!block)
        block = compute_block(graph, node, is_lasting ? weight_cache : NULL, key, key_size);
    for (int i = 0; block && i < node->output_count; block += slot_bytes(node->outputs[i++]))
        if (node->outputs[i])
            make_constant(node->outputs[i], block, is_lasting);
}
