#ifndef CLI_FORMATS_SOUND_NOTES_H
#define CLI_FORMATS_SOUND_NOTES_H

#include "formats/media.h"

#include <sndfile.h>

/* How a file stores a sample. */
typedef struct sample_format {
    const char *name;
    int subtype, bits;
    bool is_float;
    dia_dtype dtype; /* That holds each sample exactly. */
} sample_format;

/* The format with this name, or NULL. */
const sample_format *sample_format_named(const char *name);
#define SAMPLE_FORMAT_NAMES "8, 16, 24, 32, float or double"

/* That of one of libsndfile's subtypes. Compressed sound counts as 16 bits. */
const sample_format *sample_format_of(int subtype);

/* Enough of a sound to tell which of its notes hold for another. */
typedef struct sound_extent {
    int64_t frames, channels;
    int rate;
} sound_extent;

enum { MOST_SPEAKERS = 32, MOST_CARRIED_BYTES = 1 << 28 };

/* What a sound's file says beside its samples. */
typedef struct sound_notes {
    int channels; /* That `speakers` or `is_ambisonic` describe, or 0. */
    int speakers[MOST_SPEAKERS];
    bool is_ambisonic;
    char *tags[SF_STR_LAST + 1];
    bytes carried; /* Parts of the file, such as cover art, that only another of the format `home` can take. */
    const file_format *home;
    sound_extent extent; /* Of the sound that they came with. */
} sound_notes;

/* New notes, without anything carried. */
sound_notes *read_sound_notes(SNDFILE *file, int channels);

/* What an item that is being written carries for its format, or nothing. It is borrowed. */
bytes carried_by(const media *item);

/* A new copy of a tag in UTF-8. What is not that already is taken for Latin-1, as in old files. */
char *tag_as_utf8(const char *text);

/* Both accept NULL. */
sound_notes *sound_notes_copy(const sound_notes *notes);
void sound_notes_free(sound_notes *notes);

#endif
