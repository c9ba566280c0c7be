#include "gpu/device.h"

#include "base/integers.h"
#include "base/lock.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>

static const int64_t LARGEST_PAGE = 1 << 30;

static int64_t power_of_two_within(int64_t limit) {
    int64_t power = 1;
    while (2 * power <= limit)
        power *= 2;
    return power;
}

dia_status dia_gpu_device_open(dia_gpu_device *device, const dia_model_options *options, dia_error *error) {
    dia_gpu_abilities *abilities = &device->abilities;
    device->allocator = options->allocator ? *options->allocator : (dia_allocator){0};
    device->arena = dia_arena_make(options->allocator);
    device->submission = 1;
    dia_mutex_init(&device->lock);
    DIA_TRY(dia_gpu_context_new(&device->context, abilities, error));
    abilities->page_bytes = power_of_two_within(dia_min(abilities->page_bytes, LARGEST_PAGE));
    size_t length = (size_t)dia_min((int64_t)strlen(abilities->name), sizeof abilities->name - sizeof " (software)");
    if (abilities->is_software)
        snprintf(abilities->name + length, sizeof abilities->name - length, " (software)");
    device->info = (dia_gpu_info){abilities->name, .precision_bits = 24, .is_software = abilities->is_software};
    return DIA_OK;
}

static void drop_context(dia_gpu_device *device) {
    while (device->launches)
        dia_gpu_launch_close(device->launches);
    while (device->buffers)
        dia_gpu_buffer_close(device, device->buffers);
    while (device->pipeline_count)
        dia_gpu_pipeline_free(device->pipeline_list[--device->pipeline_count]);
    device->pipelines = (dia_map){0};
    dia_arena_clear(&device->arena);
    dia_gpu_context_free(device->context);
    device->context = NULL;
}

void dia_gpu_device_close(dia_gpu_device *device) {
    dia_gpu_memory_clear(device, &device->memory);
    drop_context(device);
    dia_mutex_destroy(&device->lock);
}

dia_status dia_gpu_enter(dia_gpu_device *device, dia_error *error) {
    dia_error cause;
    dia_lock(&device->lock);
    if (device->context || dia_gpu_context_new(&device->context, &(dia_gpu_abilities){0}, &cause) == DIA_OK)
        return DIA_OK;
    dia_unlock(&device->lock);
    return dia_fail(error, DIA_ERROR_DEVICE, "the GPU has not come back: %s", cause.message);
}

static void count_submission(dia_gpu_device *device) {
    device->info.submissions = (int64_t)device->submission++;
    device->queued_work = 0;
}

void dia_gpu_flush(dia_gpu_device *device) {
    dia_gpu_submit(device->context);
    count_submission(device);
}

dia_status dia_gpu_finish(dia_gpu_device *device, dia_error *error) {
    count_submission(device);
    dia_status status = device->context ? dia_gpu_wait(device->context, error) : DIA_OK;
    if (status != DIA_OK)
        drop_context(device);
    return status;
}

/* After a failure it waits too, so that no download arrives in memory that has gone. */
dia_status dia_gpu_leave(dia_gpu_device *device, dia_status status, bool waits, dia_error *error) {
    dia_status finished = waits || status != DIA_OK ? dia_gpu_finish(device, status == DIA_OK ? error : NULL) : DIA_OK;
    dia_unlock(&device->lock);
    return status != DIA_OK ? status : finished;
}

dia_status dia_gpu_launch_open(dia_gpu_device *device, dia_gpu_launch *launch, const char *text, int count,
                               unsigned written, dia_error *error) {
    if (launch->pipeline)
        return DIA_OK;
    dia_gpu_pipeline *pipeline = dia_map_get(&device->pipelines, text, strlen(text));
    if (!pipeline) {
        if (!(pipeline = dia_gpu_pipeline_new(device->context, text, count, written)))
            return dia_gpu_finish(device, error);
        device->info.programs_compiled++;
        if (!DIA_APPEND(&device->arena, device->pipeline_list, device->pipeline_count, pipeline)) {
            dia_gpu_pipeline_free(pipeline);
            return dia_fail_memory(error);
        }
        if (!dia_map_put(&device->pipelines, &device->arena, text, strlen(text), pipeline))
            return dia_fail_memory(error);
    }
    *launch = (dia_gpu_launch){device->launches, &device->launches, pipeline};
    if (launch->next)
        launch->next->link = &launch->next;
    device->launches = launch;
    return DIA_OK;
}

void dia_gpu_launch_close(dia_gpu_launch *launch) {
    if (!launch->pipeline)
        return;
    dia_gpu_bindings_free(launch->bindings);
    if ((*launch->link = launch->next))
        launch->next->link = launch->link;
    *launch = (dia_gpu_launch){0};
}
