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

void close_file(media *item) {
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

void inherit_notes(media *result, const media *source) {
    const int64_t *shape = result->view.shape;
    picture_notes_free(result->notes);
    result->notes = source->notes && !result->is_mask && result->kind == MEDIA_PICTURE
                        ? notes_for_result(source->notes, shape[1], shape[0], shape[2] < 3)
                        : NULL;
}

void media_free(media *item) {
    close_file(item);
    dia_tensor_free(item->storage);
    picture_notes_free(item->notes);
    sound_notes_free(item->sound_notes);
    *item = (media){0};
}
