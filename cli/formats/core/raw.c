#include "formats/core/raw.h"

#include "common/message.h"
#include "os/os.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* To pass over a gap of this many bytes costs about as much as another call. */
enum { GAP_BYTES = 4096, SPAN_BYTES = 1 << 20 };

bool read_at(int descriptor, uint64_t offset, void *data, size_t size, dia_error *error) {
    for (size_t done = 0; done < size;) {
        int64_t found = read_part(descriptor, (char *)data + done, size - done, offset + done);
        if (found <= 0)
            return fail(error, "%s", found ? strerror(errno) : "the file has been cut off");
        done += (size_t)found;
    }
    return true;
}

bool write_at(int descriptor, uint64_t offset, const void *data, size_t size, dia_error *error) {
    for (size_t done = 0; done < size;) {
        int64_t taken = write_part(descriptor, (const char *)data + done, size - done, offset + done);
        if (taken <= 0)
            return fail(error, "%s", strerror(errno));
        done += (size_t)taken;
    }
    return true;
}

void swap_bytes(void *data, size_t size, size_t element_size) {
    unsigned char *element = data;
    for (; element_size > 1 && size >= element_size; size -= element_size, element += element_size)
        for (size_t i = 0, j = element_size - 1; i < j; i++, j--) {
            unsigned char first = element[i];
            element[i] = element[j];
            element[j] = first;
        }
}

void use_fortran_order(dia_tensor *layout) {
    for (int axis = 0; dia_tensor_count(layout) && axis < layout->rank; axis++)
        layout->strides[axis] = axis ? layout->strides[axis - 1] * layout->shape[axis - 1] : 1;
}

typedef struct transfer {
    const raw_array *array;
    bool writes;
    unsigned char *room; /* For one span. */
} transfer;

/* Moves a box through the one span of the file that holds it. */
static bool move_span(const transfer *self, int64_t first, int64_t span, const dia_tensor *box, dia_error *error) {
    const raw_array *array = self->array;
    size_t element_size = dia_dtype_size(array->layout.dtype), size = (size_t)span * element_size;
    uint64_t offset = array->offset + (uint64_t)first * element_size;
    dia_tensor stored = array->layout;
    stored.data = self->room;
    memcpy(stored.shape, box->shape, sizeof stored.shape);
    if ((!self->writes || span > dia_tensor_count(box)) && !read_at(array->descriptor, offset, self->room, size, error))
        return false;
    if (self->writes)
        return dia_tensor_copy(&stored, box, error) == DIA_OK &&
               write_at(array->descriptor, offset, self->room, size, error);
    if (array->is_swapped)
        swap_bytes(self->room, size, element_size);
    for (size_t i = 0; stored.dtype == DIA_BOOL && i < size; i++)
        self->room[i] = self->room[i] != 0;
    return dia_tensor_copy(box, &stored, error) == DIA_OK;
}

/* Halves the box along its slowest axis until its span is short, and the gaps in it are too. */
static bool move(const transfer *self, int64_t first, const dia_tensor *box, dia_error *error) {
    const int64_t *strides = self->array->layout.strides;
    int64_t span = 1, element_size = (int64_t)dia_dtype_size(self->array->layout.dtype), widest_gap = 0;
    int slowest = -1;
    for (int axis = 0; axis < box->rank; axis++) {
        if (box->shape[axis] == 1)
            continue;
        int64_t inner = 1;
        for (int other = 0; other < box->rank; other++)
            inner += strides[other] < strides[axis] ? (box->shape[other] - 1) * strides[other] : 0;
        widest_gap = strides[axis] - inner > widest_gap ? strides[axis] - inner : widest_gap;
        span += (box->shape[axis] - 1) * strides[axis];
        slowest = slowest < 0 || strides[axis] > strides[slowest] ? axis : slowest;
    }
    if (slowest < 0 || (span * element_size <= SPAN_BYTES && widest_gap * element_size <= GAP_BYTES))
        return move_span(self, first, span, box, error);
    int64_t start[DIA_MAX_RANK] = {0};
    dia_tensor near = *box;
    start[slowest] = near.shape[slowest] /= 2;
    dia_tensor far = box_of(box, start, box->shape);
    far.shape[slowest] -= start[slowest];
    return move(self, first, &near, error) && move(self, first + start[slowest] * strides[slowest], &far, error);
}

static bool move_box(const raw_array *array, bool writes, const int64_t *start, const dia_tensor *box,
                     dia_error *error) {
    int64_t first = 0;
    for (int axis = 0; axis < box->rank; axis++)
        first += start[axis] * array->layout.strides[axis];
    transfer self = {array, writes, checked(malloc(SPAN_BYTES))};
    bool ok = !dia_tensor_count(box) || move(&self, first, box, error);
    free(self.room);
    return ok;
}

bool read_raw_box(const raw_array *array, const int64_t *start, const dia_tensor *to, dia_error *error) {
    return move_box(array, false, start, to, error);
}

bool write_raw_box(const raw_array *array, const int64_t *start, const dia_tensor *from, dia_error *error) {
    return move_box(array, true, start, from, error);
}
