#ifndef DIA_GPU_LOWER_PRODUCT_H
#define DIA_GPU_LOWER_PRODUCT_H

/* Every convolution, gradient of one, and matrix product is
 *
 *     y[batch, row, column] = chain(the sum over terms of a[batch, row, term] b[batch, term, column]).
 *
 * Each of the four indices runs over a few axes, and each address is a linear form of the positions on those. So are
 * three coordinates in a, outside of whose limits it is zero, and three in y, outside of whose limits nothing is
 * stored.
 */

#include "gpu/shader.h"

typedef enum dia_product_role { DIA_BATCH, DIA_ROWS, DIA_COLUMNS, DIA_SUMMED, DIA_PRODUCT_ROLES } dia_product_role;

enum {
    DIA_A_COORDINATES,
    DIA_A_ADDRESS = 3,
    DIA_B_ADDRESS,
    DIA_SUMS_ADDRESS, /* among the partial sums */
    DIA_Y_COORDINATES,
    DIA_Y_ADDRESS = DIA_Y_COORDINATES + 3, /* those of the chain's other operands follow */
    DIA_PRODUCT_FORMS = DIA_Y_ADDRESS + DIA_MAX_OPERANDS
};

typedef struct dia_product_axis {
    int64_t size, steps[DIA_PRODUCT_FORMS];
} dia_product_axis;

typedef struct dia_product_index {
    int rank;
    int64_t count;
    dia_product_axis axes[DIA_MAX_RANK]; /* the slowest first */
} dia_product_index;

typedef struct dia_gpu_product {
    dia_cpu_view a, b; /* of views, only the buffer and the offset count */
    const dia_chain *chain;
    const dia_cpu_view *operands; /* y stands in the sum's place */
    bool is_depthwise;            /* the columns are one axis, along which a moves too */
    dia_product_index indices[DIA_PRODUCT_ROLES];
    int64_t starts[DIA_PRODUCT_FORMS], limits[DIA_PRODUCT_FORMS]; /* a limit of 0 is none */

    /* Set while it is lowered. */
    bool has_halves;          /* b is in float16, after the float32 by which to multiply it */
    int64_t panel_step;       /* in b, from one panel of columns to the next */
    int64_t parts, part_size; /* of the terms */
    dia_cpu_view sums;        /* [part, batch, row, column], if there are several parts */
} dia_gpu_product;

/* Adds an axis, faster than the role's others, on which y and the operands move along their `axis`, unless that is
 * negative. Over the batch, the terms and the columns, at most DIA_MAX_RANK may be longer than 1. */
int64_t *dia_product_add_axis(dia_gpu_product *product, dia_product_role role, int64_t size, int axis);

/* Changes the product. */
void dia_gpu_lower_product(dia_lowering *lowering, dia_gpu_product *product);

#endif
