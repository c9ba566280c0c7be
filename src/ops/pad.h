#ifndef DIA_OPS_PAD_H
#define DIA_OPS_PAD_H

#include "graph/node.h"

typedef enum dia_pad_mode { DIA_PAD_CONSTANT, DIA_PAD_REFLECT, DIA_PAD_EDGE, DIA_PAD_WRAP } dia_pad_mode;

/* Negative pads crop first. What is left, `kept` positions from `first`, goes `before` into the
 * output, and is all that the padding mirrors or repeats. */
typedef struct dia_pad_axis {
    int64_t first, kept, before, size;
} dia_pad_axis;

typedef struct dia_padding {
    dia_pad_mode mode;
    dia_pad_axis axes[DIA_MAX_RANK];
} dia_padding;

/* For a node that has passed its shape rule. */
dia_padding dia_padding_of(const dia_node *node);

/* The input position that an output position holds, or -1 for the constant. */
int64_t dia_pad_source(const dia_padding *padding, int axis, int64_t position);

#endif
