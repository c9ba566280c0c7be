#ifndef DIA_TRAIN_UPDATE_H
#define DIA_TRAIN_UPDATE_H

/* How the results of a tape reach the trainer and the model. */

#include "train/tape.h"

typedef enum dia_commitment {
    DIA_COMMIT_STATISTICS = 1, /* moves the running statistics towards the tape's */
    DIA_COMMIT_GRADIENTS = 2,  /* adds the tape's gradients to the accumulated ones */
    DIA_COMMIT_UPDATE = 4      /* lets the optimiser use those up */
} dia_commitment;

dia_status dia_reserve_update(dia_trainer *trainer, dia_error *error);

dia_status dia_check_optimizer(const dia_trainer *trainer, dia_error *error);

/* Does all of `commitments` under the lock, on all ranks, or none: not if `status` is a failure on any. Without a
 * tape there can only be an update. */
dia_status dia_commit(dia_trainer *trainer, dia_tape *tape, unsigned commitments, dia_status status, dia_error *error);

/* statistics.c: the values to a channel from which the tape has a layer's statistics, or 0 if they are not tracked. */
double dia_tracked_count(const dia_tape *tape, int layer);

/* What the layer multiplies the biased variance of so many values by. */
double dia_variance_correction(const dia_norm_layer *norm, double count);

/* Merges the tape's statistics into those observed, on all ranks or on none. */
dia_status dia_observe_statistics(const dia_tape *tape, dia_status status, dia_error *error);

/* Fails unless the batch's variances can be stored. A device does not refuse a NaN where it arises. */
dia_status dia_check_statistics(const dia_tape *tape, dia_error *error);

/* Whether any layer updates its running statistics. */
bool dia_moves_statistics(const dia_trainer *trainer);

void dia_forget_observed(dia_trainer *trainer);

#endif
