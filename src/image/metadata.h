#ifndef DIA_IMAGE_METADATA_H
#define DIA_IMAGE_METADATA_H

#include <diabolo/image.h>

/* Whether `out_scale` and `out_offset` are those of one of ONNX's nominal ranges, as all defaults are. */
bool dia_is_nominal_range(const dia_image_options *options);

/* The channels of the pixel format that the model records, or 0. */
int dia_recorded_channels(const dia_model *model);

/* Fails if no picture of the model, whose input has these channels, can be in the pixel format that it records. */
dia_status dia_check_pixel_format(const dia_model *model, int64_t channels, dia_error *error);

/* What the last function applied to an output makes of its values. */
typedef enum dia_ending { DIA_ENDS_OPEN, DIA_ENDS_IN_SIGMOID, DIA_ENDS_IN_TANH, DIA_ENDS_IN_SOFTMAX } dia_ending;

dia_ending dia_ending_of(const dia_model *model, size_t output);

#endif
