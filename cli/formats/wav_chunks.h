#ifndef CLI_FORMATS_WAV_CHUNKS_H
#define CLI_FORMATS_WAV_CHUNKS_H

#include "common/files.h"

#include <stdio.h>

/* Enough of a sound to tell which of its chunks hold for another. */
typedef struct sound_extent {
    int64_t frames, channels;
    int rate;
} sound_extent;

/* A copy, to be freed, of a WAV file's ID3 tag, broadcast data, markers and loops, as whole chunks. */
bytes copy_wav_chunks(bytes content);

/* Adds those that stay true of the sound `to` to the finished WAV file in `stream`, with their positions scaled. */
void append_wav_chunks(FILE *stream, bytes chunks, sound_extent from, sound_extent to, bool is_rf64);

#endif
