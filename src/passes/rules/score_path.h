#ifndef DIA_PASSES_RULES_SCORE_PATH_H
#define DIA_PASSES_RULES_SCORE_PATH_H

/* Attention is a MatMul, edits of its scores, a Softmax and a second MatMul, with any Reshapes and Transposes between.
 *
 * Each value on that path is a strided view of the first product. The strides of all those views cut it into axes of
 * which each view's own are made, and those become the axes of the one node. */

#include "graph/traits.h"
#include "ops/tiled_attention.h"

enum { DIA_LONGEST_PATH = 24 };

typedef struct dia_hop {
    const dia_node *node;
    int input;       /* by which the scores enter */
    dia_tensor view; /* of its result */
} dia_hop;

typedef struct dia_score_path {
    dia_hop hops[DIA_LONGEST_PATH]; /* from the second product back to the first */
    int length, softmax;
    dia_attention_guard guard;
    int rank;
    int64_t strides[DIA_MAX_RANK + 1]; /* of the axes, falling, after the count of all scores */
    int query, key;                    /* which of them */
    bool keys_are_rows;                /* of the first product */
} dia_score_path;

/* Whether a MatMul is the second product of attention that one node can do. */
bool dia_find_attention(dia_score_path *a, const dia_node *root);

/* The edit that a node makes to scores at this input, or -1. */
int dia_edit_of(const dia_node *node, int input);

/* The axes, as bits, that make up one of a view's. */
unsigned dia_score_axes_of(const dia_score_path *a, const dia_tensor *view, int own);

static inline bool dia_only_rearranges(const dia_node *node) {
    return dia_has_trait(node, DIA_RESHAPES | DIA_TRANSPOSES) && node->op->view;
}

static inline bool dia_is_edit(const dia_score_path *a, int i) {
    return i > a->softmax && i < a->length - 1 && !dia_only_rearranges(a->hops[i].node);
}

static inline int64_t dia_score_axis_size(const dia_score_path *a, int axis) {
    return a->strides[axis] / a->strides[axis + 1];
}

/* The axis of a product's input that is summed over, and the one that is kept. */
static inline int dia_inner_axis(const dia_tensor *factor, int input) {
    return factor->rank - 1 - input;
}

static inline int dia_outer_axis(const dia_tensor *factor, int input) {
    return factor->rank - 2 + input;
}

#endif
