#ifndef DIA_TILING_REGION_H
#define DIA_TILING_REGION_H

#include "runtime/reserve.h"

#include <diabolo/image.h>

/* Copy and check a caller's structs. A NULL sink gives one without callbacks. */
dia_status dia_read_source(dia_region_source *own, const dia_region_source *given, dia_error *error);
dia_status dia_read_sink(dia_region_sink *own, const dia_region_sink *given, dia_error *error);

/* A box of a source: a view of it if it is in memory, and otherwise read into `buffer`. */
dia_status dia_source_box(const dia_region_source *source, const int64_t *start, const int64_t *shape,
                          const dia_allocator *allocator, dia_reserve *buffer, dia_tensor *box, dia_error *error);

/* A result that is made a box at a time. It starts as zeros, but for the sink. */
typedef struct dia_canvas {
    dia_image_result result;
    dia_region_sink sink; /* If it has no `write`, the result is kept whole. */
    dia_reserve buffer;
} dia_canvas;

/* Once the result is described: tells the sink, or makes room for the whole. */
dia_status dia_canvas_begin(dia_canvas *self, const dia_allocator *allocator, dia_error *error);

/* Gives the room for a box, which the caller fills and then closes. */
dia_status dia_canvas_open(dia_canvas *self, const int64_t *start, const int64_t *shape, const dia_allocator *allocator,
                           dia_tensor *box, dia_error *error);
dia_status dia_canvas_close(const dia_canvas *self, const int64_t *start, const dia_tensor *box, dia_error *error);

/* The two together, for values of any type. */
dia_status dia_canvas_put(dia_canvas *self, const int64_t *start, const dia_tensor *values,
                          const dia_allocator *allocator, dia_error *error);

/* Drops the result, and keeps the sink. */
void dia_canvas_clear(dia_canvas *self);

#endif
