#include "cpu/kernels/dot.h"
#include "cpu/kernels/narrow_packing.h"
#include "cpu/kernels/short_epilogue.h"
#include "cpu/kernels/strips.h"

#ifdef HAS_DOT_BLOCKS
#include "cpu/kernels/dot_blocks.h"
#define PACK_QUAD_COLUMNS pack_block_columns
#else
#define PACK_QUAD_COLUMNS BASE_KERNEL(pack_quad_columns)
#endif

typedef enum operand_kind { PAIRS, QUADS, SCALED } operand_kind;

/* A product and its addition may be two instructions, which take one more register than the float kernel's. */
enum { WIDEST = REGISTERS >= 32 ? 4 : 2 };

/* Twice the instructions of the float loop leave no room for its counting, so the main tile then takes two words. */
#if defined(QUAD_CYCLES) && LARGEST_QUAD_WEIGHT == 128
enum { TAKES_TWO_WORDS = false };
#else
enum { TAKES_TWO_WORDS = true };
#endif

INLINE ivec splat_word(const float *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word + (ivec){0};
}

INLINE ivec dot(const operand_kind kind, ivec sum, ivec a, ivec b) {
#ifdef QUAD_CYCLES
    if (kind == QUADS)
        return vec_dot_quads(sum, a, b);
#endif
    (void)kind;
    return vec_dot_pairs(sum, a, b);
}

INLINE void multiply_word(const operand_kind kind, ivec *sums, const float *const *a, intptr_t k, const float *b,
                          const tile_place *at) {
    ivec column[MAX_TILE_VECTORS];
    UNROLLED (int v = 0; v < at->vectors; v++)
        column[v] = (ivec)vec_load(b + (int64_t)v * LANES);
    UNROLLED (int r = 0; r < at->rows; r++) {
        ivec word = splat_word(a[r] + k);
        UNROLLED (int v = 0; v < at->vectors; v++)
            sums[r * at->vectors + v] = dot(kind, sums[r * at->vectors + v], word, column[v]);
    }
}

INLINE void multiply_run(const operand_kind kind, ivec *sums, const strip *s, const float *const *a, const float *panel,
                         int64_t segment, const tile_place *at) {
    const dia_product *p = s->product;
    const float *b = panel + p->b_segments[segment];
    const intptr_t b_step = p->b_step, end = p->a_segments[segment] + p->depth;
    uintptr_t ahead = (uintptr_t)b + (uintptr_t)s->ahead, ahead_step = 2 * (uintptr_t)s->ahead_step;
    intptr_t k = p->a_segments[segment];
    if (TAKES_TWO_WORDS && at->vectors == WIDEST && at->rows == dia_tile_rows(REGISTERS, WIDEST)) {
        for (; k < end - 1; k += 2, b += 2 * b_step, ahead += ahead_step) {
            prefetch_address(ahead);
            multiply_word(kind, sums, a, k, b, at);
            multiply_word(kind, sums, a, k + 1, b + b_step, at);
        }
        if (k < end)
            multiply_word(kind, sums, a, k, b, at);
        return;
    }
    do {
        if (at->rows <= 8) {
            prefetch_address(ahead);
            ahead += ahead_step / 2;
        }
        multiply_word(kind, sums, a, k, b, at);
        b += b_step;
    } while (++k != end);
}

/* The registers hold one run's integers, so the float sums wait in `c`. The column's scale comes first: weights are of
 * ordinary size, so only a result that is itself huge overflows. */
INLINE void scaled_tile(const strip *s, const float *const *a, const float *panel, float *c, const tile_place *at) {
    const dia_product *p = s->product;
    const int count = at->rows * at->vectors;
    for (int64_t segment = 0; segment < p->segments; segment++) {
        ivec sums[MAX_SUMS];
        UNROLLED (int i = 0; i < count; i++)
            sums[i] = (ivec){0};
        multiply_run(SCALED, sums, s, a, panel, segment, at);
        const float *scales = panel + p->b_segments[segment] + p->depth * p->b_step;
        const int64_t trailer = p->a_segments[segment] + p->depth;
        vec results[MAX_SUMS];
        UNROLLED (int i = 0; i < count; i++)
            results[i] = __builtin_convertvector(sums[i], vec) * vec_load(scales + (int64_t)(i % at->vectors) * LANES) *
                         a[i / at->vectors][trailer];
        if (segment || p->accumulates)
            FOR_TILE(at, results[i] += vec_load_upto(c + tile_offset(s->c_rows, at, i), lanes));
        store_tile(results, c, s->c_rows, at);
    }
}

/* What the rows' zero point adds to each column's sum. */
INLINE void find_offsets(uvec *offsets, const dia_product *p, const float *panel, const int vectors) {
    uint8_t byte = *(const uint8_t *)p->a_zero;
    uint32_t zero = QUADS_ARE_SIGNED ? (uint32_t)(byte ^ 128) - 128 : byte;
    for (int64_t segment = 0; zero && segment < p->segments; segment++)
        UNROLLED (int v = 0; v < vectors; v++)
            offsets[v] += (uvec)vec_load(panel + p->b_segments[segment] + p->depth * p->b_step + (int64_t)v * LANES);
    UNROLLED (int v = 0; v < vectors; v++)
        offsets[v] *= zero;
}

INLINE void multiply_runs(const operand_kind kind, ivec *sums, const strip *s, const float *const *a,
                          const float *panel, const tile_place *at) {
#ifdef HAS_DOT_BLOCKS
    if (kind == QUADS) {
        multiply_in_blocks(sums, s, a, panel, at);
        return;
    }
#endif
    for (int64_t segment = 0; segment < s->product->segments; segment++)
        multiply_run(kind, sums, s, a, panel, segment, at);
}

INLINE void integer_tile(const operand_kind kind, const strip *s, const float *const *a, const float *panel, float *c,
                         const tile_place *at) {
    const dia_product *p = s->product;
    const int count = at->rows * at->vectors;
    uvec offsets[MAX_TILE_VECTORS] = {0};
    if (kind == QUADS)
        find_offsets(offsets, p, panel, at->vectors);
    ivec sums[MAX_SUMS];
    UNROLLED (int i = 0; i < count; i++)
        sums[i] = (ivec)-offsets[i % at->vectors];
    multiply_runs(kind, sums, s, a, panel, at);
    if (p->accumulates)
        FOR_TILE(at, sums[i] = (ivec)((uvec)sums[i] + (uvec)vec_load_upto(c + tile_offset(s->c_rows, at, i), lanes)));
    if (!p->keeps_integers)
        UNROLLED (int i = 0; i < count; i++)
            sums[i] = (ivec) __builtin_convertvector(sums[i], vec);
    FOR_TILE(at, vec_store_upto(c + tile_offset(s->c_rows, at, i), (vec)sums[i], lanes));
}

static void clear_products(const dia_product *p) {
    for (int64_t row = 0; row < p->rows; row++)
        memset(p->c + p->c_rows[row], 0, (size_t)p->columns * sizeof *p->c);
}

/* A whole sum of one segment, in full vectors. Thin layers have little else, and so few words that the general tile's
 * bookkeeping would take half their time. */
static __attribute__((noinline)) void plain_pairs(strip *s) {
    enum { ROWS = REGISTERS >= 16 ? 6 : 4, SUMS = ROWS * WIDEST };
    const dia_product *p = s->product;
    const tile_place at = {ROWS, WIDEST, LANES};
    const intptr_t depth = p->depth, b_step = p->b_step, b_panel = p->b_panel;
    for (int64_t tiles = s->tiles; tiles; tiles--, next_tile_row(s, ROWS)) {
        const float *a[ROWS];
        UNROLLED (int r = 0; r < ROWS; r++) {
            a[r] = p->a + p->a_segments[0] + s->a_rows[r] + depth;
            PIN(a[r]);
        }
        for (intptr_t panel = 0; panel < s->panels; panel++) {
            ivec sums[SUMS];
            UNROLLED (int i = 0; i < SUMS; i++)
                sums[i] = (ivec){0};
            const float *b = s->b + p->b_segments[0] + panel * b_panel;
            intptr_t k = -depth;
            do {
                multiply_word(PAIRS, sums, a, k, b, &at);
                b += b_step;
            } while (++k);
            float *c = p->c + s->column + panel * WIDEST * LANES;
            const int64_t *c_rows = s->c_rows;
            PIN(c);
            UNROLLED (int i = 0; i < SUMS; i++)
                vec_store(c + tile_offset(c_rows, &at, i), __builtin_convertvector(sums[i], vec));
        }
    }
}

INLINE bool runs_plainly(const operand_kind kind, strip *s, int64_t height, int width) {
    if (kind != PAIRS || !TAKES_TWO_WORDS)
        return false;
    const dia_product *p = s->product;
    if (width != WIDEST || height != dia_tile_rows(REGISTERS, WIDEST) || s->last_lanes != LANES || p->segments != 1 ||
        p->accumulates || p->keeps_integers || p->b_ahead || p->prefetch)
        return false;
    plain_pairs(s);
    return true;
}

INLINE void run_tiles(const operand_kind kind, strip *s, const int rows, const int vectors) {
    const dia_product *p = s->product;
    for (int64_t tile = 0; tile < s->tiles; tile++, next_tile_row(s, rows)) {
        const float *a[MAX_ROWS];
        UNROLLED (int r = 0; r < rows; r++)
            a[r] = p->a + s->a_rows[r];
        for (int64_t panel = 0; panel < s->panels; panel++) {
            if (p->prefetch)
                prefetch_some(p->prefetch);
            tile_place at = {rows, vectors, s->last_lanes};
            float *c = p->c + s->column + panel * vectors * LANES;
            if (kind == SCALED)
                scaled_tile(s, a, s->b + panel * p->b_panel, c, &at);
            else
                integer_tile(kind, s, a, s->b + panel * p->b_panel, c, &at);
        }
    }
}

/* clang-format off */
#if REGISTERS >= 32
#define EACH_TILE(X, name, kind) X(name, kind, 12, 1) X(name, kind, 4, 2) X(name, kind, 12, 2) X(name, kind, 8, 3) \
    X(name, kind, 1, 4) X(name, kind, 4, 4) X(name, kind, 6, 4)
#elif REGISTERS >= 16
#define EACH_TILE(X, name, kind) X(name, kind, 4, 1) X(name, kind, 12, 1) \
    X(name, kind, 1, 2) X(name, kind, 4, 2) X(name, kind, 6, 2)
#else
#define EACH_TILE(X, name, kind) X(name, kind, 6, 1) X(name, kind, 1, 2) X(name, kind, 4, 2)
#endif

#define DEFINE_TILE(name, kind, rows, vectors) \
    static __attribute__((noinline)) void name##_##rows##_by_##vectors(strip *s) { run_tiles(kind, s, rows, vectors); }
#define TRY_TILE(name, kind, rows, vectors) \
    if (width == (vectors) && height <= (rows)) { run_tiles_of(s, name##_##rows##_by_##vectors, height, rows); return; }
#define DEFINE_PRODUCT(name, kind) \
    EACH_TILE(DEFINE_TILE, name, kind) \
    static void name##_strip(strip *s, int64_t height, int width) { \
        if (runs_plainly(kind, s, height, width)) \
            return; \
        EACH_TILE(TRY_TILE, name, kind) \
    } \
    static void multiply_##name(const dia_product *product) { \
        if (product->segments || product->accumulates) run_strips(product, 0, name##_strip); \
        else clear_products(product); \
    }

DEFINE_PRODUCT(pairs, PAIRS)
DEFINE_PRODUCT(scaled, SCALED)
#ifdef QUAD_CYCLES
DEFINE_PRODUCT(quads, QUADS)
#endif
/* clang-format on */

/* Rounding floats is of use only where a pair costs less than two of them. Elsewhere its tiles are left out. */
#define SCALING_PAYS (PAIR_CYCLES < 2)

const dia_product_types KERNEL(product_types) = {
    .pairs = {"int16", 2, 0, 0, WIDEST, PAIR_CYCLES, multiply_pairs, BASE_KERNEL(pack_pair_rows),
              BASE_KERNEL(pack_pair_columns)},
#ifdef QUAD_CYCLES
    .quads = {"int8", 4, 0, 1, WIDEST, QUAD_CYCLES, multiply_quads,
              QUADS_ARE_SIGNED ? BASE_KERNEL(pack_signed_quad_rows) : BASE_KERNEL(pack_quad_rows), PACK_QUAD_COLUMNS},
    .largest_quad_weight = LARGEST_QUAD_WEIGHT,
#endif
    .scaled = {"scaled int16", SCALING_PAYS ? 2 : 0, 1, 1, WIDEST, PAIR_CYCLES, SCALING_PAYS ? multiply_scaled : NULL,
               BASE_KERNEL(pack_scaled_rows), BASE_KERNEL(pack_scaled_columns)},
    .multiply_points = KERNEL(multiply_pair_points),
};
