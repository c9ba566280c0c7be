#ifndef DIA_OPS_DEFINITION_H
#define DIA_OPS_DEFINITION_H

/* An operator that others spell has only a `define`. It checks `call` as a shape rule does, and builds from `b->x` as a
 * gradient rule does. There `x` has `max_inputs` entries, which are NULL where omitted.
 * What it builds is then folded, fused, tuned and differentiated like any other nodes.
 *
 * It cannot emit another defined operator, and no value that it computes is a constant yet: it calls that operator's
 * C function instead, and works out shapes and axes in C. */

#include "ops/gradients/backward.h"
#include "ops/operands.h"

#endif
