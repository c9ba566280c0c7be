#ifndef DIA_TRAIN_WEIGHTS_H
#define DIA_TRAIN_WEIGHTS_H

#include "passes/specialise.h"
#include "runtime/roles.h"

/* With the lock held: specialises, into a new graph that the caller frees, just the nodes that need no
 * input. Their copies tell the shape that a weight has by the time that it is used. */
dia_status dia_specialise_weights(const dia_model *model, dia_specialiser *weights, dia_error *error);

/* With the lock held: draws fresh values for the variables that `chosen` marks by id, or for all. */
dia_status dia_draw_variables(dia_model *model, const bool *chosen, uint64_t seed, dia_error *error);

#endif
