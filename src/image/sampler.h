#ifndef DIA_IMAGE_SAMPLER_H
#define DIA_IMAGE_SAMPLER_H

#include "base/arena.h"
#include "image/view.h"

#include <diabolo/pool.h>

/* Each number is the filter's radius in source pixels. It widens when shrinking, against aliasing. */
typedef enum dia_filter { DIA_NEAREST = 0, DIA_LINEAR = 1, DIA_CUBIC = 2 } dia_filter;

/* The source positions that one position of the result averages. */
typedef struct dia_sampler_taps {
    int64_t first, count;
    float *weights;
} dia_sampler_taps;

/* Reads a region of [height, width, channels] a row at a time, so that no resized copy is ever whole in memory. */
typedef struct dia_sampler {
    dia_tensor source;
    dia_region region;
    dia_filter filter;
    float unit; /* What the source's elements are divided by. */
    dia_sampler_taps *columns, rows;
    int64_t first_column, column_count; /* The source's columns that the region draws on. */
    float *loaded, *summed, *row;
} dia_sampler;

/* False when memory runs out. */
bool dia_sampler_init(dia_sampler *sampler, dia_arena *arena, const dia_tensor *source, const dia_region *region,
                      dia_filter filter);

/* The same for a picture, whose levels then count from 0 to 255. */
bool dia_sampler_init_picture(dia_sampler *sampler, dia_arena *arena, const dia_tensor *picture,
                              const dia_region *region, dia_filter filter);

/* The rectangle of a picture of this size that any filter draws on for a region. */
void dia_find_footprint(const dia_region *region, const int64_t picture[2], int64_t start[2], int64_t size[2]);

/* Row `y` of the region, dense, valid until the next call. An axis that keeps its size is copied exactly. */
float *dia_sample_row(dia_sampler *sampler, int64_t y);

/* The threads that are worth waking for work on each of so many pixels. */
static inline dia_pool *dia_pool_for(dia_pool *pool, const int64_t size[2]) {
    return size[DIA_Y] * size[DIA_X] < 1 << 16 ? NULL : pool;
}

/* It may overwrite `row`. `lent` is the same row of a second sampler, or NULL. */
typedef void dia_row_function(void *context, int64_t y, float *row, const float *lent);

/* Calls a function for each row of the region, on the pool's threads. `lender` may be NULL. False when memory runs
 * out. */
bool dia_sample_rows(dia_pool *pool, dia_arena *arena, const dia_sampler *sampler, const dia_sampler *lender,
                     dia_row_function *function, void *context);

#endif
