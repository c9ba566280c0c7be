#ifndef DIA_TRAIN_LOSS_H
#define DIA_TRAIN_LOSS_H

#include "base/error.h"
#include "cpu/kernels/kernels.h"

#include <diabolo/loss.h>

typedef enum dia_squash { DIA_SQUASH_NONE, DIA_SQUASH_SIGMOID, DIA_SQUASH_SOFTMAX } dia_squash;
enum { DIA_UNKNOWN_CLASS_AXIS = 0, DIA_SINGLE_CLASS = -1 };

/* What the network says of the logits that a loss reads. */
typedef struct dia_head {
    dia_squash squash; /* what it does to them */
    int class_axis;    /* binding after a softmax, and otherwise a hint */
} dia_head;

/* A sample is `lines` lines of `length` positions, each with a value for every class. A line is cut
 * into pieces of `width` positions, whatever the thread count. */
typedef struct dia_loss_plan {
    const dia_loss_options *options;
    dia_tensor target;
    dia_loss_formula formula;
    bool has_labels;
    int64_t samples, classes, lines, length, width, pieces; /* `pieces` are those of one sample */
    int64_t class_step, position_step;
    double batch; /* the samples that the loss is a mean over: more than `samples` where ranks share them */
} dia_loss_plan;

/* Lays the caller's options, which may be NULL, over the defaults, and checks them. */
dia_status dia_read_loss_options(const dia_loss_options *given, dia_loss_options *options, dia_error *error);

static inline bool dia_is_regression(dia_loss_kind kind) {
    return kind == DIA_LOSS_MSE || kind == DIA_LOSS_L1;
}

/* Checks the target's shape against that of the output. */
dia_status dia_plan_loss(dia_loss_plan *plan, const dia_loss_options *options, dia_head head, const dia_tensor *output,
                         const dia_tensor *target, dia_error *error);

typedef struct dia_loss_job {
    const float *output;
    float *gradient; /* may be NULL */
    void *scratch;   /* of dia_loss_scratch() bytes, aligned to DIA_ALIGNMENT */
    const dia_kernels *kernels;
    dia_pool *pool;
} dia_loss_job;

size_t dia_loss_scratch(const dia_loss_plan *plan, int threads);

/* Fails for a target out of range. */
dia_status dia_run_loss(const dia_loss_plan *plan, const dia_loss_job *job, double *loss, dia_error *error);

#endif
