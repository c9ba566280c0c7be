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

INLINE void multiply(vec *sums, strip *s, const int64_t *a_rows, const tile_place *at, const bool prefetches) {
    const dia_product *p = s->product;
    const float *a[MAX_ROWS];
    UNROLLED (int r = 0; r < at->rows; r++)
        a[r] = p->a + a_rows[r < at->last_row ? r : at->last_row];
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

static __attribute__((noinline)) void prefetch_some(dia_prefetch *prefetch) {
    dia_prefetch_some(prefetch);
}

/* A last tile that is short of rows repeats one, and so stores the same values twice. */
INLINE void run_tiles(strip *s, const int rows, const int vectors) {
    const dia_product *p = s->product;
    for (int64_t row = s->first; row <= s->last; row += rows) {
        tile_place at = {rows, vectors, s->last_lanes,
                         .last_row = s->last - row < rows ? (int)(s->last - row) : rows - 1};
        if (p->prefetch)
            prefetch_some(p->prefetch);
        const int64_t *c_rows = p->c_rows + row;
        float *c = p->c + s->column;
        vec sums[MAX_SUMS];
        UNROLLED (int i = 0; i < rows * vectors; i++)
            sums[i] = vec_splat(0);
        if (p->accumulates)
            UNROLLED (int r = 0; r < rows; r++)
                UNROLLED (int v = 0; v < vectors; v++)
                    sums[r * vectors + v] = load_column(c + c_rows[r < at.last_row ? r : at.last_row], &at, v);
        if (p->segments)
            multiply(sums, s, p->a_rows + row, &at, rows <= 8);
        if (p->epilogue) {
            at.rows_are_channels = p->rows_are_channels;
            at.channel = p->channel + (p->rows_are_channels ? 0 : s->column);
            at.row_keys = p->row_keys ? p->row_keys + row : c_rows;
            at.residual = p->residual ? p->residual + s->column : NULL;
            apply_epilogue(sums, &at, p->epilogue);
        }
        UNROLLED (int r = 0; r < rows; r++) {
            float *out = c + c_rows[r < at.last_row ? r : at.last_row];
            UNROLLED (int v = 0; v < vectors; v++)
                vec_store_upto(out + (int64_t)v * LANES, sums[r * vectors + v],
                               v < vectors - 1 ? LANES : at.last_lanes);
        }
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

/* With the smallest tile of at least `height` rows. */
static void run_strip(strip *s, int64_t height, int width) {
    EACH_TILE(TRY_TILE)
}

void KERNEL(product)(const dia_product *product) {
    const dia_product *p = product;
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
