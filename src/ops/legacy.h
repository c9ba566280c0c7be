#ifndef DIA_OPS_LEGACY_H
#define DIA_OPS_LEGACY_H

/* What the importer needs for old opsets, because it does not know ranks. No file can name it. */

#include "graph/operator.h"

/* The shape of input 1, with the trailing ones that line it up with input 0 from `axis` on. With
 * `only_vectors`, anything but a vector as long as that axis keeps its shape. */
extern const dia_operator dia_op_aligned_shape;

#endif
