#ifndef DIA_OPS_GRADIENTS_SEPARABLE_H
#define DIA_OPS_GRADIENTS_SEPARABLE_H

/* Resize, AveragePool, Pad and Slice are linear, and act on each axis by itself. */

#include "ops/pad.h"
#include "ops/resize.h"
#include "ops/window.h"

/* dy -> dx: the transpose of the node's `forward`, which is one of those. */
extern const dia_operator dia_op_separable_gradient;

typedef struct dia_separable {
    const dia_node *node;
    enum { DIA_SEPARABLE_RESIZE, DIA_SEPARABLE_POOLING, DIA_SEPARABLE_PAD, DIA_SEPARABLE_SLICE } kind;
    union {
        dia_resize resize;
        dia_window window;
        dia_padding padding;
        dia_axis_rule slices[DIA_MAX_RANK];
    };
} dia_separable;

/* For a node whose output is not empty. */
dia_separable dia_separable_of(const dia_node *node);

/* Whether output i along the axis is simply input i. */
bool dia_separable_keeps_axis(const dia_separable *separable, int axis);

int64_t dia_separable_max_taps(const dia_separable *separable, int axis);

/* An output is the sum of weights[t] x[first + t step], for t below `count`. */
typedef struct dia_tap_span {
    int64_t first, step, count;
} dia_tap_span;

dia_tap_span dia_separable_taps(const dia_separable *separable, int axis, int64_t out, double *weights);

#endif
