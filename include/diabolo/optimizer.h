/** @file
 * Optimisers, with PyTorch's formulas and defaults.
 */
#ifndef DIABOLO_OPTIMIZER_H
#define DIABOLO_OPTIMIZER_H

#include <diabolo/model.h>

/** A rule, a schedule, and what the rule remembers of each variable. It serves one trainer at a time. */
typedef struct dia_optimizer dia_optimizer;

typedef enum dia_optimizer_kind {
    DIA_OPTIMIZER_SGD = 1,
    DIA_OPTIMIZER_ADAM = 2,
    DIA_OPTIMIZER_ADAMW = 3
} dia_optimizer_kind;

/** Fill it with dia_optimizer_options_init() first.
 *
 * Update number s, counted from 0, has the rate `learning_rate * (s + 1) / warmup_steps` during the
 * warm-up. The rate then falls along half a cosine, and is `final_rate` from update `total_steps` on.
 */
typedef struct dia_optimizer_options {
    size_t size;
    dia_optimizer_kind kind;
    double learning_rate; /**< Default: 0.001. */
    double weight_decay;  /**< Default: 0.01 for AdamW, and 0 for the others. */
    double momentum;      /**< SGD's. Default: 0. */
    double beta1, beta2;  /**< Adam's. Default: 0.9 and 0.999. */
    double epsilon;       /**< Adam's. Default: 1e-8. */
    int64_t warmup_steps; /**< Default: 0. */
    int64_t total_steps;  /**< Default: 0, for no decay. */
    double final_rate;    /**< Default: 0. */
    double clip_norm;     /**< Gradients are scaled to at most this joint L2 norm. Default: infinity. */
    /** Multiplies the rate of the last layers, as far back as their weights look freshly drawn when the optimiser
     * meets its first trainer: a new head on a trained network. Default: 1. */
    double fresh_factor;
} dia_optimizer_options;

/** Sets the defaults of `kind`. `size` is `sizeof *options`. */
DIA_API void dia_optimizer_options_init(dia_optimizer_options *options, size_t size, dia_optimizer_kind kind);

/** Returns whether the model's weights look trained, and not freshly drawn, and then makes Adam's defaults suit them:
 * a warm-up, and for all but fresh last layers a rate of at most 0.1 over the mean fan-in, in which a dense layer
 * that outweighs all the others does not count. The command does this unless it is given a rate. */
DIA_API bool dia_optimizer_options_suit(dia_optimizer_options *options, dia_model *model, int64_t steps_per_epoch);

/** NULL `options` are Adam's defaults. */
DIA_API dia_optimizer *dia_optimizer_new(const dia_optimizer_options *options, dia_error *error);

/** Frees an optimiser, after its trainer. */
DIA_API void dia_optimizer_free(dia_optimizer *optimizer);

/** The number of updates so far, with those of a checkpoint that was loaded. */
DIA_API int64_t dia_optimizer_steps(const dia_optimizer *optimizer);

/** The rate of the next update. */
DIA_API double dia_optimizer_rate(const dia_optimizer *optimizer);

/** Replaces `learning_rate`, for a schedule of the caller's own. */
DIA_API dia_status dia_optimizer_set_rate(dia_optimizer *optimizer, double learning_rate, dia_error *error);

#endif
