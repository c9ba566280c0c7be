#ifndef DIA_OPS_GRADIENTS_BACKWARD_H
#define DIA_OPS_GRADIENTS_BACKWARD_H

/* What a gradient rule works on, and how it builds. Once the graph has failed, each function gives NULL. */

#include "graph/node.h"
#include "ops/ops.h"
#include "tensor/element.h"
#include "tensor/view.h"

struct dia_backward {
    dia_graph *graph;
    const char *name; /* for the new nodes */
    dia_node *node;
    dia_value *const *x, *y; /* the node's inputs, and its first output */
    dia_value *const *dys;   /* the gradient of each output, or NULL where none flows */
    int dy_count;
    dia_value *dy;          /* the first of them */
    const dia_node *shared; /* starts as NULL, for work that serves several inputs */
    int passed;             /* start as 0, for a rule that counts back: the last inputs that it has passed, */
    int64_t passed_size;    /* and their sizes */
};

#define DIA_BUILD(b, op, attributes, ...) DIA_EMIT((b)->graph, &dia_op_##op, (b)->name, attributes, __VA_ARGS__)

/* A node of `output_count` outputs that reads its geometry from the node being differentiated. */
const dia_node *dia_build_node(dia_backward *b, const dia_operator *op, const dia_attribute *attributes,
                               dia_value **inputs, int input_count, int output_count);

static inline dia_value *dia_output_of(const dia_node *node, int index) {
    return node ? node->outputs[index] : NULL;
}

static inline dia_value *dia_times(dia_backward *b, dia_value *u, dia_value *v) {
    return DIA_BUILD(b, mul, NULL, u, v);
}

static inline dia_value *dia_over(dia_backward *b, dia_value *u, dia_value *v) {
    return DIA_BUILD(b, div, NULL, u, v);
}

static inline dia_value *dia_minus(dia_backward *b, dia_value *u, dia_value *v) {
    return DIA_BUILD(b, sub, NULL, u, v);
}

/* Either may be NULL, for zero. */
static inline dia_value *dia_plus(dia_backward *b, dia_value *u, dia_value *v) {
    return u && v ? DIA_BUILD(b, add, NULL, u, v) : u ? u : v;
}

/* A scalar of `like`'s type. */
dia_value *dia_number(dia_backward *b, const dia_value *like, double number);

/* 1 where u equals v and 0 elsewhere, in their type. */
dia_value *dia_equals(dia_backward *b, dia_value *u, dia_value *v);
dia_value *dia_is_zero(dia_backward *b, dia_value *u);

/* The rest pass NULL through, and add no node where they would change nothing. */

dia_value *dia_scaled(dia_backward *b, dia_value *u, double factor);
dia_value *dia_shifted(dia_backward *b, dia_value *u, double term);
dia_value *dia_cast_to(dia_backward *b, dia_value *u, dia_dtype dtype);
dia_value *dia_reshaped(dia_backward *b, dia_value *u, int rank, const int64_t *shape);
dia_value *dia_narrowed(dia_backward *b, dia_value *u, int axis, int64_t start, int64_t count);
dia_value *dia_transposed(dia_backward *b, dia_value *u, const int64_t *order);

/* With `like`'s shape, but 1 on each axis whose bit is set in `ones`. */
dia_value *dia_reshaped_like(dia_backward *b, dia_value *u, const dia_value *like, unsigned ones);

/* Over the axes whose bits are set, which stay with size 1. `op` is of the Reduce family. */
dia_value *dia_reduced(dia_backward *b, const dia_operator *op, dia_value *u, unsigned axes);

/* With `like`'s type and shape: summed where `like` broadcasts to it, and repeated where it broadcasts to `like`. */
dia_value *dia_fitted(dia_backward *b, dia_value *u, const dia_value *like);

#endif
