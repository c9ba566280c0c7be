/* The transpose of a separable operator is a blend: each input position gathers a band of outputs. */

#include "cpu/lower/blend.h"
#include "cpu/lower/lowerings.h"
#include "ops/gradients/separable.h"

/* A band may be mostly zeros, as where padding wraps around. Past this many weights it is not built. */
enum { MOST_WEIGHTS = 1 << 22 };

typedef struct bands {
    const dia_separable *forward;
    int axis;
    int64_t in, out; /* the forward's sizes */
    int32_t *first, *counts;
    double *exact;
} bands;

/* Without `weights` it finds each band's extent, and with them it fills them. */
static void visit_taps(const bands *b, float *weights) {
    for (int64_t out = 0; out < b->out; out++) {
        dia_tap_span span = dia_separable_taps(b->forward, b->axis, out, b->exact);
        for (int64_t t = 0, in = span.first; t < span.count; t++, in += span.step) {
            if (weights) {
                weights[(out - b->first[in]) * b->in + in] = (float)b->exact[t];
            } else {
                b->first[in] = b->counts[in] ? b->first[in] : (int32_t)out;
                b->counts[in] = (int32_t)out - b->first[in] + 1;
            }
        }
    }
}

/* `most` is 0 if there is no table. */
static dia_taps transposed_taps(dia_lowering *lowering, const dia_separable *forward, int axis) {
    bands b = {forward, axis, dia_node_input(forward->node, 0)->shape[axis],
               dia_node_output(forward->node, 0)->shape[axis]};
    b.first = dia_lower_alloc(lowering, 2 * b.in, sizeof *b.first);
    b.exact = dia_lower_alloc(lowering, dia_separable_max_taps(forward, axis), sizeof *b.exact);
    if (!b.first || !b.exact)
        return (dia_taps){0};
    b.counts = b.first + b.in;
    visit_taps(&b, NULL);
    int64_t most = 1;
    for (int64_t in = 0; in < b.in; in++)
        most = dia_max(most, b.counts[in]);
    bool is_compact = most * b.in <= dia_max(MOST_WEIGHTS, 8 * (b.in + b.out));
    float *weights = is_compact ? dia_lower_alloc(lowering, most * b.in, sizeof *weights) : NULL;
    if (!weights)
        return (dia_taps){0};
    visit_taps(&b, weights);
    return (dia_taps){b.first, b.counts, weights, b.in, (int)most};
}

bool dia_lower_separable_gradient(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *dx = dia_node_output(node, 0);
    if (dx->dtype != DIA_F32 || !dia_fits_tables(node))
        return false;
    dia_separable forward = dia_separable_of(node->forward);
    dia_blend blend = {"transposed blend"};
    int64_t taps = 1;
    for (int axis = 0; axis < dx->rank; axis++) {
        if (dia_separable_keeps_axis(&forward, axis))
            continue;
        blend.taps[axis] = transposed_taps(lowering, &forward, axis);
        taps *= blend.taps[axis].most;
        if (!taps || taps > MOST_WEIGHTS)
            return false;
    }
    int order[DIA_MAX_RANK];
    blend.from = dia_lower_ordered_input(lowering, node->inputs[0], order);
    blend.to = dia_lower_output(lowering, node->outputs[0], order);
    dia_lower_blend(lowering, &blend);
    return true;
}
