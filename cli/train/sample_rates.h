#ifndef CLI_TRAIN_SAMPLE_RATES_H
#define CLI_TRAIN_SAMPLE_RATES_H

#include "train/feed.h"

/* Gives each feed of sounds the rate that they are resampled to. An input's is the model's, or else that of its first
 * sound, which the model then records. A target's is that which `run` would give the output. Inputs come first. */
bool settle_sample_rates(feed *feeds, size_t count, dia_model *model, dia_error *error);

#endif
