#ifndef CLI_TRAIN_SAMPLE_RATES_H
#define CLI_TRAIN_SAMPLE_RATES_H

#include "train/feed.h"

/* Gives each feed of sounds the rate of its first. An input's must be the model's, which then records it, and a
 * target's must be that which `run` would give the output. The inputs' feeds come first. */
bool settle_sample_rates(feed *feeds, size_t count, dia_model *model, dia_error *error);

#endif
