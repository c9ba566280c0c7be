#ifndef CLI_FORMATS_PROFILE_H
#define CLI_FORMATS_PROFILE_H

/* ICC profiles. One of size 0 stands for none, which viewers take as sRGB. Results are new. */

#include "formats/notes/notes.h"

#include <diabolo/tensor.h>

/* What a JPEG can hold: 255 segments. */
enum { MOST_PROFILE_BYTES = 255 * 65519 };

/* The profile itself if it suits a grey picture, or one in colour. If not, one that does, and shows greys alike. */
bytes fitting_profile(bytes profile, bool is_grey);

/* For a format without PNG's chunks, a profile that says what the notes' profile and those together do. Fails if there
 * can be none. */
bool profile_alone(const picture_notes *notes, bool is_grey, bytes *profile, dia_error *error);

/* Turns a dense picture of inverted CMYK inks into RGB where it lies, and replaces its profile to match. */
void inks_to_rgb(dia_tensor *picture, bytes *profile);

#endif
