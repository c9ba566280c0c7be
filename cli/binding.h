#ifndef CLI_BINDING_H
#define CLI_BINDING_H

#include "media.h"

#include <diabolo/image.h>

/* Between the content of files and a model's tensors. Whole pictures go through dia_image_session instead. */

/* Gives a sound or an array the type and layout of a model's input, in place. */
bool shape_for_input(media *item, const dia_model *model, const dia_tensor_info *input, dia_error *error);

/* What the inputs say of an output's time. Zeroed, they say nothing. */
typedef struct timing {
    int64_t frames;
    int sample_rate;
} timing;

bool sound_from_output(const dia_tensor *output, timing input, media *sound, dia_error *error);

/* The sample rate of the input that the model's metadata records, or 0. */
int recorded_sample_rate(const dia_model *model);

#endif
