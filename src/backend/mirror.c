#include "backend/mirror.h"

#include "base/memory.h"

#include <string.h>

typedef struct mirror {
    dia_attachment base;
    dia_device *device;
    dia_buffer *buffer;
    bool is_ahead;
} mirror;

static mirror *mirror_of(const void *block) {
    return block ? (mirror *)*dia_attachment_of(block) : NULL;
}

static void free_mirror(dia_attachment *attachment) {
    mirror *m = (mirror *)attachment;
    m->device->backend->free_buffer(m->device, m->buffer);
    dia_free(m);
}

void dia_drop_mirror(void *block) {
    if (!mirror_of(block))
        return;
    free_mirror(&mirror_of(block)->base);
    *dia_attachment_of(block) = NULL;
}

static dia_status attach(dia_device *device, void *block, dia_error *error) {
    dia_buffer *buffer;
    DIA_TRY(device->backend->allocate(device, dia_block_bytes(block), &buffer, error));
    mirror *m = dia_alloc(NULL, sizeof *m);
    if (!m) {
        device->backend->free_buffer(device, buffer);
        return dia_fail_memory(error);
    }
    *m = (mirror){{free_mirror}, device, buffer};
    *dia_attachment_of(block) = &m->base;
    return DIA_OK;
}

dia_status dia_mirror(dia_device *device, void *block, dia_buffer **buffer, dia_error *error) {
    const mirror *m = mirror_of(block);
    if (!m || m->device != device || device->backend->is_lost(device, m->buffer)) {
        DIA_TRY(dia_fetch_block(block, error));
        dia_drop_mirror(block);
        DIA_TRY(attach(device, block, error));
        m = mirror_of(block);
        dia_status status = device->backend->upload(device, m->buffer, block, error);
        if (status != DIA_OK) {
            dia_drop_mirror(block);
            return status;
        }
    }
    *buffer = m->buffer;
    return DIA_OK;
}

void dia_outdate(void *block) {
    if (mirror_of(block))
        mirror_of(block)->is_ahead = true;
}

dia_status dia_fetch_block(void *block, dia_error *error) {
    mirror *m = mirror_of(block);
    if (!m || !m->is_ahead)
        return DIA_OK;
    DIA_TRY(m->device->backend->download(m->device, block, m->buffer, error));
    DIA_TRY(m->device->backend->wait(m->device, error));
    /* Another thread may have met a failure between the two. */
    if (m->device->backend->is_lost(m->device, m->buffer))
        return dia_fail(error, DIA_ERROR_DEVICE, "the device was lost while its values were read");
    m->is_ahead = false;
    return DIA_OK;
}

dia_status dia_clone_block(const dia_allocator *allocator, void *block, void **clone, dia_error *error) {
    const mirror *m = mirror_of(block);
    void *copy = dia_alloc(allocator, dia_block_bytes(block));
    if (!copy)
        return dia_fail_memory(error);
    dia_status status = DIA_OK;
    if (!m || !m->is_ahead)
        memcpy(copy, block, dia_block_bytes(block));
    else if ((status = attach(m->device, copy, error)) == DIA_OK)
        status = m->device->backend->copy(m->device, mirror_of(copy)->buffer, m->buffer, error);
    dia_outdate(copy);
    if (status == DIA_OK)
        *clone = copy;
    else
        dia_free(copy);
    return status;
}

dia_status dia_clear_block(void *block, dia_error *error) {
    const mirror *m = mirror_of(block);
    if (m && !m->device->backend->is_lost(m->device, m->buffer)) {
        dia_outdate(block);
        return m->device->backend->copy(m->device, m->buffer, NULL, error);
    }
    dia_drop_mirror(block);
    if (block)
        memset(block, 0, dia_block_bytes(block));
    return DIA_OK;
}
