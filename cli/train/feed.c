#include "train/feed.h"

#include "common/message.h"
#include "common/tensors.h"
#include "train/settings.h"

#include <inttypes.h>
#include <string.h>

static const shelf *shelf_of(const feed *self, int64_t *index) {
    const shelf *shelves = (self->lender ? self->lender : self)->shelves;
    if ((size_t)*index < shelves[0].count)
        return &shelves[0];
    *index -= (int64_t)shelves[0].count;
    return &shelves[1];
}

static void describe(void *user, int64_t index, char *text, size_t size) {
    const shelf *from = shelf_of(user, &index);
    if (from->files.count)
        snprintf(text, size, "%s", from->files.paths[index]);
    else
        snprintf(text, size, "%s[%" PRId64 "]", from->place, index);
}

/* Moves the first axis to the end. */
static void rotate_axes(dia_tensor *view) {
    dia_tensor before = *view;
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = before.shape[(axis + 1) % view->rank];
        view->strides[axis] = before.strides[(axis + 1) % view->rank];
    }
}

static bool has_picture_shape(const dia_tensor *view) {
    return view->rank == 2 ||
           (view->rank == 3 && (is_channel_count(view->shape[0]) || is_channel_count(view->shape[2])));
}

bool holds_pixels(const media *item) {
    return item->kind == MEDIA_PICTURE || (item->view.dtype == DIA_U8 && has_picture_shape(&item->view));
}

void view_as_picture(media *item) {
    dia_tensor *view = &item->view;
    if (item->kind == MEDIA_PICTURE || !has_picture_shape(view))
        return;
    if (view->rank == 2)
        view->shape[view->rank++] = 1;
    else if (!is_channel_count(view->shape[2]) || (view->shape[0] == 1 && view->dtype != DIA_U8))
        rotate_axes(view);
}

/* Reads a mask if there is a `format`. */
static dia_tensor *read_file_or_row(const feed *self, int64_t index, dia_mask_format *format, dia_error *error) {
    const shelf *from = shelf_of(self, &index);
    media item;
    if (!read_example(from, (size_t)index, format != NULL, &item, error))
        return NULL;
    if (item.kind == MEDIA_SOUND && self->sample_rate && item.sample_rate != self->sample_rate) {
        set_error(error, "%s: the sound is at %d Hz, and %s is at %d Hz: resample one of them",
                  from->files.paths[index], item.sample_rate, self->shelves[0].files.paths[0], self->sample_rate);
        media_free(&item);
        return NULL;
    }
    if (self->kind != DIA_SOURCE_TENSOR)
        view_as_picture(&item);
    else if (item.kind == MEDIA_SOUND)
        rotate_axes(&item.view);
    if (format && !settings.resumes_first_format) {
        memcpy(format->palette, item.palette, sizeof format->palette);
        format->palette_size = item.palette_size;
        format->is_lossy = item.is_lossy;
    }
    dia_tensor *example = converted(&item.view, item.kind == MEDIA_SOUND ? DIA_F32 : item.view.dtype, error);
    media_free(&item);
    return example;
}

static dia_tensor *read_for_dataset(void *user, int64_t index, dia_error *error) {
    const feed *self = user;
    if (!self->lender)
        return read_file_or_row(self, index, NULL, error);
    const shelf *from = shelf_of(self, &index);
    dia_tensor label = dia_tensor_dense(DIA_I64, 0, NULL, &from->labels[index]);
    return converted(&label, DIA_I64, error);
}

static dia_tensor *read_mask_for_dataset(void *user, int64_t index, dia_mask_format *format, dia_error *error) {
    return read_file_or_row(user, index, format, error);
}

dia_source source_of(feed *self) {
    dia_source source;
    dia_source_init(&source, sizeof source, self->kind);
    source.read = self->lender || self->shelves[0].count ? read_for_dataset : NULL;
    source.read_mask = self->shelves[0].count ? read_mask_for_dataset : NULL;
    source.describe = describe;
    source.user = self;
    return source;
}

bool examine_input(feed *self, dia_error *error) {
    media item;
    if (!read_example(&self->shelves[0], 0, false, &item, error))
        return false;
    bool is_picture = item.kind == MEDIA_PICTURE || (holds_pixels(&item) && is_float(self->port->dtype));
    self->kind = is_picture ? DIA_SOURCE_PICTURE : DIA_SOURCE_TENSOR;
    media_free(&item);
    return true;
}

/* An array of whole numbers, with one for each pixel. */
static bool holds_labels(const media *item) {
    const dia_tensor *view = &item->view;
    bool is_plane = view->rank == 2 || (view->rank == 3 && (view->shape[0] == 1 || view->shape[2] == 1));
    return is_plane && !is_float(view->dtype);
}

bool examine_target(feed *self, bool has_pictured_input, bool *has_classes, dia_error *error) {
    media item;
    if (!read_example(&self->shelves[0], 0, false, &item, error))
        return false;
    bool is_picture = item.kind == MEDIA_PICTURE || (has_pictured_input && holds_pixels(&item));
    bool is_mask = !is_picture && has_pictured_input && holds_labels(&item) && self->port->rank != 2 &&
                   !asks_for_regression() && !settings.resumes_first_format;
    /* Sixteen bits may as well be depth. */
    is_picture |= is_mask && item.view.dtype == DIA_U16;
    *has_classes = asks_for_classes() || settings.mask_values || (!is_picture && !is_float(item.view.dtype));
    media_free(&item);
    self->kind = !is_picture && !is_mask ? DIA_SOURCE_TENSOR : *has_classes ? DIA_SOURCE_MASK : DIA_SOURCE_PICTURE;
    return true;
}
