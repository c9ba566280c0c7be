#ifndef DIA_GRAPH_SUBGRAPH_H
#define DIA_GRAPH_SUBGRAPH_H

/* Building the nodes that hold subgraphs. Failures stick to the graph. */

#include "graph/graph.h"

/* Nodes that are added between these two go to the subgraph, which meanwhile holds those of the one around it. */
void dia_open_subgraph(dia_graph *graph, dia_body *body);
void dia_close_subgraph(dia_graph *graph, dia_body *body);

/* `type` and `declared` may be NULL. */
dia_value *dia_subgraph_input(dia_graph *graph, dia_body *body, const char *name, const dia_tensor *type);
void dia_subgraph_output(dia_graph *graph, dia_body *body, dia_value *value, const dia_tensor *declared);

/* As dia_graph_add(), for a pattern with closed bodies, which are copied. What they capture joins its inputs. */
dia_node *dia_add_with_subgraphs(dia_graph *graph, const dia_node *pattern);

#endif
