#include "run/regions.h"

#include "common/kinds.h"
#include "common/message.h"
#include "common/shapes.h"
#include "run/masks.h"

#include <string.h>

static dia_status status_of(bool ok) {
    return ok ? DIA_OK : DIA_ERROR_IO;
}

/* A box of a picture as one of a stack. */
static dia_tensor on_page(const dia_tensor *box, const int64_t *start, int64_t page, int64_t *place) {
    dia_tensor paged = {box->data, box->dtype, box->rank + 1, {1}};
    memcpy(paged.shape + 1, box->shape, (size_t)box->rank * sizeof *box->shape);
    memcpy(paged.strides + 1, box->strides, (size_t)box->rank * sizeof *box->strides);
    memcpy(place + 1, start, (size_t)box->rank * sizeof *start);
    place[0] = page;
    return paged;
}

static dia_status read_region(void *user, const int64_t *start, const dia_tensor *box, dia_error *error) {
    const reader *from = user;
    if (from->page == NO_PAGE)
        return status_of(read_box(from->item, start, box, error));
    int64_t place[DIA_MAX_RANK];
    dia_tensor paged = on_page(box, start, from->page, place);
    return status_of(read_box(from->item, place, &paged, error));
}

dia_region_source region_source(reader *from) {
    const media *item = from->item;
    dia_region_source source;
    dia_region_source_init(&source, sizeof source);
    source.tensor =
        from->page == NO_PAGE ? item->view : dia_tensor_dense(item->view.dtype, 3, item->view.shape + 1, NULL);
    source.tensor.data = is_in_file(item) ? NULL : source.tensor.data;
    source.read = read_region;
    source.user = from;
    source.is_multiband = item->is_multiband;
    source.has_channels = item->kind != MEDIA_TENSOR;
    source.slice_axis = is_scan(item) ? 2 : 0;
    return source;
}

static media described(const writer *self, const dia_image_result *made) {
    media_kind kind = !self->is_drawn ? MEDIA_TENSOR : made->tensor.rank == 3 ? MEDIA_PICTURE : MEDIA_VOLUME;
    return (media){kind, made->tensor, .classes = made->classes, .name = self->name,
                   .is_multiband = made->is_multiband};
}

static bool redraw(const writer *self, media *item, dia_error *error) {
    return item->kind != MEDIA_PICTURE || self->made.is_matte ||
           draw_as_mask(self->model, self->name, exact_format(self->to), item, error);
}

/* How one pixel is redrawn shows what the whole will be. */
static bool describe_redrawn(writer *self, media *item, dia_error *error) {
    if (item->kind != MEDIA_PICTURE || item->is_multiband)
        return true;
    dia_tensor whole = item->view;
    double pixel[4] = {0};
    item->view = dia_tensor_dense(whole.dtype, 3, (int64_t[]){1, 1, whole.shape[2]}, pixel);
    bool ok = redraw(self, item, error);
    self->is_redrawn = item->storage != NULL;
    item->view =
        dia_tensor_dense(item->view.dtype, 3, (int64_t[]){whole.shape[0], whole.shape[1], item->view.shape[2]}, NULL);
    dia_tensor_free(item->storage);
    item->storage = NULL;
    return ok;
}

static bool is_like(const dia_image_result *a, const dia_image_result *b) {
    return a->classes == b->classes && a->tensor.dtype == b->tensor.dtype && a->tensor.rank == b->tensor.rank &&
           memcmp(a->tensor.shape, b->tensor.shape, (size_t)a->tensor.rank * sizeof(int64_t)) == 0;
}

/* The pages of values lie along their batch axis, if they have one. */
static bool has_batch(const writer *self) {
    return !self->is_drawn && self->made.tensor.rank && self->made.tensor.shape[0] == 1;
}

static bool begin_file(writer *self, const dia_image_result *made, dia_error *error) {
    if (self->page > 0)
        return is_like(made, &self->made) ||
               fail(error, "output \"%s\" is %s, and was %s for the first page: save each page as a file of its own",
                    self->name, shape_of(&made->tensor).text, shape_of(&self->made.tensor).text);
    self->made = *made;
    media *item = self->result;
    *item = described(self, made);
    if (made->tensor.rank > (self->is_drawn ? 4 : DIA_MAX_RANK - 1) || (self->is_drawn && made->tensor.rank < 3))
        return fail(error, "output \"%s\" is %s, which is no picture or volume: write it as .npy", self->name,
                    shape_of(&made->tensor).text);
    if (!describe_redrawn(self, item, error))
        return false;
    if (self->pages) {
        int64_t origin[DIA_MAX_RANK] = {0};
        dia_tensor stack = has_batch(self) ? item->view : on_page(&item->view, origin, 0, (int64_t[DIA_MAX_RANK]){0});
        stack.shape[0] = self->pages;
        item->view = dia_tensor_dense(stack.dtype, stack.rank, stack.shape, NULL);
        item->kind = self->is_drawn ? MEDIA_VOLUME : MEDIA_TENSOR;
    }
    item->is_mask |= made->is_mask;
    if (self->is_drawn)
        inherit_notes(item, self->lead);
    return create_media(self->to->path, self->to->format, item, error);
}

static dia_status begin(void *user, const dia_image_result *made, dia_error *error) {
    return status_of(begin_file(user, made, error));
}

static dia_status write_region(void *user, const int64_t *start, const dia_tensor *box, dia_error *error) {
    const writer *self = user;
    media part = described(self, &self->made);
    part.view = *box;
    int64_t place[DIA_MAX_RANK] = {0};
    memcpy(place, start, (size_t)box->rank * sizeof *start);
    bool ok = !self->is_redrawn || redraw(self, &part, error);
    if (self->pages && has_batch(self))
        place[0] = self->page;
    else if (self->pages)
        part.view = on_page(&part.view, start, self->page, place);
    ok = ok && write_box(self->result, place, &part.view, error);
    media_free(&part);
    return status_of(ok);
}

/* Values may still have to become a picture or a sound, and JPEG needs to see all of a mask. */
const dia_region_sink *region_sink(writer *self, dia_region_sink *sink) {
    const file_format *format = self->to->format;
    bool is_final = self->is_drawn ? format != &jpeg_format : format->kind == MEDIA_TENSOR;
    if (!self->pages && !(is_final && format->create && strcmp(self->to->path, IN_MEMORY) != 0))
        return NULL;
    dia_region_sink_init(sink, sizeof *sink);
    sink->begin = begin;
    sink->write = write_region;
    sink->user = self;
    return sink;
}

bool adopt_result(writer *self, const dia_image_result *made, dia_error *error) {
    if (is_in_file(self->result))
        return true;
    self->made = *made;
    *self->result = described(self, made);
    if (!redraw(self, self->result, error))
        return false;
    self->result->is_mask |= made->is_mask;
    if (self->is_drawn)
        inherit_notes(self->result, self->lead);
    return true;
}
