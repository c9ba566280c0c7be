#ifndef DIA_CPU_KERNELS_ATTENTION_H
#define DIA_CPU_KERNELS_ATTENTION_H

/* Attention works on strips: dense matrices with a query in each column, and rows of a few whole vectors. So no sum or
 * maximum crosses lanes, and the size of a head need not suit the vectors. */

#include <stdbool.h>
#include <stdint.h>

enum { DIA_STRIP_TILE_ROWS = 4 };

/* The most vectors in a row. */
static inline int dia_widest_strip(int registers) {
    return registers >= 32 ? 4 : registers >= 16 ? 3 : 2;
}

/* c[r][j] = c[r][j] gains[j] + sum over k < depth of a[r row_step + k step] b[k][j], for strips b and c.
 * Without gains, c is only written. `rows` is rounded up to whole tiles. */
typedef struct dia_strip_product {
    float *c;
    const float *a, *b, *gains;
    int64_t rows, depth, row_step, step;
    int vectors;
} dia_strip_product;

typedef void dia_multiply_strip_kernel(const dia_strip_product *product);

/* The softmax of each column over the keys so far. It starts with peaks of -FLT_MAX and totals of zero. */
typedef struct dia_running_softmax {
    float *peaks, *totals;
    float *gains;   /* written: what the earlier weights must be multiplied by */
    bool is_binary; /* the weights are powers of 2, and not of e */
} dia_running_softmax;

/* Takes in a strip of scores, and replaces each by its weight, exp(score - peak). */
typedef void dia_weigh_strip_kernel(const dia_running_softmax *softmax, float *scores, int64_t keys, int vectors);

/* Replaces each score by its weight, exp(score - peak), and the gradient of that weight by the score's:
 * weight (gradient - total). Only reads `softmax`. */
typedef void dia_reweigh_strip_kernel(const dia_running_softmax *softmax, float *scores, float *gradients, int64_t keys,
                                      int vectors);

/* Copies those of `from` that are not NaN. `count` is whole vectors. */
typedef void dia_overlay_kernel(float *to, const float *from, int64_t count);

#endif
