#ifndef DIA_OPS_REDUCE_H
#define DIA_OPS_REDUCE_H

#include "graph/node.h"

/* What the Reduce family, global pooling, ArgMax and ArgMin compute. */
typedef enum dia_reduction {
    DIA_REDUCE_SUM,
    DIA_REDUCE_MEAN,
    DIA_REDUCE_MAX,
    DIA_REDUCE_MIN,
    DIA_REDUCE_PROD,
    DIA_REDUCE_L1,
    DIA_REDUCE_L2,
    DIA_REDUCE_SUM_SQUARE
} dia_reduction;

/* Their `variant` is that, with these bits. */
enum { DIA_REDUCES_SPACE = 1 << 8, DIA_REDUCES_TO_INDEX = 1 << 9 };

static inline dia_reduction dia_reduction_of(const dia_node *node) {
    return (dia_reduction)(node->op->variant % DIA_REDUCES_SPACE);
}

/* Bit i is set if such a node, once specialised, reduces axis i of its input. */
unsigned dia_reduced_axes(const dia_node *node);

#endif
