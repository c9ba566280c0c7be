#ifndef CLI_FORMATS_PNG_NOTES_H
#define CLI_FORMATS_PNG_NOTES_H

#include "formats/notes/notes.h"

#include <png.h>

/* Call this before reading. libpng then hands over colour and EXIF chunks as they are, and not only those it likes. */
void keep_png_notes(png_structp png);

/* Call these two after reading to the end. */
void read_png_notes(png_structp png, png_infop info, picture_notes *notes);
uint32_t count_png_frames(png_structp png, png_infop info);

/* Call this between the header and the palette. */
void write_png_notes(png_structp png, const picture_notes *notes);

#endif
