#include "train/slices.h"

#include "common/kinds.h"
#include "common/message.h"
#include "formats/picture.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { FEWEST_STACKS_TO_SPLIT = 5 };

/* Opening a stack may unpack all of it, so the latest stays open. */
typedef struct open_stack {
    pthread_mutex_t lock;
    media item;
    const char *path; /* NULL if none is open */
    bool is_mask;
} open_stack;

static int slice_axis(const media *stack) {
    return is_scan(stack) ? 2 : 0;
}

static void adopt_slices(example_set *self, slice *slices, size_t count) {
    self->slices = slices;
    self->count = count;
    self->latest = checked(calloc(1, sizeof *self->latest));
    pthread_mutex_init(&self->latest->lock, NULL);
}

/* Gives 0 for a file that is one example. */
static bool count_slices(example_set *self, const char *path, const dia_tensor_info *input, int64_t *count,
                         dia_error *error) {
    const file_format *format = format_of_file(path);
    media item = {0};
    *count = 0;
    if (!format || !holds_kind(format, MEDIA_VOLUME))
        return true;
    if (!open_media(path, &item, error))
        return false;
    bool ok = settle_kind(&item, input, error) || fail_about(error, path);
    if (ok && item.kind == MEDIA_VOLUME) {
        *count = item.view.shape[slice_axis(&item)];
        self->has_scans |= is_scan(&item);
    }
    media_free(&item);
    return ok;
}

bool cut_stacks(example_set *self, const dia_tensor_info *input, dia_error *error) {
    slice *slices = NULL;
    size_t total = 0, room = 0;
    bool ok = true, has_stacks = false;
    for (size_t file = 0; ok && file < self->files.count; file++) {
        int64_t count;
        ok = count_slices(self, self->files.paths[file], input, &count, error);
        has_stacks |= count > 0;
        for (int64_t index = 0; !index || index < count; index++) {
            if (total == room)
                slices = resize_array(slices, room = 2 * room + 1, sizeof *slices);
            slices[total++] = (slice){file, index, count};
        }
    }
    if (ok && has_stacks)
        adopt_slices(self, slices, total);
    else
        free(slices);
    return ok;
}

void cut_like(example_set *self, const example_set *lead) {
    slice *slices = checked(calloc(lead->count, sizeof *slices));
    adopt_slices(self, memcpy(slices, lead->slices, lead->count * sizeof *slices), lead->count);
}

size_t count_held_slices(const example_set *self, size_t wanted) {
    if (!wanted || wanted >= self->count || self->files.count < FEWEST_STACKS_TO_SPLIT)
        return wanted;
    const slice *first = &self->slices[self->count - wanted];
    size_t more = wanted + (size_t)first->index;
    bool is_spared =
        first->file + 1 < self->files.count && first->index && (2 * first->index > first->count || !first->file);
    return is_spared ? more - (size_t)first->count : more;
}

static bool open_latest(open_stack *self, const char *path, bool is_mask, dia_error *error) {
    if (self->path == path && self->is_mask == is_mask)
        return true;
    if (self->path)
        media_free(&self->item);
    self->item = (media){.is_mask = self->is_mask = is_mask};
    self->path = open_media(path, &self->item, error) ? path : NULL;
    return self->path != NULL;
}

static bool copy_slice(open_stack *from, const slice *part, media *item, dia_error *error) {
    media *stack = &from->item;
    int axis = slice_axis(stack);
    int64_t count = stack->kind == MEDIA_VOLUME ? stack->view.shape[axis] : 1, start[4] = {0};
    if (count != part->count || stack->kind != MEDIA_VOLUME)
        return fail(error, "%s: it holds %" PRId64 " slice%s, and its input holds %" PRId64, from->path, count,
                    count == 1 ? "" : "s", part->count);
    const int64_t *whole = stack->view.shape, shape[3] = {whole[axis == 0], whole[axis == 0 ? 2 : 1], whole[3]};
    *item = (media){MEDIA_PICTURE, .is_lossy = stack->is_lossy, .is_multiband = stack->is_multiband,
                    .palette_size = stack->palette_size};
    memcpy(item->palette, stack->palette, sizeof item->palette);
    /* Voxels are measurements, whatever their type. */
    dia_dtype dtype = is_scan(stack) && !from->is_mask ? DIA_F32 : stack->view.dtype;
    if (!check_pixels(2, shape, error) || !allocate_media(item, dtype, 3, shape, error))
        return fail_about(error, from->path);
    int64_t sizes[4] = {whole[0], whole[1], whole[2], whole[3]};
    sizes[axis] = 1;
    start[axis] = part->index;
    dia_tensor box = dia_tensor_dense(dtype, 4, sizes, item->view.data);
    if (read_box(stack, start, &box, error))
        return true;
    media_free(item);
    return false;
}

bool read_slice(const example_set *self, size_t index, bool is_mask, media *item, dia_error *error) {
    open_stack *latest = self->latest;
    pthread_mutex_lock(&latest->lock);
    bool ok = open_latest(latest, path_of_example(self, index), is_mask, error) &&
              copy_slice(latest, &self->slices[index], item, error);
    pthread_mutex_unlock(&latest->lock);
    return ok;
}

void free_slices(example_set *self) {
    if (self->latest && self->latest->path)
        media_free(&self->latest->item);
    if (self->latest)
        pthread_mutex_destroy(&self->latest->lock);
    free(self->latest);
    free(self->slices);
}
