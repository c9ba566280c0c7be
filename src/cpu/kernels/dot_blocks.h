#ifndef DIA_CPU_KERNELS_DOT_BLOCKS_H
#define DIA_CPU_KERNELS_DOT_BLOCKS_H

/* Products of quads by Arm's matrix instruction, which takes two words of two rows and of two columns at once. */

#include "cpu/kernels/narrow_packing.h"
#include "cpu/kernels/strips.h"

typedef uint64_t two_halves __attribute__((vector_size(16)));

/* Each two words of four columns are zipped into two vectors of two columns. A last, odd word stays as it is. */
static bool pack_block_columns(const dia_run_packing *p) {
    BASE_KERNEL(pack_quad_columns)(p);
    for (int64_t k = 0; k + 1 < p->words; k += 2)
        for (float *at = p->to + k * p->to_step; at < p->to + (k + 1) * p->to_step; at += LANES) {
            vec first = vec_load(at), second = vec_load(at + p->to_step);
            vec_store(at, vec_zip_low(first, second));
            vec_store(at + p->to_step, vec_zip_high(first, second));
        }
    return false;
}

/* Two rows of four sums become two blocks of 2 x 2, or the reverse. */
INLINE void exchange_halves(ivec *sums, int rows, int vectors) {
    UNROLLED (int r = 0; r < rows; r += 2)
        UNROLLED (int v = 0; v < vectors; v++) {
            ivec *upper = sums + r * vectors + v, *lower = upper + vectors, first = *upper, second = *lower;
            *upper = __builtin_shufflevector(first, second, 0, 1, 4, 5);
            *lower = __builtin_shufflevector(first, second, 2, 3, 6, 7);
        }
}

INLINE uint64_t load_words(const float *from, const int words) {
    uint64_t both = 0;
    memcpy(&both, from, (size_t)words * sizeof *from);
    return both;
}

INLINE void multiply_words(ivec *blocks, const float *const *a, intptr_t k, const float *b, intptr_t b_step,
                           const int words, const tile_place *at) {
    ivec rows[MAX_ROWS / 2];
    UNROLLED (int r = 0; r < at->rows; r += 2)
        rows[r / 2] =
            (ivec)(two_halves){load_words(a[r] + k, words), r + 1 < at->rows ? load_words(a[r + 1] + k, words) : 0};
    UNROLLED (int v = 0; v < at->vectors; v++) {
        const float *from = b + (int64_t)v * LANES;
        vec left = words == 2 ? vec_load(from) : vec_zip_low(vec_load(from), vec_splat(0));
        vec right = words == 2 ? vec_load(from + b_step) : vec_zip_high(vec_load(from), vec_splat(0));
        UNROLLED (int r = 0; r < at->rows; r += 2) {
            ivec *upper = blocks + r * at->vectors + v, *lower = upper + at->vectors;
            *upper = vec_dot_blocks(*upper, rows[r / 2], (ivec)left);
            *lower = vec_dot_blocks(*lower, rows[r / 2], (ivec)right);
        }
    }
}

INLINE void multiply_in_blocks(ivec *sums, const strip *s, const float *const *a, const float *panel,
                               const tile_place *at) {
    const dia_product *p = s->product;
    const intptr_t b_step = p->b_step;
    if (at->rows % 2)
        UNROLLED (int v = 0; v < at->vectors; v++)
            sums[at->rows * at->vectors + v] = (ivec){0};
    exchange_halves(sums, at->rows, at->vectors);
    for (int64_t segment = 0; segment < p->segments; segment++) {
        const float *b = panel + p->b_segments[segment];
        uintptr_t ahead = (uintptr_t)b + (uintptr_t)s->ahead, ahead_step = 2 * (uintptr_t)s->ahead_step;
        const intptr_t last = p->a_segments[segment] + p->depth - 1;
        intptr_t k = p->a_segments[segment];
        for (; k < last; k += 2, b += 2 * b_step, ahead += ahead_step) {
            prefetch_address(ahead);
            multiply_words(sums, a, k, b, b_step, 2, at);
        }
        if (k == last)
            multiply_words(sums, a, k, b, b_step, 1, at);
    }
    exchange_halves(sums, at->rows, at->vectors);
}

#endif
