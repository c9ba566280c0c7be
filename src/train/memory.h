#ifndef DIA_TRAIN_MEMORY_H
#define DIA_TRAIN_MEMORY_H

/* What counts towards a trainer's `max_memory`. */

#include "train/plan.h"

/* With the lock held: the variables with their masters, moments, averages and accumulated gradients, as they will be
 * once there has been an update. */
size_t dia_state_bytes(const dia_trainer *trainer, bool accumulates);

/* Frees what batches run in, until the next needs it. Outputs and profiles go with it. */
void dia_release_tapes(dia_trainer *trainer);

#endif
