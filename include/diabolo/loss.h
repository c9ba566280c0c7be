/** @file
 * Losses. Each is the mean over the samples, along axis 0, of a value for each sample.
 *
 * MSE and L1 take a target of the output's shape. The others take either that, with values in [0, 1],
 * or labels: whole numbers of any type, in the output's shape without its class axis or with 1 there.
 * An output with a single class stands for two, and its target is 0 or 1.
 */
#ifndef DIABOLO_LOSS_H
#define DIABOLO_LOSS_H

#include <diabolo/pool.h>
#include <diabolo/tensor.h>

typedef enum dia_loss_kind {
    DIA_LOSS_MSE = 1,
    DIA_LOSS_L1 = 2,
    DIA_LOSS_BCE = 3,           /**< Binary cross-entropy. */
    DIA_LOSS_CROSS_ENTROPY = 4, /**< A sample's weighted sum, over the number of its positions that count. */
    DIA_LOSS_DICE = 5           /**< 1 - (2 sum(p t) + 1) / (sum(p) + sum(t) + 1), averaged over the classes. */
} dia_loss_kind;

/** Fill it with dia_loss_options_init() first. */
typedef struct dia_loss_options {
    size_t size;
    dia_loss_kind kind;
    /** Negative counts from the end. Default: 0, for the axis of a final Softmax, or else the one
     * that the labels lack, or else axis 1. */
    int class_axis;
    const float *class_weights; /**< One for each class; copied. Default: NULL, for ones. */
    size_t class_weight_count;
    int64_t ignored_label;  /**< Positions with this target do not count, if `has_ignored_label`. */
    bool has_ignored_label; /**< Default: false. */
} dia_loss_options;

/** Sets the defaults of `kind`. `size` is `sizeof *options`. */
DIA_API void dia_loss_options_init(dia_loss_options *options, size_t size, dia_loss_kind kind);

/** The loss of a dense float32 `output`, for hand-written loops. Beyond MSE and L1, it holds logits.
 *
 * `gradient` is NULL, or a dense float32 tensor of the output's shape. `pool` may be NULL.
 */
DIA_API dia_status dia_loss(const dia_loss_options *options, const dia_tensor *output, const dia_tensor *target,
                            double *loss, const dia_tensor *gradient, dia_pool *pool, dia_error *error);

#endif
