#ifndef DIA_GRAPH_BUDGET_H
#define DIA_GRAPH_BUDGET_H

/* Holds a specialised graph to the limits of its model. Each message names the option that sets the limit. */

#include "graph/graph.h"

/* Fails the graph if one of the node's outputs alone passes a limit. For inference on the CPU, the size of a
 * result of data is left to dia_budget_sizes(), as the scores of attention will never be stored. */
void dia_budget_outputs(dia_graph *graph, const dia_node *node);

/* Whether any node has an output that is too large, and the same as a failure of the graph. */
bool dia_has_oversized_output(const dia_graph *graph);
void dia_budget_sizes(dia_graph *graph);

/* Counts the work and the `bytes` of folding a node, and fails the graph if that passes a limit. */
void dia_budget_folding(dia_graph *graph, const dia_node *node, size_t bytes);

/* Whether a run of the graph may have this much working memory. */
dia_status dia_budget_run(const dia_graph *graph, size_t bytes, dia_error *error);

#endif
