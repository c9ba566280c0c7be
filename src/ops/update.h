#ifndef DIA_OPS_UPDATE_H
#define DIA_OPS_UPDATE_H

/* The operators of an optimiser's update. No file can name them. Their tensors are lists of float32 unless stated, and
 * each result may lie where the input that it succeeds does.
 *
 * One value, the `factor`, clips the gradients and also says whether all were finite. Where it is NaN, results equal
 * the inputs that they succeed, so a failed step changes nothing without the host having to look. */

#include "graph/descent.h"
#include "graph/node.h"

/* The gradients' sums of squares -> the factor that brings their joint norm down to the attribute "norm". */
extern const dia_operator dia_op_clip_factor;

/* One dia_descent, which is row "row" of the rules. Its state is the first inputs, and the outputs succeed those.
 * All but the weights may be omitted. */
extern const dia_operator dia_op_descent;
enum { DIA_DESCENT_WEIGHTS, DIA_DESCENT_FIRST, DIA_DESCENT_SECOND, DIA_DESCENT_AVERAGE, DIA_DESCENT_STATES };
enum { DIA_DESCENT_GRADIENT = DIA_DESCENT_STATES, DIA_DESCENT_RULES, DIA_DESCENT_FACTOR, DIA_DESCENT_INPUTS };

/* The rule that only adds the gradient. */
extern const dia_descent DIA_ADDITION;

/* sum + term, which may lie where `sum` does. An Add may not: it could fuse into a product that writes partial sums
 * over its operand, and a shader cannot bind one buffer twice. */
dia_value *dia_add_in_place(dia_graph *graph, dia_value *sum, dia_value *term);

/* The next value of a BatchNorm's running statistic, with the attribute "momentum". The batch's, in f64, is first
 * multiplied by item "row" of the corrections, in f64. Those and the factor may be omitted. A value of the batch that
 * is not finite changes nothing. */
extern const dia_operator dia_op_running_statistic;
enum { DIA_RUNNING_OLD, DIA_RUNNING_BATCH, DIA_RUNNING_CORRECTIONS, DIA_RUNNING_FACTOR, DIA_RUNNING_INPUTS };

#endif
