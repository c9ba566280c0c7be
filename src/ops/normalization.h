#ifndef DIA_OPS_NORMALIZATION_H
#define DIA_OPS_NORMALIZATION_H

#include "graph/node.h"

/* The `variant` of the three. */
enum { DIA_BY_INSTANCE, DIA_BY_GROUP, DIA_BY_LAYER };

/* Instance, Group and Layer normalisation cut x, in ONNX's order, into `count` runs of `length`
 * elements, and give (x - mean) / sqrt(variance + epsilon) scale + bias, with each run's statistics. */
typedef struct dia_normalization {
    int64_t count, length;
    double epsilon;
} dia_normalization;

dia_normalization dia_normalization_of(const dia_node *node);

/* The scale or bias of such a node, with any strides, broadcast to x's shape. */
dia_tensor dia_spread_parameter(const dia_node *node, const dia_tensor *parameter);

#endif
