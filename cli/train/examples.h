#ifndef CLI_TRAIN_EXAMPLES_H
#define CLI_TRAIN_EXAMPLES_H

#include "train/feed.h"

/* The data set that the command line describes. It starts zeroed. */
typedef struct examples {
    feed *feeds; /* The model's inputs in their order, and then the targets. */
    size_t input_count, feed_count;
    dia_loss_options loss; /* Final once the examples are prepared. */
    dia_dataset_options options;
    dia_dataset *dataset;
    const dia_dataset_info *info;
    bool was_resized; /* A checkpoint of the first format says that its pictures were not cropped. */
} examples;

/* Finds and pairs the files, and the targets' too if `has_targets`. Without those, all examples are held out. */
bool find_examples(examples *self, const dia_model *model, bool has_targets, dia_error *error);

/* Compares the files with the other ranks', and reads and checks every example. It fails on all ranks or on none. */
bool prepare_examples(examples *self, dia_model *model, dia_error *error);

/* Records in the model all that they assumed. It fails on all ranks or on none. */
bool record_examples(const examples *self, dia_error *error);

/* summary.c prints that: how many they are, their size and flips, and each target's classes. */
void print_examples(const examples *self);

void examples_free(examples *self);

#endif
