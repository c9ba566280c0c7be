/* GeoTIFF ties places in the raster to the earth, by tie points and a pixel's size, by a matrix, or by the rational
 * polynomials of a satellite's camera. */
#include "common/message.h"
#include "formats/tiff/directory.h"

#include <stdlib.h>
#include <string.h>

enum { NO_DATA = 42113, RASTER_TYPE_KEY = 1025, PIXEL_IS_POINT = 2 };

#define ARRAY(number, type, name)                                                                                      \
    { number, TIFF_VARIABLE2, TIFF_VARIABLE2, type, FIELD_CUSTOM, 1, 1, name }
#define TEXT(number, name)                                                                                             \
    { number, TIFF_VARIABLE, TIFF_VARIABLE, TIFF_ASCII, FIELD_CUSTOM, 1, 0, name }

static const TIFFFieldInfo fields[] = {
    [GEO_SCALE] = ARRAY(33550, TIFF_DOUBLE, "ModelPixelScale"),
    [GEO_TIE_POINTS] = ARRAY(33922, TIFF_DOUBLE, "ModelTiepoint"),
    [GEO_MATRIX] = ARRAY(34264, TIFF_DOUBLE, "ModelTransformation"),
    [GEO_KEYS] = ARRAY(34735, TIFF_SHORT, "GeoKeyDirectory"),
    [GEO_NUMBERS] = ARRAY(34736, TIFF_DOUBLE, "GeoDoubleParams"),
    [GEO_TEXT] = TEXT(34737, "GeoAsciiParams"),
    [GEO_CAMERA] = ARRAY(50844, TIFF_DOUBLE, "RPCCoefficient"),
    [GEO_TAGS] = TEXT(NO_DATA, "GDALNoData"),
};

static bool is_geographic(uint16_t number) {
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (fields[i].field_tag == number)
            return true;
    return false;
}

void read_geo_tags(tiff_file *self, picture_notes *notes) {
    directory tags = read_directory(self, self->pages[0], is_geographic);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const raw_tag *tag = find_tag(&tags, (uint16_t)fields[i].field_tag, fields[i].field_type);
        if (tag)
            *(i < GEO_TAGS ? &notes->place.geo[i] : &notes->no_data) = copy_bytes(tag->value);
    }
    directory_free(&tags);
}

/* How far a raster's coordinates lie inside its first pixel. Keys have four numbers each, after four of their own. */
static double raster_origin(bytes keys) {
    const uint16_t *numbers = (const uint16_t *)keys.data;
    for (size_t i = 4; i + 4 <= keys.size / sizeof *numbers; i += 4)
        if (numbers[i] == RASTER_TYPE_KEY && numbers[i + 3] == PIXEL_IS_POINT)
            return 0.5;
    return 0;
}

/* `axis` is 0 across and 1 down. An old coordinate is `(new + origin) * scale - origin`. */
static void rescale(geo_tag tag, double *numbers, size_t count, size_t axis, double scale, double origin) {
    enum { TIE_POINT = 6, MATRIX = 16, CAMERA = 92, COLUMN_OFFSET = 3, COLUMN_SCALE = 8 };
    if (tag == GEO_SCALE && count > axis)
        numbers[axis] *= scale;
    for (size_t i = axis; tag == GEO_TIE_POINTS && i < count; i += TIE_POINT)
        numbers[i] = (numbers[i] + origin) / scale - origin;
    for (size_t row = 0; tag == GEO_MATRIX && count == MATRIX && row < 3; row++) {
        numbers[4 * row + 3] += numbers[4 * row + axis] * origin * (scale - 1);
        numbers[4 * row + axis] *= scale;
    }
    if (tag == GEO_CAMERA && count == CAMERA) { /* It counts from centres, and has rows before columns. */
        numbers[COLUMN_OFFSET - axis] = (numbers[COLUMN_OFFSET - axis] + 0.5) / scale - 0.5;
        numbers[COLUMN_SCALE - axis] /= scale;
    }
}

void write_geo_tags(tiff_file *self, const picture_notes *notes, int row_axis) {
    const world_place *place = &notes->place;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        bytes value = copy_bytes(i < GEO_TAGS ? place->geo[i] : notes->no_data);
        if (!value.size)
            continue;
        size_t count = value.size / (size_t)TIFFDataWidth(fields[i].field_type);
        for (size_t axis = 0; axis < 2; axis++) {
            double scale = place->scale[(size_t)row_axis + 1 - axis];
            if (scale != 1)
                rescale((geo_tag)i, (double *)value.data, count, axis, scale, raster_origin(place->geo[GEO_KEYS]));
        }
        TIFFMergeFieldInfo(self->handle, &fields[i], 1);
        if (fields[i].field_passcount)
            TIFFSetField(self->handle, fields[i].field_tag, (uint32_t)count, value.data);
        else
            TIFFSetField(self->handle, fields[i].field_tag, value.data);
        free(value.data);
    }
}
