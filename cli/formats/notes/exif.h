#ifndef CLI_FORMATS_EXIF_H
#define CLI_FORMATS_EXIF_H

/* EXIF data here starts at its TIFF header, and may be empty. */

#include "common/files.h"

#include <libexif/exif-data.h>

#define EXIF_PREFIX "Exif\0" /* With its terminator, this stands before the header in a JPEG. */
#define METRES_PER_INCH 0.0254

/* Keeps a copy of the first data that a file offers, with or without the prefix. */
void keep_exif(bytes *exif, bytes offered);

/* To and from libexif's form, with just the tags that are there. Both results are new. */
ExifData *load_exif(bytes exif);
bytes save_exif(ExifData *data);

/* 0 if it states none. */
long exif_orientation(bytes exif);

/* Sets the pixels per metre across and down, if it states them. */
bool exif_density(bytes exif, double density[2]);

/* New data for an upright picture of this size, without the thumbnail. */
bytes exif_for_result(bytes exif, int64_t width, int64_t height, bool is_transposed);

#endif
