#include "formats/notes/jpeg_notes.h"

#include "common/message.h"
#include "common/text.h"
#include "formats/notes/exif.h"
#include "formats/notes/profile.h"
#include "formats/notes/xmp.h"

#include <libexif/exif-utils.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { APP1 = JPEG_APP0 + 1, APP2 = JPEG_APP0 + 2, APP13 = JPEG_APP0 + 13, SEGMENT_BYTES = 65533 };
enum { NO_UNIT, INCHES, CENTIMETRES };

/* A segment's content starts with one of these, and its terminator. */
#define XMP_PREFIX "http://ns.adobe.com/xap/1.0/"
#define EXTENSION_PREFIX "http://ns.adobe.com/xmp/extension/"
#define RESOURCES_PREFIX "Photoshop 3.0"
#define FRAMES_PREFIX "MPF"

/* After its prefix, a part of XMP's extension has the digest, the whole size, and its own offset. */
enum { EXTENSION_HEAD = XMP_DIGEST_LENGTH + 8 };

void keep_jpeg_notes(j_decompress_ptr decoder) {
    static const int markers[] = {APP1, APP2, APP13, JPEG_COM};
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        jpeg_save_markers(decoder, markers[i], SEGMENT_BYTES);
}

/* What follows the prefix, if the segment is of that kind. */
static bytes content_of(jpeg_saved_marker_ptr segment, int marker, const char *prefix) {
    bytes content = {segment->data, segment->data_length};
    return segment->marker == marker && has_signature(content, 0, prefix) ? bytes_from(content, strlen(prefix) + 1)
                                                                          : (bytes){0};
}

/* The parts may come in any order. */
static bytes read_extension(jpeg_saved_marker_ptr first, const char *digest) {
    bytes extension = {0};
    for (size_t before = SIZE_MAX; digest && before != extension.size;) {
        before = extension.size;
        for (jpeg_saved_marker_ptr segment = first; segment; segment = segment->next) {
            bytes part = content_of(segment, APP1, EXTENSION_PREFIX);
            if (part.size > EXTENSION_HEAD && memcmp(part.data, digest, XMP_DIGEST_LENGTH) == 0 &&
                big_endian(part.data + EXTENSION_HEAD - 4, 4) == extension.size)
                append_bytes(&extension, part.data + EXTENSION_HEAD, part.size - EXTENSION_HEAD);
        }
    }
    return extension;
}

static void read_comment(jpeg_saved_marker_ptr segment, picture_notes *notes) {
    char *text = copy_text((const char *)segment->data, segment->data_length);
    add_comment(notes, text);
    free(text);
}

void read_jpeg_notes(j_decompress_ptr decoder, picture_notes *notes) {
    for (jpeg_saved_marker_ptr segment = decoder->marker_list; segment; segment = segment->next) {
        keep_exif(&notes->exif, bytes_from(content_of(segment, APP1, EXIF_PREFIX), 1));
        bytes xmp = content_of(segment, APP1, XMP_PREFIX), resources = content_of(segment, APP13, RESOURCES_PREFIX);
        append_bytes(&notes->xmp, xmp.data, notes->xmp.size ? 0 : xmp.size);
        append_bytes(&notes->resources, resources.data, resources.size);
        if (segment->marker == JPEG_COM && segment->data_length)
            read_comment(segment, notes);
    }
    notes->xmp_extension = read_extension(decoder->marker_list, xmp_extension_digest(notes->xmp));
    unsigned size;
    if (jpeg_read_icc_profile(decoder, &notes->profile.data, &size))
        notes->profile.size = size;
    notes->has_unit = decoder->density_unit == INCHES || decoder->density_unit == CENTIMETRES;
    double metres = !notes->has_unit ? 1 : decoder->density_unit == INCHES ? METRES_PER_INCH : 0.01;
    if (decoder->X_density && decoder->Y_density && (notes->has_unit || decoder->X_density != decoder->Y_density)) {
        notes->density[0] = decoder->X_density / metres;
        notes->density[1] = decoder->Y_density / metres;
    } else {
        notes->has_unit = false;
    }
}

/* The entries of CIPA's multi-picture index, 16 bytes for each picture. They are a tag in a TIFF directory. */
static bytes find_index(bytes tiff, ExifByteOrder order) {
    enum { ENTRIES_TAG = 0xB002 };
    bytes directory = tiff.size >= 8 ? bytes_from(tiff, exif_get_long(tiff.data + 4, order)) : (bytes){0};
    for (bytes tag = bytes_from(directory, 2); tag.size >= 12; tag = bytes_from(tag, 12))
        if (exif_get_short(tag.data, order) == ENTRIES_TAG) {
            bytes entries = bytes_from(tiff, exif_get_long(tag.data + 8, order));
            size_t size = exif_get_long(tag.data + 4, order);
            return (bytes){entries.data, size < entries.size ? size : entries.size};
        }
    return (bytes){0};
}

static bool mentions(bytes content, const char *words) {
    return contains_text(content, words);
}

/* Most photos with an index have one frame, and a preview or a map of gain or depth. Those maps are of no stated
 * type, as are the frames that some programs write, but the file names them. */
uint32_t count_jpeg_frames(j_decompress_ptr decoder, bytes content) {
    enum { UNSTATED = 0, MULTI_FRAME = 2 };
    bytes tiff = {0};
    for (jpeg_saved_marker_ptr segment = decoder->marker_list; segment && !tiff.size; segment = segment->next)
        tiff = content_of(segment, APP2, FRAMES_PREFIX);
    ExifByteOrder order = has_signature(tiff, 0, "II") ? EXIF_BYTE_ORDER_INTEL : EXIF_BYTE_ORDER_MOTOROLA;
    bytes others = bytes_from(find_index(tiff, order), 16);
    /* An editor may have kept the index and dropped the pictures. */
    bytes trailer = {(unsigned char *)decoder->src->next_input_byte, decoder->src->bytes_in_buffer};
    if (others.size < 16 || !mentions(trailer, "\xFF\xD8\xFF"))
        return 1;
    bool has_maps = mentions(content, "hdr-gain-map") || mentions(content, "urn:iso:std:iso:ts:21496") ||
                    mentions(content, "AuxiliaryImageType") || mentions(content, "ns.google.com/photos/");
    uint32_t count = 1;
    for (; others.size >= 16; others = bytes_from(others, 16)) {
        uint32_t type = exif_get_long(others.data, order) >> 16 & 0xFF;
        count += type == MULTI_FRAME || (type == UNSTATED && !has_maps);
    }
    return count;
}

void set_jpeg_density(j_compress_ptr encoder, const picture_notes *notes) {
    const double *density = notes->density;
    if (!density[0])
        return;
    bool is_metric = is_whole_in_centimetres(density[0]);
    double factor = !notes->has_unit ? fmin(1, UINT16_MAX / fmax(density[0], density[1]))
                    : is_metric      ? 0.01
                                     : METRES_PER_INCH;
    double across = rint(density[0] * factor), down = rint(density[1] * factor);
    if (fmin(across, down) < 1 || fmax(across, down) > UINT16_MAX)
        return;
    encoder->density_unit = !notes->has_unit ? NO_UNIT : is_metric ? CENTIMETRES : INCHES;
    encoder->X_density = (UINT16)across;
    encoder->Y_density = (UINT16)down;
}

/* Writes as much as one segment holds after its head, and gives the rest. */
static bytes write_segment(j_compress_ptr encoder, int marker, const void *head, size_t head_size, bytes content) {
    size_t size = head_size + content.size < SEGMENT_BYTES ? content.size : SEGMENT_BYTES - head_size;
    jpeg_write_m_header(encoder, marker, (unsigned)(head_size + size));
    for (size_t i = 0; i < head_size + size; i++)
        jpeg_write_m_byte(encoder, i < head_size ? ((const unsigned char *)head)[i] : content.data[i - head_size]);
    return bytes_from(content, size);
}

static void write_xmp_parts(j_compress_ptr encoder, bytes xmp, bytes extension) {
    write_segment(encoder, APP1, XMP_PREFIX, sizeof XMP_PREFIX, xmp);
    const char *digest = xmp_extension_digest(xmp);
    for (bytes rest = extension; digest && rest.size;) {
        unsigned char head[sizeof EXTENSION_PREFIX + EXTENSION_HEAD] = EXTENSION_PREFIX;
        unsigned char *sizes = head + sizeof EXTENSION_PREFIX + XMP_DIGEST_LENGTH;
        memcpy(head + sizeof EXTENSION_PREFIX, digest, XMP_DIGEST_LENGTH);
        exif_set_long(sizes, EXIF_BYTE_ORDER_MOTOROLA, (ExifLong)extension.size);
        exif_set_long(sizes + 4, EXIF_BYTE_ORDER_MOTOROLA, (ExifLong)(extension.size - rest.size));
        rest = write_segment(encoder, APP1, head, sizeof head, rest);
    }
}

static void write_xmp(j_compress_ptr encoder, const picture_notes *notes) {
    if (sizeof XMP_PREFIX + notes->xmp.size <= SEGMENT_BYTES) {
        write_xmp_parts(encoder, notes->xmp, notes->xmp_extension);
        return;
    }
    bytes whole = xmp_joined(notes->xmp, notes->xmp_extension), pointer = xmp_pointing_to(whole);
    write_xmp_parts(encoder, pointer, whole);
    free(whole.data);
    free(pointer.data);
}

static void write_comment(j_compress_ptr encoder, const text_note *note) {
    char *text = text_as_comment(note);
    for (bytes rest = {(unsigned char *)text, strlen(text)}; rest.size;)
        rest = write_segment(encoder, JPEG_COM, "", 0, rest);
    free(text);
}

bool write_jpeg_notes(j_compress_ptr encoder, const picture_notes *notes, dia_error *error) {
    if (sizeof EXIF_PREFIX + notes->exif.size > SEGMENT_BYTES)
        return fail(error, "JPEG cannot hold %zu bytes of EXIF data: write a PNG", notes->exif.size);
    bytes profile;
    if (!profile_alone(notes, encoder->input_components == 1, &profile, error))
        return false;
    if (notes->exif.size)
        write_segment(encoder, APP1, EXIF_PREFIX, sizeof EXIF_PREFIX, notes->exif);
    if (notes->xmp.size)
        write_xmp(encoder, notes);
    if (profile.size)
        jpeg_write_icc_profile(encoder, profile.data, (unsigned)profile.size);
    free(profile.data);
    for (bytes rest = notes->resources; rest.size;)
        rest = write_segment(encoder, APP13, RESOURCES_PREFIX, sizeof RESOURCES_PREFIX, rest);
    for (size_t i = 0; i < notes->text_count; i++)
        write_comment(encoder, &notes->texts[i]);
    return true;
}
