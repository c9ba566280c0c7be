#ifndef CLI_FORMATS_SOUND_MPEG_H
#define CLI_FORMATS_SOUND_MPEG_H

#include "formats/sound/scan.h"

/* Whether these bytes begin with a frame of MPEG audio, and any after it with another. */
bool begins_with_mpeg_frame(bytes head);

/* Checks that a part of a file is a row of whole frames, since mpg123 skips what is not, and narrows it to those that
 * mpg123 needs. Gives the samples that they hold, with the encoder's delay. */
bool check_mpeg_frames(scanner *content, span *part, int64_t *samples, dia_error *error);

#endif
