#ifndef CLI_FORMATS_PICTURE_H
#define CLI_FORMATS_PICTURE_H

#include "media.h"

/* A small file can declare a huge picture, so decoders refuse more than this. --max-pixels sets it. */
extern long long most_pixels;

/* What a picture's file holds besides its pixels. */
typedef struct picture_notes picture_notes;

void picture_notes_free(picture_notes *notes);

/* Gives `item` storage for a picture, if it is within that limit. */
bool allocate_picture(media *item, dia_dtype dtype, int64_t height, int64_t width, int channels, dia_error *error);

/* Turns the view as the EXIF data says, which is a JPEG file or starts with "Exif". */
void turn_upright(dia_tensor *picture, bytes exif);

/* A new RGB picture with the colour of each class number. */
dia_tensor *paint_classes(const dia_tensor *numbers, dia_error *error);

#endif
