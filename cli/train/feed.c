#include "train/feed.h"

#include "message.h"
#include "tensors.h"
#include "train/settings.h"

#include <inttypes.h>

enum { GLANCED_EXAMPLES = 8, MOST_GUESSED_CLASSES = 32 };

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

static bool is_channel_count(int64_t size) {
    return size == 1 || size == 3 || size == 4;
}

/* Moves the first axis to the end. */
static void rotate_axes(dia_tensor *view) {
    dia_tensor before = *view;
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = before.shape[(axis + 1) % view->rank];
        view->strides[axis] = before.strides[(axis + 1) % view->rank];
    }
}

static bool holds_pixels(const media *item) {
    const dia_tensor *view = &item->view;
    bool has_channels = view->rank == 3 && (is_channel_count(view->shape[0]) || is_channel_count(view->shape[2]));
    return item->kind == MEDIA_PICTURE || (view->dtype == DIA_U8 && (view->rank == 2 || has_channels));
}

static void view_as_picture(media *item) {
    dia_tensor *view = &item->view;
    if (item->kind == MEDIA_PICTURE || !holds_pixels(item))
        return;
    if (view->rank == 2)
        view->shape[view->rank++] = 1;
    else if (!is_channel_count(view->shape[2]))
        rotate_axes(view);
}

static dia_tensor *read_for_dataset(void *user, int64_t index, dia_error *error) {
    const feed *self = user;
    const shelf *from = shelf_of(self, &index);
    if (self->lender) {
        dia_tensor label = dia_tensor_dense(DIA_I64, 0, NULL, &from->labels[index]);
        return converted(&label, DIA_I64, error);
    }
    media item;
    if (!read_example(from, (size_t)index, self->kind == DIA_SOURCE_MASK, &item, error))
        return NULL;
    if (self->kind != DIA_SOURCE_TENSOR)
        view_as_picture(&item);
    else if (item.kind == MEDIA_SOUND)
        rotate_axes(&item.view);
    dia_tensor *example = converted(&item.view, item.view.dtype, error);
    media_free(&item);
    return example;
}

dia_source source_of(feed *self) {
    dia_source source;
    dia_source_init(&source, sizeof source, self->kind);
    source.read = self->lender || self->shelves[0].count ? read_for_dataset : NULL;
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

/* The channels that the file declares for an output, or DIA_FREE. */
static int64_t declared_channels(const dia_tensor_info *output) {
    if (output->rank != 4)
        return DIA_FREE;
    int64_t first = output->shape[1], last = output->shape[3];
    return first == DIA_FREE || (last != DIA_FREE && last < first && output->shape[2] > last) ? last : first;
}

/* Grey, with only small numbers and white. For an output of three channels, black and white is a drawing. */
static bool looks_like_mask(const dia_tensor *picture, int64_t channels) {
    dia_tensor *wide = converted(picture, DIA_U16, &(dia_error){0});
    if (!wide)
        return false;
    const uint16_t *levels = wide->data;
    int64_t step = wide->shape[2], white = channels == 3 ? 0 : picture->dtype == DIA_U8 ? UINT8_MAX : UINT16_MAX;
    bool is_mask = true;
    for (int64_t i = 0, count = dia_tensor_count(wide); is_mask && i < count; i += step)
        is_mask = (levels[i] < MOST_GUESSED_CLASSES || levels[i] == white) &&
                  (step < 3 || (levels[i] == levels[i + 1] && levels[i] == levels[i + 2]));
    dia_tensor_free(wide);
    return is_mask;
}

static bool glance_at_pictures(const feed *self, bool *are_masks, dia_error *error) {
    const shelf *from = &self->shelves[0];
    *are_masks = true;
    for (size_t i = 0; *are_masks && i < GLANCED_EXAMPLES && i < from->count; i++) {
        media item;
        size_t index = from->count > GLANCED_EXAMPLES ? i * from->count / GLANCED_EXAMPLES : i;
        if (!read_example(from, index, true, &item, error))
            return false;
        view_as_picture(&item);
        *are_masks = holds_pixels(&item) && looks_like_mask(&item.view, declared_channels(self->port));
        media_free(&item);
    }
    return true;
}

bool examine_target(feed *self, bool has_pictured_input, bool *has_classes, dia_error *error) {
    media item;
    if (!read_example(&self->shelves[0], 0, false, &item, error))
        return false;
    bool is_picture = item.kind == MEDIA_PICTURE || (has_pictured_input && holds_pixels(&item));
    *has_classes = asks_for_classes() || (!is_picture && !is_float(item.view.dtype));
    media_free(&item);
    self->kind = DIA_SOURCE_TENSOR;
    if (!is_picture)
        return true;
    int64_t channels = declared_channels(self->port);
    *has_classes |= channels != DIA_FREE && !is_channel_count(channels);
    if (!*has_classes && !asks_for_regression() && !glance_at_pictures(self, has_classes, error))
        return false;
    self->kind = *has_classes ? DIA_SOURCE_MASK : DIA_SOURCE_PICTURE;
    return true;
}
