#ifndef DIA_OPS_BATCH_NORM_H
#define DIA_OPS_BATCH_NORM_H

#include "graph/node.h"

enum { DIA_BN_X, DIA_BN_GAMMA, DIA_BN_BETA, DIA_BN_MEAN, DIA_BN_VAR, DIA_BN_INPUTS };
enum {
    DIA_BN_Y,
    DIA_BN_RUNNING_MEAN,
    DIA_BN_RUNNING_VAR,
    DIA_BN_SAVED_MEAN,
    DIA_BN_SAVED_VAR,
    /* The mean and the biased variance that normalised X, in f64. Only dia_graph_need_output() adds them. */
    DIA_BN_BATCH_MEAN,
    DIA_BN_BATCH_VAR,
    DIA_BN_OUTPUTS
};

/* A BatchNormalization node. X is [batch, channels, plane], where with `spatial` 0 every position
 * of every channel counts as a channel. */
typedef struct dia_batch_norm_form {
    int64_t batch, channels, plane;
    unsigned axes;            /* bit i: the parameters span axis i of X */
    double epsilon, momentum; /* momentum weighs the old value */
    bool is_training, is_unbiased;
    bool is_synchronised; /* X is one rank's shard of the batch: see cpu/barrier.h */
} dia_batch_norm_form;

/* For a node that has passed its shape rule. */
dia_batch_norm_form dia_batch_norm_form_of(const dia_node *node);

/* Writes one channel of the outputs after Y, from the mean and the biased variance that normalised it.
 * The tensors are dense and in the node's order; an output without data is left out. In inference
 * and for an empty batch, the running statistics pass through. */
void dia_batch_norm_report(const dia_batch_norm_form *form, const dia_tensor *inputs, const dia_tensor *outputs,
                           int64_t channel, double mean, double variance);

/* The next value of a running statistic. A side without weight plays no part, even if it is infinite. */
double dia_batch_norm_blend(double old, double batch, double momentum);

/* Whether the node is a synchronised BatchNormalization, or the gradient of one. */
bool dia_is_synchronised(const dia_node *node);

/* The error for a training batch whose statistics would spoil the running ones. */
dia_status dia_batch_norm_refuse(int64_t channel, dia_error *error);

#endif
