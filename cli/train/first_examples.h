#ifndef CLI_TRAIN_FIRST_EXAMPLES_H
#define CLI_TRAIN_FIRST_EXAMPLES_H

/* A checkpoint of the first format resumes on the samples with which it began. */

#include "train/examples.h"

/* Changes the options of the data set to give those. */
void sample_as_at_first(const examples *self, dia_dataset_options *options, dia_image_options *image);

/* Writes the metadata that the checkpoint's checksum of the model covers. */
bool record_as_at_first(const examples *self, dia_model *model, const listing *class_names, dia_error *error);

#endif
