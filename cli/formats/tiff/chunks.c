#include "common/message.h"
#include "formats/core/raw.h"
#include "formats/tiff/tiff_file.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* libtiff stops inflating once a chunk is full, and so can miss the checksum that damage has made wrong. */
static bool check_deflated(const tiff_file *self, uint32_t index, size_t full_size, dia_error *error) {
    uint64_t offset = TIFFGetStrileOffset(self->handle, index), left = TIFFGetStrileByteCount(self->handle, index);
    unsigned char packed[1 << 14], unpacked[1 << 15];
    z_stream stream = {0};
    uint16_t fill_order;
    TIFFGetFieldDefaulted(self->handle, TIFFTAG_FILLORDER, &fill_order);
    int status = inflateInit(&stream);
    /* The last strip may have as many rows as the others. */
    while (status == Z_OK && stream.total_out <= 2 * full_size + sizeof unpacked) {
        if (!stream.avail_in && left) {
            stream.avail_in = left < sizeof packed ? (uInt)left : sizeof packed;
            if (!read_at(self->descriptor, offset, stream.next_in = packed, stream.avail_in, error))
                break;
            if (fill_order == FILLORDER_LSB2MSB)
                TIFFReverseBits(packed, stream.avail_in);
            offset += stream.avail_in;
            left -= stream.avail_in;
        }
        stream.next_out = unpacked;
        stream.avail_out = sizeof unpacked;
        status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    return status == Z_STREAM_END || fail(error, "a damaged TIFF file (its deflated pixels fail their check)");
}

static bool decode_chunk(tiff_file *self, int64_t page, uint32_t index, void *data, size_t size, size_t full_size,
                         dia_error *error) {
    const page_form *form = &self->form;
    if (self->is_virtual) {
        uint64_t page_bytes = (uint64_t)form->height * form->width * form->samples * (form->bits / 8);
        bool ok = read_at(self->descriptor, TIFFGetStrileOffset(self->handle, index) + (uint64_t)page * page_bytes,
                          data, size, error);
        swap_bytes(data, size, TIFFIsByteSwapped(self->handle) ? form->bits / 8 : 1);
        return ok;
    }
    uint16_t compression;
    TIFFGetFieldDefaulted(self->handle, TIFFTAG_COMPRESSION, &compression);
    if (compression == COMPRESSION_NONE && TIFFGetStrileByteCount(self->handle, index) < size)
        return fail(error, "a damaged or cut-off TIFF file (it holds fewer pixels than it states)");
    self->is_decoding = true;
    tmsize_t found =
        (form->is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(self->handle, index, data, (tmsize_t)size);
    self->is_decoding = false;
    return check_tiff(self, found == (tmsize_t)size, error) &&
           ((compression != COMPRESSION_ADOBE_DEFLATE && compression != COMPRESSION_DEFLATE) ||
            check_deflated(self, index, full_size, error));
}

/* Samples that fill no type are packed from the highest bit on, but libtiff has put those of 24 in this machine's
 * order. */
static void unpack(const page_form *form, const unsigned char *row, int64_t *values, int64_t count) {
    int64_t sign = form->sample_format == SAMPLEFORMAT_INT ? (int64_t)1 << (form->bits - 1) : 0;
    uint64_t held = 0;
    for (int64_t i = 0, bits = 0; i < count; i++) {
        for (; bits < form->bits; bits += 8)
            held = held << 8 | *row++;
        bits -= form->bits;
        uint32_t value = (uint32_t)(held >> bits) & ((1u << form->bits) - 1);
        if (form->bits == 24 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
            value = __builtin_bswap32(value) >> 8;
        values[i] = (value ^ sign) - sign;
    }
}

static bool copy_unpacked(const page_form *form, const unsigned char *rows, size_t row_bytes, const dia_tensor *to,
                          dia_error *error) {
    media row = {0};
    bool ok = allocate_media(&row, DIA_I64, 3, (int64_t[]){1, to->shape[1], to->shape[2]}, error);
    for (int64_t y = 0; ok && y < to->shape[0]; y++) {
        unpack(form, rows + (size_t)y * row_bytes, row.view.data, dia_tensor_count(&row.view));
        dia_tensor place = box_of(to, (int64_t[]){y, 0, 0}, row.view.shape);
        ok = dia_tensor_copy(&place, &row.view, error) == DIA_OK;
    }
    media_free(&row);
    return ok;
}

/* GDAL leaves out the chunks that hold no data. */
static bool fill(const dia_tensor *to, double value, dia_error *error) {
    dia_tensor same = {&value, DIA_F64, 3, {to->shape[0], to->shape[1], to->shape[2]}};
    return dia_tensor_copy(to, &same, error) == DIA_OK;
}

bool read_samples(tiff_file *self, int64_t page, int64_t top, int64_t left, const dia_tensor *to, dia_error *error) {
    const page_form *form = &self->form;
    TIFF *handle = self->handle;
    if (!turn_to_page(self, page, error))
        return false;
    int64_t samples = form->samples / form->planes;
    size_t row_bytes = ((size_t)form->chunk_width * (size_t)samples * form->bits + 7) / 8;
    size_t full_size = row_bytes * form->chunk_height;
    unsigned char *data = malloc(full_size);
    bool ok = data || fail(error, "out of memory");
    for (uint16_t plane = 0; plane < form->planes; plane++)
        for (int64_t y = 0; ok && y < to->shape[0]; y += form->chunk_height) {
            int64_t rows = to->shape[0] - y < form->chunk_height ? to->shape[0] - y : form->chunk_height;
            uint32_t index = form->is_tiled ? TIFFComputeTile(handle, (uint32_t)left, (uint32_t)(top + y), 0, plane)
                                            : TIFFComputeStrip(handle, (uint32_t)(top + y), plane);
            dia_tensor place = box_of(to, (int64_t[]){y, 0, plane}, (int64_t[]){rows, to->shape[1], samples});
            dia_tensor stored = {
                data, to->dtype, 3, {rows, to->shape[1], samples}, {form->chunk_width * samples, samples, 1}};
            if (!TIFFGetStrileOffset(handle, index) && !TIFFGetStrileByteCount(handle, index))
                ok = fill(&place, self->no_data, error);
            else
                ok =
                    decode_chunk(self, page, index, data, form->is_tiled ? full_size : row_bytes * (size_t)rows,
                                 full_size, error) &&
                    (form->bits == 8 * dia_dtype_size(to->dtype) ? dia_tensor_copy(&place, &stored, error) == DIA_OK
                                                                 : copy_unpacked(form, data, row_bytes, &place, error));
        }
    free(data);
    return ok;
}

bool read_colors(tiff_file *self, int64_t page, int64_t top, int64_t left, const dia_tensor *to, dia_error *error) {
    TIFFRGBAImage image;
    char message[1024];
    if (!turn_to_page(self, page, error))
        return false;
    if (!TIFFRGBAImageBegin(&image, self->handle, 1, message))
        return fail(error, "a TIFF file of unusual colours (%.200s): convert it to RGB", message);
    image.req_orientation = image.orientation;
    image.row_offset = (int)top;
    image.col_offset = (int)left;
    media packed = {0};
    self->is_decoding = true;
    bool ok =
        allocate_media(&packed, DIA_U32, 2, to->shape, error) &&
        check_tiff(self, TIFFRGBAImageGet(&image, packed.view.data, (uint32_t)to->shape[1], (uint32_t)to->shape[0]),
                   error);
    self->is_decoding = false;
    /* Red is the lowest byte. */
    dia_tensor colors = {packed.view.data, DIA_U8, 3, {to->shape[0], to->shape[1], 3}, {4 * to->shape[1], 4, 1}};
    ok = ok && dia_tensor_copy(to, &colors, error) == DIA_OK;
    media_free(&packed);
    TIFFRGBAImageEnd(&image);
    return ok;
}
