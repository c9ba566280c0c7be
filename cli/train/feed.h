#ifndef CLI_TRAIN_FEED_H
#define CLI_TRAIN_FEED_H

#include "train/example_set.h"

#include <diabolo/data.h>

/* What one input or target reads: the examples for training, and then any that are only for validation. */
typedef struct feed {
    const dia_tensor_info *port;
    dia_source_kind kind;
    example_set sets[2];
    const struct feed *same_as; /* Whose folders of classes give this target's labels, or NULL. */
    int sample_rate;            /* That its sounds are brought to, or 0. */
    bool is_enlarged;           /* That is above the inputs' rate. */
    bool is_multiband;
} feed;

/* Finds the kind of its examples. */
bool examine_input(feed *self, dia_error *error);

/* The same, as far as their form can tell masks from pictures. `input` is the kind that leads. */
bool examine_target(feed *self, dia_source_kind input, dia_error *error);

dia_source source_of(feed *self);

#endif
