#ifndef DIA_OPS_POOLING_H
#define DIA_OPS_POOLING_H

#include "ops/window.h"

/* The `variant` of AveragePool, MaxPool and MaxUnpool. */
typedef enum dia_pooling { DIA_POOL_AVERAGE, DIA_POOL_MAX, DIA_UNPOOL } dia_pooling;

/* The input positions of one output's taps along an axis: `count` of them, a dilation apart. */
typedef struct dia_pooling_span {
    int64_t first, count;
    int64_t padded_count; /* with the taps in the padding, but not those that `ceil_mode` adds past it */
} dia_pooling_span;

dia_pooling_span dia_pooling_span_of(const dia_window *window, int axis, int64_t out);

/* The window of a specialised MaxPool, AveragePool or MaxUnpool. */
dia_window dia_pooling_window_of(const dia_node *node);

/* An input of MaxUnpool that the importer adds: the shape of the tensor in which the indices count. */
enum { DIA_UNPOOL_INDEXED = 3 };

#endif
