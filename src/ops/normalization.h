#ifndef DIA_OPS_NORMALIZATION_H
#define DIA_OPS_NORMALIZATION_H

#include "graph/node.h"

/* The `variant` of each. */
enum { DIA_BY_INSTANCE, DIA_BY_GROUP, DIA_BY_LAYER, DIA_BY_AXIS, DIA_BY_AXIS_UNCENTRED };

/* Instance, Group and Layer normalisation cut x, in ONNX's order, into `count` runs of `length`
 * elements, and give (x - mean) / sqrt(variance + epsilon) scale + bias, with each run's statistics. */
typedef struct dia_normalization {
    int64_t count, length;
    double epsilon;
} dia_normalization;

dia_normalization dia_normalization_of(const dia_node *node);

/* The scale or bias of such a node, with any strides, broadcast to x's shape. */
dia_tensor dia_spread_parameter(const dia_node *node, const dia_tensor *parameter);

/* LayerNorm and RMSNorm along the attribute "axis" alone, which only the tuned CPU back end runs. The scale and the
 * bias have a value for each position on it, or the scale is 1. */
extern const dia_operator dia_op_axis_layer_norm, dia_op_axis_rms_norm;

/* The lengths that suit the kernels for rows: they fill vectors, and stay in the cache between passes. */
enum { DIA_SHORTEST_ROW = 8, DIA_LONGEST_ROW = 8192 };

/* The one axis that a reduction takes and keeps, if it has such a length, or -1. */
int dia_row_axis(const dia_node *reduction);

#endif
