#ifndef DIA_OPS_CONV_H
#define DIA_OPS_CONV_H

#include "ops/window.h"

/* The `variant` of the three operators, which sum the same products, each into another of three tensors: the weight's
 * [a, b, tap] joins channel a of position p in the narrow one to channel b of p stride + tap dilation - pad in the
 * wide. Conv gives the narrow one, and ConvTranspose the wide. */
typedef enum dia_conv_part { DIA_CONV_NARROW, DIA_CONV_WIDE, DIA_CONV_WEIGHT, DIA_CONV_PARTS } dia_conv_part;

/* A Conv or ConvTranspose node. The weight is [groups * outputs, inputs, kernel...], or if
 * transposed [groups * inputs, outputs, kernel...]. */
typedef struct dia_conv_shape {
    dia_window window;
    int64_t batch, groups;
    int64_t inputs, outputs; /* channels of one group */
} dia_conv_shape;

/* From a Conv's input and the gradient of its output, the gradient of its weight. It has that Conv's
 * attributes, with `kernel_shape`. */
extern const dia_operator dia_op_conv_weight_gradient;

/* For a node of any of the three that has passed its shape rule. */
dia_conv_shape dia_conv_shape_of(const dia_node *node);

#endif
