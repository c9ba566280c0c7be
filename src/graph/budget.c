#include "graph/budget.h"

#include "graph/node.h"
#include "tensor/shape.h"

#include <inttypes.h>
#include <math.h>

static dia_status check_rank(const dia_budget *budget, const dia_tensor *output, dia_error *error) {
    if (output->rank > budget->max_rank)
        return dia_fail(error, DIA_ERROR_LIMIT, "an output has rank %d, and `max_rank` is %d", output->rank,
                        budget->max_rank);
    return DIA_OK;
}

static const dia_tensor *oversized_output(const dia_graph *graph, const dia_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && (int64_t)dia_tensor_bytes(&node->outputs[i]->tensor) > graph->budget.max_bytes)
            return &node->outputs[i]->tensor;
    return NULL;
}

static void budget_size(dia_graph *graph, const dia_node *node) {
    const dia_tensor *output = graph->status == DIA_OK ? oversized_output(graph, node) : NULL;
    if (!output)
        return;
    graph->status = dia_fail(&graph->error, DIA_ERROR_LIMIT,
                             "an output of shape %s takes %zu bytes, and `max_plan_bytes` is %" PRId64,
                             dia_shape_of(output).text, dia_tensor_bytes(output), graph->budget.max_bytes);
    dia_node_blame(node, &graph->error);
}

static bool reads_data(const dia_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->tensor.data && dia_reads_elements(node, i))
            return true;
    return false;
}

void dia_budget_outputs(dia_graph *graph, const dia_node *node) {
    for (int i = 0; graph->status == DIA_OK && i < node->output_count; i++) {
        if (node->outputs[i])
            graph->status = check_rank(&graph->budget, &node->outputs[i]->tensor, &graph->error);
        if (graph->status != DIA_OK)
            dia_node_blame(node, &graph->error);
    }
    if (!graph->is_tuned || !reads_data(node))
        budget_size(graph, node);
}

bool dia_has_oversized_output(const dia_graph *graph) {
    for (int n = 0; n < graph->node_count; n++)
        if (oversized_output(graph, graph->nodes[n]))
            return true;
    return false;
}

void dia_budget_sizes(dia_graph *graph) {
    for (int n = 0; n < graph->node_count; n++)
        budget_size(graph, graph->nodes[n]);
}

/* Moving an element counts as much as an operation on it. */
static double folding_work(const dia_node *node) {
    if (dia_node_is_empty(node))
        return 0;
    double elements = 0;
    for (int i = 0; i < node->output_count; i++)
        elements += node->outputs[i] ? (double)dia_tensor_count(&node->outputs[i]->tensor) : 0;
    return fmax(elements, dia_node_flops(node));
}

void dia_budget_folding(dia_graph *graph, const dia_node *node, size_t bytes) {
    dia_budget *budget = &graph->budget;
    budget->work += folding_work(node);
    budget->bytes += (double)bytes;
    if (budget->work > (double)budget->max_work)
        graph->status = dia_fail(&graph->error, DIA_ERROR_LIMIT,
                                 "folding constants would take %.0f operations, and `max_folding_work` is %" PRId64,
                                 budget->work, budget->max_work);
    else if (budget->bytes > (double)budget->max_bytes)
        graph->status = dia_fail(&graph->error, DIA_ERROR_LIMIT,
                                 "folded constants would take %.0f bytes, and `max_plan_bytes` is %" PRId64,
                                 budget->bytes, budget->max_bytes);
    if (graph->status != DIA_OK)
        dia_node_blame(node, &graph->error);
}

dia_status dia_budget_run(const dia_graph *graph, size_t bytes, dia_error *error) {
    if (bytes > (uint64_t)graph->budget.max_bytes)
        return dia_fail(error, DIA_ERROR_LIMIT, "the run needs %zu bytes, and `max_plan_bytes` is %" PRId64, bytes,
                        graph->budget.max_bytes);
    return DIA_OK;
}
