/* Pixels are decoded a *cell* at a time: a tile, or a few strips, of one slice, with all its channels. */
#include "common/message.h"
#include "formats/tiff/tiff_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_CELL_BYTES = 1 << 18, MOST_KEPT_BYTES = 128 << 20 };

/* The cells that a box touches. Those that the next box may need are kept. */
typedef struct cell_grid {
    int64_t first[3], count[3];
    dia_tensor **cells;
} cell_grid;

typedef struct tiff_decoder {
    int64_t channels;
    dia_dtype stored_type;
    int64_t cell_shape[3], samples; /* The second counts those of each page. */
    bool is_converted, is_inverted, is_stretched, is_premultiplied;
    uint8_t (*colors)[3]; /* For each index of a palette, or NULL. */
    cell_grid kept;
} tiff_decoder;

static dia_dtype type_of(const page_form *form) {
    int size = form->bits <= 8 ? 0 : form->bits <= 16 ? 1 : form->bits <= 32 ? 2 : 3;
    bool is_whole = form->bits == 8 << size;
    if (!form->bits || (size == 3 && !is_whole))
        return 0;
    switch (form->sample_format) {
    case SAMPLEFORMAT_VOID:
    case SAMPLEFORMAT_UINT: return (dia_dtype[]){DIA_U8, DIA_U16, DIA_U32, DIA_U64}[size];
    case SAMPLEFORMAT_INT: return (dia_dtype[]){DIA_I8, DIA_I16, DIA_I32, DIA_I64}[size];
    case SAMPLEFORMAT_IEEEFP: return is_whole ? (dia_dtype[]){0, DIA_F16, DIA_F32, DIA_F64}[size] : 0;
    default: return 0;
    }
}

/* ImageJ past 4 GB, and tifffile if asked, write one directory for all pages. */
static bool check_page_count(tiff_file *self, uint16_t compression, uint64_t file_size, dia_error *error) {
    const page_form *form = &self->form;
    page_axes *axes = &self->axes;
    if (axes->promised <= self->page_count)
        return true;
    double page_bytes = (double)form->height * form->width * form->samples * form->bits / 8;
    self->is_virtual =
        self->page_count == 1 && compression == COMPRESSION_NONE && !form->is_tiled && form->bits % 8 == 0 &&
        (double)TIFFGetStrileOffset(self->handle, 0) + page_bytes * (double)axes->promised <= (double)file_size;
    if (!self->is_virtual && !takes_first_frame)
        return fail(error,
                    "a cut-off TIFF file, or one of a set: it holds %" PRId64 " of the %" PRId64
                    " pages that it describes",
                    self->page_count, axes->promised);
    if (!self->is_virtual)
        axes->slices = axes->channels = 1;
    return true;
}

/* A mask or a volume is its indices, and so is what ImageJ shows in false colours. Gives the channels. */
static int read_palette(const tiff_file *self, media *item) {
    uint16_t *map[3];
    if (self->form.bits > 16 || !TIFFGetField(self->handle, TIFFTAG_COLORMAP, &map[0], &map[1], &map[2]))
        return 1;
    int count = 1 << self->form.bits, highest = 0;
    for (int i = 0; i < 3 * count; i++)
        highest |= map[i % 3][i / 3];
    uint8_t(*colors)[3] = checked(malloc((size_t)count * sizeof *colors));
    bool is_grey = true, is_ramp = true;
    for (int i = 0; i < count; i++) {
        for (int c = 0; c < 3; c++)
            colors[i][c] = (uint8_t)(highest < 256 ? map[c][i] : map[c][i] >> 8);
        is_grey = is_grey && colors[i][0] == colors[i][1] && colors[i][0] == colors[i][2];
        is_ramp = is_ramp && is_grey && colors[i][0] == i;
    }
    if (!item->is_mask && item->kind == MEDIA_PICTURE && !self->axes.is_imagej && self->axes.channels == 1) {
        self->decoder->colors = colors;
        return is_grey ? 1 : 3;
    }
    bool has_classes = item->is_mask && item->kind == MEDIA_PICTURE && count <= 256 && !is_ramp;
    for (int i = 0; has_classes && i < count; i++)
        item->palette[item->palette_size++] = big_endian(colors[i], 3);
    free(colors);
    return 1;
}

/* Gives the channels, or 0. */
static int64_t choose_conversions(const tiff_file *self, media *item, uint16_t compression) {
    const page_form *form = &self->form;
    tiff_decoder *decoder = self->decoder;
    bool is_picture = item->kind == MEDIA_PICTURE,
         is_plain = decoder->stored_type == DIA_U8 || decoder->stored_type == DIA_U16;
    int64_t channels = form->samples * self->axes.channels;
    decoder->samples = form->samples;
    switch (form->photometric) {
    case PHOTOMETRIC_PALETTE: return !is_plain || form->samples > 1 ? 0 : read_palette(self, item) * channels;
    case PHOTOMETRIC_SEPARATED: return is_picture && is_plain && form->bits % 8 == 0 && channels == 4 ? 4 : 0;
    case PHOTOMETRIC_MINISWHITE:
        decoder->is_inverted = is_picture && is_plain && !(item->is_mask && self->axes.is_described);
        break;
    case PHOTOMETRIC_MINISBLACK:
    case PHOTOMETRIC_MASK:
    case PHOTOMETRIC_RGB: break;
    default:
        if (form->photometric == PHOTOMETRIC_YCBCR && compression == COMPRESSION_JPEG && form->planes == 1)
            break;
        decoder->is_converted = true;
        decoder->stored_type = DIA_U8;
        return (decoder->samples = 3) * self->axes.channels;
    }
    decoder->is_stretched = is_picture && is_plain && form->bits % 8;
    uint16_t count, *extras;
    TIFFGetFieldDefaulted(self->handle, TIFFTAG_EXTRASAMPLES, &count, &extras);
    bool has_alpha = count == 1 && extras[0] != EXTRASAMPLE_UNSPECIFIED && channels == form->samples &&
                     channels == (form->photometric == PHOTOMETRIC_RGB ? 4 : 2);
    decoder->is_premultiplied = has_alpha && is_picture && extras[0] == EXTRASAMPLE_ASSOCALPHA;
    item->is_multiband = !has_alpha && channels != 1 && channels != 3;
    return channels;
}

bool start_decoding(tiff_file *self, media *item, dia_error *error) {
    const page_form *form = &self->form;
    tiff_decoder *decoder = self->decoder = checked(calloc(1, sizeof *decoder));
    uint16_t compression;
    uint32_t depth;
    TIFFGetFieldDefaulted(self->handle, TIFFTAG_COMPRESSION, &compression);
    TIFFGetFieldDefaulted(self->handle, TIFFTAG_IMAGEDEPTH, &depth);
    if (depth > 1)
        return fail(error, "it holds %" PRIu32 " slices on one page: save it with a page for each", depth);
    if (!TIFFIsCODECConfigured(compression))
        return fail(error, "libtiff cannot decode its compression, number %d: save it with deflate or LZW",
                    compression);
    if (!(decoder->stored_type = type_of(form)))
        return fail(error, "its samples, of %d bits in format %d, are neither integers nor floats of 16, 32 or 64 bits",
                    form->bits, form->sample_format);
    if (!check_tiff(self, form->height && form->width && form->chunk_height && form->chunk_width && form->samples,
                    error) ||
        !check_page_count(self, compression, item->file->size, error))
        return false;
    item->kind = self->axes.slices > 1 ? MEDIA_VOLUME : MEDIA_PICTURE;
    item->is_lossy = compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG;
    int64_t shape[4] = {self->axes.slices, form->height, form->width, choose_conversions(self, item, compression)};
    if (!shape[3])
        return fail(error, "a TIFF file of unusual colours: convert it to RGB");
    bool is_picture = item->kind == MEDIA_PICTURE;
    item->view =
        dia_tensor_dense(decoder->colors ? DIA_U8 : decoder->stored_type, 4 - is_picture, shape + is_picture, NULL);
    decoder->channels = shape[3];
    if (!check_streamed_pixels(item, MOST_STREAMED_PIXELS, error) || dia_tensor_check(&item->view, error) != DIA_OK ||
        !check_pixels(2, (int64_t[]){form->chunk_height, form->chunk_width}, error))
        return false;
    double chunk_bytes = (double)form->chunk_height * form->chunk_width * (double)shape[3] *
                         (double)dia_dtype_size(decoder->stored_type);
    decoder->cell_shape[0] = 1;
    decoder->cell_shape[1] = form->chunk_height * (form->is_tiled ? 1 : (int64_t)ceil(LEAST_CELL_BYTES / chunk_bytes));
    decoder->cell_shape[2] = form->chunk_width;
    return check_memory((uint64_t)fmin(2 * chunk_bytes, 0x1p62), error);
}

static void set_sample(const dia_tensor *cell, int64_t index, uint32_t value) {
    if (cell->dtype == DIA_U8)
        ((uint8_t *)cell->data)[index] = (uint8_t)value;
    else
        ((uint16_t *)cell->data)[index] = (uint16_t)value;
}

/* Gives a cell the full range of its type, with black at 0 and colours that alpha has not dimmed. */
static void normalize(const tiff_decoder *self, int bits, const dia_tensor *cell) {
    int64_t channels = cell->shape[2], count = dia_tensor_count(cell);
    uint32_t full = cell->dtype == DIA_U8 ? UINT8_MAX : UINT16_MAX;
    for (int64_t i = 0; self->is_stretched && i < count; i++)
        set_sample(cell, i, (sample_at(cell, i) * full + (1u << (bits - 1)) - 1) / ((1u << bits) - 1));
    for (int64_t i = 0; self->is_inverted && i < count; i += self->samples)
        set_sample(cell, i, full - sample_at(cell, i));
    for (int64_t alpha = channels - 1; self->is_premultiplied && alpha < count; alpha += channels)
        for (int64_t i = alpha + 1 - channels; i < alpha; i++) {
            float *values = cell->data;
            if (cell->dtype == DIA_F32 && values[alpha] > 0)
                values[i] /= values[alpha];
            uint32_t opacity = cell->dtype == DIA_U8 || cell->dtype == DIA_U16 ? sample_at(cell, alpha) : 0;
            if (opacity)
                set_sample(cell, i,
                           sample_at(cell, i) >= opacity ? full : (sample_at(cell, i) * full + opacity / 2) / opacity);
        }
}

static bool paint(const tiff_decoder *self, media *cell, dia_error *error) {
    const dia_tensor *indices = &cell->view;
    dia_tensor *painted =
        dia_tensor_new(DIA_U8, 3, (int64_t[]){indices->shape[0], indices->shape[1], self->channels}, error);
    for (int64_t i = 0, count = painted ? dia_tensor_count(indices) : 0; i < count; i++)
        memcpy((uint8_t *)painted->data + i * self->channels, self->colors[sample_at(indices, i)],
               (size_t)self->channels);
    return replace_storage(cell, painted);
}

static dia_tensor *decode_cell(tiff_file *file, const int64_t *corner, const int64_t *size, dia_error *error) {
    const tiff_decoder *self = file->decoder;
    const page_axes *axes = &file->axes;
    media cell = {0};
    bool ok = allocate_media(&cell, self->stored_type, 3, (int64_t[]){size[1], size[2], self->samples * axes->channels},
                             error);
    for (int64_t c = 0; ok && c < axes->channels; c++) {
        int64_t page = corner[0] * axes->slice_step + c * axes->channel_step;
        dia_tensor part =
            box_of(&cell.view, (int64_t[]){0, 0, c * self->samples}, (int64_t[]){size[1], size[2], self->samples});
        ok = (self->is_converted ? read_colors : read_samples)(file, page, corner[1], corner[2], &part, error);
    }
    if (ok)
        normalize(self, file->form.bits, &cell.view);
    if (!ok || (self->colors && !paint(self, &cell, error)))
        media_free(&cell);
    return cell.storage;
}

static int64_t cell_count(const cell_grid *grid) {
    return grid->count[0] * grid->count[1] * grid->count[2];
}

static void position_in(const cell_grid *grid, int64_t index, int64_t *position) {
    for (int axis = 3; axis-- > 0; index /= grid->count[axis])
        position[axis] = grid->first[axis] + index % grid->count[axis];
}

/* Moves the kept cells that `grid` has too, frees the rest, and gives the bytes of the first. */
static size_t hand_over(cell_grid *old, cell_grid *grid) {
    size_t size = 0;
    for (int64_t i = 0; i < cell_count(old); i++) {
        int64_t position[3], index = 0;
        position_in(old, i, position);
        bool is_shared = old->cells[i] != NULL;
        for (int axis = 0; axis < 3; axis++) {
            int64_t offset = position[axis] - grid->first[axis];
            is_shared = is_shared && offset >= 0 && offset < grid->count[axis];
            index = index * grid->count[axis] + offset;
        }
        if (is_shared)
            size += dia_tensor_bytes(grid->cells[index] = old->cells[i]);
        else
            dia_tensor_free(old->cells[i]);
    }
    free(old->cells);
    *old = *grid;
    return size;
}

bool decode_box(tiff_file *file, const int64_t *start, const dia_tensor *to, dia_error *error) {
    tiff_decoder *self = file->decoder;
    const int64_t whole[3] = {file->axes.slices, file->form.height, file->form.width};
    cell_grid grid;
    for (int axis = 0; axis < 3; axis++) {
        grid.first[axis] = start[axis] / self->cell_shape[axis];
        grid.count[axis] = (start[axis] + to->shape[axis] - 1) / self->cell_shape[axis] - grid.first[axis] + 1;
    }
    grid.cells = checked(calloc((size_t)cell_count(&grid), sizeof(dia_tensor *)));
    size_t kept_bytes = hand_over(&self->kept, &grid);
    for (int64_t i = 0; i < cell_count(&grid); i++) {
        int64_t corner[3], size[3], in_cell[4] = {[3] = start[3]}, in_box[4] = {0}, shared[4] = {[3] = to->shape[3]};
        position_in(&grid, i, corner);
        bool is_used_up = true;
        for (int axis = 0; axis < 3; axis++) {
            corner[axis] *= self->cell_shape[axis];
            size[axis] = whole[axis] - corner[axis] < self->cell_shape[axis] ? whole[axis] - corner[axis]
                                                                             : self->cell_shape[axis];
            int64_t first = start[axis] > corner[axis] ? start[axis] : corner[axis];
            int64_t box_end = start[axis] + to->shape[axis], cell_end = corner[axis] + size[axis];
            in_cell[axis] = first - corner[axis];
            in_box[axis] = first - start[axis];
            shared[axis] = (box_end < cell_end ? box_end : cell_end) - first;
            is_used_up = is_used_up && shared[axis] == size[axis];
        }
        dia_tensor *cell = grid.cells[i] ? grid.cells[i] : decode_cell(file, corner, size, error);
        if (!cell)
            return false;
        dia_tensor from = box_of(cell, in_cell + 1, shared + 1), place = box_of(to, in_box, shared);
        dia_tensor slice = {place.data,
                            place.dtype,
                            3,
                            {shared[1], shared[2], shared[3]},
                            {to->strides[1], to->strides[2], to->strides[3]}};
        bool ok = dia_tensor_copy(&slice, &from, error) == DIA_OK;
        if (!grid.cells[i] && !is_used_up && kept_bytes < MOST_KEPT_BYTES)
            kept_bytes += dia_tensor_bytes(grid.cells[i] = cell);
        if (!grid.cells[i])
            dia_tensor_free(cell);
        if (!ok)
            return false;
    }
    return true;
}

void tiff_decoder_free(tiff_decoder *self) {
    if (!self)
        return;
    hand_over(&self->kept, &(cell_grid){0});
    free(self->colors);
    free(self);
}
