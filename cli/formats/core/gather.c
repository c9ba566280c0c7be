/* Boxes of any shape become the blocks that a format writes. Only blocks that are begun and not yet due take memory. */
#include "common/message.h"
#include "formats/core/file.h"

#include <stdlib.h>

typedef struct partial {
    dia_tensor *block;
    int64_t missing; /* Elements. */
} partial;

typedef struct gathering {
    int64_t grid[DIA_MAX_RANK], count, next; /* The last is the first block that is not written, in raster order. */
    partial *partials;
} gathering;

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static gathering *gathering_new(const media *item, dia_error *error) {
    gathering self = {.count = 1};
    for (int axis = 0; axis < item->view.rank; axis++)
        self.count *= self.grid[axis] = (item->view.shape[axis] - 1) / item->file->block[axis] + 1;
    if (!check_memory((uint64_t)self.count * sizeof(partial), error))
        return NULL;
    self.partials = checked(calloc((size_t)self.count, sizeof(partial)));
    gathering *made = checked(malloc(sizeof self));
    *made = self;
    return made;
}

void gathering_free(gathering *self) {
    for (int64_t i = 0; self && i < self->count; i++)
        dia_tensor_free(self->partials[i].block);
    if (self)
        free(self->partials);
    free(self);
}

static void locate(const media *item, int64_t index, int64_t *corner, int64_t *shape) {
    const media_file *file = item->file;
    for (int axis = item->view.rank; axis-- > 0; index /= file->gathering->grid[axis]) {
        corner[axis] = index % file->gathering->grid[axis] * file->block[axis];
        shape[axis] = least(file->block[axis], item->view.shape[axis] - corner[axis]);
    }
}

static bool release(media *item, int64_t index, block_writer *deliver, dia_error *error) {
    partial *own = &item->file->gathering->partials[index];
    int64_t corner[DIA_MAX_RANK] = {0}, shape[DIA_MAX_RANK] = {0};
    locate(item, index, corner, shape);
    bool ok = deliver(item, corner, own->block, error);
    dia_tensor_free(own->block);
    own->block = NULL;
    return ok;
}

static bool add_to_block(media *item, int64_t index, const int64_t *start, const dia_tensor *from,
                         block_writer *deliver, dia_error *error) {
    gathering *self = item->file->gathering;
    int64_t corner[DIA_MAX_RANK] = {0}, shape[DIA_MAX_RANK] = {0}, in_block[DIA_MAX_RANK] = {0},
            in_box[DIA_MAX_RANK] = {0}, size[DIA_MAX_RANK] = {0};
    locate(item, index, corner, shape);
    bool is_all = true;
    for (int axis = 0; axis < from->rank; axis++) {
        int64_t first = start[axis] > corner[axis] ? start[axis] : corner[axis];
        in_block[axis] = first - corner[axis];
        in_box[axis] = first - start[axis];
        size[axis] = least(shape[axis] - in_block[axis], from->shape[axis] - in_box[axis]);
        is_all = is_all && size[axis] == shape[axis];
    }
    dia_tensor part = box_of(from, in_box, size);
    bool takes_any_order = item->file->takes_any_order;
    if (is_all && (takes_any_order || index == self->next)) {
        self->next++;
        return deliver(item, corner, &part, error);
    }
    partial *own = &self->partials[index];
    if (!own->block) {
        media room = {0};
        if (!allocate_media(&room, item->view.dtype, from->rank, shape, error))
            return false;
        *own = (partial){room.storage, dia_tensor_count(room.storage)};
    }
    dia_tensor place = box_of(own->block, in_block, size);
    own->missing -= dia_tensor_count(&part);
    return dia_tensor_copy(&place, &part, error) == DIA_OK &&
           (!takes_any_order || own->missing || release(item, index, deliver, error));
}

static bool release_in_order(media *item, block_writer *deliver, dia_error *error) {
    gathering *self = item->file->gathering;
    while (self->next < self->count && self->partials[self->next].block && !self->partials[self->next].missing)
        if (!release(item, self->next++, deliver, error))
            return false;
    return true;
}

bool gather(media *item, const int64_t *start, const dia_tensor *from, block_writer *deliver, dia_error *error) {
    media_file *file = item->file;
    if (!file->gathering && !(file->gathering = gathering_new(item, error)))
        return false;
    int64_t first[DIA_MAX_RANK], span[DIA_MAX_RANK], touched = 1;
    for (int axis = 0; axis < from->rank; axis++) {
        first[axis] = start[axis] / file->block[axis];
        touched *= span[axis] = (start[axis] + from->shape[axis] - 1) / file->block[axis] - first[axis] + 1;
    }
    for (int64_t i = 0; i < touched; i++) {
        int64_t index = 0, rest = i, stride = 1;
        for (int axis = from->rank; axis-- > 0; rest /= span[axis], stride *= file->gathering->grid[axis])
            index += (first[axis] + rest % span[axis]) * stride;
        if (!add_to_block(item, index, start, from, deliver, error) ||
            (!file->takes_any_order && !release_in_order(item, deliver, error)))
            return false;
    }
    return true;
}
