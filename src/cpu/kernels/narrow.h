#ifndef DIA_CPU_KERNELS_NARROW_H
#define DIA_CPU_KERNELS_NARROW_H

/* Products of operands narrower than float32. They have the float kernel's shape, with a 32-bit word of several values
 * along k in each float's place. A sum is cut into runs, and each segment of a product is one run of `depth` words,
 * which a trailer may follow. `a_step` is 1, there is no epilogue, and the rows are never channels. */

#include "cpu/kernels/product.h"
#include "cpu/kernels/winograd.h"

#include <diabolo/tensor.h>

/* One run of `values` values in each of `lines` rows or columns. Steps are in elements. */
typedef struct dia_run_packing {
    float *to;
    int64_t to_step; /* from row to row, or from word to word of a column */
    int64_t words;   /* enough for the values, and filled up with zeros */
    const void *from;
    dia_dtype dtype;
    int64_t lines, values, line_step, value_step;
    const void *zeros; /* zero points of that type, `zero_step` apart. Rows share one. NULL is 0. */
    int64_t zero_step;
} dia_run_packing;

/* Returns whether a value is infinite. A run with one, or with a NaN, makes NaN of every sum that it enters. */
typedef bool dia_run_packer(const dia_run_packing *packing);

typedef struct dia_product_type {
    const char *name;
    int values;               /* in a word; 0 if the processor has no use for the type */
    int a_trailer, b_trailer; /* words after each run */
    int widest;               /* in vectors */
    double cycles;            /* for a word, over those for a float */
    dia_product_kernel *multiply;
    dia_run_packer *pack_rows;    /* of `a` */
    dia_run_packer *pack_columns; /* of `b`, and zeros up to `to_step` columns */
} dia_product_type;

enum { DIA_SEVEN_BIT_WEIGHT = 64 }; /* the largest that quantisers give with a reduced range */

enum { DIA_LONGEST_RUN = 256 }; /* in words */

typedef struct dia_product_types {
    /* 8-bit values less their zero points, or any others, as two int16 in their order. Sums wrap. */
    dia_product_type pairs;
    /* 8-bit values as they are, where `b` less its zero points fits a signed byte. The trailer of `b` is its sum,
     * by which the kernel takes away the product's `a_zero`. Only the kernel knows the order within a run of `b`. */
    dia_product_type quads;
    int largest_quad_weight; /* the magnitude that those differences must not pass either */
    /* Floats rounded to 16 bits, with the run's scale as the trailer. Rows need a `value_step` of 1. */
    dia_product_type scaled;
    dia_multiply_points_kernel *multiply_points; /* for Winograd's formats of int16, at the speed of `pairs` */
} dia_product_types;

#endif
