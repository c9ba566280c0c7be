#ifndef DIA_TESTS_KERNELS_DIFFERENCES_H
#define DIA_TESTS_KERNELS_DIFFERENCES_H

#include "operators.h"

/* Adds a random seed for each float output, and makes the outputs the gradients of the float inputs there
 * were. In f64 those are checked against central differences. In f32 the tuned path is checked against
 * the reference kernels. Frees the graph. */
void check_gradients(dia_graph *graph, dia_dtype dtype, const expectation *expected);

/* Whether a gradient has passed through such a node in a check against differences. */
bool was_differentiated(const dia_operator *op);

/* For an operator whose definition stands in such a check. */
void note_differentiated(const dia_operator *op);

#endif
