#ifndef DIA_CPU_KERNELS_STRIPS_H
#define DIA_CPU_KERNELS_STRIPS_H

/* How a product of any type is cut into register tiles. */

#include "cpu/kernels/tile.h"

enum { MAX_ROWS = 12, MAX_SUMS = 24 };

/* Tiles of one size: `tiles` of them down, in each of `panels` panels. */
typedef struct strip {
    const dia_product *product;
    const float *b;
    int64_t column, panels, tiles;
    const int64_t *a_rows, *c_rows, *row_keys;
    int last_lanes;
    /* A tile prefetches from `ahead` bytes past what it reads, and goes on by `ahead_step` for each k. So each row of
     * tiles takes its share of what is wanted next. */
    intptr_t ahead, ahead_step;
} strip;

typedef void tiles_function(strip *s);

/* Runs a strip whose tiles have `height` rows. */
typedef void strip_function(strip *s, int64_t height, int vectors);

static __attribute__((noinline, unused)) void prefetch_some(dia_prefetch *prefetch) {
    dia_prefetch_some(prefetch);
}

INLINE void next_tile_row(strip *s, const int rows) {
    s->a_rows += rows;
    s->c_rows += rows;
    s->row_keys += rows;
    s->ahead += s->ahead_step * (intptr_t)s->product->depth;
}

INLINE void prefetch_address(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr): it is never dereferenced
}

/* Asking once for the whole tile whether its vectors are full keeps the usual case free of branches. */
#define FOR_TILE(at, statement)                                                                                        \
    do {                                                                                                               \
        if (__builtin_expect((at)->last_lanes == LANES, 1)) {                                                          \
            UNROLLED (int i = 0; i < (at)->rows * (at)->vectors; i++) {                                                \
                const int lanes = LANES;                                                                               \
                statement;                                                                                             \
            }                                                                                                          \
        } else {                                                                                                       \
            UNROLLED (int i = 0; i < (at)->rows * (at)->vectors; i++) {                                                \
                const int lanes = (i + 1) % (at)->vectors ? LANES : (at)->last_lanes % LANES;                          \
                statement;                                                                                             \
            }                                                                                                          \
        }                                                                                                              \
    } while (0)

INLINE int64_t tile_offset(const int64_t *rows, const tile_place *at, int i) {
    return rows[i / at->vectors] + (int64_t)(i % at->vectors) * LANES;
}

INLINE void load_tile(vec *sums, const float *c, const int64_t *c_rows, const tile_place *at) {
    FOR_TILE(at, sums[i] = vec_load_upto(c + tile_offset(c_rows, at, i), lanes));
}

INLINE void store_tile(const vec *sums, float *c, const int64_t *c_rows, const tile_place *at) {
    FOR_TILE(at, vec_store_upto(c + tile_offset(c_rows, at, i), sums[i], lanes));
}

/* A tile that is short of rows repeats one, and so stores the same values twice. */
static __attribute__((noinline, unused)) void run_short_tile(strip *s, tiles_function *run, int64_t height, int rows) {
    int64_t a_rows[MAX_ROWS], c_rows[MAX_ROWS], row_keys[MAX_ROWS];
    for (int64_t r = 0; r < rows; r++) {
        int64_t own = r < height ? r : height - 1;
        a_rows[r] = s->a_rows[own];
        c_rows[r] = s->c_rows[own];
        row_keys[r] = s->row_keys[own];
    }
    strip padded = *s;
    padded.a_rows = a_rows;
    padded.c_rows = c_rows;
    padded.row_keys = row_keys;
    run(&padded);
    next_tile_row(s, (int)height);
}

INLINE void run_tiles_of(strip *s, tiles_function *run, int64_t height, const int rows) {
    if (height == rows)
        run(s);
    else
        run_short_tile(s, run, height, rows);
}

/* From panel `first` on. */
INLINE void run_strips(const dia_product *p, int64_t first, strip_function *run_strip) {
    const int64_t width = (int64_t)p->vectors * LANES;
    for (int64_t panel = first, panels; panel * width < p->columns; panel += panels) {
        int64_t left = p->columns - panel * width;
        panels = p->goes_by_rows && left >= width ? (uint32_t)left / (uint32_t)width : 1;
        int columns = (int)(left < width ? left : width);
        int vectors = (columns + LANES - 1) / LANES, height = dia_tile_rows(REGISTERS, vectors);
        int64_t tiles = (uint32_t)p->rows / (uint32_t)height, rest = p->rows - tiles * height;
        /* A last tile of a row or two would be slow, so it shares with the one before. */
        int64_t second = rest && tiles && rest <= height / 3 ? (height + rest) / 2 : 0;
        strip s = {p,
                   p->b + panel * p->b_panel,
                   panel * width,
                   panels,
                   tiles - (second > 0),
                   p->a_rows,
                   p->c_rows,
                   p->row_keys ? p->row_keys : p->c_rows,
                   columns - (vectors - 1) * LANES};
        if (p->b_ahead && tiles) {
            uint32_t shares = (uint32_t)tiles + (rest > 0);
            s.ahead = (intptr_t)(p->b_ahead * (int64_t)sizeof(float));
            s.ahead_step = (intptr_t)(((uint32_t)p->b_step * (uint32_t)sizeof(float) + shares - 1) / shares);
        }
        if (s.tiles)
            run_strip(&s, height, vectors);
        s.tiles = 1;
        if (second)
            run_strip(&s, height + rest - second, vectors);
        if (rest)
            run_strip(&s, second ? second : rest, vectors);
    }
}

#endif
