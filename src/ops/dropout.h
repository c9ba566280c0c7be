#ifndef DIA_OPS_DROPOUT_H
#define DIA_OPS_DROPOUT_H

/* Dropout draws as a function of the attribute "seed", the key, the sample and the element within it.
 *
 * The key is a fourth input that a trainer adds: int64 [seed, step, first sample], which is zeros if
 * omitted. Position i on axis 0 is sample `first sample + i`, so the shards of a batch draw as the whole
 * would. Nodes that must draw independently need different "seed" attributes. */

#include "base/random.h"
#include "graph/node.h"

enum { DIA_DROPOUT_X, DIA_DROPOUT_RATIO, DIA_DROPOUT_MODE, DIA_DROPOUT_KEY, DIA_DROPOUT_INPUTS };

typedef struct dia_dropout {
    double ratio; /* 0 outside training */
    dia_random_key step;
    uint64_t first_sample;
} dia_dropout;

/* From the node's dense inputs. X itself is not read. */
dia_status dia_dropout_of(const dia_node *node, const dia_tensor *inputs, dia_dropout *dropout, dia_error *error);

static inline dia_random_key dia_dropout_sample(const dia_dropout *dropout, int64_t position) {
    return dia_random_branch(dropout->step, dropout->first_sample + (uint64_t)position);
}

/* `element` counts within the sample, in ONNX's order. */
static inline bool dia_dropout_keeps(const dia_dropout *dropout, dia_random_key sample, int64_t element) {
    return dia_random_uniform(sample, (uint64_t)element) >= dropout->ratio;
}

#endif
