#ifndef CLI_FORMATS_MEDIA_H
#define CLI_FORMATS_MEDIA_H

/* Reading and writing files of any format, whole or in pieces. "formats/format.h" has what a format needs besides.
 *
 * The path "-" is standard input or output. Messages name the file. One item serves one thread at a time. */

#include "common/files.h"

#include <diabolo/model.h>
#include <stdio.h>

typedef enum media_kind {
    MEDIA_PICTURE, /* [height, width, channels], upright. */
    MEDIA_SOUND,   /* [frames, channels], as in <diabolo/sound.h>. */
    MEDIA_TENSOR,
    MEDIA_VOLUME,  /* Three axes in the order of nibabel or tifffile, and then the channels. */
    MEDIA_VIDEO,   /* [frames, height, width, channels], in grey or RGB. */
    MEDIA_FINDINGS /* Classes or boxes. Its view is empty. */
} media_kind;

typedef struct file_format file_format;

/* The content of a file. */
typedef struct media {
    media_kind kind;
    /* While the elements are in a file, it has their type and shape, and no data. The first size of a sound or a video
     * may then be DIA_FREE, until its end is met. */
    dia_tensor view;
    dia_tensor *storage; /* What the view lies in, or NULL if that is borrowed. */
    int sample_rate;     /* Of a sound. */
    int64_t classes;     /* If not 0, a picture or a volume holds class numbers below this. */
    const char *name;    /* Of a tensor, for the formats that store one. */
    /* It tells of a scene, and does not depict it. A decoder then gives the indices of a palette, not its colours. */
    bool is_mask;
    bool is_lossy;         /* Its file holds only values near those that were saved, as a JPEG does. */
    bool is_multiband;     /* None of its channels is alpha, although it has two, four or more. */
    uint32_t palette[256]; /* 0xRRGGBB: what a file read as a mask had, or what indices are to be written with. */
    int palette_size;
    struct picture_notes *notes;               /* Owned: the metadata of a picture, volume or video, or NULL. */
    const struct sample_format *sample_format; /* Of a sound, or NULL for 16 bits. */
    bool needs_sample_format;                  /* A format that lacks it fails, and does not take the nearest. */
    struct sound_notes *sound_notes;           /* Owned, or NULL. */
    char frame_parameters[256];                /* Of a video's frame that was last read, or is next written. */
    int video_bits;                  /* To a sample of a video that is written, or 0 for those of its source. */
    const struct findings *findings; /* Borrowed. */
    const file_format *format;       /* That it was read from, or is being written in. */
    struct media_file *file;         /* Owned: the file that is open, or NULL. */
} media;

/* ---- Reading */

/* Opens a file in the format that its content shows, whatever its name says, and describes it in `item`, which is
 * zeroed but for `is_mask`. Formats that cannot be read in pieces are loaded at once. A failure leaves nothing. */
bool open_media(const char *path, media *item, dia_error *error);

/* Whether the elements are still in the file. */
static inline bool is_in_file(const media *item) {
    return item->file != NULL;
}

/* Fills `to`, of any type and strides, with the box that starts at `start`, from the file or from memory. Boxes are
 * cheapest in raster order, and may overlap.
 *
 * Where the first size is DIA_FREE, each box must take up where the last ended. The one that passes the end sets that
 * size, and is filled only so far. */
bool read_box(media *item, const int64_t *start, const dia_tensor *to, dia_error *error);

/* After the last box, checks what only the end of a file can show. */
bool finish_reading(media *item, dia_error *error);

/* Brings all the elements into memory unless they are there, within --max-pixels and the memory that is left. */
bool load_media(media *item, dia_error *error);

/* Opens and loads. The second reads a mask. */
bool read_media(const char *path, media *item, dia_error *error);
bool read_mask(const char *path, media *item, dia_error *error);

/* ---- Writing */

/* Starts a file for what `item` describes. Its view gives only the type and the shape. The first size of a sound or a
 * video may be DIA_FREE. The item must stay where it is until it is freed. */
bool create_media(const char *path, const file_format *format, media *item, dia_error *error);

/* A path for which create_media() gives the item storage, and no file. */
#define IN_MEMORY ""

/* Gives the box that starts at `start`, of any type and strides. The boxes must cover the whole exactly once, and hold
 * the least memory in raster order. Those of a sound or a video must each take up where the last ended. */
bool write_box(media *item, const int64_t *start, const dia_tensor *from, dia_error *error);

/* Completes the file beside its place. If it is freed before commit_media(), nothing has been written. Only a video
 * that goes into a pipe leaves as it is made. */
bool finish_writing(media *item, dia_error *error);
bool commit_media(media *item, dia_error *error);

/* Creates a file and gives it the elements that `item` has in memory. It is then still to be finished. */
bool draft_media(const char *path, const file_format *format, media *item, dia_error *error);

/* Writes a file whole, or not at all. */
bool write_media(const char *path, const file_format *format, const media *item, dia_error *error);

/* Gives a picture or a volume, whose shape and `is_mask` are set, the metadata of the one that it was made from. Its
 * place in the world is rescaled to its size. A mask gets only that, and no colours or text. */
void inherit_notes(media *result, const media *source);

/* ---- Storage */

/* Gives `item` new dense storage. */
bool allocate_media(media *item, dia_dtype dtype, int rank, const int64_t *shape, dia_error *error);

/* Makes `item` own `tensor`, in the place of what it had. False if that is NULL. */
bool replace_storage(media *item, dia_tensor *tensor);

/* The part of a tensor that starts at `start` and has this shape. */
dia_tensor box_of(const dia_tensor *whole, const int64_t *start, const int64_t *shape);

/* Closes the item's file, if it has one. One that is being written is discarded. */
void close_media(media *item);

void media_free(media *item);

/* ---- Formats */

/* A format reads whole files with `read`, or pieces with `open` and `read_box`. Likewise it has `write`, or `create`
 * and `write_box`. Callers see no difference. Its messages do not repeat the path. */
struct file_format {
    const char *name;          /* For messages, such as "PNG". */
    const char *extensions[3]; /* Without the first dot. Files are given the first. */
    media_kind kind;
    bool holds_both;       /* Pictures and volumes. */
    bool holds_any_values; /* Its pictures have any type and channels, and not just 1 to 4 of uint8 or uint16. */
    bool is_eight_bit;     /* It rounds pictures of 16 bits. */
    bool lacks_alpha;
    int64_t longest_side; /* Of its pictures, or 0 for any. */
    bool is_guessed;      /* Its signature is so weak that all others are tried first. */
    /* It needs no seeking, and so is given a pipe as it is, to be read with read_bytes(). For other formats, a pipe's
     * bytes wait in a temporary file. */
    bool reads_pipes, writes_pipes;

    bool (*recognizes)(bytes head); /* NULL if it is only written. */

    /* Whole files. `item` comes with the format's kind. */
    bool (*read)(bytes content, media *item, dia_error *error);       /* May leave storage behind when it fails. */
    bool (*write)(FILE *stream, const media *item, dia_error *error); /* The view is dense. */

    /* Pieces, through `item->file`. Boxes are dense, not empty, and of the item's type. `open` describes the item, and
     * may load it. `finish_reading`, `finish_writing` and `close` may be NULL. The last is called whatever failed. */
    bool (*open)(media *item, dia_error *error);
    bool (*read_box)(media *item, const int64_t *start, const dia_tensor *to, dia_error *error);
    bool (*finish_reading)(media *item, dia_error *error);
    bool (*create)(media *item, dia_error *error);
    bool (*write_box)(media *item, const int64_t *start, const dia_tensor *from, dia_error *error);
    bool (*finish_writing)(media *item, dia_error *error);
    void (*close)(struct media_file *file);
};

/* Those that other code names. */
extern const file_format png_format, jpeg_format, wav_format, npy_format;

static inline bool holds_kind(const file_format *format, media_kind kind) {
    return format->kind == kind || (format->holds_both && (kind == MEDIA_PICTURE || kind == MEDIA_VOLUME));
}

/* The format with this extension, in either case, or NULL. */
const file_format *format_named(const char *extension);

/* The format that a plain file's start shows, or NULL. */
const file_format *format_of_file(const char *path);

/* A lasting text: "bmp, jpg, ... or y4m". */
const char *format_extensions(void);

#endif
