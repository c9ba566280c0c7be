#ifndef DIA_TRAIN_SAMPLES_H
#define DIA_TRAIN_SAMPLES_H

/* Taking a batch apart. Axis 0 of the first input counts its samples.
 *
 * A file whose batch axis cannot be followed runs on a *group* at a time: as many samples as it was made for, which is
 * nearly always one. Groups run one after another as the *parts* of a step, where they are independent. Otherwise one
 * plan has a copy of the network for each, and the copies join at each BatchNorm, which so sees the whole batch. */

#include "train/plan.h"

/* A model with states may have inputs whose first sizes differ. Several runs of it can be joined along axis 0 of each
 * tensor, and a group is then one run. This gives their count, or 1 for any other batch. */
int64_t dia_joined_runs(const dia_trainer *trainer, const dia_tensor *inputs);

int64_t dia_group_size(const dia_trainer *trainer, const dia_tensor *inputs);

/* Whether a request's input or target has the samples along axis 0. Each part gets the whole of any other. */
bool dia_has_samples(const dia_trainer *trainer, const dia_tensor *inputs, int index);

/* Whether each input and target plainly has the samples, or plainly has none. */
bool dia_can_take_apart(const dia_trainer *trainer, const dia_tensor *inputs);

/* Fills `part` with the inputs and targets of some of the samples, and with no decisions. */
void dia_take_samples(const dia_trainer *trainer, const dia_tensor *inputs, int64_t start, int64_t count,
                      dia_tensor *part);

/* Rows [start, start + count) of a value. The last row stands in for any past the end. */
dia_value *dia_rows_of(dia_graph *graph, dia_value *value, int64_t start, int64_t count);

/* One value of the rows of several. */
dia_value *dia_join_rows(dia_graph *graph, dia_value *const *values, int count);

#endif
