#include "formats/picture.h"
#include "message.h"
#include "tensors.h"

#include <string.h>
#include <turbojpeg.h>

enum { QUALITY = 95 };

static bool recognizes(bytes content) {
    return has_signature(content, 0, "\xFF\xD8\xFF");
}

/* Cameras write harmless oddities that draw a warning too, but these warnings mean lost pixels. */
static bool check_decoded(tjhandle decoder, int result, dia_error *error) {
    if (result == 0)
        return true;
    const char *message = tjGetErrorStr2(decoder);
    bool is_lost =
        strcasestr(message, "premature end") || (strstr(message, "Corrupt") && !strstr(message, "extraneous"));
    return (tjGetErrorCode(decoder) == TJERR_WARNING && !is_lost) ||
           fail(error, "a damaged, cut-off or unusual JPEG file (%s)", message);
}

/* Inks are stored inverted, as Adobe's programs write them, so each colour is its ink's value times black's. */
static void inks_to_rgb(dia_tensor *picture) {
    uint8_t *pixel = picture->data;
    for (int64_t i = 0; i < picture->shape[0] * picture->shape[1]; i++, pixel += 4)
        for (int c = 0; c < 3; c++)
            pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
    picture->shape[2] = 3;
}

static bool decode(tjhandle decoder, bytes content, media *item, dia_error *error) {
    int width = 0, height = 0, subsampling, space = TJCS_RGB;
    int result = tjDecompressHeader3(decoder, content.data, content.size, &width, &height, &subsampling, &space);
    /* It fills in the size and then fails on a subsampling that has no name, which decodes all the same. */
    if (width <= 0 || height <= 0)
        return check_decoded(decoder, result, error) && fail(error, "a JPEG file without a picture");
    int layout = space == TJCS_GRAY ? TJPF_GRAY : space == TJCS_CMYK || space == TJCS_YCCK ? TJPF_CMYK : TJPF_RGB;
    if (!allocate_picture(item, DIA_U8, height, width, tjPixelSize[layout], error))
        return false;
    result = tjDecompress2(decoder, content.data, content.size, item->view.data, width, 0, height, layout,
                           TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS);
    if (!check_decoded(decoder, result, error))
        return false;
    if (layout == TJPF_CMYK)
        inks_to_rgb(&item->view);
    turn_upright(&item->view, content);
    return true;
}

static bool read_jpeg(bytes content, media *item, dia_error *error) {
    tjhandle decoder = checked(tjInitDecompress());
    bool ok = decode(decoder, content, item, error);
    tjDestroy(decoder);
    return ok;
}

static bool encode(FILE *stream, const dia_tensor *picture, dia_error *error) {
    tjhandle encoder = checked(tjInitCompress());
    unsigned char *data = NULL;
    unsigned long size = 0;
    bool is_grey = picture->shape[2] == 1;
    bool ok = tjCompress2(encoder, picture->data, (int)picture->shape[1], 0, (int)picture->shape[0],
                          is_grey ? TJPF_GRAY : TJPF_RGB, &data, &size, is_grey ? TJSAMP_GRAY : TJSAMP_444, QUALITY,
                          TJFLAG_ACCURATEDCT) == 0 ||
              fail(error, "%s", tjGetErrorStr2(encoder));
    if (ok)
        fwrite(data, 1, size, stream);
    tjFree(data);
    tjDestroy(encoder);
    return ok;
}

static bool write_jpeg(FILE *stream, const media *item, dia_error *error) {
    if (!item->classes && item->view.dtype != DIA_U8)
        return fail(error, "JPEG holds 8 bits to a channel: write a PNG");
    dia_tensor opaque = item->view;
    opaque.shape[2] = opaque.shape[2] < 3 ? 1 : 3;
    dia_tensor *picture = item->classes ? paint_classes(&item->view, error) : converted(&opaque, DIA_U8, error);
    bool ok = picture && encode(stream, picture, error);
    dia_tensor_free(picture);
    return ok;
}

const file_format jpeg_format = {{"jpg", "jpeg"}, MEDIA_PICTURE, recognizes, read_jpeg, write_jpeg};
