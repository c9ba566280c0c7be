#ifndef CLI_FORMATS_PICTURE_H
#define CLI_FORMATS_PICTURE_H

#include "formats/format.h"
#include "formats/notes/notes.h"

/* A small file can declare a huge picture, so decoders refuse more than this. --max-pixels sets it. */
extern long long most_pixels;

/* Unless --first-frame sets this, decoders refuse a file of several frames. */
extern int takes_first_frame;

/* Whether a picture or a volume of these sizes is within that limit. */
bool check_pixels(int rank, const int64_t *sizes, dia_error *error);

/* Gives `item` storage for a picture, if it is within that limit and the memory that is left, and empty notes. */
bool allocate_picture(media *item, dia_dtype dtype, int64_t height, int64_t width, int channels, dia_error *error);

/* Turns a decoded picture's view as its notes say. `frames` is how many its file has. */
bool finish_picture(media *item, uint32_t frames, dia_error *error);

/* Whether a picture holds class numbers, or the indices of a palette. */
bool has_indices(const media *item);

/* The colour of one of those, as 0xRRGGBB. */
uint32_t color_of_index(const media *item, uint32_t index);

/* A new RGB picture with those colours. */
dia_tensor *paint_indices(const media *item, dia_error *error);

#endif
