#ifndef CLI_FORMATS_VIDEO_PLANES_H
#define CLI_FORMATS_VIDEO_PLANES_H

#include "formats/media.h"

/* How a frame is stored: whole planes of Y, Cb, Cr and alpha. Samples of over 8 bits have two bytes. */
typedef struct frame_form {
    int64_t size[2];    /* Down and across, as in the next two. */
    int step[2];        /* The pixels for each sample of chroma. */
    bool is_cosited[2]; /* That sample lies on the first of them, and not in their middle. */
    int planes, bits;   /* 1, 3 or 4 planes. */
    bool is_full_range;
} frame_form;

size_t frame_bytes(const frame_form *form);

/* Converts between such frames and dense pictures of uint16. Colours that RGB can show survive the round trip. */
typedef struct frame_converter frame_converter;
frame_converter *frame_converter_new(const frame_form *form, dia_error *error);
void frame_converter_free(frame_converter *self);

/* `pixels` has a channel for each plane. */
void planes_to_pixels(frame_converter *self, const void *planes, uint16_t *pixels);

/* `picture` describes any picture of the frame's size, and is dense. */
void picture_to_planes(frame_converter *self, const media *picture, void *planes);

#endif
