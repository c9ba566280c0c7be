#ifndef CLI_FORMATS_SOUND_ID3_H
#define CLI_FORMATS_SOUND_ID3_H

/* The tags that programs put around any compressed sound. */

#include "formats/sound/notes.h"
#include "formats/sound/scan.h"

enum { ID3V1_SIZE = 128 };

/* The size of the ID3v2 tag that starts here, or 0. */
uint64_t id3_size_at(scanner *file, uint64_t at);

/* What lies between the ID3v2 tags and their padding, and the ID3, APE and Lyrics3 tags at the end. It is empty if the
 * file ends within the first. */
span untagged_part(scanner *file);

/* A new ID3v2.4 tag of the notes' texts, which is empty if they are NULL or have none. */
bytes make_id3(const sound_notes *notes);

#endif
