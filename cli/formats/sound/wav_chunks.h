#ifndef CLI_FORMATS_SOUND_WAV_CHUNKS_H
#define CLI_FORMATS_SOUND_WAV_CHUNKS_H

#include "formats/sound/notes.h"
#include "formats/sound/scan.h"

/* A copy, to be freed, of a WAV file's ID3 tag, broadcast data, markers and loops, as whole chunks. `samples` is where
 * those truly lie. */
bytes copy_wav_chunks(scanner *file, span samples);

/* Adds those that stay true of the sound `to` to the finished WAV file in `stream`, with their positions scaled. */
void append_wav_chunks(FILE *stream, bytes chunks, sound_extent from, sound_extent to, bool is_rf64);

#endif
