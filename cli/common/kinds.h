#ifndef CLI_COMMON_KINDS_H
#define CLI_COMMON_KINDS_H

/* What a file of several pages or frames is to a model. These take an item that is open or loaded. Their messages do
 * not repeat the path. */

#include "formats/media.h"

/* Whether it came from NIfTI, whose slices lie along the third axis. */
bool is_scan(const media *item);

/* Applies --first-frame, and lets the model's channels settle whether a TIFF's pages are channels or slices. */
bool settle_kind(media *item, const dia_tensor_info *input, dia_error *error);

/* The same for a command that takes a file as one example, and so refuses a video, and a stack for a picture. */
bool fit_kind(media *item, const dia_tensor_info *input, dia_error *error);

#endif
