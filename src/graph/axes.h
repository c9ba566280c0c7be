#ifndef DIA_GRAPH_AXES_H
#define DIA_GRAPH_AXES_H

/* Which part of an input a part of an output needs. */

#include "graph/node.h"

enum { DIA_NO_AXIS = -1 };

/* What a position outside the input stands for. */
typedef enum dia_edge { DIA_EDGE_NOTHING, DIA_EDGE_REPEATS, DIA_EDGE_MIRRORS } dia_edge;

/* Position o on an axis of an output reads, on `axis` of an input, at most the `reach` positions from
 * o * stride + offset. If transposed, position i of the input is read by at most those from i * stride + offset.
 * With DIA_NO_AXIS, each position may read all of the input. */
typedef struct dia_axis_rule {
    int axis;
    int64_t stride, offset, reach; /* the stride is negative where the axis is reversed */
    bool is_transposed;
    dia_edge edge;
    int64_t parts; /* if not 0, each position of the input counts as this many, so that the scale is a fraction */
} dia_axis_rule;

/* Fills `rules`, by axis of `output`, for a specialised node. `read` counts as in dia_node_read(). */
void dia_find_axis_rules(const dia_node *node, int output, int read, dia_axis_rule rules[DIA_MAX_RANK]);

/* Position o reads just position o. */
static inline dia_axis_rule dia_same_positions(int axis) {
    return (dia_axis_rule){axis, 1, 0, 1};
}

static inline bool dia_keeps_positions(const dia_axis_rule *rule) {
    return rule->axis != DIA_NO_AXIS && rule->stride == 1 && !rule->offset && rule->reach == 1 && !rule->parts;
}

/* Positions are in runs of `length` in the input, or if transposed in the output, each for one of the other. */
static inline dia_axis_rule dia_in_runs(int axis, int64_t length, bool is_transposed) {
    return (dia_axis_rule){axis, length, 0, length, is_transposed};
}

/* For an operator's `axes`: gives dia_same_positions() to the axes whose bits are set. */
void dia_keep_axes(dia_axis_rule *rules, unsigned axes);

/* The `axes` of an operator whose inputs broadcast to its outputs. */
void dia_broadcast_axes(const dia_node *node, int output, int read, dia_axis_rule *rules);

#endif
