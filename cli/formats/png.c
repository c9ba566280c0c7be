#include "common/message.h"
#include "formats/notes/png_notes.h"
#include "formats/picture.h"

#include <stdlib.h>
#include <string.h>

static bool recognizes(bytes content) {
    return has_signature(content, 0, "\x89PNG");
}

static void on_error(png_structp png, png_const_charp message) {
    set_error(png_get_error_ptr(png), "%s", message);
    png_longjmp(png, 1);
}

/* libpng warns of flaws in colour profiles and text, none of which change the pixels. */
static void on_warning(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static void use_native_byte_order(png_structp png) {
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
}

static png_bytep row_of(const dia_tensor *picture, int64_t y) {
    return (png_bytep)picture->data + (size_t)(y * picture->strides[0]) * dia_dtype_size(picture->dtype);
}

/* A palette that starts with white and has at most black besides is only a small way to store those greys. */
static bool holds_class_numbers(png_structp png, png_infop info) {
    png_colorp palette;
    int count;
    if (png_get_color_type(png, info) != PNG_COLOR_TYPE_PALETTE || !png_get_PLTE(png, info, &palette, &count))
        return false;
    static const png_color greys[] = {{255, 255, 255}, {0, 0, 0}};
    return count > 2 || memcmp(palette, greys, (size_t)count * sizeof *palette) != 0;
}

static void read_palette(png_structp png, png_infop info, media *item) {
    png_colorp palette;
    png_get_PLTE(png, info, &palette, &item->palette_size);
    for (int i = 0; i < item->palette_size; i++)
        item->palette[i] = (uint32_t)(palette[i].red << 16 | palette[i].green << 8 | palette[i].blue);
}

static bool decode(png_structp png, png_infop info, media *item, dia_error *error) {
    if (setjmp(png_jmpbuf(png)))
        return fail(error, "a damaged or cut-off PNG file (%s)", error->message);
    keep_png_notes(png);
    png_read_info(png, info);
    if (item->is_mask && holds_class_numbers(png, info)) {
        read_palette(png, info, item);
        png_set_packing(png);
    } else {
        png_set_expand(png);
    }
    use_native_byte_order(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (!allocate_picture(item, png_get_bit_depth(png, info) == 16 ? DIA_U16 : DIA_U8, png_get_image_height(png, info),
                          png_get_image_width(png, info), png_get_channels(png, info), error))
        return false;
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < item->view.shape[0]; y++)
            png_read_row(png, row_of(&item->view, y), NULL);
    png_read_end(png, info);
    read_png_notes(png, info, item->notes);
    return finish_picture(item, count_png_frames(png, info), error);
}

static void take_bytes(png_structp png, png_bytep to, size_t size) {
    bytes *rest = png_get_io_ptr(png);
    if (size > rest->size)
        png_error(png, "Read Error");
    if (size)
        memcpy(to, rest->data, size);
    *rest = bytes_from(*rest, size);
}

static bool read_png(bytes content, media *item, dia_error *error) {
    png_structp png = checked(png_create_read_struct(PNG_LIBPNG_VER_STRING, error, on_error, on_warning));
    png_infop info = checked(png_create_info_struct(png));
    png_set_read_fn(png, &content, take_bytes);
    bool ok = decode(png, info, item, error);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}

static void set_palette(png_structp png, png_infop info, const media *item, int count) {
    png_color palette[PNG_MAX_PALETTE_LENGTH];
    for (int i = 0; i < count; i++) {
        uint32_t color = color_of_index(item, (uint32_t)i);
        palette[i] = (png_color){(png_byte)(color >> 16), (png_byte)(color >> 8), (png_byte)color};
    }
    png_set_PLTE(png, info, palette, count);
}

typedef struct encoder {
    png_structp png;
    png_infop info;
    dia_error error;
} encoder;

/* How many colours the palette needs. More than it can have are painted. */
static int64_t count_colors(const media *item) {
    return item->classes > item->palette_size ? item->classes : item->palette_size;
}

static void write_header(png_structp png, png_infop info, const media *item) {
    static const int color_types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGBA};
    const dia_tensor *picture = &item->view;
    int64_t colors = count_colors(item);
    int color_type = !colors                            ? color_types[picture->shape[2] - 1]
                     : colors <= PNG_MAX_PALETTE_LENGTH ? PNG_COLOR_TYPE_PALETTE
                                                        : PNG_COLOR_TYPE_RGB;
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_IHDR(png, info, (png_uint_32)picture->shape[1], (png_uint_32)picture->shape[0],
                 colors ? 8 : 8 * (int)dia_dtype_size(picture->dtype), color_type, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (color_type == PNG_COLOR_TYPE_PALETTE)
        set_palette(png, info, item, (int)colors);
    png_set_compression_level(png, 3); /* At the default level, compressing takes longer than most networks. */
    png_write_info_before_PLTE(png, info);
    if (item->notes)
        write_png_notes(png, item->notes);
    png_write_info(png, info);
    use_native_byte_order(png);
}

/* The header precedes the first rows, and the end follows the last. */
static bool encode(encoder *self, const media *item, int64_t top, const dia_tensor *rows) {
    if (setjmp(png_jmpbuf(self->png)))
        return false;
    if (top == 0)
        write_header(self->png, self->info, item);
    for (int64_t y = 0; y < rows->shape[0]; y++)
        png_write_row(self->png, row_of(rows, y));
    if (top + rows->shape[0] == item->view.shape[0])
        png_write_end(self->png, NULL);
    return true;
}

static bool create_png(media *item, dia_error *error) {
    enum { BAND_ROWS = 16 };
    encoder *self = item->file->state = checked(calloc(1, sizeof *self));
    self->png = checked(png_create_write_struct(PNG_LIBPNG_VER_STRING, &self->error, on_error, on_warning));
    self->info = checked(png_create_info_struct(self->png));
    png_init_io(self->png, item->file->stream);
    memcpy(item->file->block, (int64_t[]){BAND_ROWS, item->view.shape[1], item->view.shape[2]}, 3 * sizeof(int64_t));
    return dia_tensor_count(&item->view) || fail(error, "a picture has at least one pixel");
}

static bool write_band(media *item, const int64_t *start, const dia_tensor *from, dia_error *error) {
    encoder *self = item->file->state;
    media band = *item;
    band.view = *from;
    bool is_painted = count_colors(item) > PNG_MAX_PALETTE_LENGTH;
    dia_tensor *painted = is_painted ? paint_indices(&band, error) : NULL;
    bool ok = (!is_painted || painted) &&
              (encode(self, item, start[0], painted ? painted : from) || fail(error, "%s", self->error.message));
    dia_tensor_free(painted);
    return ok;
}

static void close_png(media_file *file) {
    encoder *self = file->state;
    if (self)
        png_destroy_write_struct(&self->png, &self->info);
    free(self);
}

const file_format png_format = {"PNG",
                                {"png"},
                                MEDIA_PICTURE,
                                .longest_side = PNG_UINT_31_MAX,
                                .recognizes = recognizes,
                                .read = read_png,
                                .create = create_png,
                                .write_box = write_band,
                                .close = close_png};
REGISTER_FORMAT(png_format)
