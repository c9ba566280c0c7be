#ifndef DIA_TRAIN_BATCH_SPLIT_H
#define DIA_TRAIN_BATCH_SPLIT_H

/* How a batch is run so that the file takes it and it fits in memory. The choice is made by planning, never by running,
 * and is kept beside the plans. */

#include "train/plan.h"

typedef struct dia_batch_split {
    int64_t part_size; /* 0 if the batch runs whole, and otherwise the samples of a micro-batch */
    bool is_grouped;
    int64_t saving;
    size_t bytes; /* of the plan and the weight cache. If that passes the allowance, it is the least that would do */
} dia_batch_split;

dia_status dia_find_batch_split(const dia_trainer *trainer, dia_planner *planner, const dia_request *request,
                                size_t allowance, dia_batch_split *split, dia_error *error);

#endif
