#include "common/message.h"
#include "common/tensors.h"
#include "formats/tiff/tiff_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Strips are what every program opens. A larger picture gets tiles, which can be written in any order. */
enum { TILE_SIDE = 256, STRIP_BYTES = 1 << 18, MOST_STRIPED_BYTES = 1 << 27, DEFLATE_LEVEL = 3 };
/* Deflate may add a little, and so do the tags and the padding of tiles. */
#define MOST_CLASSIC_BYTES 3.9e9

static dia_dtype stored_type(const media *item) {
    return item->view.dtype == DIA_BOOL ? DIA_U8 : item->view.dtype == DIA_BF16 ? DIA_F32 : item->view.dtype;
}

static page_form form_for(const media *item) {
    const dia_tensor *view = &item->view;
    const int64_t *shape = view->shape + view->rank - 3;
    dia_dtype dtype = stored_type(item);
    bool is_picture = item->kind == MEDIA_PICTURE,
         is_signed = dtype == DIA_I8 || dtype == DIA_I16 || dtype == DIA_I32 || dtype == DIA_I64;
    page_form form = {(uint32_t)shape[0], (uint32_t)shape[1], .bits = (uint16_t)(8 * dia_dtype_size(dtype)),
                      .planes = 1};
    /* Other channels of a volume have pages of their own, as in ImageJ. */
    form.samples = is_picture || (shape[2] == 3 && dtype == DIA_U8) ? (uint16_t)shape[2] : 1;
    form.sample_format = is_float(dtype) ? SAMPLEFORMAT_IEEEFP : is_signed ? SAMPLEFORMAT_INT : SAMPLEFORMAT_UINT;
    form.photometric = is_picture && has_indices(item) && dtype == DIA_U8 ? PHOTOMETRIC_PALETTE
                       : form.samples == 3 || (form.samples == 4 && (!item->is_multiband || dtype == DIA_U8))
                           ? PHOTOMETRIC_RGB
                           : PHOTOMETRIC_MINISBLACK;
    form.is_tiled =
        is_picture && (dia_tensor_bytes(view) > MOST_STRIPED_BYTES || (item->notes && item->notes->is_tiled));
    size_t rows = STRIP_BYTES / ((size_t)form.width * form.samples * dia_dtype_size(dtype)) + 1;
    form.chunk_height = form.is_tiled ? TILE_SIDE : rows < form.height ? (uint32_t)rows : form.height;
    form.chunk_width = form.is_tiled ? TILE_SIDE : form.width;
    return form;
}

static void set_colors(TIFF *handle, const page_form *form, const media *item) {
    TIFFSetField(handle, TIFFTAG_PHOTOMETRIC, form->photometric);
    int extra_count = form->samples - (form->photometric == PHOTOMETRIC_RGB ? 3 : 1);
    if (extra_count) {
        uint16_t *extras = checked(calloc((size_t)extra_count, sizeof *extras));
        extras[0] = extra_count == 1 && !item->is_multiband ? EXTRASAMPLE_UNASSALPHA : EXTRASAMPLE_UNSPECIFIED;
        TIFFSetField(handle, TIFFTAG_EXTRASAMPLES, extra_count, extras);
        free(extras);
    }
    if (form->photometric != PHOTOMETRIC_PALETTE)
        return;
    uint16_t map[3][256];
    for (uint32_t i = 0; i < 256; i++)
        for (int c = 0; c < 3; c++)
            map[c][i] = (uint16_t)((color_of_index(item, i) >> (16 - 8 * c) & 255) * 257);
    TIFFSetField(handle, TIFFTAG_COLORMAP, map[0], map[1], map[2]);
}

static bool start_page(tiff_file *self, const media *item, dia_error *error) {
    TIFF *handle = self->handle;
    const page_form *form = &self->form;
    if (self->page_count && !check_tiff(self, TIFFWriteDirectory(handle), error))
        return false;
    TIFFSetField(handle, TIFFTAG_IMAGELENGTH, form->height);
    TIFFSetField(handle, TIFFTAG_IMAGEWIDTH, form->width);
    TIFFSetField(handle, TIFFTAG_SAMPLESPERPIXEL, form->samples);
    TIFFSetField(handle, TIFFTAG_BITSPERSAMPLE, form->bits);
    TIFFSetField(handle, TIFFTAG_SAMPLEFORMAT, form->sample_format);
    TIFFSetField(handle, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    TIFFSetField(handle, form->is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, form->chunk_height);
    if (form->is_tiled)
        TIFFSetField(handle, TIFFTAG_TILEWIDTH, form->chunk_width);
    TIFFSetField(handle, TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE);
    TIFFSetField(handle, TIFFTAG_ZIPQUALITY, DEFLATE_LEVEL);
    /* Many readers know no predictor for wider samples. */
    if (form->sample_format != SAMPLEFORMAT_IEEEFP && form->bits <= 16 && !has_indices(item))
        TIFFSetField(handle, TIFFTAG_PREDICTOR, PREDICTOR_HORIZONTAL);
    set_colors(handle, form, item);
    char *description = make_description(item, self->axes.channels);
    bool ok = write_tiff_notes(self, item, description, self->page_count++ == 0, error);
    free(description);
    return ok && check_tiff(self, true, error);
}

bool create_tiff(media *item, dia_error *error) {
    const dia_tensor *view = &item->view;
    int64_t channels = view->shape[view->rank - 1], *block = item->file->block;
    if (!dia_tensor_count(view) || channels > UINT16_MAX)
        return fail(error, "TIFF holds at least one pixel, of at most %d channels", UINT16_MAX);
    page_form form = form_for(item);
    double size = (double)(view->rank == 4 ? view->shape[0] : 1) * (form.height + (form.is_tiled ? TILE_SIDE : 0.0)) *
                  (form.width + (form.is_tiled ? TILE_SIDE : 0.0)) * (double)channels * form.bits / 8;
    bool is_big = size > MOST_CLASSIC_BYTES || (item->notes && item->notes->is_big_tiff);
    tiff_file *self = start_tiff(item->file, is_big ? "w8" : "w");
    self->form = form;
    self->axes.channels = channels / form.samples;
    if (item->kind == MEDIA_VOLUME)
        memcpy(block, (int64_t[]){1, form.height, form.width, channels}, 4 * sizeof *block);
    else
        memcpy(block, (int64_t[]){form.chunk_height, form.chunk_width, channels}, 3 * sizeof *block);
    item->file->takes_any_order = form.is_tiled;
    return check_tiff(self, self->handle != NULL, error) &&
           (item->kind == MEDIA_VOLUME || start_page(self, item, error));
}

/* Through a copy, since a tile is padded and libtiff's predictor works in place. */
static bool write_chunk(tiff_file *self, const media *item, int64_t top, int64_t left, const dia_tensor *pixels,
                        dia_error *error) {
    const page_form *form = &self->form;
    media chunk = {0};
    int64_t shape[] = {form->is_tiled ? form->chunk_height : pixels->shape[0], form->chunk_width, form->samples};
    if (!allocate_media(&chunk, stored_type(item), 3, shape, error))
        return false;
    dia_tensor place = box_of(&chunk.view, (int64_t[3]){0}, pixels->shape);
    uint32_t index = form->is_tiled ? TIFFComputeTile(self->handle, (uint32_t)left, (uint32_t)top, 0, 0)
                                    : TIFFComputeStrip(self->handle, (uint32_t)top, 0);
    bool ok = dia_tensor_copy(&place, pixels, error) == DIA_OK &&
              check_tiff(self,
                         (form->is_tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip)(
                             self->handle, index, chunk.view.data, (tmsize_t)dia_tensor_bytes(&chunk.view)) >= 0,
                         error);
    media_free(&chunk);
    return ok;
}

bool write_tiff_block(media *item, const int64_t *start, const dia_tensor *from, dia_error *error) {
    tiff_file *self = item->file->state;
    const page_form *form = &self->form;
    if (item->kind == MEDIA_PICTURE)
        return write_chunk(self, item, start[0], start[1], from, error);
    dia_tensor slice = dia_tensor_dense(from->dtype, 3, from->shape + 1, from->data);
    bool ok = true;
    for (int64_t c = 0; ok && c < self->axes.channels; c++) {
        ok = start_page(self, item, error);
        for (int64_t y = 0; ok && y < form->height; y += form->chunk_height) {
            int64_t rows = form->height - y < form->chunk_height ? form->height - y : form->chunk_height;
            dia_tensor strip = box_of(&slice, (int64_t[]){y, 0, c}, (int64_t[]){rows, form->width, form->samples});
            ok = write_chunk(self, item, y, 0, &strip, error);
        }
    }
    return ok;
}

bool finish_tiff(media *item, dia_error *error) {
    tiff_file *self = item->file->state;
    return check_tiff(self, TIFFWriteDirectory(self->handle), error);
}
