#ifndef DIA_OPS_GATHER_H
#define DIA_OPS_GATHER_H

#include "graph/node.h"

/* The `variant` of the Gather and Scatter operators: what an index chooses. */
typedef enum dia_indexing { DIA_INDEXES_AXIS, DIA_INDEXES_ELEMENTS, DIA_INDEXES_TUPLES } dia_indexing;

/* The axis of a Gather, GatherElements or ScatterElements node that has passed its shape rule. */
int dia_gather_axis(const dia_node *node);

/* Checks an index into an axis of `size`, and counts it from the front. */
dia_status dia_check_index(int64_t *index, int axis, int64_t size, dia_error *error);

/* Whether a ScatterND or ScatterElements node combines its updates with the data, and by which function. */
bool dia_scatter_function(const dia_node *node, dia_function *function);

#endif
