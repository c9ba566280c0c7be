#ifndef CLI_TRAIN_EXAMPLES_H
#define CLI_TRAIN_EXAMPLES_H

#include "train/feed.h"

/* The data set that the command line describes. It starts zeroed. */
typedef struct examples {
    feed *feeds; /* The model's inputs in their order, and then the targets. */
    size_t input_count, feed_count;
    dia_loss_options loss;
    dia_dataset_options options;
    dia_dataset *dataset;
    const dia_dataset_info *info;
} examples;

/* Finds and pairs the files, and the targets' too if `has_targets`. Without those, all examples are held out. */
bool find_examples(examples *self, const dia_model *model, bool has_targets, dia_error *error);

/* Compares the files with the other ranks', reads and checks every example, and records in the model how its pictures
 * were prepared. It fails on all ranks or on none. */
bool prepare_examples(examples *self, dia_model *model, dia_error *error);

void examples_free(examples *self);

#endif
