#ifndef DIA_GRAPH_TRAITS_H
#define DIA_GRAPH_TRAITS_H

/* Questions that a node's descriptor answers. NULL, the producer of an input or a constant, has no traits. */

#include "graph/graph.h"

/* Whether the operator has any of `flags`. */
static inline bool dia_has_trait(const dia_node *node, unsigned flags) {
    return node && node->op->flags & flags;
}

static inline bool dia_is_product(const dia_node *node) {
    return dia_has_trait(node, DIA_IS_PRODUCT);
}

static inline bool dia_is_convolution(const dia_node *node) {
    return dia_is_product(node) && node->op->window;
}

static inline bool dia_is_normalisation(const dia_node *node) {
    return dia_has_trait(node, DIA_IS_NORMALISATION);
}

static inline bool dia_takes_weight(const dia_node *node, int input) {
    return input < 32 && node->op->weight_inputs >> input & 1;
}

/* Whether all that the node does to an axis is to work on its elements, move it or resize it, so that a layer before
 * it may be given another number of channels. */
static inline bool dia_keeps_channels(const dia_node *node) {
    return dia_has_trait(node, DIA_KEEPS_CHANNELS | DIA_REARRANGES) || (node && node->op->link);
}

#endif
