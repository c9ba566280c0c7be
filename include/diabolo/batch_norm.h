/** @file
 * BatchNorm as plain functions: `y = gamma (x - mean) / sqrt(var + epsilon) + beta`.
 *
 * - `x` has rank 1 to 8. `y`, `dy` and `dx` have its shape.
 * - The others are parameters. They span some of x's axes, and have those axes' sizes in x's order,
 *   or x's rank with 1 elsewhere. The other axes are reduced.
 * - Each tensor has its own strides and its own type: f16, bf16, f32 or f64.
 * - A NULL `gamma` is 1, a NULL `beta` is 0, and NULL `options` are the defaults.
 * - `y` may be the same view as `x`, and `dx` the same as `dy` or `x`. Any other overlap of a result
 *   with itself or another tensor is an error.
 * - A call that fails writes nothing. A NaN is no error: it spreads to what depends on it.
 */
#ifndef DIABOLO_BATCH_NORM_H
#define DIABOLO_BATCH_NORM_H

#include <diabolo/pool.h>
#include <diabolo/tensor.h>

typedef struct dia_batch_norm_options {
    size_t size;
    int axis_count;         /**< Default 1. With 0, all elements are one channel. */
    int axes[DIA_MAX_RANK]; /**< The axes that the parameters span; negative ones count from the end. Default {1}. */
    bool stored_statistics; /**< For backward: `mean` and `var` do not depend on x. Default false. */
    double epsilon;         /**< Default 1e-5. */
    dia_pool *pool;         /**< Default NULL: the calling thread alone. */
} dia_batch_norm_options;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_batch_norm_options_init(dia_batch_norm_options *options, size_t size);

/** Gives the shape of the parameters for `x`, without the axes of size 1 that they may also have.
 *
 * `shape` has room for DIA_MAX_RANK sizes, and receives `options->axis_count`.
 */
DIA_API dia_status dia_batch_norm_parameter_shape(const dia_tensor *x, const dia_batch_norm_options *options,
                                                  int64_t *shape, dia_error *error);

/** Normalises with given statistics, and writes `y`. */
DIA_API dia_status dia_batch_norm(const dia_tensor *x, const dia_tensor *mean, const dia_tensor *var,
                                  const dia_tensor *gamma, const dia_tensor *beta, const dia_tensor *y,
                                  const dia_batch_norm_options *options, dia_error *error);

/** Normalises with the batch's own statistics, and writes `y`, `mean` and the biased variance `var`.
 *
 * Results that are not wanted may be NULL. The statistics of an empty batch are 0.
 */
DIA_API dia_status dia_batch_norm_train(const dia_tensor *x, const dia_tensor *gamma, const dia_tensor *beta,
                                        const dia_tensor *y, const dia_tensor *mean, const dia_tensor *var,
                                        const dia_batch_norm_options *options, dia_error *error);

/** Writes the gradients `dx`, `dgamma` and `dbeta`, from the gradient `dy` of the forward call's result.
 *
 * `mean` and `var` are those that dia_batch_norm_train() gave, or with `stored_statistics` those that
 * dia_batch_norm() took. Results that are not wanted may be NULL.
 */
DIA_API dia_status dia_batch_norm_backward(const dia_tensor *dy, const dia_tensor *x, const dia_tensor *mean,
                                           const dia_tensor *var, const dia_tensor *gamma, const dia_tensor *dx,
                                           const dia_tensor *dgamma, const dia_tensor *dbeta,
                                           const dia_batch_norm_options *options, dia_error *error);

#endif
