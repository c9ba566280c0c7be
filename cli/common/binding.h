#ifndef CLI_COMMON_BINDING_H
#define CLI_COMMON_BINDING_H

#include "formats/media.h"

#include <diabolo/model.h>

/* Makes a loaded item the tensor for a model's input, in place. An array gets its type, and a sound its layout too. A
 * picture or a volume also gets the picture options. Where the input has a size, the first is resized, and of the
 * second the middle is taken. */
bool shape_for_input(media *item, const dia_model *model, const dia_tensor_info *input, dia_error *error);

/* Reads a file of any format as that tensor. */
bool read_for_input(const char *path, const dia_model *model, const dia_tensor_info *input, media *item,
                    dia_error *error);

void warn_of_mixing(void);

#endif
