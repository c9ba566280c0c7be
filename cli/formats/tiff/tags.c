#include "common/message.h"
#include "formats/notes/exif.h"
#include "formats/notes/profile.h"
#include "formats/notes/xmp.h"
#include "formats/tiff/directory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* In pixels to the metre. No printer or scanner has 10,000 to the inch, so that is a microscope's scale. */
#define FINEST_PRINT (10000 / METRES_PER_INCH)

static bytes copy_tag(const tiff_file *self, uint32_t tag) {
    uint32_t size = 0;
    void *data = NULL;
    return TIFFGetField(self->handle, tag, &size, &data) ? copy_bytes((bytes){data, size}) : (bytes){0};
}

/* The description has given the spacing as of a volume, and perhaps the unit that the resolution counts in. */
static void read_resolution(const tiff_file *self, media *item) {
    picture_notes *notes = item->notes;
    world_place *place = &notes->place;
    float stated[2] = {0};
    uint16_t unit;
    TIFFGetField(self->handle, TIFFTAG_XRESOLUTION, &stated[0]);
    TIFFGetField(self->handle, TIFFTAG_YRESOLUTION, &stated[1]);
    TIFFGetFieldDefaulted(self->handle, TIFFTAG_RESOLUTIONUNIT, &unit);
    double metres = unit == RESUNIT_NONE ? 1 : unit == RESUNIT_INCH ? METRES_PER_INCH : 0.01;
    bool is_stated = isnormal(stated[0]) && isnormal(stated[1]) && stated[0] > 0 && stated[1] > 0;
    if (is_stated && !*place->unit && unit != RESUNIT_NONE &&
        (stated[0] / metres > FINEST_PRINT || item->kind == MEDIA_VOLUME)) {
        snprintf(place->unit, sizeof place->unit, unit == RESUNIT_INCH ? "inch" : "cm");
        place->is_metric = true;
    }
    for (int i = 0; is_stated && i < 2; i++) {
        if (*place->unit || item->kind == MEDIA_VOLUME)
            place->spacing[2 - i] = place->spacing[2 - i] ? place->spacing[2 - i] : 1.0 / stated[i];
        else if ((notes->has_unit = unit != RESUNIT_NONE) || stated[0] != stated[1])
            notes->density[i] = stated[i] / metres;
    }
    if (item->kind == MEDIA_VOLUME)
        return;
    bool is_transposed = self->orientation >= 5;
    memcpy(place->spacing,
           (double[]){place->spacing[1 + is_transposed], place->spacing[2 - is_transposed], place->spacing[0]},
           sizeof place->spacing);
}

void read_tiff_notes(tiff_file *self, media *item) {
    picture_notes *notes = item->notes;
    notes->is_tiled = self->form.is_tiled;
    notes->is_big_tiff = TIFFIsBigTIFF(self->handle);
    notes->has_unsure_axes = self->axes.is_unsure || (item->kind == MEDIA_PICTURE && self->axes.is_described &&
                                                      (self->axes.channels > 1 || self->form.planes > 1));
    notes->profile = copy_tag(self, TIFFTAG_ICCPROFILE);
    notes->xmp = copy_tag(self, TIFFTAG_XMLPACKET);
    notes->resources = copy_tag(self, TIFFTAG_PHOTOSHOP);
    notes->exif = read_tiff_exif(self);
    read_geo_tags(self, notes);
    self->no_data = notes->no_data.size ? strtod((const char *)notes->no_data.data, NULL) : 0;
    char *description = NULL;
    if (TIFFGetField(self->handle, TIFFTAG_IMAGEDESCRIPTION, &description) && *description &&
        !is_structural(description))
        add_comment(notes, description);
    /* Programs for stacks and maps pay no heed to it. */
    uint16_t orientation = ORIENTATION_TOPLEFT;
    if (item->kind == MEDIA_PICTURE && !notes->place.geo[GEO_KEYS].size)
        TIFFGetField(self->handle, TIFFTAG_ORIENTATION, &orientation);
    notes->orientation = self->orientation = orientation;
    read_resolution(self, item);
}

static void write_resolution(const tiff_file *self, const picture_notes *notes, int row_axis) {
    const world_place *place = &notes->place;
    const double *spacing = place->spacing + row_axis;
    double across = notes->density[0], down = notes->density[1];
    uint16_t unit = RESUNIT_NONE;
    if (spacing[0] && spacing[1]) {
        across = 1 / spacing[1];
        down = 1 / spacing[0];
        unit = !place->is_metric ? RESUNIT_NONE : strcmp(place->unit, "cm") == 0 ? RESUNIT_CENTIMETER : RESUNIT_INCH;
    } else if (notes->has_unit) {
        bool is_metric = is_whole_in_centimetres(across);
        unit = is_metric ? RESUNIT_CENTIMETER : RESUNIT_INCH;
        across *= is_metric ? 0.01 : METRES_PER_INCH;
        down *= is_metric ? 0.01 : METRES_PER_INCH;
    }
    bool is_known = across > 0 && down > 0 && across < UINT32_MAX && down < UINT32_MAX;
    TIFFSetField(self->handle, TIFFTAG_XRESOLUTION, is_known ? across : 1.0);
    TIFFSetField(self->handle, TIFFTAG_YRESOLUTION, is_known ? down : 1.0);
    TIFFSetField(self->handle, TIFFTAG_RESOLUTIONUNIT, is_known ? unit : RESUNIT_NONE);
}

static void write_tag(const tiff_file *self, uint32_t tag, bytes content) {
    if (content.size)
        TIFFSetField(self->handle, tag, (uint32_t)content.size, content.data);
}

/* As in a JPEG, text other than a comment has its keyword before it. */
static void write_texts(const tiff_file *self, const picture_notes *notes) {
    bytes all = {0};
    for (size_t i = 0; i < notes->text_count; i++) {
        char *text = text_as_comment(&notes->texts[i]);
        append_bytes(&all, "\n", i > 0);
        append_bytes(&all, text, strlen(text));
        free(text);
    }
    if (all.size && !is_structural((const char *)all.data))
        TIFFSetField(self->handle, TIFFTAG_IMAGEDESCRIPTION, all.data);
    free(all.data);
}

bool write_tiff_notes(tiff_file *self, const media *item, const char *description, bool is_first, dia_error *error) {
    const picture_notes *notes = item->notes ? item->notes : &(picture_notes){0};
    int row_axis = item->view.rank - 3;
    write_resolution(self, notes, row_axis);
    if (!is_first)
        return true;
    bool is_grey = self->form.photometric == PHOTOMETRIC_MINISBLACK;
    bytes profile;
    if (!profile_alone(notes, is_grey, &profile, error))
        return false;
    bytes xmp = xmp_joined(notes->xmp, notes->xmp_extension);
    write_tag(self, TIFFTAG_ICCPROFILE, profile);
    write_tag(self, TIFFTAG_XMLPACKET, xmp);
    write_tag(self, TIFFTAG_PHOTOSHOP, notes->resources);
    free(profile.data);
    free(xmp.data);
    write_tiff_exif(self, notes->exif);
    write_texts(self, notes);
    write_geo_tags(self, notes, row_axis);
    if (description)
        TIFFSetField(self->handle, TIFFTAG_IMAGEDESCRIPTION, description);
    return true;
}
