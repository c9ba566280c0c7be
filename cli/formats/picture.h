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

/* The same for one that is read in pieces, whose limit is `usual_limit` unless --max-pixels is given. */
bool check_streamed_pixels(const media *item, long long usual_limit, dia_error *error);
#define MOST_STREAMED_PIXELS ((long long)1 << 36)

/* Gives `item` storage for a picture, if it is within that limit and the memory that is left, and empty notes. */
bool allocate_picture(media *item, dia_dtype dtype, int64_t height, int64_t width, int channels, dia_error *error);

/* Turns a decoded picture's view as its notes say. `frames` is how many its file has. */
bool finish_picture(media *item, uint32_t frames, dia_error *error);

/* Turns a box of an upright picture of this shape into the same box of the picture as it is stored. */
void turn_box_as_stored(int orientation, const int64_t *shape, int64_t *start, dia_tensor *box);

/* Of a dense tensor of uint8 or uint16. */
static inline uint32_t sample_at(const dia_tensor *picture, int64_t index) {
    return picture->dtype == DIA_U8 ? ((const uint8_t *)picture->data)[index]
                                    : ((const uint16_t *)picture->data)[index];
}

/* A pixel of a dense picture as 0xAARRGGBB. */
uint32_t argb_at(const media *item, int64_t y, int64_t x);

/* Gives a picture of a palette's indices their colours or greys, unless it is a mask in which they are classes. */
bool apply_palette(media *item, dia_error *error);

/* Whether a picture holds class numbers, or the indices of a palette. */
bool has_indices(const media *item);

/* The colour of one of those, as 0xRRGGBB. */
uint32_t color_of_index(const media *item, uint32_t index);

/* A new RGB picture with those colours. */
dia_tensor *paint_indices(const media *item, dia_error *error);

#endif
