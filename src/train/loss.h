#ifndef DIA_TRAIN_LOSS_H
#define DIA_TRAIN_LOSS_H

/* A loss is nodes that follow the forward pass. Its parts are in train/loss/. */

#include "base/weight_cache.h"
#include "graph/graph.h"

#include <diabolo/loss.h>

/* options.c */

/* Lays the caller's options, which may be NULL, over the defaults, and checks them. With a sum, `kind` becomes the one
 * that says how targets are read, and a sum that is just that kind becomes NULL. */
dia_status dia_read_loss_options(const dia_loss_options *given, dia_loss_options *options, dia_error *error);

/* Whether a loss about values has a term other than MSE and L1, and so aims at something that PSNR does not measure. */
bool dia_is_perceptual(const dia_loss_options *loss);

uint64_t dia_digest_loss(const dia_loss_options *loss);

/* head.c */

typedef enum dia_squash { DIA_SQUASH_NONE, DIA_SQUASH_SIGMOID, DIA_SQUASH_SOFTMAX } dia_squash;
enum { DIA_UNKNOWN_CLASS_AXIS = 0, DIA_SINGLE_CLASS = -1 };

/* What the network says of the logits that a loss reads. */
typedef struct dia_head {
    dia_squash squash; /* what it does to them */
    int class_axis;    /* binding after a softmax, and otherwise a hint */
} dia_head;

/* The Sigmoid, HardSigmoid or Softmax whose probabilities an output gives, or NULL. It reads no shapes. */
const dia_node *dia_final_squash(const dia_value *output);

/* Whether a node, which may be NULL, gives probabilities if its first input holds such. */
bool dia_keeps_probabilities(const dia_node *node);

/* build.c */

/* The nodes of the built-in losses have this name, at this address. */
extern const char DIA_LOSS_NAME[];

/* What a loss needs of its plan, and what it finds out. */
typedef struct dia_loss_site {
    int64_t samples;                /* at least 1 */
    bool learns;                    /* so a term without a gradient is an error */
    dia_weight_cache *weight_cache; /* may be NULL */
    dia_value *key;                 /* for dia_loss_draws(); NULL for the same draws in each run */

    dia_head head;   /* zeros unless the targets are classes */
    int64_t classes; /* if the target holds labels, and otherwise 0 */
} dia_loss_site;

/* Appends the loss of a float32 output against a float32 target, and gives a vector with a value for each sample.
 * The output may be a Concat, along axis 0, of copies of one network. `loss` has been read. */
dia_value *dia_add_loss(dia_graph *graph, const dia_loss_options *loss, dia_value *output, dia_value *target,
                        dia_loss_site *site);

/* Whether a term has random operators. */
bool dia_loss_draws(const dia_loss_options *loss);

/* The mean of what dia_add_loss() gave. */
double dia_mean_loss(const dia_tensor *values);

/* targets.c: fails for a dense float32 target that is out of range, which the nodes take on trust. */
dia_status dia_check_targets(const dia_loss_options *loss, const dia_tensor *target, int64_t classes, dia_error *error);

#endif
