#ifndef DIA_OPS_CHECKS_H
#define DIA_OPS_CHECKS_H

/* What shape rules have in common. A check of an omitted input passes. */

#include "graph/axes.h"
#include "graph/node.h"
#include "ops/ops.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <inttypes.h>

static inline const char *dia_input_name(const dia_call *call, int input) {
    return call->node->inputs[input]->name;
}

/* Sets an output's type and shape, unless it is omitted. `shape` may be NULL for a scalar. */
dia_status dia_set_output(const dia_call *call, int output, dia_dtype dtype, int rank, const int64_t *shape);

/* A shape rule: output 0 has the type and shape of input 0. */
dia_status dia_infer_same(const dia_call *call);

dia_status dia_check_float(const dia_call *call, int input);
dia_status dia_check_integer(const dia_call *call, int input);
dia_status dia_check_type(const dia_call *call, int input, dia_dtype dtype);
dia_status dia_check_rank(const dia_call *call, int input, int min_rank, int max_rank);

/* The message also gives the shape of input 0, from which the expected shape follows. */
dia_status dia_check_shape(const dia_call *call, int input, int rank, const int64_t *shape);

/* Checks that `axis` is in [-rank, rank), and gives it counted from the front. */
dia_status dia_check_axis(int64_t axis, int rank, int *result, dia_error *error);

/* Finds a string attribute among `words`, which are separated by spaces. The first is the default. */
dia_status dia_check_word(const dia_node *node, const char *name, const char *words, int *index, dia_error *error);

#endif
