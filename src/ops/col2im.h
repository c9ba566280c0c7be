#ifndef DIA_OPS_COL2IM_H
#define DIA_OPS_COL2IM_H

#include "graph/node.h"

/* The geometry of Col2Im. Along each axis, tap t of block i lies at i * stride + t * dilation - pad in the image. */
typedef struct dia_col2im_shape {
    int rank; /* of a plane of the image */
    int64_t planes;
    int64_t image[DIA_MAX_RANK], taps[DIA_MAX_RANK], blocks[DIA_MAX_RANK];
    int64_t stride[DIA_MAX_RANK], dilation[DIA_MAX_RANK], pad[DIA_MAX_RANK];
} dia_col2im_shape;

/* Of a Col2Im node or its gradient. */
dia_col2im_shape dia_col2im_shape_of(const dia_node *node);

/* Joins `count` neighbours among the columns to elements of the image that are `step` apart. */
typedef void dia_column_run(const void *context, int64_t column, int64_t pixel, int64_t step, int64_t count);

/* Calls `run` for all taps of one plane that lie inside the image, in the columns' order. Nothing may be empty. */
void dia_each_column_run(const dia_col2im_shape *c, int64_t plane, dia_column_run *run, const void *context);

/* From the image's gradient to that of the columns. */
extern const dia_operator dia_op_col2im_gradient;

#endif
