#ifndef DIA_TRAIN_EXCHANGE_H
#define DIA_TRAIN_EXCHANGE_H

/* What ranks exchange for one batch: an all-gather of their shards' sizes, a barrier for each synchronised BatchNorm
 * and direction, the buckets of gradients, the results, and an agreement on the outcome.
 *
 * A rank with an empty shard has a plan for one sample, which it does not run: it brings zeros to each exchange.
 * So does a rank from the moment that it fails. That is why these functions take the `status` so far, and pass a
 * failure on with its `error`, which is not NULL, untouched. Without ranks they do no more than that. */

#include "train/tape.h"

/* Starts a batch on a prepared tape, or on none after a failure. If this fails it does so on all ranks, and no
 * other exchange follows. */
dia_status dia_gather_shards(dia_trainer *trainer, dia_tape *tape, dia_status status, dia_error *error);

/* Runs one part of the plan, with its exchanges. After the backward part, the gradients are those of all ranks. */
dia_status dia_run_with_ranks(dia_tape *tape, bool goes_back, dia_status status, dia_error *error);

/* Makes the tape's statistics and its loss those of the whole batch. */
dia_status dia_merge_results(dia_tape *tape, dia_status status, dia_error *error);

#endif
