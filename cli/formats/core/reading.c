#include "common/message.h"
#include "formats/core/file.h"
#include "formats/picture.h"
#include "os/os.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The limits of a pipe that waits in a temporary file, to be read whole or in pieces. */
enum { MOST_WHOLE_GIB = 2, MOST_PIECEWISE_GIB = 16 };

enum { SIGNATURE_BYTES = 12 };

static const int64_t origin[DIA_MAX_RANK];

size_t read_bytes(media_file *file, void *data, size_t size) {
    size_t known = file->head_size - file->head_taken < size ? file->head_size - file->head_taken : size;
    if (known)
        memcpy(data, file->head + file->head_taken, known);
    file->head_taken += known;
    return known + fread((char *)data + known, 1, size - known, file->stream);
}

static void replace_stream(media_file *file, FILE *stream) {
    if (file->stream != stdin)
        fclose(file->stream);
    file->stream = stream;
}

static bool spool(media_file *file, int most_gib, dia_error *error) {
    FILE *copy = open_scratch(error);
    if (!copy)
        return false;
    char block[1 << 16];
    uint64_t limit = (uint64_t)most_gib << 30;
    for (size_t size; !ferror(copy) && file->size <= limit && (size = read_bytes(file, block, sizeof block));)
        file->size += fwrite(block, 1, size, copy);
    bool ok = (!ferror(file->stream) || fail(error, "%s", strerror(errno))) &&
              ((fflush(copy) == 0 && !ferror(copy)) || fail_scratch(error)) &&
              (file->size <= limit || fail(error, "larger than a pipe's limit of %d GiB: give a file", most_gib));
    replace_stream(file, copy);
    file->is_pipe = false;
    return ok;
}

static bool recognize(media *item, const char *path, dia_error *error) {
    media_file *file = item->file;
    file->stream = is_standard_stream(path) ? stdin : open_to_read(path);
    file_facts facts = file->stream ? facts_of_descriptor(fileno(file->stream)) : (file_facts){0};
    if (facts.kind == NO_FILE)
        return fail(error, "%s", strerror(errno));
    file->is_pipe = facts.kind != REGULAR_FILE || ftello(file->stream) != 0;
    file->size = file->is_pipe ? 0 : facts.size;
    /* A live pipe may hold no more than one small frame until that is answered. */
    file->head_size = fread(file->head, 1, SIGNATURE_BYTES, file->stream);
    const file_format *format = format_of_content((bytes){file->head, file->head_size}, error);
    if (!format || !format->reads_pipes || format->is_guessed)
        file->head_size += fread(file->head + file->head_size, 1, sizeof file->head - file->head_size, file->stream);
    if (ferror(file->stream))
        return fail(error, "%s", strerror(errno));
    format = format_of_content((bytes){file->head, file->head_size}, error);
    if (!format || (file->is_pipe && !format->reads_pipes &&
                    !spool(file, format->open ? MOST_PIECEWISE_GIB : MOST_WHOLE_GIB, error)))
        return false;
    item->format = format;
    item->kind = format->kind;
    if (file->is_pipe)
        return true;
    file->head_taken = file->head_size;
    return fseeko(file->stream, 0, SEEK_SET) == 0 || fail(error, "%s", strerror(errno));
}

static bool read_whole(media *item, dia_error *error) {
    bytes content = {0};
    bool ok = read_stream(item->file->stream, &content, error) && item->format->read(content, item, error);
    free(content.data);
    return ok;
}

bool open_media(const char *path, media *item, dia_error *error) {
    const char *name = input_name(path);
    item->file = checked(calloc(1, sizeof *item->file));
    item->file->path = checked(strdup(name));
    if (!recognize(item, path, error) || !(item->format->open ? item->format->open : read_whole)(item, error)) {
        media_free(item);
        return fail_about(error, name);
    }
    if (item->storage)
        close_media(item);
    return true;
}

/* The format fills a dense box of its own type, of which a file that ends leaves a part. */
static bool read_converted(media *item, const int64_t *start, const dia_tensor *to, dia_error *error) {
    media own = {0};
    bool ok = allocate_media(&own, item->view.dtype, to->rank, to->shape, error) &&
              item->format->read_box(item, start, &own.view, error);
    dia_tensor filled = *to;
    if (ok && to->rank && item->view.shape[0] != DIA_FREE && start[0] + to->shape[0] > item->view.shape[0])
        filled.shape[0] = own.view.shape[0] = item->view.shape[0] - start[0];
    ok = ok && dia_tensor_copy(&filled, &own.view, error) == DIA_OK;
    media_free(&own);
    return ok;
}

bool read_box(media *item, const int64_t *start, const dia_tensor *to, dia_error *error) {
    const dia_tensor *whole = &item->view;
    bool is_inside = to->rank == whole->rank;
    for (int axis = 0; is_inside && axis < to->rank; axis++)
        is_inside =
            start[axis] >= 0 && (whole->shape[axis] == DIA_FREE || start[axis] + to->shape[axis] <= whole->shape[axis]);
    if (!is_inside)
        return fail(error, "a region lies outside the input");
    if (!dia_tensor_count(to))
        return true;
    if (!is_in_file(item)) {
        dia_tensor from = box_of(whole, start, to->shape);
        return dia_tensor_copy(to, &from, error) == DIA_OK;
    }
    return (to->dtype == whole->dtype && is_dense(to) ? item->format->read_box : read_converted)(item, start, to,
                                                                                                 error) ||
           fail_about(error, item->file->path);
}

bool finish_reading(media *item, dia_error *error) {
    return !is_in_file(item) || !item->format->finish_reading || item->format->finish_reading(item, error) ||
           fail_about(error, item->file->path);
}

static bool allocate_like(media *whole, const media *item, int64_t length, dia_error *error) {
    dia_tensor like = item->view;
    like.shape[0] = length;
    return ((item->kind == MEDIA_SOUND || item->kind == MEDIA_TENSOR ||
             check_pixels(like.rank - 1, like.shape, error)) &&
            allocate_media(whole, like.dtype, like.rank, like.shape, error)) ||
           fail_about(error, item->file->path);
}

/* Doubles the room until the end is met. */
static bool load_to_end(media *item, media *whole, dia_error *error) {
    for (int64_t start[DIA_MAX_RANK] = {0}; item->view.shape[0] == DIA_FREE; start[0] = whole->view.shape[0]) {
        media before = *whole;
        *whole = (media){0};
        bool ok = allocate_like(whole, item, 2 * start[0] + 1, error);
        if (ok && start[0])
            memcpy(whole->view.data, before.view.data, dia_tensor_bytes(&before.view));
        media_free(&before);
        dia_tensor rest = box_of(&whole->view, start, whole->view.shape);
        rest.shape[0] -= start[0];
        if (!ok || !read_box(item, start, &rest, error))
            return false;
    }
    whole->view.shape[0] = item->view.shape[0];
    return true;
}

bool load_media(media *item, dia_error *error) {
    if (!is_in_file(item))
        return true;
    media whole = {0};
    bool ok =
        item->view.rank && item->view.shape[0] == DIA_FREE
            ? load_to_end(item, &whole, error)
            : allocate_like(&whole, item, item->view.shape[0], error) && read_box(item, origin, &whole.view, error);
    if (!ok || !finish_reading(item, error)) {
        media_free(&whole);
        return false;
    }
    close_media(item);
    replace_storage(item, whole.storage);
    item->view = whole.view;
    return true;
}

static bool open_and_load(const char *path, media *item, dia_error *error) {
    if (open_media(path, item, error) && load_media(item, error))
        return true;
    media_free(item);
    return false;
}

bool read_media(const char *path, media *item, dia_error *error) {
    *item = (media){0};
    return open_and_load(path, item, error);
}

bool read_mask(const char *path, media *item, dia_error *error) {
    *item = (media){.is_mask = true};
    return open_and_load(path, item, error);
}
