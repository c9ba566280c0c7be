#include "gpu/program.h"

/* Some drivers' watchdogs time a whole submission, and allow it ten seconds. */
static const double WORK_PER_SUBMISSION = 3e11;

static const dia_gpu_job *job_of(const dia_cpu_task *task) {
    return (const dia_gpu_job *)task->job;
}

static dia_status find_buffer(const dia_cpu_task *task, const dia_gpu_place *place, dia_buffer **buffer) {
    const dia_gpu_job *job = job_of(task);
    *buffer = place->home == DIA_IN_WORKSPACE  ? job->memory->slots[place->index]
              : place->home == DIA_IN_CONSTANT ? &place->weight->buffer
              : place->home == DIA_IN_INPUT    ? job->base.inputs[place->index]
                                               : job->base.outputs[place->index];
    return (*buffer)->pages ? DIA_OK : dia_gpu_fail_lost(task->error);
}

/* A profile times each step alone. */
static dia_status end_step(const dia_cpu_task *task) {
    return task->job->timings ? dia_gpu_run_wait(task) : DIA_OK;
}

static dia_status bind_buffers(const dia_cpu_task *task, dia_gpu_shader_step *step) {
    const dia_gpu_job *job = job_of(task);
    dia_gpu_page *pages[1 + DIA_GPU_MAX_BINDINGS] = {job->program->uniform_buffer.pages[0]};
    job->program->uniform_buffer.submission = job->device->submission;
    for (int i = 0; i < step->binding_count; i++) {
        dia_gpu_binding *binding = &step->bindings[i];
        dia_buffer *buffer;
        DIA_TRY(find_buffer(task, binding->place, &buffer));
        pages[i + 1] = buffer->pages[binding->page];
        buffer->submission = job->device->submission;
        if (binding->serial != buffer->serial) {
            dia_gpu_bindings_free(step->launch.bindings);
            step->launch.bindings = NULL;
        }
        binding->serial = buffer->serial;
    }
    if (!step->launch.bindings)
        step->launch.bindings =
            dia_gpu_bindings_new(job->device->context, step->launch.pipeline, pages, step->binding_count);
    return DIA_OK;
}

dia_status dia_gpu_run_shader(const dia_cpu_task *task) {
    dia_gpu_shader_step *step = *(dia_gpu_shader_step *const *)task->params;
    dia_gpu_device *device = job_of(task)->device;
    uint32_t offset = step->uniform_offset;
    for (int64_t first = 0; first < step->workgroups;
         first += step->workgroups_per_dispatch, offset += step->uniform_step) {
        int64_t count = dia_min(step->workgroups_per_dispatch, step->workgroups - first);
        if (device->queued_work > WORK_PER_SUBMISSION)
            dia_gpu_flush(device);
        device->queued_work += step->work * (double)count / (double)step->workgroups;
        DIA_TRY(bind_buffers(task, step));
        dia_gpu_dispatch(device->context, step->launch.pipeline, step->launch.bindings, offset, (uint32_t)count);
    }
    return end_step(task);
}

dia_status dia_gpu_run_upload(const dia_cpu_task *task) {
    const dia_gpu_place *place = *(const dia_gpu_place *const *)task->params;
    dia_buffer *buffer;
    DIA_TRY(find_buffer(task, place, &buffer));
    dia_gpu_upload(job_of(task)->device, buffer, task->data[0], place->bytes);
    return end_step(task);
}

dia_status dia_gpu_run_download(const dia_cpu_task *task) {
    const dia_gpu_place *place = *(const dia_gpu_place *const *)task->params;
    dia_buffer *buffer;
    DIA_TRY(find_buffer(task, place, &buffer));
    dia_gpu_download(job_of(task)->device, task->data[0], buffer, place->bytes);
    return end_step(task);
}

dia_status dia_gpu_run_inheritance(const dia_cpu_task *task) {
    const dia_gpu_place *const *places = task->params;
    dia_buffer *from, *to;
    DIA_TRY(find_buffer(task, places[0], &from));
    DIA_TRY(find_buffer(task, places[1], &to));
    if (to != from)
        dia_gpu_copy_buffer(job_of(task)->device, to, from, places[1]->bytes);
    return end_step(task);
}

dia_status dia_gpu_run_wait(const dia_cpu_task *task) {
    return dia_gpu_finish(job_of(task)->device, task->error);
}
