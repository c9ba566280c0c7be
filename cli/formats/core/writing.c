#include "common/message.h"
#include "formats/core/file.h"
#include "os/os.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const int64_t origin[DIA_MAX_RANK];

static const char *const kind_names[] = {
    [MEDIA_PICTURE] = "a picture",        [MEDIA_SOUND] = "a sound",
    [MEDIA_TENSOR] = "an array",          [MEDIA_VOLUME] = "a volume: write NIfTI, TIFF or .npy",
    [MEDIA_VIDEO] = "a video: write Y4M", [MEDIA_FINDINGS] = "classes or boxes"};

/* A full disk or a closed pipe says more than whatever the format made of it. */
static bool fail_writing(const media *item, dia_error *error) {
    const media_file *file = item->file;
    return fail(error, "cannot write %s: %s", output_name(file->path),
                ferror(file->stream) ? write_failure() : error->message);
}

static bool check_fits(const media *item, dia_error *error) {
    const dia_tensor *view = &item->view;
    int64_t longest = item->format->longest_side;
    if (!holds_kind(item->format, item->kind) && item->format->kind != MEDIA_TENSOR)
        return fail(error, "%s cannot hold %s", item->format->name, kind_names[item->kind]);
    if (!item->format->create && view->rank && view->shape[0] == DIA_FREE)
        return fail(error, "%s must know its length at the start: write a .npy file", item->format->name);
    if (longest && (view->shape[view->rank - 3] > longest || view->shape[view->rank - 2] > longest))
        return fail(error, "%s holds at most %" PRId64 " pixels on a side: write a TIFF", item->format->name, longest);
    if (item->format->kind != MEDIA_PICTURE || item->format->holds_any_values)
        return true;
    if (view->shape[2] > 4 || (item->is_multiband && view->shape[2] % 2 == 0))
        return fail(error, "%s cannot hold %" PRId64 " channels of which none is alpha: write a TIFF",
                    item->format->name, view->shape[2]);
    return view->dtype == DIA_U8 || view->dtype == DIA_U16 ||
           fail(error, "%s cannot hold pixels of %s: write a TIFF, or give --depth", item->format->name,
                dia_dtype_name(view->dtype));
}

bool create_media(const char *path, const file_format *format, media *item, dia_error *error) {
    if (strcmp(path, IN_MEMORY) == 0)
        return allocate_media(item, item->view.dtype, item->view.rank, item->view.shape, error);
    media_file *file = item->file = checked(calloc(1, sizeof *file));
    *file = (media_file){.path = checked(strdup(path)), .is_output = true};
    item->format = format;
    if (!(format->writes_pipes ? output_open_stream : output_open)(&file->output, file->path, error))
        return false;
    file->stream = file->output.stream;
    file->is_pipe = file->output.is_direct;
    if (!format->create)
        memcpy(file->block, item->view.shape, sizeof file->block);
    return (check_fits(item, error) && (!format->create || format->create(item, error))) || fail_writing(item, error);
}

static bool deliver(media *item, const int64_t *start, const dia_tensor *box, dia_error *error) {
    if (item->format->create)
        return item->format->write_box(item, start, box, error);
    media whole = *item;
    whole.view = *box;
    return item->format->write(item->file->stream, &whole, error);
}

static bool deliver_converted(media *item, const int64_t *start, const dia_tensor *from, dia_error *error) {
    if (from->dtype == item->view.dtype && is_dense(from))
        return deliver(item, start, from, error);
    media own = {0};
    bool ok = allocate_media(&own, item->view.dtype, from->rank, from->shape, error) &&
              dia_tensor_copy(&own.view, from, error) == DIA_OK && deliver(item, start, &own.view, error);
    media_free(&own);
    return ok;
}

bool write_box(media *item, const int64_t *start, const dia_tensor *from, dia_error *error) {
    media_file *file = item->file;
    const dia_tensor *whole = &item->view;
    bool is_inside = from->rank == whole->rank;
    for (int axis = 0; is_inside && axis < from->rank; axis++)
        is_inside = start[axis] >= 0 &&
                    (whole->shape[axis] == DIA_FREE || start[axis] + from->shape[axis] <= whole->shape[axis]);
    if (!is_inside)
        return fail(error, "a region lies outside the output");
    if (!file) {
        dia_tensor place = box_of(whole, start, from->shape);
        return dia_tensor_copy(&place, from, error) == DIA_OK;
    }
    file->written += dia_tensor_count(from);
    bool ok = !dia_tensor_count(from) ||
              (from->rank && file->block[0] > 0 ? gather(item, start, from, deliver_converted, error)
                                                : deliver_converted(item, start, from, error));
    return (ok && !ferror(file->stream)) || fail_writing(item, error);
}

bool finish_writing(media *item, dia_error *error) {
    const file_format *format = item->format;
    media_file *file = item->file;
    bool has_length = !item->view.rank || item->view.shape[0] != DIA_FREE;
    bool ok = !has_length || file->written == dia_tensor_count(&item->view) || fail(error, "a part of it is missing");
    if (ok && format->create)
        ok = !format->finish_writing || format->finish_writing(item, error);
    else if (ok && !file->written)
        ok = deliver(item, origin, &item->view, error);
    return (ok && fflush(file->stream) == 0 && !ferror(file->stream)) || fail_writing(item, error);
}

bool commit_media(media *item, dia_error *error) {
    media_file *file = item->file;
    if (item->format->close)
        item->format->close(file);
    bool ok = output_close(&file->output, true, error);
    gathering_free(file->gathering);
    free(file->path);
    free(file);
    item->file = NULL;
    return ok;
}

bool draft_media(const char *path, const file_format *format, media *item, dia_error *error) {
    dia_tensor whole = item->view;
    return create_media(path, format, item, error) && write_box(item, origin, &whole, error);
}

bool write_media(const char *path, const file_format *format, const media *item, dia_error *error) {
    media borrowed = *item;
    bool ok = draft_media(path, format, &borrowed, error) && finish_writing(&borrowed, error) &&
              commit_media(&borrowed, error);
    close_media(&borrowed);
    return ok;
}
