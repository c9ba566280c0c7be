#ifndef DIA_CPU_KERNELS_PLAIN_TILES_H
#define DIA_CPU_KERNELS_PLAIN_TILES_H

/* The float product's full tiles in the usual case, with the same results as the general ones. Those spend some two
 * hundred instructions on each tile besides its sum, which is as much as a sum of ten terms takes. */

#include "cpu/kernels/short_epilogue.h"
#include "cpu/kernels/strips.h"

INLINE bool is_plain(const strip *s, short_epilogue *e) {
    const dia_product *p = s->product;
    if (p->a_step != 1 || !p->segments || p->rows_are_channels || s->last_lanes != LANES)
        return false;
    *e = (short_epilogue){0};
    return !p->epilogue || shorten(p->epilogue, true, e) == p->epilogue->count;
}

INLINE void multiply_plainly(vec *sums, const strip *s, const float *const *a, intptr_t k, const float *b,
                             const int rows, const int vectors, const bool prefetches) {
    const intptr_t b_step = s->product->b_step, ahead_step = s->ahead_step, end = k + s->product->depth;
    uintptr_t ahead = (uintptr_t)b + (uintptr_t)s->ahead;
#pragma GCC unroll 4
    do {
        vec column[MAX_TILE_VECTORS];
        UNROLLED (intptr_t v = 0; v < vectors; v++)
            column[v] = vec_load(b + v * LANES);
        if (prefetches) {
            prefetch_address(ahead);
            ahead += (uintptr_t)ahead_step;
        }
        UNROLLED (int r = 0; r < rows; r++) {
            vec value = vec_splat(a[r][k]);
            UNROLLED (int v = 0; v < vectors; v++)
                sums[r * vectors + v] = vec_fma(value, column[v], sums[r * vectors + v]);
        }
        b += b_step;
    } while (++k != end);
}

INLINE void end_plain_tile(vec *sums, const strip *s, const short_epilogue *e, intptr_t column, const int rows,
                           const int vectors) {
    const dia_product *p = s->product;
    const intptr_t channel = (intptr_t)p->channel + column;
    if (e->start)
        UNROLLED (intptr_t v = 0; v < vectors; v++) {
            vec start = e->sign * vec_load(e->start + channel + v * LANES);
            UNROLLED (intptr_t r = 0; r < rows; r++)
                sums[r * vectors + v] += start;
        }
    if (e->factor)
        UNROLLED (intptr_t v = 0; v < vectors; v++) {
            vec factor = vec_load(e->factor + channel + v * LANES), term = vec_load(e->term + channel + v * LANES);
            UNROLLED (intptr_t r = 0; r < rows; r++)
                sums[r * vectors + v] = vec_fma(sums[r * vectors + v], factor, term);
        }
    if (e->has_residual)
        UNROLLED (intptr_t r = 0; r < rows; r++) {
            const float *residual = p->residual + column + s->row_keys[r];
            UNROLLED (intptr_t v = 0; v < vectors; v++)
                sums[r * vectors + v] += vec_load(residual + v * LANES);
        }
    activate(sums, rows * vectors, e);
    float *c = p->c + column;
    const int64_t *c_rows = s->c_rows;
    PIN(c);
    UNROLLED (intptr_t r = 0; r < rows; r++) {
        float *out = c + c_rows[r];
        UNROLLED (intptr_t v = 0; v < vectors; v++)
            vec_store(out + v * LANES, sums[r * vectors + v]);
    }
}

INLINE void run_plain_tiles(strip *s, const short_epilogue *e, const int rows, const int vectors) {
    const dia_product *p = s->product;
    for (int64_t tiles = s->tiles; tiles; tiles--, next_tile_row(s, rows)) {
        const float *a[MAX_ROWS], *panel = s->b;
        UNROLLED (int r = 0; r < rows; r++) {
            a[r] = p->a + s->a_rows[r];
            PIN(a[r]);
        }
        for (intptr_t column = s->column, end = column + s->panels * vectors * LANES; column < end;
             column += (intptr_t)vectors * LANES, panel += column < end ? p->b_panel : 0) {
            if (__builtin_expect(p->prefetch != NULL, 0))
                dia_prefetch_some(p->prefetch);
            if (e->has_residual)
                UNROLLED (int r = 0; r < rows; r++)
                    UNROLLED (intptr_t j = 0; j < (intptr_t)vectors * LANES; j += DIA_LINE_BYTES / sizeof(float))
                        __builtin_prefetch(p->residual + column + s->row_keys[r] + j);
            vec sums[MAX_SUMS];
            UNROLLED (int i = 0; i < rows * vectors; i++)
                sums[i] = vec_splat(0);
            if (p->accumulates)
                load_tile(sums, p->c + column, s->c_rows, &(tile_place){rows, vectors, LANES});
            intptr_t segment = 0;
            do {
                const float *b = panel + p->b_segments[segment];
                if (s->ahead_step && rows <= 8)
                    multiply_plainly(sums, s, a, p->a_segments[segment], b, rows, vectors, true);
                else
                    multiply_plainly(sums, s, a, p->a_segments[segment], b, rows, vectors, false);
            } while (++segment < p->segments);
            end_plain_tile(sums, s, e, column, rows, vectors);
        }
    }
}

#endif
