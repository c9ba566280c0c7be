/** @file
 * ConvTranspose as plain functions, with 1 to 3 spatial axes.
 *
 * - `x` is [N, Cin, sizes...], `weight` is [Cin, Cout / groups, kernel...] and `bias` is [Cout].
 * - Along each spatial axis, tap t adds input i to output `i stride + t dilation - padding`, and `y` has
 *   `stride (size - 1) + dilation (kernel - 1) + 1 + padding_out - 2 padding` positions.
 * - Each tensor has its own strides. All have one type: f16, bf16, f32 or f64.
 * - A NULL `bias` is 0, and NULL `options` are the defaults.
 * - A result that overlaps itself or another tensor is an error.
 * - A call that fails writes nothing.
 */
#ifndef DIABOLO_CONV_TRANSPOSE_H
#define DIABOLO_CONV_TRANSPOSE_H

#include <diabolo/pool.h>
#include <diabolo/tensor.h>

/** Each list has an entry for each spatial axis, in x's order. Further entries are not read. */
typedef struct dia_conv_transpose_options {
    size_t size;
    int64_t stride[3];      /**< Default 1. */
    int64_t padding[3];     /**< Positions taken off both ends of y. Default 0. */
    int64_t padding_out[3]; /**< Positions added at the end; below the stride or the dilation. Default 0. */
    int64_t dilation[3];    /**< Default 1. */
    int64_t groups;         /**< Divides Cin. Default 1. */
    dia_pool *pool;         /**< Default NULL: the calling thread alone. */
    /** Default NULL: malloc, and up to 64 MiB of working memory is kept in the process for later calls. */
    const dia_allocator *allocator;
} dia_conv_transpose_options;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_conv_transpose_options_init(dia_conv_transpose_options *options, size_t size);

/** Writes the `x->rank` sizes of y to `shape`. Neither tensor needs data. */
DIA_API dia_status dia_conv_transpose_shape(const dia_tensor *x, const dia_tensor *weight,
                                            const dia_conv_transpose_options *options, int64_t *shape,
                                            dia_error *error);

/** Writes `y`. */
DIA_API dia_status dia_conv_transpose(const dia_tensor *x, const dia_tensor *weight, const dia_tensor *bias,
                                      const dia_tensor *y, const dia_conv_transpose_options *options, dia_error *error);

/** Writes the gradients `dx`, `dweight` and `dbias`, from the gradient `dy` of the forward call's result.
 *
 * Results that are not wanted may be NULL, and are not computed.
 */
DIA_API dia_status dia_conv_transpose_backward(const dia_tensor *dy, const dia_tensor *x, const dia_tensor *weight,
                                               const dia_tensor *dx, const dia_tensor *dweight, const dia_tensor *dbias,
                                               const dia_conv_transpose_options *options, dia_error *error);

/** A weight, a bias and options, kept for inputs of any size. Any number of threads may run it at once. */
typedef struct dia_prepared_conv_transpose dia_prepared_conv_transpose;

/** Copies `weight` and `bias`, and checks them as for an x of one pixel. The pool must outlive the result. */
DIA_API dia_prepared_conv_transpose *dia_prepared_conv_transpose_new(const dia_tensor *weight, const dia_tensor *bias,
                                                                     const dia_conv_transpose_options *options,
                                                                     dia_error *error);

/** Writes `y`.
 *
 * The first run packs the weights, and the first with a new shape or layout makes a plan. The latest
 * eight plans are kept, and running one again allocates nothing.
 */
DIA_API dia_status dia_prepared_conv_transpose_run(dia_prepared_conv_transpose *prepared, const dia_tensor *x,
                                                   const dia_tensor *y, dia_error *error);

DIA_API void dia_prepared_conv_transpose_free(dia_prepared_conv_transpose *prepared);

#endif
