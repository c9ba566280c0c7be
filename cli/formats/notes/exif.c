#include "formats/notes/exif.h"

#include "common/message.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

void keep_exif(bytes *exif, bytes offered) {
    while (has_signature(offered, 0, EXIF_PREFIX) && offered.size >= sizeof EXIF_PREFIX)
        offered = bytes_from(offered, sizeof EXIF_PREFIX);
    if (!exif->size && (has_signature(offered, 0, "II") || has_signature(offered, 0, "MM")))
        append_bytes(exif, offered.data, offered.size);
}

/* By default libexif drops the tags that it does not know, and makes up those that it misses. */
ExifData *load_exif(bytes exif) {
    ExifData *data = checked(exif_data_new());
    exif_data_unset_option(data, EXIF_DATA_OPTION_IGNORE_UNKNOWN_TAGS | EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    bytes prefixed = {0};
    append_bytes(&prefixed, EXIF_PREFIX, sizeof EXIF_PREFIX);
    append_bytes(&prefixed, exif.data, exif.size);
    exif_data_load_data(data, prefixed.data, prefixed.size < UINT_MAX ? (unsigned)prefixed.size : UINT_MAX);
    free(prefixed.data);
    return data;
}

bytes save_exif(ExifData *data) {
    unsigned char *saved = NULL;
    unsigned size = 0;
    exif_data_save_data(data, &saved, &size);
    bytes result = {0};
    keep_exif(&result, (bytes){saved, size});
    free(saved);
    return result;
}

/* A tag of the main picture as a number, whichever type its writer chose, or 0. */
static double number_of(ExifData *data, ExifTag tag) {
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], tag);
    ExifByteOrder order = exif_data_get_byte_order(data);
    if (!entry || entry->size < exif_format_get_size(entry->format))
        return 0;
    switch (entry->format) {
    case EXIF_FORMAT_SHORT:
    case EXIF_FORMAT_SSHORT: return exif_get_short(entry->data, order);
    case EXIF_FORMAT_LONG:
    case EXIF_FORMAT_SLONG: return exif_get_long(entry->data, order);
    case EXIF_FORMAT_RATIONAL: {
        ExifRational ratio = exif_get_rational(entry->data, order);
        return ratio.denominator ? (double)ratio.numerator / ratio.denominator : 0;
    }
    default: return 0;
    }
}

long exif_orientation(bytes exif) {
    ExifData *data = load_exif(exif);
    long orientation = (long)number_of(data, EXIF_TAG_ORIENTATION);
    exif_data_unref(data);
    return orientation;
}

bool exif_density(bytes exif, double density[2]) {
    enum { NO_UNIT = 1, CENTIMETRES = 3 };
    ExifData *data = load_exif(exif);
    double across = number_of(data, EXIF_TAG_X_RESOLUTION), down = number_of(data, EXIF_TAG_Y_RESOLUTION);
    double unit = number_of(data, EXIF_TAG_RESOLUTION_UNIT), metres = unit == CENTIMETRES ? 0.01 : METRES_PER_INCH;
    exif_data_unref(data);
    if (!across || unit == NO_UNIT)
        return false;
    density[0] = across / metres;
    density[1] = (down ? down : across) / metres;
    return true;
}

/* Changes a tag if it is there. */
static void set_number(ExifData *data, ExifIfd directory, ExifTag tag, int64_t number) {
    ExifEntry *entry = exif_content_get_entry(data->ifd[directory], tag);
    if (!entry)
        return;
    entry->format = number > UINT16_MAX ? EXIF_FORMAT_LONG : EXIF_FORMAT_SHORT;
    entry->components = 1;
    entry->size = exif_format_get_size(entry->format);
    entry->data = checked(realloc(entry->data, entry->size));
    if (entry->format == EXIF_FORMAT_LONG)
        exif_set_long(entry->data, exif_data_get_byte_order(data), (ExifLong)number);
    else
        exif_set_short(entry->data, exif_data_get_byte_order(data), (ExifShort)number);
}

static void swap_tags(ExifContent *directory, ExifTag first, ExifTag second) {
    ExifEntry *a = exif_content_get_entry(directory, first), *b = exif_content_get_entry(directory, second);
    if (a && b) {
        a->tag = second;
        b->tag = first;
    }
}

static void remove_stale_tags(ExifData *data) {
    ExifContent *thumbnail = data->ifd[EXIF_IFD_1], *photo = data->ifd[EXIF_IFD_EXIF];
    while (thumbnail->count)
        exif_content_remove_entry(thumbnail, thumbnail->entries[0]);
    free(data->data);
    data->data = NULL;
    data->size = 0;
    /* These count the old pixels. */
    exif_content_remove_entry(photo, exif_content_get_entry(photo, EXIF_TAG_SUBJECT_AREA));
    exif_content_remove_entry(photo, exif_content_get_entry(photo, EXIF_TAG_SUBJECT_LOCATION));
}

bytes exif_for_result(bytes exif, int64_t width, int64_t height, bool is_transposed) {
    if (!exif.size)
        return (bytes){0};
    ExifData *data = load_exif(exif);
    set_number(data, EXIF_IFD_0, EXIF_TAG_ORIENTATION, 1);
    set_number(data, EXIF_IFD_0, EXIF_TAG_IMAGE_WIDTH, width);
    set_number(data, EXIF_IFD_0, EXIF_TAG_IMAGE_LENGTH, height);
    set_number(data, EXIF_IFD_EXIF, EXIF_TAG_PIXEL_X_DIMENSION, width);
    set_number(data, EXIF_IFD_EXIF, EXIF_TAG_PIXEL_Y_DIMENSION, height);
    if (is_transposed)
        swap_tags(data->ifd[EXIF_IFD_0], EXIF_TAG_X_RESOLUTION, EXIF_TAG_Y_RESOLUTION);
    remove_stale_tags(data);
    bytes result = save_exif(data);
    exif_data_unref(data);
    return result;
}
