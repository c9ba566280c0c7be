/* A device's memory: buffers, and the slots and weights that are made of them. */

#include "base/integers.h"
#include "base/memory.h"
#include "gpu/device.h"

#include <inttypes.h>
#include <string.h>

/* So that a shader may read any buffer in whole vectors. */
enum { GRAIN = 16 };

static int64_t page_count(const dia_gpu_device *device, int64_t bytes) {
    return dia_gpu_page_count(&device->abilities, bytes);
}

static size_t bytes_in_page(const dia_gpu_device *device, int64_t bytes, int64_t page) {
    return (size_t)dia_min(bytes - page * device->abilities.page_bytes, device->abilities.page_bytes);
}

dia_status dia_gpu_buffer_open(dia_gpu_device *device, dia_buffer *buffer, bool holds_uniforms, dia_error *error) {
    if (buffer->pages)
        return DIA_OK;
    int64_t bytes = dia_round_up(dia_max(buffer->bytes, 1), GRAIN), count = page_count(device, bytes);
    if (!(buffer->pages = dia_alloc_zeroed(&device->allocator, (size_t)count * sizeof(dia_gpu_page *))))
        return dia_fail_memory(error);
    int64_t made = 0;
    while (made < count && (buffer->pages[made] =
                                dia_gpu_page_new(device->context, bytes_in_page(device, bytes, made), holds_uniforms)))
        made++;
    *buffer = (dia_buffer){device->buffers, &device->buffers, buffer->bytes, buffer->pages, ++device->serials};
    if (buffer->next)
        buffer->next->link = &buffer->next;
    device->buffers = buffer;
    if (made == count)
        return DIA_OK;
    dia_gpu_buffer_close(device, buffer);
    DIA_TRY(dia_gpu_finish(device, error));
    return dia_fail(error, DIA_ERROR_DEVICE, "the GPU's memory has run out: it has no room for %" PRId64 " more bytes",
                    bytes);
}

/* Work that is queued but not submitted would otherwise run after the change. */
static void submit_users(dia_gpu_device *device, const dia_buffer *buffer) {
    if (buffer->submission == device->submission)
        dia_gpu_flush(device);
}

void dia_gpu_buffer_close(dia_gpu_device *device, dia_buffer *buffer) {
    if (!buffer->pages)
        return;
    submit_users(device, buffer);
    for (int64_t page = 0; page < page_count(device, buffer->bytes); page++)
        dia_gpu_page_free(buffer->pages[page]);
    dia_free(buffer->pages);
    buffer->pages = NULL;
    if ((*buffer->link = buffer->next))
        buffer->next->link = buffer->link;
}

void dia_gpu_upload(dia_gpu_device *device, dia_buffer *to, const void *from, int64_t bytes) {
    submit_users(device, to);
    for (int64_t page = 0; bytes && page < page_count(device, bytes); page++) {
        const char *start = (const char *)from + page * device->abilities.page_bytes;
        size_t size = bytes_in_page(device, bytes, page), words = size / 4 * 4;
        char last[4] = {0};
        memcpy(last, start + words, size - words);
        if (words)
            dia_gpu_write(device->context, to->pages[page], 0, start, words);
        if (size > words)
            dia_gpu_write(device->context, to->pages[page], words, last, sizeof last);
    }
    to->submission = device->submission;
    device->info.bytes_uploaded += bytes;
}

void dia_gpu_download(dia_gpu_device *device, void *to, dia_buffer *from, int64_t bytes) {
    for (int64_t page = 0; bytes && page < page_count(device, bytes); page++)
        dia_gpu_read(device->context, (char *)to + page * device->abilities.page_bytes, from->pages[page],
                     bytes_in_page(device, bytes, page));
    from->submission = device->submission;
    device->info.bytes_downloaded += bytes;
}

void dia_gpu_copy_buffer(dia_gpu_device *device, dia_buffer *to, dia_buffer *from, int64_t bytes) {
    for (int64_t page = 0; bytes && page < page_count(device, bytes); page++)
        dia_gpu_copy(device->context, to->pages[page], from ? from->pages[page] : NULL,
                     bytes_in_page(device, dia_round_up(bytes, 4), page));
    to->submission = (from ? from : to)->submission = device->submission;
}

static dia_status add_slots(dia_gpu_device *device, dia_device_memory *memory, int count, dia_error *error) {
    dia_buffer **slots = dia_alloc_zeroed(&device->allocator, (size_t)count * sizeof(dia_buffer *));
    if (!slots)
        return dia_fail_memory(error);
    for (int i = 0; i < memory->count; i++)
        slots[i] = memory->slots[i];
    dia_free(memory->slots);
    for (memory->slots = slots; memory->count < count; memory->count++)
        if (!(slots[memory->count] = dia_alloc_zeroed(&device->allocator, sizeof(dia_buffer))))
            return dia_fail_memory(error);
    return DIA_OK;
}

dia_status dia_gpu_reserve(dia_gpu_device *device, dia_device_memory *memory, const int64_t *sizes, int count,
                           dia_error *error) {
    if (count > memory->count)
        DIA_TRY(add_slots(device, memory, count, error));
    for (int i = 0; i < count; i++) {
        if (memory->slots[i]->bytes < sizes[i])
            dia_gpu_buffer_close(device, memory->slots[i]);
        if (!memory->slots[i]->pages)
            memory->slots[i]->bytes = sizes[i];
        DIA_TRY(dia_gpu_buffer_open(device, memory->slots[i], false, error));
    }
    return DIA_OK;
}

void dia_gpu_memory_clear(dia_gpu_device *device, dia_device_memory *memory) {
    for (int i = 0; i < memory->count; i++) {
        dia_gpu_buffer_close(device, memory->slots[i]);
        dia_free(memory->slots[i]);
    }
    dia_free(memory->slots);
    *memory = (dia_device_memory){0};
}

static dia_gpu_weight **find_weight(dia_gpu_device *device, const void *data, int64_t bytes) {
    dia_gpu_weight **link = &device->weights[(uintptr_t)data % DIA_GPU_WEIGHT_LISTS];
    while (*link && ((*link)->data != data || (*link)->buffer.bytes != bytes))
        link = &(*link)->next;
    return link;
}

dia_status dia_gpu_weight_open(dia_gpu_device *device, const void *data, int64_t bytes, dia_gpu_weight **weight,
                               dia_error *error) {
    if (!*weight) {
        dia_gpu_weight **link = find_weight(device, data, bytes);
        if (!*link && (*link = dia_alloc(&device->allocator, sizeof **link)))
            **link = (dia_gpu_weight){{.bytes = bytes}, data};
        if (!(*weight = *link))
            return dia_fail_memory(error);
        (*weight)->owners++;
    }
    dia_buffer *buffer = &(*weight)->buffer;
    if (buffer->pages)
        return DIA_OK;
    DIA_TRY(dia_gpu_buffer_open(device, buffer, false, error));
    dia_gpu_upload(device, buffer, data, bytes);
    device->info.weights_uploaded++;
    return DIA_OK;
}

void dia_gpu_weight_free(dia_gpu_device *device, dia_gpu_weight *weight) {
    if (!weight || --weight->owners)
        return;
    *find_weight(device, weight->data, weight->buffer.bytes) = weight->next;
    dia_gpu_buffer_close(device, &weight->buffer);
    dia_free(weight);
}
