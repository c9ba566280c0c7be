#ifndef CLI_FORMATS_WAV_H
#define CLI_FORMATS_WAV_H

#include "formats/media.h"

/* How a file stores a sample. */
typedef struct sample_format sample_format;

/* The format with this name, or NULL. */
const sample_format *sample_format_named(const char *name);
#define SAMPLE_FORMAT_NAMES "8, 16, 24, 32, float or double"

/* What a sound's file says beside its samples: the speaker of each channel, and text such as a title. */
typedef struct sound_notes sound_notes;

/* Both accept NULL. */
sound_notes *sound_notes_copy(const sound_notes *notes);
void sound_notes_free(sound_notes *notes);

#endif
