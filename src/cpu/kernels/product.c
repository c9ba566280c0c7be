#include "cpu/kernels/plain_tiles.h"

INLINE void multiply(vec *sums, const strip *s, const float *const *a, const float *panel, const tile_place *at) {
    const dia_product *p = s->product;
    /* As wide as an address: WebAssembly would otherwise narrow them for each load. */
    const intptr_t a_step = p->a_step, b_step = p->b_step, ahead_step = s->ahead_step;
    for (int64_t segment = 0; segment < p->segments; segment++) {
        const float *b = panel + p->b_segments[segment];
        uintptr_t ahead = (uintptr_t)b + (uintptr_t)s->ahead;
        intptr_t k = p->a_segments[segment], left = p->depth;
        do {
            vec column[MAX_TILE_VECTORS];
            UNROLLED (int v = 0; v < at->vectors; v++)
                column[v] = vec_load(b + (int64_t)v * LANES);
            if (at->rows <= 8) {
                prefetch_address(ahead);
                ahead += (uintptr_t)ahead_step;
            }
            UNROLLED (int r = 0; r < at->rows; r++) {
                vec value = vec_splat(a[r][k]);
                UNROLLED (int v = 0; v < at->vectors; v++)
                    sums[r * at->vectors + v] = vec_fma(value, column[v], sums[r * at->vectors + v]);
            }
            b += b_step;
            k += a_step;
        } while (--left);
    }
}

/* The residual is read only at the tile's end, when nothing is left to do while it comes. */
INLINE void prefetch_residual(const dia_product *p, int64_t column, const tile_place *at) {
    UNROLLED (int r = 0; r < at->rows; r++)
        UNROLLED (int64_t j = 0; j < (int64_t)at->vectors * LANES; j += DIA_LINE_BYTES / sizeof(float))
            __builtin_prefetch(p->residual + column + at->row_keys[r] + j);
}

INLINE void start_tile(vec *sums, const dia_product *p, int64_t column, const int64_t *c_rows, const tile_place *at) {
    UNROLLED (int i = 0; i < at->rows * at->vectors; i++)
        sums[i] = vec_splat(0);
    if (p->accumulates)
        load_tile(sums, p->c + column, c_rows, at);
}

INLINE void end_tile(vec *sums, const dia_product *p, int64_t column, const int64_t *c_rows, tile_place *at) {
    if (p->epilogue) {
        at->rows_are_channels = p->rows_are_channels;
        at->channel = p->channel + (p->rows_are_channels ? 0 : column);
        at->residual = p->residual ? p->residual + column : NULL;
        apply_epilogue(sums, at, p->epilogue);
    }
    store_tile(sums, p->c + column, c_rows, at);
}

INLINE void run_tiles(strip *s, const int rows, const int vectors) {
    const dia_product *p = s->product;
    for (int64_t tile = 0; tile < s->tiles; tile++, next_tile_row(s, rows)) {
        const float *a[MAX_ROWS];
        UNROLLED (int r = 0; r < rows; r++)
            a[r] = p->a + s->a_rows[r];
        for (int64_t panel = 0; panel < s->panels; panel++) {
            if (p->prefetch)
                prefetch_some(p->prefetch);
            tile_place at = {rows, vectors, s->last_lanes, .row_keys = s->row_keys, .last_row = rows - 1};
            int64_t column = s->column + panel * vectors * LANES;
            vec sums[MAX_SUMS];
            if (p->residual && p->epilogue)
                prefetch_residual(p, column, &at);
            start_tile(sums, p, column, s->c_rows, &at);
            multiply(sums, s, a, s->b + panel * p->b_panel, &at);
            end_tile(sums, p, column, s->c_rows, &at);
        }
    }
}

enum { STREAMED_VECTORS = 8 };

/* A single row reads each weight once. Several panels at a time keep memory and the multipliers busy. Returns the
 * panels done. */
static __attribute__((noinline)) int64_t stream_row(const dia_product *p) {
    const int64_t columns = (int64_t)STREAMED_VECTORS * LANES, panels = STREAMED_VECTORS / p->vectors;
    intptr_t places[STREAMED_VECTORS];
    UNROLLED (int v = 0; v < STREAMED_VECTORS; v++)
        places[v] = (intptr_t)(v / p->vectors * p->b_panel + (int64_t)(v % p->vectors) * LANES);
    int64_t done = 0;
    for (int64_t column = 0; column + columns <= p->columns; column += columns, done += panels) {
        tile_place at = {1, STREAMED_VECTORS, LANES, .row_keys = p->row_keys ? p->row_keys : p->c_rows};
        vec sums[STREAMED_VECTORS];
        start_tile(sums, p, column, p->c_rows, &at);
        for (int64_t segment = 0; segment < p->segments; segment++) {
            const float *a = p->a + p->a_rows[0] + p->a_segments[segment];
            const float *b = p->b + done * p->b_panel + p->b_segments[segment];
            for (int64_t k = 0; k < p->depth; k++)
                UNROLLED (int v = 0; v < STREAMED_VECTORS; v++)
                    sums[v] = vec_fma(vec_splat(a[k * p->a_step]), vec_load(b + k * p->b_step + places[v]), sums[v]);
        }
        end_tile(sums, p, column, p->c_rows, &at);
    }
    return done;
}

/* Every row count has a tile of the commonest width, which thin layers use with channels as rows. */
/* clang-format off */
#if REGISTERS >= 32
#define EACH_TILE(X) X(4, 1) X(8, 1) X(12, 1) X(4, 2) X(8, 2) X(12, 2) X(4, 3) X(8, 3) \
    X(1, 4) X(2, 4) X(3, 4) X(4, 4) X(5, 4) X(6, 4)
#elif REGISTERS >= 16
#define EACH_TILE(X) X(4, 1) X(8, 1) X(12, 1) X(2, 2) X(4, 2) X(5, 2) X(6, 2) X(1, 3) X(2, 3) X(3, 3) X(4, 3)
#else
#define EACH_TILE(X) X(4, 1) X(6, 1) X(2, 2) X(4, 2) X(1, 3) X(2, 3) X(3, 3)
#endif

#if REGISTERS >= 32
#define EACH_PLAIN_TILE(X) X(12, 2) X(8, 3) X(6, 4)
#elif REGISTERS >= 16
#define EACH_PLAIN_TILE(X) X(12, 1) X(6, 2) X(4, 3)
#else
#define EACH_PLAIN_TILE(X) X(4, 2) X(3, 3)
#endif

#define DEFINE_PLAIN_TILE(rows, vectors) \
    static __attribute__((noinline)) void plain_##rows##_by_##vectors(strip *s, const short_epilogue *e) { \
        run_plain_tiles(s, e, rows, vectors); \
    }
#define TRY_PLAIN_TILE(rows, vectors) \
    if (width == (vectors) && height == (rows) && is_plain(s, &e)) { plain_##rows##_by_##vectors(s, &e); return; }
#define DEFINE_TILE(rows, vectors) \
    static __attribute__((noinline)) void tiles_##rows##_by_##vectors(strip *s) { run_tiles(s, rows, vectors); }
#define TRY_TILE(rows, vectors) \
    if (width == (vectors) && height <= (rows)) { run_tiles_of(s, tiles_##rows##_by_##vectors, height, rows); return; }
/* clang-format on */

EACH_TILE(DEFINE_TILE)
EACH_PLAIN_TILE(DEFINE_PLAIN_TILE)

static void run_strip(strip *s, int64_t height, int width) {
    short_epilogue e;
    EACH_PLAIN_TILE(TRY_PLAIN_TILE)
    EACH_TILE(TRY_TILE)
}

void KERNEL(product)(const dia_product *product) {
    bool streams = product->rows == 1 && STREAMED_VECTORS % product->vectors == 0 &&
                   product->columns >= (int64_t)STREAMED_VECTORS * LANES;
    run_strips(product, streams ? stream_row(product) : 0, run_strip);
}
