#ifndef DIA_CPU_KERNELS_OUTER_PRODUCTS_H
#define DIA_CPU_KERNELS_OUTER_PRODUCTS_H

#include "cpu/kernels/prefetch.h"

#include <stdbool.h>

enum { DIA_OUTER_BLOCK = 16 };

/* The product of a weight's gradient, in which both operands have their channels adjacent:
 *
 *   c[g c_group + r c_row + j] = sum over s < segments and k < depth of
 *       a[a_groups[g] + a_segments[s] + k a_step + r]  b[b_segments[s] + k b_step + (j / 16) b_block + j % 16]
 *
 * Each of `groups` has `rows`, but the last `last_rows`. Columns are whole vectors. */
typedef struct dia_outer_products {
    const float *a, *b;
    float *c;
    int64_t groups, rows, last_rows, columns, segments, depth;
    const int64_t *a_groups, *a_segments, *b_segments;
    int64_t a_step, b_step, b_block, c_group, c_row;
    bool accumulates;         /* the finished sum is added to what c holds */
    int64_t a_ahead, b_ahead; /* floats from each operand to one like it that is wanted next, or 0 */
    dia_prefetch *prefetch;   /* or NULL */
} dia_outer_products;

typedef void dia_outer_products_kernel(const dia_outer_products *job);

/* Tiles have 4, 5 or 6 rows. */
static inline bool dia_fills_outer_tiles(int64_t rows) {
    return rows >= 4 && rows != 7;
}

#endif
