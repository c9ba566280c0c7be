#include "cpu/kernels/strips.h"

INLINE void multiply(vec *sums, strip *s, const int64_t *a_rows, const tile_place *at, const bool prefetches) {
    const dia_product *p = s->product;
    const float *a[MAX_ROWS];
    UNROLLED (int r = 0; r < at->rows; r++)
        a[r] = p->a + tile_row(a_rows, at, r);
    /* As wide as an address: WebAssembly would otherwise narrow them for each load. */
    const intptr_t a_step = p->a_step, b_step = p->b_step, ahead_step = s->ahead_step;
    const char *ahead = s->ahead;
    for (int64_t segment = 0; segment < p->segments; segment++) {
        const float *b = s->b + p->b_segments[segment];
        intptr_t k = p->a_segments[segment], left = p->depth;
        do {
            vec column[MAX_TILE_VECTORS];
            UNROLLED (int v = 0; v < at->vectors; v++)
                column[v] = vec_load(b + (int64_t)v * LANES);
            if (prefetches) {
                __builtin_prefetch(ahead, 0, 2);
                ahead += ahead_step;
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
    s->ahead = ahead;
}

INLINE void run_tiles(strip *s, const int rows, const int vectors) {
    const dia_product *p = s->product;
    for (int64_t row = s->first; row <= s->last; row += rows) {
        tile_place at = start_tile(s, row, rows, vectors);
        const int64_t *c_rows = p->c_rows + row;
        float *c = p->c + s->column;
        vec sums[MAX_SUMS];
        UNROLLED (int i = 0; i < rows * vectors; i++)
            sums[i] = vec_splat(0);
        if (p->accumulates)
            load_tile(sums, c, c_rows, &at);
        if (p->segments)
            multiply(sums, s, p->a_rows + row, &at, rows <= 8);
        if (p->epilogue) {
            at.rows_are_channels = p->rows_are_channels;
            at.channel = p->channel + (p->rows_are_channels ? 0 : s->column);
            at.row_keys = p->row_keys ? p->row_keys + row : c_rows;
            at.residual = p->residual ? p->residual + s->column : NULL;
            apply_epilogue(sums, &at, p->epilogue);
        }
        store_tile(sums, c, c_rows, &at);
    }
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

#define DEFINE_TILE(rows, vectors) \
    static __attribute__((noinline)) void tiles_##rows##_by_##vectors(strip *s) { run_tiles(s, rows, vectors); }
#define TRY_TILE(rows, vectors) \
    if (width == (vectors) && height <= (rows)) { tiles_##rows##_by_##vectors(s); return; }
/* clang-format on */

EACH_TILE(DEFINE_TILE)

static void run_strip(strip *s, int64_t height, int width) {
    EACH_TILE(TRY_TILE)
}

void KERNEL(product)(const dia_product *product) {
    run_strips(product, run_strip);
}
