#ifndef DIA_GPU_LOWER_PRODUCT_PARTS_H
#define DIA_GPU_LOWER_PRODUCT_PARTS_H

/* What the files that lower a product share. */

#include "base/integers.h"
#include "gpu/lower/product.h"

/* Columns of b that are neighbours in any layout: a cache line. */
enum { DIA_PRODUCT_PANEL = 16 };

static inline const dia_product_axis *dia_fastest_axis(const dia_gpu_product *product, dia_product_role role) {
    return &product->indices[role].axes[product->indices[role].rank - 1];
}

static inline int64_t dia_column_vectors(const dia_gpu_product *product) {
    return dia_ceil_div(product->indices[DIA_COLUMNS].count, 4);
}

/* product.c */

/* Gives `form` the steps of a dense array over a role, from `step` up, and returns the step of the next role. */
int64_t dia_product_make_dense(dia_gpu_product *product, dia_product_role role, int form, int64_t step);

/* Cuts the terms into about `wanted` parts, of a multiple of `grain`, or into more if a part would be too long. */
void dia_product_split(dia_lowering *lowering, dia_gpu_product *product, int64_t wanted, int64_t grain);

/* product_packing.c: lays out b with evenly spaced terms, and columns in whole, aligned vectors. */
void dia_product_pack(dia_lowering *lowering, dia_gpu_product *product);

/* product_tiled.c and product_direct.c: the step that multiplies. */
void dia_lower_tiled_product(dia_lowering *lowering, dia_gpu_product *product);
void dia_lower_direct_product(dia_lowering *lowering, dia_gpu_product *product);

/* product_text.c. A shader holds its position on each axis in g0, g1... for the batch, m0... for the rows, n0... for
 * the columns and k0... for the terms. The functions seek_g(), seek_m(), seek_n() and seek_k() set them from an index.
 */

/* Whether a form has whole, aligned vectors along the fastest axis of a role. */
bool dia_product_has_vectors(const dia_gpu_product *product, int form, dia_product_role role);

/* Declares a role's positions and its function, for which the fastest axis has `fastest_size`. */
void dia_product_declare_seek(dia_shader *s, const dia_gpu_product *product, dia_product_role role,
                              int64_t fastest_size);

/* The part of a form that a set of roles gives. The batch brings its start. */
const char *dia_product_form(dia_shader *s, const dia_gpu_product *product, int form, unsigned roles);

/* The same for the coordinates and the address in a, as a vec4i. */
const char *dia_product_place(dia_shader *s, const dia_gpu_product *product, unsigned roles);

/* Declares `fetch(place, limits, is_wanted)`, an element or a vector of a or else zero, and `b(address)`, a vector.
 * Gives the body `limits`, and `b_column(column)`, the address of a column's first term. */
void dia_product_declare_factors(dia_shader *s, const dia_gpu_product *product, bool fetches_vectors);

/* Declares `store(column, sums)`, for four columns of the row that was last sought. */
void dia_product_declare_store(dia_shader *s, const dia_gpu_product *product);

/* A thread's sums are c0_0 to cROWS_VECTORS. The second stores them from `column` on, with statements that seek row i
 * and an expression for whether it exists. */
void dia_product_add_sums(dia_shader *s, int rows, int vectors);
void dia_product_add_stores(dia_shader *s, const dia_gpu_product *product, int rows, int vectors, const char *seek,
                            const char *exists);

/* Its arithmetic and its stores. */
double dia_product_work(const dia_gpu_product *product);

#endif
