#ifndef CLI_FORMATS_MEDIA_H
#define CLI_FORMATS_MEDIA_H

#include "common/files.h"

#include <diabolo/tensor.h>
#include <stdio.h>

typedef enum { MEDIA_PICTURE, MEDIA_SOUND, MEDIA_TENSOR } media_kind;

/* The content of a file. A picture is as in <diabolo/image.h>, and a sound as in <diabolo/sound.h>. */
typedef struct media {
    media_kind kind;
    dia_tensor view;
    dia_tensor *storage;   /* What the view lies in, or NULL if that is borrowed. */
    int sample_rate;       /* Of a sound. */
    int64_t classes;       /* If not 0, a picture holds class numbers below this. */
    const char *name;      /* Of a tensor, for the formats that store one. */
    bool is_mask;          /* Asks the decoder for the indices of a palette, not its colours. */
    bool is_lossy;         /* It came from a JPEG. */
    uint32_t palette[256]; /* 0xRRGGBB: what a PNG read as a mask had, or what indices are to be written with. */
    int palette_size;
    struct picture_notes *notes;               /* Owned: the profile and metadata of a picture, or NULL. */
    const struct sample_format *sample_format; /* Of a sound, or NULL for 16 bits. */
    struct sound_notes *sound_notes;           /* Owned, or NULL. */
} media;

typedef struct file_format {
    const char *extensions[2];
    media_kind kind;
    bool (*recognizes)(bytes content);
    bool (*read)(bytes content, media *item, dia_error *error);       /* May leave storage behind when it fails. */
    bool (*write)(FILE *stream, const media *item, dia_error *error); /* The view is dense. */
} file_format;

extern const file_format png_format, jpeg_format, wav_format, npy_format, pb_format;

/* The format with this extension, in either case, or NULL. */
const file_format *format_named(const char *extension);
#define FORMAT_NAMES "png, jpg, wav, npy or pb"

/* Reads a file in the format that its content shows, whatever its name says. A picture comes upright. */
bool read_media(const char *path, media *item, dia_error *error);

/* The same, but a picture with a palette gives its indices. */
bool read_mask(const char *path, media *item, dia_error *error);

/* Writes a file whole, or not at all. */
bool write_media(const char *path, const file_format *format, const media *item, dia_error *error);

/* Gives `item` new dense storage. */
bool allocate_media(media *item, dia_dtype dtype, int rank, const int64_t *shape, dia_error *error);

/* Makes `item` own `tensor`, in the place of what it had. False if that is NULL. */
bool replace_storage(media *item, dia_tensor *tensor);

void media_free(media *item);

#endif
