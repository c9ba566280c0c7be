#ifndef CLI_FORMATS_SOUND_ENCODER_H
#define CLI_FORMATS_SOUND_ENCODER_H

/* Writing any sound format through libsndfile. */

#include "formats/format.h"
#include "formats/sound/notes.h"

typedef struct encoding {
    int format;                  /* libsndfile's container and subtype. */
    const sample_format *stored; /* NULL for a lossy format. */
    int most_channels;
    int rate;                   /* To which the sound is resampled, or 0 to keep its own. */
    bool takes_no_tags;         /* The format writes them itself. */
    int64_t start;              /* Bytes of the file that come before libsndfile's. */
    const unsigned char *order; /* As in an excerpt. */
} encoding;

/* The first of a rising list, which ends in 0, that is at least `rate`, or else the last. */
int rate_among(const int *rates, int rate);

/* For a format's `create`. */
bool create_sound(media *item, const encoding *how, dia_error *error);

/* For a file_format. After the second, libsndfile has done with the file. The third serves reading too. */
bool write_sound_box(media *item, const int64_t *start, const dia_tensor *from, dia_error *error);
bool finish_sound(media *item, dia_error *error);
void close_sound(media_file *file);

#endif
