#ifndef CLI_RUN_MASKS_H
#define CLI_RUN_MASKS_H

#include "formats/media.h"

#include <diabolo/model.h>

/* Redraws the picture of an output, which is to be written in `format`, in the values of the masks that the model
 * learned from. It is left as it is if the model records none. */
bool draw_as_mask(const dia_model *model, const char *output, const file_format *format, media *picture,
                  dia_error *error);

#endif
