#include "train/feed.h"

#include "common/kinds.h"
#include "common/message.h"
#include "common/tensors.h"
#include "train/settings.h"

#include <diabolo/soxr.h>
#include <inttypes.h>
#include <string.h>

static const example_set *set_of(const feed *self, int64_t *index) {
    const example_set *sets = (self->same_as ? self->same_as : self)->sets;
    if ((size_t)*index < sets[0].count)
        return &sets[0];
    *index -= (int64_t)sets[0].count;
    return &sets[1];
}

static void describe(void *user, int64_t index, char *text, size_t size) {
    const example_set *from = set_of(user, &index);
    if (from->slices && from->slices[index].count)
        snprintf(text, size, "%s, slice %" PRId64, path_of_example(from, (size_t)index), from->slices[index].index);
    else if (from->files.count)
        snprintf(text, size, "%s", path_of_example(from, (size_t)index));
    else
        snprintf(text, size, "%s[%" PRId64 "]", from->place, index);
}

static bool read_fitted(const feed *self, const example_set *from, size_t index, bool is_mask, media *item,
                        dia_error *error) {
    if (!read_example(from, index, is_mask, item, error))
        return false;
    if (!from->files.count || fit_kind(item, self->port, error))
        return true;
    media_free(item);
    return fail_about(error, path_of_example(from, index));
}

static bool resample(const feed *self, media *item, dia_error *error) {
    if (!self->sample_rate || item->sample_rate == self->sample_rate)
        return true;
    if (self->is_enlarged && item->sample_rate < self->sample_rate)
        return fail(error, "the sound is at %d Hz, and so lacks what output \"%s\" is to add at %d Hz",
                    item->sample_rate, self->port->name, self->sample_rate);
    return replace_storage(item,
                           dia_sound_resample(&item->view, item->sample_rate, self->sample_rate, dia_soxr(), error));
}

/* Lays an example out as the data set takes it. */
static bool arrange(const feed *self, media *item, dia_error *error) {
    dia_tensor *view = &item->view;
    bool is_pictured = self->kind == DIA_SOURCE_PICTURE || self->kind == DIA_SOURCE_MASK;
    if (item->kind == MEDIA_VOLUME && is_pictured)
        return fail(error, "it is a volume, and \"%s\" learns from pictures: save each slice as one", self->port->name);
    if (item->kind == MEDIA_TENSOR && is_pictured)
        dia_array_as_picture(view);
    if (item->kind != MEDIA_SOUND)
        return true;
    if (!resample(self, item, error))
        return false;
    *view = (dia_tensor){
        view->data, view->dtype, 2, {view->shape[1], view->shape[0]}, {view->strides[1], view->strides[0]}};
    return true;
}

/* Reads a mask if there is a `format`. */
static dia_tensor *read_file_or_row(const feed *self, int64_t index, dia_mask_format *format, dia_error *error) {
    const example_set *from = set_of(self, &index);
    media item;
    if (!read_fitted(self, from, (size_t)index, format != NULL, &item, error))
        return NULL;
    if (!arrange(self, &item, error)) {
        prefix_error(error, from->files.count ? path_of_example(from, (size_t)index) : from->place);
        media_free(&item);
        return NULL;
    }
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
    if (!self->same_as)
        return read_file_or_row(self, index, NULL, error);
    const example_set *from = set_of(self, &index);
    dia_tensor label = dia_tensor_dense(DIA_I64, 0, NULL, &from->labels[index]);
    return converted(&label, DIA_I64, error);
}

static dia_tensor *read_mask_for_dataset(void *user, int64_t index, dia_mask_format *format, dia_error *error) {
    return read_file_or_row(user, index, format, error);
}

dia_source source_of(feed *self) {
    dia_source source;
    dia_source_init(&source, sizeof source, self->kind);
    source.read = self->same_as || self->sets[0].count ? read_for_dataset : NULL;
    source.read_mask = self->sets[0].count ? read_mask_for_dataset : NULL;
    source.describe = describe;
    source.user = self;
    source.is_multiband = self->is_multiband;
    return source;
}

/* `as_array` is the kind that the item has if its file does not say. The first format knew only pictures and tensors.
 */
static dia_source_kind kind_of(const media *item, dia_source_kind as_array, dia_source_kind as_picture) {
    if (item->kind == MEDIA_PICTURE)
        return as_picture;
    if (settings.resumes_first_format)
        return item->view.dtype == DIA_U8 && as_array != DIA_SOURCE_VOLUME ? as_array : DIA_SOURCE_TENSOR;
    return item->kind == MEDIA_SOUND ? DIA_SOURCE_SOUND : item->kind == MEDIA_VOLUME ? DIA_SOURCE_VOLUME : as_array;
}

bool examine_input(feed *self, dia_error *error) {
    media item;
    if (!read_fitted(self, &self->sets[0], 0, false, &item, error))
        return false;
    self->kind = kind_of(&item, dia_choose_input_kind(self->port, &item.view), DIA_SOURCE_PICTURE);
    self->is_multiband = item.is_multiband;
    media_free(&item);
    return true;
}

bool examine_target(feed *self, dia_source_kind input, dia_error *error) {
    media item;
    if (!read_fitted(self, &self->sets[0], 0, false, &item, error))
        return false;
    dia_loss_options stated;
    dia_loss_options_init(&stated, sizeof stated, asks_for_classes() ? DIA_LOSS_CROSS_ENTROPY : DIA_LOSS_MSE);
    bool is_stated = asks_for_classes() || asks_for_regression();
    self->kind = kind_of(&item, dia_choose_target_kind(self->port, &item.view, input, is_stated ? &stated : NULL),
                         asks_for_classes() ? DIA_SOURCE_MASK : DIA_SOURCE_PICTURE);
    self->is_multiband = item.is_multiband;
    media_free(&item);
    return true;
}
