#ifndef DIA_OPS_SOFTMAX_H
#define DIA_OPS_SOFTMAX_H

#include "graph/node.h"

/* The `variant` of the two. */
enum { DIA_SOFTMAX, DIA_LOG_SOFTMAX };

static inline bool dia_takes_log(const dia_node *softmax) {
    return softmax->op->variant == DIA_LOG_SOFTMAX;
}

#endif
