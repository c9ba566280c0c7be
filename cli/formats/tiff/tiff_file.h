#ifndef CLI_FORMATS_TIFF_TIFF_FILE_H
#define CLI_FORMATS_TIFF_TIFF_FILE_H

/* What the parts of the TIFF format share. A *chunk* is a strip or a tile. */

#include "formats/picture.h"

#include <tiffio.h>

/* How a page stores its pixels. Pages of one stack agree in all of it. */
typedef struct page_form {
    uint32_t height, width, chunk_height, chunk_width;
    uint16_t samples, bits, sample_format, photometric, planes, is_tiled;
} page_form;

/* How pages make a picture or a volume: channel c of slice z is on page `z * slice_step + c * channel_step`. */
typedef struct page_axes {
    int64_t slices, channels, slice_step, channel_step;
    int64_t promised;  /* The pages that the description counts. */
    bool is_described; /* By ImageJ, tifffile or OME, whose values are measurements whatever colours show them. */
    bool is_imagej;
    bool is_unsure; /* The channels are only the first of two axes without names. */
} page_axes;

typedef struct tiff_file {
    TIFF *handle;
    int descriptor;
    uint64_t position;
    bool is_written;
    bool is_decoding;  /* A warning now means lost pixels. */
    char trouble[200]; /* The first failure, or "". */

    page_form form;
    page_axes axes;
    uint64_t *pages; /* The offsets of their directories. */
    int64_t page_count, current_page;
    bool is_virtual; /* The first page's pixels are followed by those of the others, which have no directories. */
    int orientation;
    double no_data; /* The value of the chunks that are left out. */
    struct tiff_decoder *decoder;
} tiff_file;

/* io.c: libtiff on the file's descriptor, with its messages caught. `mode` is as for TIFFOpen(). */
tiff_file *start_tiff(media_file *file, const char *mode);
/* Reads past libtiff. A failure counts as its trouble. */
bool read_tiff_bytes(tiff_file *self, uint64_t offset, void *data, size_t size);
/* Whether `ok` holds, and libtiff has met no trouble. */
bool check_tiff(const tiff_file *self, bool ok, dia_error *error);

/* pages.c: finds the pages, checks that the file holds all their chunks, and ends on the first. */
bool find_pages(tiff_file *self, uint64_t file_size, dia_error *error);
bool turn_to_page(tiff_file *self, int64_t page, dia_error *error);

/* description.c: the axes and spacing that ImageJ, tifffile and OME state in the first page's description. */
bool read_description(const char *text, int64_t page_count, const page_form *form, page_axes *axes, world_place *place,
                      dia_error *error);
bool is_structural(const char *description);
/* A new string, or NULL if there is nothing to state. `channels` counts those that have pages of their own. */
char *make_description(const media *item, int64_t channels);

/* decode.c: the first describes the item. Boxes are [slices, rows, columns, channels] as stored, of any strides. */
bool start_decoding(tiff_file *self, media *item, dia_error *error);
bool decode_box(tiff_file *self, const int64_t *start, const dia_tensor *to, dia_error *error);
void tiff_decoder_free(struct tiff_decoder *self);

/* chunks.c: fills [rows, columns, samples] with a page's stored samples. `top` and `left` are a
 * chunk's corner, and the box ends at one or at the page's edge. */
bool read_samples(tiff_file *self, int64_t page, int64_t top, int64_t left, const dia_tensor *to, dia_error *error);
/* The same as RGB, for the colour spaces that libtiff converts. */
bool read_colors(tiff_file *self, int64_t page, int64_t top, int64_t left, const dia_tensor *to, dia_error *error);

/* tags.c: metadata of the current page. `notes->place` has what the description gave. */
void read_tiff_notes(tiff_file *self, media *item);
bool write_tiff_notes(tiff_file *self, const media *item, const char *description, bool is_first, dia_error *error);

/* encode.c: as in file_format. */
bool create_tiff(media *item, dia_error *error);
bool write_tiff_block(media *item, const int64_t *start, const dia_tensor *from, dia_error *error);
bool finish_tiff(media *item, dia_error *error);

#endif
