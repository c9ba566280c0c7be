#ifndef DIA_RUNTIME_ROLES_DOWNSTREAM_H
#define DIA_RUNTIME_ROLES_DOWNSTREAM_H

/* What lies ahead of each value. A file does not say which of its tensors were parameters, and this is evidence. */

#include "runtime/model.h"

typedef enum dia_downstream {
    DIA_FEEDS_LAYER = 1,   /* some layer that learns depends on it, other than through a sampling grid */
    DIA_FEEDS_GRID = 2,    /* it says where GridSample samples */
    DIA_FEEDS_SOFTMAX = 4, /* with nothing between but sums */
    DIA_FEEDS_LOG = 8,     /* with nothing between but a floor, a scale or a power */
    DIA_FEEDS_MAGNITUDE = 16,
    DIA_FEEDS_POWER = 32, /* as a square, it is summed with others */
    DIA_FEEDS_DIVISOR = 64,
    DIA_FEEDS_CENTRING = 128, /* a stored mean is subtracted from it, with nothing between but a scale */
} dia_downstream;

/* Sets the dia_downstream bits of each value, by id. `kinds` are those of runtime/roles/operands.h, as far as known. */
void dia_trace_downstream(const dia_model *model, const uint8_t *kinds, uint8_t *downstreams);

/* The value from which only copies and rearrangements lead to this one. */
const dia_value *dia_source_of(const dia_value *value);

/* Whether the node is a convolution, a matrix product or an Einsum. */
bool dia_contracts(const dia_node *node);

/* Whether the node is a product or a normalisation with a weight, or a recurrent layer. */
bool dia_is_layer(const dia_model *model, const dia_node *node);

/* Whether a product has no bias, or one of zeros. */
bool dia_lacks_bias(const dia_node *node);

#endif
