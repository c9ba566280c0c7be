#ifndef CLI_FORMATS_RIFF_H
#define CLI_FORMATS_RIFF_H

#include "common/files.h"

/* Checks that a WAV file holds just the samples that its header declares, for libsndfile reads whatever is there.
 *
 * A header that was written into a pipe could not know their size, so it is given the true one, in place.
 */
bool settle_wav_sizes(bytes content, dia_error *error);

#endif
