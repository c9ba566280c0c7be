#ifndef DIA_TRAIN_MEMORY_H
#define DIA_TRAIN_MEMORY_H

/* What counts towards a trainer's `max_memory`. */

#include "train/plan.h"

/* With the lock held: the variables with their masters, moments, averages and accumulated gradients, as they will be
 * once there has been an update. */
size_t dia_state_bytes(const dia_trainer *trainer, bool accumulates);

/* The same with the gradients of a step. */
size_t dia_step_state_bytes(const dia_trainer *trainer, bool accumulates);

/* Plans a step without taking it. If `max_memory` is too little, `*least` becomes the least that would do, and
 * otherwise what the step will hold. Other ranks take no part. */
dia_status dia_plan_step(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                         const dia_named_tensor *targets, size_t target_count, bool accumulates, size_t *least,
                         dia_error *error);

/* Frees what batches run in, until the next needs it. Outputs and profiles go with it. */
void dia_release_tapes(dia_trainer *trainer);

#endif
