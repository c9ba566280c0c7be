#include "common/message.h"
#include "formats/notes/exif.h"
#include "formats/notes/profile.h"
#include "formats/notes/xmp.h"
#include "formats/picture.h"

#include <stdlib.h>
#include <string.h>
#include <webp/demux.h>
#include <webp/encode.h>
#include <webp/mux.h>

/* At the default effort, lossless compression takes longer than most networks. */
enum { QUALITY = 95, LOSSLESS_EFFORT = 1, LOSSY = 1 };

#define DAMAGED "a damaged or cut-off WebP file"

static bool recognizes(bytes head) {
    return has_signature(head, 0, "RIFF") && has_signature(head, 8, "WEBP");
}

static bytes find_chunk(const WebPDemuxer *file, const char *name) {
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(file, name, 1, &found))
        return (bytes){0};
    bytes content = {(unsigned char *)found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    return content;
}

/* A frame may cover only a part of the canvas. This decoder always gives alpha. */
static bool decode_first_frame(const WebPData *data, bool has_alpha, media *item) {
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(data, NULL);
    uint8_t *pixels;
    bool ok = decoder && WebPAnimDecoderGetNext(decoder, &pixels, &(int){0});
    if (ok)
        memcpy(item->view.data, pixels, dia_tensor_bytes(&item->view));
    item->view.shape[2] = has_alpha ? 4 : 3;
    WebPAnimDecoderDelete(decoder);
    return ok;
}

static bool decode(const WebPData *data, const WebPDemuxer *file, media *item, dia_error *error) {
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(data->bytes, data->size, &features) != VP8_STATUS_OK)
        return fail(error, DAMAGED);
    int channels = features.has_alpha || features.has_animation ? 4 : 3;
    if (!allocate_picture(item, DIA_U8, features.height, features.width, channels, error))
        return false;
    const dia_tensor *view = &item->view;
    if (features.has_animation
            ? !decode_first_frame(data, features.has_alpha, item)
            : !(features.has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto)(
                  data->bytes, data->size, view->data, dia_tensor_bytes(view), (int)view->strides[0]))
        return fail(error, DAMAGED);
    item->is_lossy = features.format == LOSSY;
    item->notes->profile = copy_bytes(find_chunk(file, "ICCP"));
    item->notes->xmp = copy_bytes(find_chunk(file, "XMP "));
    keep_exif(&item->notes->exif, find_chunk(file, "EXIF"));
    return finish_picture(item, WebPDemuxGetI(file, WEBP_FF_FRAME_COUNT), error);
}

static bool read_webp(bytes content, media *item, dia_error *error) {
    WebPData data = {content.data, content.size};
    WebPDemuxer *file = WebPDemux(&data);
    bool ok = file ? decode(&data, file, item, error) : fail(error, DAMAGED);
    WebPDemuxDelete(file);
    return ok;
}

/* Only what was lossy is written so: a photo, whose lossless file would be several times as large. */
static bool encode(const media *item, WebPMemoryWriter *encoded, dia_error *error) {
    WebPConfig config;
    WebPPicture picture;
    if (!WebPConfigPreset(&config, WEBP_PRESET_DEFAULT, QUALITY) || !WebPPictureInit(&picture))
        return fail(error, "libwebp is of another version than diabolo was built with");
    if (!item->is_lossy)
        WebPConfigLosslessPreset(&config, LOSSLESS_EFFORT);
    config.exact = config.use_sharp_yuv = picture.use_argb = 1;
    picture.height = (int)item->view.shape[0];
    picture.width = (int)item->view.shape[1];
    picture.writer = WebPMemoryWrite;
    picture.custom_ptr = encoded;
    bool ok = WebPPictureAlloc(&picture);
    for (int y = 0; ok && y < picture.height; y++)
        for (int x = 0; x < picture.width; x++)
            picture.argb[(size_t)y * (size_t)picture.argb_stride + (size_t)x] = argb_at(item, y, x);
    ok = (ok && WebPEncode(&config, &picture)) || fail(error, "libwebp failed with code %d", picture.error_code);
    WebPPictureFree(&picture);
    return ok;
}

static bool add_chunk(WebPMux *file, const char *name, bytes content) {
    return !content.size || WebPMuxSetChunk(file, name, &(WebPData){content.data, content.size}, 1) == WEBP_MUX_OK;
}

static bool write_with_notes(FILE *stream, const WebPData *image, const picture_notes *notes, dia_error *error) {
    bytes profile;
    if (!profile_alone(notes, false, &profile, error))
        return false;
    bytes xmp = xmp_joined(notes->xmp, notes->xmp_extension);
    WebPMux *file = WebPMuxCreate(image, 0);
    WebPData whole = {0};
    bool ok = file && add_chunk(file, "ICCP", profile) && add_chunk(file, "EXIF", notes->exif) &&
              add_chunk(file, "XMP ", xmp) && WebPMuxAssemble(file, &whole) == WEBP_MUX_OK;
    if (ok)
        fwrite(whole.bytes, 1, whole.size, stream);
    WebPDataClear(&whole);
    WebPMuxDelete(file);
    free(profile.data);
    free(xmp.data);
    return ok || fail(error, "out of memory");
}

static bool write_webp(FILE *stream, const media *item, dia_error *error) {
    WebPMemoryWriter encoded;
    WebPMemoryWriterInit(&encoded);
    bool ok = encode(item, &encoded, error) && write_with_notes(stream, &(WebPData){encoded.mem, encoded.size},
                                                                item->notes ? item->notes : &(picture_notes){0}, error);
    WebPMemoryWriterClear(&encoded);
    return ok;
}

static const file_format webp_format = {"WebP",
                                        {"webp"},
                                        MEDIA_PICTURE,
                                        .is_eight_bit = true,
                                        .longest_side = WEBP_MAX_DIMENSION,
                                        .recognizes = recognizes,
                                        .read = read_webp,
                                        .write = write_webp};
REGISTER_FORMAT(webp_format)
