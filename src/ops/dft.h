#ifndef DIA_OPS_DFT_H
#define DIA_OPS_DFT_H

#include "graph/node.h"

/* Along `axis`, the first `given` points of the input are padded with zeros to `length`, and the first `kept` points of
 * their transform are the output. The last axis holds a real part, and may hold an imaginary one. */
typedef struct dia_dft_shape {
    int axis;
    int64_t given, length, kept;
    bool is_inverse;
    bool is_mirrored; /* the real inverse: point length - k is the conjugate of point k */
} dia_dft_shape;

dia_dft_shape dia_dft_shape_of(const dia_node *node);

#endif
