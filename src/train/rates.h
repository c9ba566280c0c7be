#ifndef DIA_TRAIN_RATES_H
#define DIA_TRAIN_RATES_H

#include "runtime/model.h"

bool dia_looks_trained(dia_model *model);

/* A new block that says of each variable whether it belongs to the last layers, as far back as all their weights look
 * freshly drawn. NULL without memory. The model's lock is held. */
bool *dia_find_fresh_layers(const dia_model *model);

#endif
