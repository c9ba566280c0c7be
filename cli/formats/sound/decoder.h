#ifndef CLI_FORMATS_SOUND_DECODER_H
#define CLI_FORMATS_SOUND_DECODER_H

/* Reading any sound format through libsndfile. */

#include "formats/sound/notes.h"
#include "formats/sound/scan.h"

/* What libsndfile is shown in the place of a file: parts of it, one after another, with some numbers corrected. */
typedef struct excerpt {
    span parts[3];
    struct patch {
        uint64_t at;
        int size;
        unsigned char data[8];
    } patches[2];
    bool hides_size; /* So that no length is estimated from it. */
    SF_INFO raw;     /* For samples without a header, or zeros. */
    /* Channel c of the sound is channel order[c] of the file. NULL if they are the same. */
    const unsigned char *order;
} excerpt;

/* Opens an excerpt of the item's file, in the place of any earlier one, and describes the item. Its notes are those of
 * the first that could be opened. `frames` is the length where the excerpt states none, or DIA_FREE to count it. */
bool open_sound(media *item, const excerpt *shown, int64_t frames, dia_error *error);

/* What libsndfile says of the excerpt that is open. */
const SF_INFO *sound_info(const media *item);

/* For a file_format. */
bool read_sound_box(media *item, const int64_t *start, const dia_tensor *to, dia_error *error);

void close_decoder(media_file *file);

#endif
