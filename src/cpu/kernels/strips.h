#ifndef DIA_CPU_KERNELS_STRIPS_H
#define DIA_CPU_KERNELS_STRIPS_H

/* How a product of any type is cut into register tiles. */

#include "cpu/kernels/tile.h"

enum { MAX_ROWS = 12, MAX_SUMS = 24 };

/* One panel of columns, and the rows [first, last] of it. */
typedef struct strip {
    const dia_product *product;
    const float *b;
    int64_t column, first, last;
    int last_lanes;
    const char *ahead; /* to prefetch, `ahead_step` bytes for each k */
    int64_t ahead_step;
} strip;

/* Runs a strip with the smallest tile of at least `height` rows. */
typedef void strip_function(strip *s, int64_t height, int vectors);

static __attribute__((noinline, unused)) void prefetch_some(dia_prefetch *prefetch) {
    dia_prefetch_some(prefetch);
}

/* A last tile that is short of rows repeats one, and so stores the same values twice. */
INLINE tile_place start_tile(const strip *s, int64_t row, const int rows, const int vectors) {
    if (s->product->prefetch)
        prefetch_some(s->product->prefetch);
    return (tile_place){rows, vectors, s->last_lanes,
                        .last_row = s->last - row < rows ? (int)(s->last - row) : rows - 1};
}

INLINE int64_t tile_row(const int64_t *offsets, const tile_place *at, int row) {
    return offsets[row < at->last_row ? row : at->last_row];
}

INLINE void load_tile(vec *sums, const float *c, const int64_t *c_rows, const tile_place *at) {
    UNROLLED (int r = 0; r < at->rows; r++)
        UNROLLED (int v = 0; v < at->vectors; v++)
            sums[r * at->vectors + v] = load_column(c + tile_row(c_rows, at, r), at, v);
}

INLINE void store_tile(const vec *sums, float *c, const int64_t *c_rows, const tile_place *at) {
    UNROLLED (int r = 0; r < at->rows; r++) {
        float *out = c + tile_row(c_rows, at, r);
        UNROLLED (int v = 0; v < at->vectors; v++)
            vec_store_upto(out + (int64_t)v * LANES, sums[r * at->vectors + v],
                           v < at->vectors - 1 ? LANES : at->last_lanes);
    }
}

INLINE void run_strips(const dia_product *p, strip_function *run_strip) {
    const int64_t width = (int64_t)p->vectors * LANES;
    const float *b = p->b;
    for (int64_t column = 0; column < p->columns; column += width, b += column < p->columns ? p->b_panel : 0) {
        int columns = (int)(p->columns - column < width ? p->columns - column : width);
        int vectors = (columns + LANES - 1) / LANES, height = dia_tile_rows(REGISTERS, vectors);
        int64_t tiles = (uint32_t)p->rows / (uint32_t)height, whole = tiles * height;
        /* A last tile of a row or two would be slow, so it shares with the one before. */
        int64_t rest = p->rows - whole, second = rest && tiles && rest <= height / 3 ? (height + rest) / 2 : 0;
        whole -= second ? height : 0;
        strip s = {p, b, column, 0, whole - 1, columns - (vectors - 1) * LANES, (const char *)b};
        if (p->b_ahead && tiles) {
            s.ahead = (const char *)(b + p->b_ahead);
            s.ahead_step = (uint32_t)(p->b_step * (int64_t)sizeof(float)) / (uint32_t)(tiles + (rest > 0));
        }
        if (whole)
            run_strip(&s, height, vectors);
        for (s.first = whole; s.first < p->rows; s.first = s.last + 1) {
            s.last = (s.first == whole ? p->rows - second : p->rows) - 1;
            run_strip(&s, s.last - s.first + 1, vectors);
        }
    }
}

#endif
