/* Windows bitmaps: a file header, a header of one of several sizes, masks or a palette, and rows from the bottom up. */
#include "common/message.h"
#include "formats/notes/profile.h"
#include "formats/picture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The sizes of headers, and the ways of storing pixels. */
enum { FILE_HEADER = 14, CORE_HEADER = 12, INFO_HEADER = 40, OS2_HEADER = 64, V5_HEADER = 124 };
enum { PLAIN, RUNS_8, RUNS_4, FIELDS, ALPHA_FIELDS = 6 };
/* Offsets in the file, unless it has a core header. */
enum {
    FILE_SIZE = 2,
    PIXELS = 10,
    WIDTH = 18,
    HEIGHT = 22,
    PLANES = 26,
    BITS = 28,
    COMPRESSION = 30,
    PIXEL_BYTES = 34
};
enum { DENSITY = 38, COLORS = 46, MASKS = 54, COLOR_SPACE = 70, INTENT = 122, PROFILE = 126, PROFILE_BYTES = 130 };

#define DAMAGED "a damaged or cut-off BMP file"

typedef struct bitmap {
    bytes content, pixels;
    int64_t width, height;
    bool is_top_down;
    uint32_t header_size, bits, compression, masks[4];
} bitmap;

/* 0 past the end. */
static uint32_t number_at(bytes content, size_t offset, size_t size) {
    uint32_t number = 0;
    for (size_t i = size; offset + size <= content.size && i-- > 0;)
        number = number << 8 | content.data[offset + i];
    return number;
}

static bool recognizes(bytes head) {
    return has_signature(head, 0, "BM") && number_at(head, FILE_HEADER, 4) <= V5_HEADER;
}

static bool read_header(bitmap *self, dia_error *error) {
    bytes content = self->content;
    self->header_size = number_at(content, FILE_HEADER, 4);
    bool is_core = self->header_size == CORE_HEADER;
    self->width = is_core ? (int64_t)number_at(content, WIDTH, 2) : (int32_t)number_at(content, WIDTH, 4);
    int64_t height = is_core ? (int64_t)number_at(content, WIDTH + 2, 2) : (int32_t)number_at(content, HEIGHT, 4);
    self->height = llabs(height);
    self->is_top_down = height < 0;
    uint32_t bits = self->bits = number_at(content, is_core ? WIDTH + 6 : BITS, 2),
             start = number_at(content, PIXELS, 4);
    uint32_t way = self->compression = is_core ? PLAIN : number_at(content, COMPRESSION, 4);
    self->pixels = bytes_from(content, start);
    if ((!is_core && self->header_size < INFO_HEADER) || self->width < 1 || !height || !self->pixels.size ||
        start < FILE_HEADER + self->header_size)
        return fail(error, DAMAGED);
    bool has_fields = (way == FIELDS || way == ALPHA_FIELDS) && self->header_size != OS2_HEADER;
    if (!(way == PLAIN ? bits == 1 || bits == 2 || bits == 4 || bits == 8 || bits == 16 || bits == 24 || bits == 32
          : has_fields ? bits == 16 || bits == 24 || bits == 32
                       : (way == RUNS_8 && bits == 8) || (way == RUNS_4 && bits == 4)))
        return fail(error, "a damaged or unusual BMP file (%u bits, compression %u)", bits, way);
    bool has_alpha = way == ALPHA_FIELDS || self->header_size >= INFO_HEADER + sizeof self->masks;
    for (size_t c = 0; c < 4; c++)
        self->masks[c] = has_fields   ? (c < 3 || has_alpha ? number_at(content, MASKS + 4 * c, 4) : 0)
                         : c == 3     ? 0
                         : bits == 16 ? 0x7C00u >> 5 * c
                                      : 0xFF0000u >> 8 * c;
    return true;
}

static size_t row_bytes(int64_t width, uint32_t bits) {
    return ((size_t)width * bits + 31) / 32 * 4;
}

static uint8_t *row_in(const media *item, const bitmap *self, int64_t stored_row) {
    return (uint8_t *)item->view.data +
           (self->is_top_down ? stored_row : self->height - 1 - stored_row) * item->view.strides[0];
}

/* Pixels that the runs skip keep index 0. A run may reach into its row's padding. */
static bool decode_runs(const bitmap *self, const media *item) {
    enum { END_OF_ROW, END_OF_PICTURE, JUMP };
    bytes rest = self->pixels;
    for (int64_t x = 0, y = 0; rest.size >= 2;) {
        unsigned count = rest.data[0], code = rest.data[1];
        rest = bytes_from(rest, 2);
        bool is_literal = !count && code > JUMP;
        size_t size = is_literal ? (code * self->bits + 15) / 16 * 2 : !count && code == JUMP ? 2 : 0;
        if (rest.size < size || ((count || is_literal) && y >= self->height))
            return false;
        if (!count && code == END_OF_PICTURE)
            return true;
        if (!count && !is_literal) {
            x = code == JUMP ? x + rest.data[0] : 0;
            y += code == JUMP ? rest.data[1] : 1;
        }
        for (unsigned i = 0; i < (is_literal ? code : count); i++, x++) {
            unsigned pair = is_literal ? rest.data[i * self->bits / 8] : code;
            if (x >= (int64_t)row_bytes(self->width, self->bits) * 8 / self->bits)
                return false;
            if (x < self->width)
                row_in(item, self, y)[x] = (uint8_t)(self->bits == 8 ? pair : i % 2 ? pair & 15 : pair >> 4);
        }
        rest = bytes_from(rest, size);
    }
    return false;
}

static uint8_t field_of(uint32_t pixel, uint32_t mask) {
    if (mask == 0xFF || mask == 0xFF00 || mask == 0xFF0000 || mask == 0xFF000000)
        return (uint8_t)(pixel >> __builtin_ctz(mask));
    return mask ? (uint8_t)(((uint64_t)(pixel & mask) * 255 + mask / 2) / mask) : 0;
}

static void decode_rows(const bitmap *self, media *item) {
    uint32_t bits = self->bits, any_alpha = 0;
    int64_t channels = item->view.shape[2];
    for (int64_t y = 0; y < self->height; y++) {
        bytes row = bytes_from(self->pixels, (size_t)y * row_bytes(self->width, bits));
        uint8_t *to = row_in(item, self, y);
        for (size_t x = 0; bits <= 8 && x < (size_t)self->width; x++)
            to[x] = (uint8_t)(row.data[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1u << bits) - 1));
        for (size_t x = 0; bits > 8 && x < (size_t)self->width; x++) {
            uint32_t pixel = number_at(row, x * bits / 8, bits / 8);
            any_alpha |= pixel & self->masks[3];
            for (int c = 0; c < channels; c++)
                *to++ = field_of(pixel, self->masks[c]);
        }
    }
    if (channels == 4 && !any_alpha) /* Many programs declare alpha and leave it 0. */
        item->view.shape[2] = 3;
}

static bool read_palette(const bitmap *self, media *item, dia_error *error) {
    size_t start = FILE_HEADER + self->header_size, entry = self->header_size == CORE_HEADER ? 3 : 4;
    size_t room = (self->content.size - self->pixels.size - start) / entry, most = 1u << self->bits;
    size_t count = entry == 4 ? number_at(self->content, COLORS, 4) : 0;
    count = count && count < most ? count : most;
    item->palette_size = (int)(count < room ? count : room);
    for (int i = 0; i < item->palette_size; i++)
        item->palette[i] = number_at(self->content, start + (size_t)i * entry, 3);
    const uint8_t *indices = item->view.data;
    for (int64_t i = 0; i < self->width * self->height; i++)
        if (indices[i] >= item->palette_size)
            return fail(error, DAMAGED " (a pixel lies outside its palette)");
    return apply_palette(item, error);
}

static bool read_notes(const bitmap *self, picture_notes *notes, dia_error *error) {
    int32_t across = (int32_t)number_at(self->content, DENSITY, 4),
            down = (int32_t)number_at(self->content, DENSITY + 4, 4);
    if ((notes->has_unit = self->header_size != CORE_HEADER && across > 0 && down > 0)) {
        notes->density[0] = across;
        notes->density[1] = down;
    }
    if (self->header_size < V5_HEADER || !has_signature(self->content, COLOR_SPACE, "DEBM"))
        return true;
    bytes profile = bytes_from(self->content, FILE_HEADER + (size_t)number_at(self->content, PROFILE, 4));
    uint32_t size = number_at(self->content, PROFILE_BYTES, 4);
    if (size > profile.size)
        return fail(error, DAMAGED);
    notes->profile = copy_bytes((bytes){profile.data, size});
    return true;
}

static bool read_bmp(bytes content, media *item, dia_error *error) {
    bitmap self = {content};
    if (!read_header(&self, error) || !check_pixels(2, (int64_t[]){self.height, self.width}, error))
        return false;
    bool has_runs = self.compression == RUNS_8 || self.compression == RUNS_4;
    if (!has_runs && self.pixels.size / row_bytes(self.width, self.bits) < (size_t)self.height)
        return fail(error, DAMAGED);
    if (!allocate_picture(item, DIA_U8, self.height, self.width, self.bits <= 8 ? 1 : self.masks[3] ? 4 : 3, error))
        return false;
    if (!has_runs)
        decode_rows(&self, item);
    else if (!decode_runs(&self, item))
        return fail(error, DAMAGED);
    return (self.bits > 8 || read_palette(&self, item, error)) && read_notes(&self, item->notes, error);
}

static void put(unsigned char *at, size_t size, uint64_t number) {
    for (size_t i = 0; i < size; i++)
        at[i] = (unsigned char)(number >> 8 * i);
}

static void write_rows(FILE *stream, const media *item, uint32_t bits) {
    const dia_tensor *view = &item->view;
    size_t size = row_bytes(view->shape[1], bits);
    unsigned char *row = checked(calloc(size, 1));
    for (int64_t y = view->shape[0]; y-- > 0; fwrite(row, 1, size, stream))
        for (int64_t x = 0; x < view->shape[1]; x++)
            put(row + x * bits / 8, bits / 8,
                bits == 8 && has_indices(item) ? sample_at(view, y * view->shape[1] + x) : argb_at(item, y, x));
    free(row);
}

/* The oldest header that will do, since some programs know no other. */
static bool write_bmp(FILE *stream, const media *item, dia_error *error) {
    const picture_notes *notes = item->notes ? item->notes : &(picture_notes){0};
    const int64_t *shape = item->view.shape;
    uint32_t bits = shape[2] % 2 == 0 ? 32 : shape[2] == 3 || item->classes > 256 ? 24 : 8;
    bytes profile;
    if (!profile_alone(notes, false, &profile, error))
        return false;
    unsigned char head[FILE_HEADER + V5_HEADER + 4 * 256] = "BM";
    size_t header_size = bits == 32 || profile.size ? V5_HEADER : INFO_HEADER, start = FILE_HEADER + header_size;
    for (uint32_t i = 0; bits == 8 && i < 256; i++, start += 4)
        put(head + start, 3, has_indices(item) ? color_of_index(item, i) : i * 0x010101);
    uint64_t pixel_bytes = row_bytes(shape[1], bits) * (uint64_t)shape[0], size = start + pixel_bytes + profile.size;
    const uint64_t fields[][2] = {{FILE_SIZE, size},
                                  {PIXELS, start},
                                  {FILE_HEADER, header_size},
                                  {WIDTH, (uint64_t)shape[1]},
                                  {HEIGHT, (uint64_t)shape[0]},
                                  {PLANES, 1 | bits << 16},
                                  {COMPRESSION, bits == 32 ? FIELDS : PLAIN},
                                  {PIXEL_BYTES, pixel_bytes}};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        put(head + fields[i][0], 4, fields[i][1]);
    for (size_t axis = 0; notes->has_unit && axis < 2; axis++)
        put(head + DENSITY + 4 * axis, 4, (uint64_t)lrint(fmin(notes->density[axis], INT32_MAX)));
    for (size_t c = 0; bits == 32 && c < 4; c++)
        put(head + MASKS + 4 * c, 4, c < 3 ? 0xFF0000u >> 8 * c : 0xFF000000);
    if (header_size == V5_HEADER) {
        enum { PERCEPTUAL = 4, EMBEDDED = 0x4D424544, SRGB = 0x73524742 };
        put(head + COLOR_SPACE, 4, profile.size ? EMBEDDED : SRGB);
        put(head + INTENT, 4, PERCEPTUAL);
        put(head + PROFILE, 4, profile.size ? start + pixel_bytes - FILE_HEADER : 0);
        put(head + PROFILE_BYTES, 4, profile.size);
    }
    if (size <= UINT32_MAX) {
        fwrite(head, 1, start, stream);
        write_rows(stream, item, bits);
        if (profile.size)
            fwrite(profile.data, 1, profile.size, stream);
    }
    free(profile.data);
    return size <= UINT32_MAX || fail(error, "BMP holds no more than 4 GiB: write a TIFF");
}

static const file_format bmp_format = {"BMP",
                                       {"bmp"},
                                       MEDIA_PICTURE,
                                       .is_eight_bit = true,
                                       .is_guessed = true,
                                       .recognizes = recognizes,
                                       .read = read_bmp,
                                       .write = write_bmp};
REGISTER_FORMAT(bmp_format)
