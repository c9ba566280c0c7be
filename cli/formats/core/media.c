#include "common/message.h"
#include "formats/core/file.h"
#include "formats/notes/notes.h"
#include "formats/sound/notes.h"

#include <stdlib.h>

bool allocate_media(media *item, dia_dtype dtype, int rank, const int64_t *shape, dia_error *error) {
    dia_tensor like = dia_tensor_dense(dtype, rank, shape, NULL);
    return dia_tensor_check(&like, error) == DIA_OK && check_memory(dia_tensor_bytes(&like), error) &&
           replace_storage(item, dia_tensor_new(dtype, rank, shape, error));
}

bool replace_storage(media *item, dia_tensor *tensor) {
    if (!tensor)
        return false;
    dia_tensor_free(item->storage);
    item->storage = tensor;
    item->view = *tensor;
    return true;
}

dia_tensor box_of(const dia_tensor *whole, const int64_t *start, const int64_t *shape) {
    dia_tensor box = *whole;
    int64_t offset = 0;
    for (int axis = 0; axis < whole->rank; axis++) {
        offset += start[axis] * whole->strides[axis];
        box.shape[axis] = shape[axis];
    }
    if (offset)
        box.data = (char *)box.data + offset * (int64_t)dia_dtype_size(box.dtype);
    return box;
}

bool is_dense(const dia_tensor *tensor) {
    int64_t stride = 1;
    for (int axis = tensor->rank; axis-- > 0; stride *= tensor->shape[axis])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride)
            return false;
    return true;
}

void close_media(media *item) {
    media_file *file = item->file;
    if (!file)
        return;
    if (item->format && item->format->close)
        item->format->close(file);
    if (file->stream && file->is_output)
        output_close(&file->output, false, &(dia_error){0});
    else if (file->stream && file->stream != stdin)
        fclose(file->stream);
    gathering_free(file->gathering);
    free(file->path);
    free(file);
    item->file = NULL;
}

/* The axes of a picture or a volume that lie in space, or those of a video's frames. */
static int spatial_axes(const media *item, const int64_t **sizes) {
    *sizes = item->view.shape + (item->kind == MEDIA_VIDEO);
    return item->kind == MEDIA_VOLUME ? 3 : item->kind == MEDIA_PICTURE || item->kind == MEDIA_VIDEO ? 2 : 0;
}

void inherit_notes(media *result, const media *source) {
    const picture_notes *old = source->notes;
    const int64_t *sizes, *source_sizes;
    int rank = spatial_axes(result, &sizes);
    picture_notes_free(result->notes);
    result->notes = NULL;
    if (!old || !rank || rank != spatial_axes(source, &source_sizes))
        return;
    bool depicts = !result->is_mask && !result->classes;
    picture_notes *notes = result->notes = depicts && result->kind == MEDIA_PICTURE
                                               ? notes_for_result(old, sizes[1], sizes[0], sizes[2] < 3)
                                               : picture_notes_new();
    notes->place = place_for_result(&old->place, rank, sizes, source_sizes);
    notes->is_tiled = old->is_tiled;
    notes->is_big_tiff = old->is_big_tiff;
    notes->video_header = copy_bytes(old->video_header);
    result->is_lossy = depicts && source->is_lossy;
    if (depicts && result->view.dtype == source->view.dtype)
        notes->no_data = copy_bytes(old->no_data);
    /* Programs for TIFF lay a mask over its picture by the resolution. */
    if (!depicts && source->format && source->format->holds_any_values) {
        notes->has_unit = old->has_unit;
        for (int axis = 0; axis < 2; axis++)
            notes->density[axis] = old->density[axis ^ (orientation_of(old) >= 5)];
    }
}

void media_free(media *item) {
    close_media(item);
    dia_tensor_free(item->storage);
    picture_notes_free(item->notes);
    sound_notes_free(item->sound_notes);
    *item = (media){0};
}
