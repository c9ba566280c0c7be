/** @file
 * Losses. Each is the mean over the samples, along axis 0, of a value for each sample.
 *
 * Those about values take a target of the output's shape. Those about classes take either that, with values in [0, 1],
 * or labels: whole numbers of any type, in the output's shape without its class axis or with 1 there.
 * An output with a single class stands for two, and its target is 0 or 1.
 */
#ifndef DIABOLO_LOSS_H
#define DIABOLO_LOSS_H

#include <diabolo/model.h>

typedef enum dia_loss_kind {
    DIA_LOSS_MSE = 1,
    DIA_LOSS_L1 = 2,
    DIA_LOSS_BCE = 3,           /**< Binary cross-entropy. */
    DIA_LOSS_CROSS_ENTROPY = 4, /**< A sample's weighted sum, over the number of its positions that count. */
    DIA_LOSS_DICE = 5,          /**< 1 - (2 sum(p t) + 1) / (sum(p) + sum(t) + 1), averaged over the classes. */
    DIA_LOSS_FOCAL = 6,         /**< Cross-entropy or its binary form, times the square of the probability missed. */
    DIA_LOSS_SSIM = 7,          /**< 1 - SSIM, with a Gaussian window of 11 and a deviation of 1.5. */
    DIA_LOSS_SPECTRAL = 8       /**< Of waveforms: spectral convergence plus log magnitude, at three resolutions. */
} dia_loss_kind;

/** The name of a kind, such as "cross-entropy", or NULL if there is none. Kinds count from 1 without gaps. */
DIA_API const char *dia_loss_name(dia_loss_kind kind);

/** Whether a kind is about classes, and not about values. */
DIA_API bool dia_loss_has_classes(dia_loss_kind kind);

/** @name Sums
 * @{ */

/** A weighted sum of up to 16 losses, each built in or an ONNX model.
 *
 * Such a model has two inputs, the prediction and then the target, and the mean of its first output is the loss.
 * It runs as in inference, with the variables that it had when it was added.
 */
typedef struct dia_loss_sum dia_loss_sum;

/** A sum without terms. */
DIA_API dia_loss_sum *dia_loss_sum_new(dia_error *error);

/** Adds `weight` times the terms of a text such as "dice + 0.5*cross-entropy" or "l1+0.1*perceptual.onnx".
 *
 * Files are loaded with `options`, which may be NULL. A failure adds nothing.
 */
DIA_API dia_status dia_loss_sum_add_text(dia_loss_sum *sum, double weight, const char *text,
                                         const dia_model_options *options, dia_error *error);

/** Adds `weight` times a model, which outlives the sum. */
DIA_API dia_status dia_loss_sum_add_model(dia_loss_sum *sum, double weight, dia_model *model, dia_error *error);

/** The kind that says how targets are read: cross-entropy if that is a term, or else the first about classes, or else
 * the first that is built in. It is 0 if all terms are models. */
DIA_API dia_loss_kind dia_loss_sum_kind(const dia_loss_sum *sum);

/** The terms with their weights, for people to read. It is valid until the sum changes. */
DIA_API const char *dia_loss_sum_text(const dia_loss_sum *sum);

/** The same with a checksum for each model, so that it is equal for equal sums, wherever their files lie. */
DIA_API const char *dia_loss_sum_identity(const dia_loss_sum *sum);

/** Frees a sum, after the trainers and data sets that use it. */
DIA_API void dia_loss_sum_free(dia_loss_sum *sum);

/** @} */

/** Fill it with dia_loss_options_init() first. */
typedef struct dia_loss_options {
    size_t size;
    dia_loss_kind kind;
    /** Negative counts from the end. Default: 0, for the axis of a final Softmax, or else the one
     * that the labels lack, or else axis 1. For SSIM it is the axis of the channels. */
    int class_axis;
    const float *class_weights; /**< One for each class; copied. Default: NULL, for ones. */
    size_t class_weight_count;
    int64_t ignored_label;  /**< Positions with this target do not count, if `has_ignored_label`. */
    bool has_ignored_label; /**< Default: false. */
    /** The loss in place of `kind`. It is not copied, and must not change while it is in use. If all its terms are
     * models, `kind` still says whether the targets are classes. Default: NULL. */
    const dia_loss_sum *sum;
    /** For SSIM, the distance from black to white. Default: NaN, for 1 unless a sample's target exceeds 8 in size,
     * and then for that size or 255, whichever is more. */
    double data_range;
} dia_loss_options;

/** Sets the defaults of `kind`. `size` is `sizeof *options`. */
DIA_API void dia_loss_options_init(dia_loss_options *options, size_t size, dia_loss_kind kind);

/** The loss of a dense float32 `output`, for hand-written loops. For a loss about classes, it holds logits.
 *
 * `gradient` is NULL, or a dense float32 tensor of the output's shape. `pool` may be NULL.
 */
DIA_API dia_status dia_loss(const dia_loss_options *options, const dia_tensor *output, const dia_tensor *target,
                            double *loss, const dia_tensor *gradient, dia_pool *pool, dia_error *error);

#endif
