#ifndef DIA_CPU_CONV_ROLLING_H
#define DIA_CPU_CONV_ROLLING_H

/* Pointwise and depthwise layers in a row, as one step that rolls down the picture. Between two layers lies a ring of
 * just the rows that the second reads at a time, in the thread's own scratch, so no row is computed twice while a
 * thread goes on to the next task. */

#include "cpu/conv/problem.h"

/* The method that a layer would use there, or NULL if it cannot roll. */
const dia_conv_method *dia_rolling_method(const dia_lowering *lowering, const dia_conv_problem *problem);

/* Only the first `x` and the last `y` have buffers, with their channels last. The last layer gives about `rows` at a
 * time. */
void dia_lower_rolling(dia_lowering *lowering, const dia_conv_problem *problems, int count, int64_t rows);

#endif
