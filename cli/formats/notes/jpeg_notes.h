#ifndef CLI_FORMATS_JPEG_NOTES_H
#define CLI_FORMATS_JPEG_NOTES_H

#include "formats/notes/notes.h"

#include <stdio.h>
/* It needs FILE. */
#include <jpeglib.h>

/* Call this before reading the header. */
void keep_jpeg_notes(j_decompress_ptr decoder);

/* Call these two after reading to the end of the picture, since segments may also stand between its scans. */
void read_jpeg_notes(j_decompress_ptr decoder, picture_notes *notes);
uint32_t count_jpeg_frames(j_decompress_ptr decoder, bytes content);

/* Call the first before starting to compress, and the second after. */
void set_jpeg_density(j_compress_ptr encoder, const picture_notes *notes);
bool write_jpeg_notes(j_compress_ptr encoder, const picture_notes *notes, dia_error *error);

#endif
