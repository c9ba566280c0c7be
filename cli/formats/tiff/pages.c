#include "common/message.h"
#include "formats/tiff/tiff_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static page_form form_of(TIFF *handle) {
    page_form form = {.is_tiled = (uint16_t)TIFFIsTiled(handle)};
    uint16_t planar;
    TIFFGetField(handle, TIFFTAG_IMAGELENGTH, &form.height);
    TIFFGetField(handle, TIFFTAG_IMAGEWIDTH, &form.width);
    TIFFGetFieldDefaulted(handle, TIFFTAG_SAMPLESPERPIXEL, &form.samples);
    TIFFGetFieldDefaulted(handle, TIFFTAG_BITSPERSAMPLE, &form.bits);
    TIFFGetFieldDefaulted(handle, TIFFTAG_SAMPLEFORMAT, &form.sample_format);
    TIFFGetFieldDefaulted(handle, TIFFTAG_PLANARCONFIG, &planar);
    if (!TIFFGetField(handle, TIFFTAG_PHOTOMETRIC, &form.photometric))
        form.photometric = form.samples == 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK;
    form.planes = planar == PLANARCONFIG_SEPARATE ? form.samples : 1;
    form.chunk_width = form.width;
    if (form.is_tiled)
        TIFFGetField(handle, TIFFTAG_TILEWIDTH, &form.chunk_width);
    TIFFGetFieldDefaulted(handle, form.is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &form.chunk_height);
    if (!form.is_tiled && form.chunk_height > form.height)
        form.chunk_height = form.height;
    return form;
}

static bool check_chunks(tiff_file *self, uint64_t file_size, dia_error *error) {
    TIFF *handle = self->handle;
    uint32_t count = TIFFIsTiled(handle) ? TIFFNumberOfTiles(handle) : TIFFNumberOfStrips(handle);
    for (uint32_t i = 0; i < count && !*self->trouble; i++) {
        uint64_t offset = TIFFGetStrileOffset(handle, i), size = TIFFGetStrileByteCount(handle, i);
        if (offset > file_size || size > file_size - offset)
            return fail(error, "a cut-off TIFF file: some of its pixels lie past its %" PRIu64 " bytes", file_size);
    }
    return check_tiff(self, true, error);
}

/* Slide scanners do not mark the levels of their pyramids, nor Aperio's its thumbnail. */
static bool is_smaller_level(const page_form *first, const page_form *other) {
    double factor = (double)first->width / other->width;
    return first->is_tiled && factor > 1.4 && fabs(first->height / factor - other->height) <= 2 + 0.01 * other->height;
}

static void add_offset(uint64_t **offsets, int64_t *count, uint64_t offset) {
    if ((*count & (*count - 1)) == 0)
        *offsets = resize_array(*offsets, 2 * (size_t)*count + 1, sizeof offset);
    (*offsets)[(*count)++] = offset;
}

typedef struct survey {
    uint64_t *below; /* The directories that hang from others, as OME's pyramids do. */
    int64_t below_count, strangers;
} survey;

static void sort_directory(tiff_file *self, survey *found) {
    uint32_t purpose = 0;
    uint16_t count = 0;
    uint64_t *below;
    TIFFGetField(self->handle, TIFFTAG_SUBFILETYPE, &purpose);
    TIFFGetField(self->handle, TIFFTAG_SUBIFD, &count, &below);
    for (int i = 0; i < count; i++)
        add_offset(&found->below, &found->below_count, below[i]);
    if (purpose & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK))
        return;
    page_form form = form_of(self->handle);
    if (!self->page_count)
        self->form = form;
    if (memcmp(&form, &self->form, sizeof form) == 0)
        add_offset(&self->pages, &self->page_count, TIFFCurrentDirOffset(self->handle));
    else
        found->strangers += !is_smaller_level(&self->form, &form);
}

static bool walk(tiff_file *self, uint64_t file_size, survey *found, dia_error *error) {
    TIFF *handle = self->handle;
    uint64_t first = TIFFCurrentDirOffset(handle);
    page_form first_form = form_of(handle);
    for (bool is_last = false; !is_last;) {
        if (!check_chunks(self, file_size, error))
            return false;
        sort_directory(self, found);
        is_last = TIFFLastDirectory(handle);
        if (!is_last && !check_tiff(self, TIFFReadDirectory(handle), error))
            return false;
    }
    for (int64_t i = 0; i < found->below_count; i++)
        if (found->below[i] && (!check_tiff(self, TIFFSetSubDirectory(handle, found->below[i]), error) ||
                                !check_chunks(self, file_size, error)))
            return false;
    if (self->page_count)
        return true;
    /* A level that was taken out of a pyramid keeps its mark. */
    self->form = first_form;
    add_offset(&self->pages, &self->page_count, first);
    return !found->below_count ||
           fail(error, "its pages are only previews, as in a camera's raw file: develop it first");
}

bool find_pages(tiff_file *self, uint64_t file_size, dia_error *error) {
    survey found = {0};
    bool ok = walk(self, file_size, &found, error);
    free(found.below);
    if (ok && found.strangers && !takes_first_frame)
        return fail(error,
                    "it holds %" PRId64 " pages of several sizes or types: save each as a file of its own, or give "
                    "--first-frame",
                    self->page_count + found.strangers);
    if (found.strangers)
        self->page_count = 1;
    self->current_page = -1;
    return ok && turn_to_page(self, 0, error);
}

bool turn_to_page(tiff_file *self, int64_t page, dia_error *error) {
    if (self->is_virtual || page == self->current_page)
        return true;
    self->current_page = page;
    uint16_t compression;
    return check_tiff(self,
                      TIFFSetSubDirectory(self->handle, self->pages[page]) &&
                          TIFFGetFieldDefaulted(self->handle, TIFFTAG_COMPRESSION, &compression) &&
                          (compression != COMPRESSION_JPEG || self->form.photometric != PHOTOMETRIC_YCBCR ||
                           TIFFSetField(self->handle, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB)),
                      error);
}
