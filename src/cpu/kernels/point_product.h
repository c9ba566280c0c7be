#ifndef DIA_CPU_KERNELS_POINT_PRODUCT_H
#define DIA_CPU_KERNELS_POINT_PRODUCT_H

/* The products of Winograd's points. Their operands' layouts are fixed, so a register tile needs one pointer to each,
 * and can ask for the next tile's lines. The file that includes this defines the three functions that are only declared
 * here, for its words. */

#include "cpu/kernels/winograd_lines.h"

enum { MOST_SUMS = REGISTERS >= 32 ? 24 : REGISTERS >= 16 ? 12 : 8, MOST_ROWS = MOST_SUMS < 12 ? MOST_SUMS : 12 };
enum { C_TILE = POINTS * PANEL, LEAST_DISTANCE = 1024 };

#ifdef DIA_COMPACT_KERNELS
#define SOME_UNROLLED for
#else
#define SOME_UNROLLED _Pragma("GCC unroll 4") for
#endif

/* Some tiles of one point, in register tiles of `height`. */
typedef struct strip {
    const dia_point_product *product;
    const float *a, *b, *scales;
    float *c;
    uint32_t filters;
    bool accumulates;
    int count, height, left; /* register tiles here, their rows, and the point's tiles from here on */
    intptr_t to_next_point;  /* in bytes, from the end of this one's tiles */
    uintptr_t ahead;
    int lines; /* of `b` to ask for, from `ahead` on, with each block */
} strip;

INLINE bool unrolls(void);
INLINE vec multiply_add(vec sum, const float *a, vec b);
INLINE void finish_sums(vec *sums, const strip *s, const float *b, const int rows, const int vectors);

INLINE void multiply_word(vec *sums, const float *a, const float *b, const int rows, const int vectors) {
    vec column[PANEL_VECTORS];
    UNROLLED (int v = 0; v < vectors; v++)
        column[v] = vec_load(b + v * LANES);
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int v = 0; v < vectors; v++)
            sums[r * vectors + v] = multiply_add(sums[r * vectors + v], a + r * DIA_TILE_WORDS, column[v]);
}

/* Returns the end of what it has read of `b`. */
INLINE const float *multiply_tile(vec *sums, strip *s, const int rows, const int vectors) {
    const dia_point_product *p = s->product;
    const intptr_t to_next = s->height * DIA_TILE_WORDS * (intptr_t)sizeof(float) + (s->left ? 0 : s->to_next_point);
    const int lines = s->lines;
    const float *b = s->b;
    uintptr_t ahead = s->ahead;
    for (uint32_t filters = s->filters; filters; filters &= filters - 1) {
        intptr_t block = p->offsets[__builtin_ctz(filters)];
        for (intptr_t left = p->depth; left > 0; left -= BLOCK, block += p->a_block_step) {
            const float *a = s->a + block;
            UNROLLED (int r = 0; r < rows; r++)
                fetch((uintptr_t)a + (uintptr_t)to_next + r * DIA_TILE_WORDS * sizeof(float));
            for (int line = 0; line < lines; line++, ahead += DIA_LINE_BYTES)
                fetch_early(ahead);
            if (unrolls() && left >= BLOCK) {
                SOME_UNROLLED(int k = 0; k < BLOCK; k++, b += vectors * LANES)
                multiply_word(sums, a + k, b, rows, vectors);
            } else {
                for (intptr_t k = 0, end = left < BLOCK ? left : BLOCK; k < end; k++, b += vectors * LANES)
                    multiply_word(sums, a + k, b, rows, vectors);
            }
        }
    }
    s->ahead = ahead;
    return b;
}

static __attribute__((noinline)) void prefetch_some(dia_prefetch *prefetch) {
    dia_prefetch_some(prefetch);
}

/* Rows past the height are computed, but not stored. */
INLINE void run_tiles(strip *s, const int rows, const int vectors) {
    for (; s->count; s->count--) {
        const int height = s->height;
        s->left -= height;
        if (s->product->prefetch)
            prefetch_some(s->product->prefetch);
        vec sums[MOST_SUMS];
        UNROLLED (int i = 0; i < rows * vectors; i++) {
            sums[i] = vec_splat(0);
            if (i % vectors * LANES % BLOCK == 0)
                fetch((uintptr_t)s->c + (i / vectors * C_TILE + i % vectors * LANES) * sizeof(float));
        }
        finish_sums(sums, s, multiply_tile(sums, s, rows, vectors), rows, vectors);
        float *c = s->c;
        UNROLLED (int i = 0; i < rows * vectors; i++)
            if (i < vectors || i / vectors < height)
                vec_store(c + i / vectors * C_TILE + i % vectors * LANES, sums[i]);
        s->a += height * DIA_TILE_WORDS;
        s->c += height * C_TILE;
    }
}

/* clang-format off */
#if REGISTERS >= 32 && LANES > 4
#define EACH_TILE(X) X(4, 1) X(8, 1) X(12, 1) X(4, 2) X(6, 2) X(8, 2) X(10, 2) X(12, 2)
#elif REGISTERS >= 32
#define EACH_TILE(X) X(4, 1) X(8, 1) X(12, 1) X(4, 4) X(5, 4) X(6, 4)
#elif REGISTERS >= 16
#define EACH_TILE(X) X(4, 1) X(8, 1) X(12, 1) X(4, 2) X(5, 2) X(6, 2)
#else
#define EACH_TILE(X) X(4, 1) X(8, 1) X(3, 2) X(4, 2)
#endif

#define DEFINE_TILE(rows, vectors) \
    static __attribute__((noinline)) void tiles_##rows##_by_##vectors(strip *s) { run_tiles(s, rows, vectors); }
#define TRY_TILE(rows, vectors) \
    if (width == (vectors) && height <= (rows)) return tiles_##rows##_by_##vectors;
/* clang-format on */

EACH_TILE(DEFINE_TILE)

typedef void strip_function(strip *s);

/* The smallest register tile of at least `height` rows. */
static strip_function *tile_for(int height, int width) {
    EACH_TILE(TRY_TILE)
    __builtin_unreachable();
}

/* The tiles are shared evenly between register tiles, of which the first `tall` have one more than the others. */
static const float *multiply_points(const dia_point_product *p) {
    const int tiles = (int)p->tiles, width = p->vectors * LANES;
    const int most = p->vectors == 1 ? MOST_ROWS : MOST_SUMS / PANEL_VECTORS, count = (tiles + most - 1) / most;
    const int height = (tiles + count - 1) / count, tall = tiles - count * (height - 1);
    strip_function *const run_tall = tile_for(height, p->vectors), *const run_short = tile_for(height - 1, p->vectors);
    const int64_t part = (p->depth + (p->format == DIA_SCALED_POINTS)) * width;
    const uint32_t earlier = (p->chosen & -p->chosen) - 1;
    strip s = {p, .b = p->b};
    s.lines = p->streams ? (width + count - 1) / count : 0;
    for (int point = p->first, i = point / POINTS, j = point % POINTS; point < p->end; point++) {
        s.filters = p->filters[point] & p->chosen;
        if (s.filters) {
            const int64_t words = __builtin_popcount(s.filters) * part;
            s.accumulates = p->accumulates || p->filters[point] & earlier;
            s.a = p->a + i * p->a_row_step + j * BLOCK;
            s.c = p->c + i * p->c_row_step + j * PANEL;
            s.scales =
                p->scales ? p->scales + p->offsets[__builtin_ctz(s.filters)] / BLOCK + i * p->scale_step + j : NULL;
            s.to_next_point = ((j < POINTS - 1 ? BLOCK : p->a_row_step - j * BLOCK) - tiles * DIA_TILE_WORDS) *
                              (intptr_t)sizeof(float);
            s.ahead =
                (uintptr_t)s.b + (p->streams ? (words > LEAST_DISTANCE ? words : LEAST_DISTANCE) * sizeof(float) : 0);
            s.left = tiles, s.count = tall, s.height = height;
            run_tall(&s);
            s.count = count - tall, s.height = height - 1;
            if (s.count)
                run_short(&s);
            s.b += words;
        }
        j = j < POINTS - 1 ? j + 1 : 0;
        i += !j;
    }
    return s.b;
}

#endif
