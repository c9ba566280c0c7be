#ifndef DIA_CPU_KERNELS_PRODUCT_H
#define DIA_CPU_KERNELS_PRODUCT_H

#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/prefetch.h"

/* The register-tile kernel behind every dense convolution, its gradients and matrix products:
 *
 *   c[c_rows[r] + j] = sum over s < segments and k < depth of
 *       a[a_rows[r] + a_segments[s] + k a_step]  b[(j / w) b_panel + b_segments[s] + k b_step + j % w]
 *
 * where w is `vectors` times the lanes. `b` must be readable up to a whole vector in each row.
 */
typedef struct dia_product {
    int64_t rows, columns, segments, depth;
    int vectors;      /* 1 to dia_widest_tile() */
    bool accumulates; /* onto what c holds */
    const float *a, *b;
    float *c;
    const int64_t *a_rows, *c_rows, *a_segments, *b_segments;
    int64_t a_step, b_step, b_panel;
    int64_t b_ahead; /* floats from each segment of a panel to one of the same size that is wanted next, or 0 */
    /* Takes a tile's rows through all panels before the next rows, so that only `b` need stay in a cache. */
    bool goes_by_rows;

    /* The channel of (r, j) is `channel + j`, or `channel + row_keys[r]` if the rows are channels.
     * Its residual is residual[row_keys[r] + j]. */
    const dia_epilogue *epilogue; /* or NULL */
    int64_t channel;
    bool rows_are_channels;
    const int64_t *row_keys;
    const float *residual;

    dia_prefetch *prefetch; /* or NULL */

    /* For the integer types of narrow.h, whose `c` holds int32 while it accumulates. */
    bool keeps_integers; /* so that it can accumulate further */
    const float *a_zero; /* a word of the rows' zero point, packed as a row */
} dia_product;

typedef void dia_product_kernel(const dia_product *product);

/* The largest tiles that do not spill. */
static inline int dia_widest_tile(int registers) {
    return registers >= 32 ? 4 : 3;
}

static inline int dia_tile_rows(int registers, int vectors) {
    if (registers < 16)
        return vectors == 1 ? 6 : vectors == 2 ? 4 : 3;
    return vectors == 1 ? 12 : (registers >= 32 ? 24 : 12) / vectors;
}

#endif
