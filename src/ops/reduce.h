#ifndef DIA_OPS_REDUCE_H
#define DIA_OPS_REDUCE_H

#include "graph/node.h"

/* The `variant` of the Reduce family, of global pooling, and (the extremes) of ArgMax and ArgMin. */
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

/* Bit i is set if such a node, once specialised, reduces axis i of its input. */
unsigned dia_reduced_axes(const dia_node *node);

#endif
