#ifndef DIA_TRAIN_AVERAGE_H
#define DIA_TRAIN_AVERAGE_H

/* The moving average of the weights. The update keeps it; this shows it in the model. */

#include "train/trainer.h"

/* How much of the new weights the average takes, after so many earlier updates. */
float dia_average_share(double decay, int64_t updates);

/* With the lock held: readies a variable's average for a change. It starts as the variable. */
dia_status dia_open_average(dia_trainer *trainer, int variable, dia_error *error);

/* Between dia_keep_latest() and dia_set_latest_aside(): gives the model the averaged weights, if there are any. */
dia_status dia_show_average(dia_trainer *trainer, dia_error *error);

/* Undoes dia_trainer_use_average(), before training goes on. */
void dia_leave_average(dia_trainer *trainer);

#endif
