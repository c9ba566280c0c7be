#ifndef DIA_CPU_CONV_INTEGERS_H
#define DIA_CPU_CONV_INTEGERS_H

#include "cpu/conv/problem.h"

/* As dia_choose_conv_method(), for the problem of an integer product, to which it gives the node's zero points. Where
 * floats are faster and as exact, or no method takes the integers, it makes the problem one of floats. `is_swapped`
 * says that x is the node's input 1. */
const dia_conv_method *dia_choose_integer_method(dia_lowering *lowering, const dia_node *node,
                                                 dia_conv_problem *problem, bool is_swapped);

/* Lowers a problem that came from there. Most methods for floats know no narrow results or operands. */
void dia_lower_integer_problem(dia_lowering *lowering, const dia_conv_problem *problem, const dia_conv_method *method);

#endif
