#include "common/message.h"
#include "formats/notes/profile.h"
#include "formats/tiff/tiff_file.h"

#include <stdlib.h>
#include <string.h>

static bool recognizes(bytes head) {
    static const char starts[][4] = {{'I', 'I', 42, 0}, {'M', 'M', 0, 42}, {'I', 'I', 43, 0}, {'M', 'M', 0, 43}};
    for (size_t i = 0; head.size >= 4 && i < COUNT_OF(starts); i++)
        if (memcmp(head.data, starts[i], 4) == 0)
            return true;
    return false;
}

static bool read_tiff_box(media *item, const int64_t *start, const dia_tensor *to, dia_error *error) {
    tiff_file *self = item->file->state;
    if (item->kind == MEDIA_VOLUME)
        return decode_box(self, start, to, error);
    int64_t corner[4] = {0, start[0], start[1], start[2]};
    dia_tensor box = *to;
    turn_box_as_stored(self->orientation, item->view.shape, corner + 1, &box);
    dia_tensor slice = {box.data,
                        box.dtype,
                        4,
                        {1, box.shape[0], box.shape[1], box.shape[2]},
                        {0, box.strides[0], box.strides[1], box.strides[2]}};
    return decode_box(self, corner, &slice, error);
}

/* A picture for print is converted whole, since its profile is slow to prepare. */
static bool load_inks(media *item, dia_error *error) {
    dia_tensor like = item->view;
    if (!check_pixels(2, like.shape, error) || !allocate_media(item, like.dtype, 3, like.shape, error) ||
        !read_tiff_box(item, (int64_t[3]){0}, &item->view, error))
        return false;
    uint8_t *inks = item->view.data;
    for (int64_t i = 0, count = dia_tensor_count(&like); i < count; i++)
        inks[i] = (uint8_t)(255 - (like.dtype == DIA_U8 ? inks[i] : (sample_at(&item->view, i) + 128) / 257));
    item->view.dtype = DIA_U8;
    item->is_multiband = false;
    inks_to_rgb(&item->view, &item->notes->profile);
    return true;
}

static bool open_tiff(media *item, dia_error *error) {
    tiff_file *self = start_tiff(item->file, "rm");
    item->notes = picture_notes_new();
    if (!check_tiff(self, self->handle != NULL, error) || !find_pages(self, item->file->size, error))
        return false;
    const char *description = "";
    TIFFGetField(self->handle, TIFFTAG_IMAGEDESCRIPTION, &description);
    if (!read_description(description, self->page_count, &self->form, &self->axes, &item->notes->place, error) ||
        !start_decoding(self, item, error))
        return false;
    read_tiff_notes(self, item);
    dia_tensor *view = &item->view;
    if (self->orientation >= 5)
        *view = dia_tensor_dense(view->dtype, 3, (int64_t[]){view->shape[1], view->shape[0], view->shape[2]}, NULL);
    return check_tiff(self, true, error) && (self->form.photometric != PHOTOMETRIC_SEPARATED || load_inks(item, error));
}

static void close_tiff(media_file *file) {
    tiff_file *self = file->state;
    if (!self)
        return;
    if (self->handle)
        TIFFClose(self->handle);
    tiff_decoder_free(self->decoder);
    free(self->pages);
    free(self);
}

static const file_format tiff_format = {"TIFF",
                                        {"tif", "tiff", "btf"},
                                        MEDIA_PICTURE,
                                        .holds_both = true,
                                        .holds_any_values = true,
                                        .longest_side = INT32_MAX,
                                        .recognizes = recognizes,
                                        .open = open_tiff,
                                        .read_box = read_tiff_box,
                                        .create = create_tiff,
                                        .write_box = write_tiff_block,
                                        .finish_writing = finish_tiff,
                                        .close = close_tiff};
REGISTER_FORMAT(tiff_format)
