#ifndef DIA_OPS_QUANTIZE_LINEAR_H
#define DIA_OPS_QUANTIZE_LINEAR_H

/* QuantizeLinear and DequantizeLinear. Integers of 2 and 4 bits are held in bytes, and a QuantizeLinear that gives
 * such has the attribute "bits". */

#include "graph/node.h"
#include "tensor/element.h"

enum { DIA_QUANTISER_X, DIA_QUANTISER_SCALE, DIA_QUANTISER_ZERO };

/* A specialised node of either operator. */
typedef struct dia_quantiser {
    int axis;         /* along which the scale varies, or -1 if there is one for the whole tensor */
    int64_t block;    /* positions on that axis which share a scale, or 0 if the other axes share it too */
    double low, high; /* the range of the integers */
} dia_quantiser;

dia_quantiser dia_quantiser_of(const dia_node *node);

/* Whether the node, which may be NULL, is of either operator, between a narrow type and float32, as its scale is. */
bool dia_joins_floats_to_narrow(const dia_node *node);

/* Whether it also has one constant scale and zero point, and its type's whole range. If so, sets the link's function
 * and constants. The link does not saturate. */
bool dia_quantiser_link(const dia_node *node, dia_link *link);

/* The scale and the zero point that DynamicQuantizeLinear gives its input. */
extern const dia_operator dia_op_dynamic_range;

/* Those two for values from `least` to `greatest`, which include 0. A NaN gives a scale of NaN. */
void dia_fit_range(float least, float greatest, float *scale, uint8_t *zero);

#endif
