#ifndef CLI_TRAIN_SLICES_H
#define CLI_TRAIN_SLICES_H

/* A model of two axes learns from each slice of a stack, cut as `run` cuts it. */

#include "train/example_set.h"

/* Makes an example of each slice of the files that are stacks to that input. */
bool cut_stacks(example_set *self, const dia_tensor_info *input, dia_error *error);

/* Cuts files that are paired with those of `lead` as they are cut. */
void cut_like(example_set *self, const example_set *lead);

/* Neighbouring slices look alike, so the last are held out: about `wanted`, and whole stacks if there are enough. */
size_t count_held_slices(const example_set *self, size_t wanted);

/* As read_example(). */
bool read_slice(const example_set *self, size_t index, bool is_mask, media *item, dia_error *error);

void free_slices(example_set *self);

#endif
