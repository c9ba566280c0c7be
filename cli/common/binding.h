#ifndef CLI_COMMON_BINDING_H
#define CLI_COMMON_BINDING_H

#include "formats/media.h"

#include <diabolo/model.h>

/* Gives an array the type of a model's input, or a whole sound its type and layout, in place. */
bool shape_for_input(media *item, const dia_model *model, const dia_tensor_info *input, dia_error *error);

void warn_of_mixing(void);

#endif
