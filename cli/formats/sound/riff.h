#ifndef CLI_FORMATS_SOUND_RIFF_H
#define CLI_FORMATS_SOUND_RIFF_H

#include "formats/sound/decoder.h"

typedef struct wav_layout {
    span samples;
    bool is_big_endian;
    bool is_too_long; /* For its header, which `shown` then limits to the first samples. */
    excerpt shown;    /* A header that was written into a pipe could not know the sizes, so this has the true ones. */
} wav_layout;

/* Checks that a WAV file holds just the samples that its header declares, for libsndfile reads whatever is there. */
bool find_wav_layout(scanner *content, wav_layout *layout, dia_error *error);

#endif
