#include "cpu/backend.h"
#include "base/lock.h"
#include "base/memory.h"
#include "gpu/lower/lowerings.h"
#include "gpu/shader_state.h"

static dia_gpu_device *own(dia_device *device) {
    return (dia_gpu_device *)device;
}

static void close_device(dia_device *device) {
    dia_gpu_device_close(own(device));
    dia_close_device(device->host);
    dia_free(device);
}

static dia_status open_device(const dia_model_options *options, dia_device **device, dia_error *error) {
    dia_gpu_device *gpu = dia_alloc_zeroed(options->allocator, sizeof *gpu);
    if (!gpu)
        return dia_fail_memory(error);
    gpu->base = (dia_device){&dia_gpu_backend, NULL, &gpu->info};
    dia_status status = dia_gpu_device_open(gpu, options, error);
    if (status == DIA_OK)
        status = dia_cpu_backend.open(options, &gpu->base.host, error);
    if (status == DIA_OK)
        *device = &gpu->base;
    else
        close_device(&gpu->base);
    return status;
}

static void admit(dia_graph *graph, bool is_training) {
    (void)is_training;
    graph->is_tuned = true;
}

static void compile(dia_device *device, dia_graph *graph, const dia_target *target, dia_program *program) {
    dia_gpu_program *code = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_gpu_program, 1));
    dia_gpu_lowering lowering = {{dia_gpu_backend.name, dia_gpu_lower_node, dia_gpu_lower_chain, dia_gpu_place_buffers,
                                  dia_gpu_lower_remap, dia_gpu_lower_blend, dia_gpu_lower_places,
                                  dia_gpu_lower_scatter},
                                 own(device)->abilities,
                                 target->is_resident,
                                 code,
                                 &(dia_shader){0},
                                 target->is_training};
    dia_cpu_target cpu = dia_cpu_target_of(device->host, target);
    cpu.accelerator = &lowering.base;
    if (!code || !(code->code = dia_cpu_compile(graph, &cpu)))
        return;
    dia_describe_cpu_program(graph, code->code, program);
    program->code = code;
    int64_t bytes = 0;
    for (int i = 0; i < code->slot_count; i++)
        bytes = dia_min(dia_saturating_add(bytes, code->slot_bytes[i]), DIA_MAX_BYTES);
    program->device_bytes = (size_t)bytes;
    for (int i = 0; program->output_steps && i < graph->output_count; i++)
        code->resident_steps[i] = (int)dia_max(code->resident_steps[i], program->output_steps[i]);
    program->output_steps = code->resident_steps;
}

/* Makes whatever the context lacks. */
static dia_status prepare(dia_gpu_device *device, dia_gpu_program *program, dia_error *error) {
    for (dia_gpu_shader_step *s = program->shaders; s; s = s->next)
        DIA_TRY(dia_gpu_launch_open(device, &s->launch, s->text, s->binding_count, s->written, error));
    for (dia_gpu_place *place = program->constants; place; place = place->next_constant)
        DIA_TRY(dia_gpu_weight_open(device, place->constant, place->bytes, &place->weight, error));
    DIA_TRY(dia_gpu_buffer_open(device, &program->uniform_buffer, true, error));
    dia_gpu_upload(device, &program->uniform_buffer, program->uniforms, program->uniform_buffer.bytes);
    return DIA_OK;
}

/* Only a run's first part reserves memory, so a later one finds out if the context has gone meanwhile. */
static dia_status run_entered(dia_gpu_job *job, int first, int end, dia_error *error) {
    dia_gpu_device *device = job->device;
    dia_device_memory **brought = job->base.device_memory;
    if (brought && !*brought && !(*brought = dia_alloc_zeroed(&device->allocator, sizeof **brought)))
        return dia_fail_memory(error);
    dia_device_memory *memory = brought ? *brought : &device->memory;
    job->memory = memory;
    if (!job->program->uniform_buffer.pages)
        DIA_TRY(prepare(device, job->program, error));
    if (!first)
        DIA_TRY(dia_gpu_reserve(device, memory, job->program->slot_bytes, job->program->slot_count, error));
    return dia_cpu_run_part(job->program->code, &job->base, first, end, error);
}

/* Steps only queue their work, so progress is told once, when it is done and the device is free for the callback. */
static dia_status run(const dia_program *program, const dia_job *job, int first, int end, dia_error *error) {
    dia_gpu_job own_job = {*job, own(program->device), (dia_gpu_program *)program->code};
    own_job.base.on_progress = NULL;
    DIA_TRY(dia_gpu_enter(own_job.device, error));
    DIA_TRY(dia_gpu_leave(own_job.device, run_entered(&own_job, first, end, error), !job->defers, error));
    if (job->on_progress && !job->defers &&
        !job->on_progress(job->progress_user, (size_t)end, (size_t)program->step_count))
        return dia_fail(error, DIA_ERROR_CANCELLED, "cancelled after step %d of %d", end, program->step_count);
    return DIA_OK;
}

static void release(const dia_program *program) {
    dia_gpu_device *device = own(program->device);
    dia_gpu_program *code = (dia_gpu_program *)program->code;
    dia_lock(&device->lock);
    for (dia_gpu_shader_step *shader = code->shaders; shader; shader = shader->next)
        dia_gpu_launch_close(&shader->launch);
    for (dia_gpu_place *place = code->constants; place; place = place->next_constant)
        dia_gpu_weight_free(device, place->weight);
    dia_gpu_buffer_close(device, &code->uniform_buffer);
    dia_unlock(&device->lock);
}

static void free_buffer(dia_device *device, dia_buffer *buffer) {
    if (!buffer)
        return;
    dia_lock(&own(device)->lock);
    dia_gpu_buffer_close(own(device), buffer);
    dia_unlock(&own(device)->lock);
    dia_free(buffer);
}

static dia_status allocate(dia_device *device, size_t bytes, dia_buffer **buffer, dia_error *error) {
    if (!(*buffer = dia_alloc_zeroed(&own(device)->allocator, sizeof **buffer)))
        return dia_fail_memory(error);
    (*buffer)->bytes = (int64_t)bytes;
    dia_status status = dia_gpu_enter(own(device), error);
    if (status == DIA_OK)
        status = dia_gpu_leave(own(device), dia_gpu_buffer_open(own(device), *buffer, false, error), false, error);
    if (status != DIA_OK) {
        free_buffer(device, *buffer);
        *buffer = NULL;
    }
    return status;
}

static dia_status enter_with(dia_device *device, const dia_buffer *first, const dia_buffer *second, dia_error *error) {
    DIA_TRY(dia_gpu_enter(own(device), error));
    if (first->pages && (!second || second->pages))
        return DIA_OK;
    return dia_gpu_leave(own(device), dia_gpu_fail_lost(error), false, error);
}

static dia_status upload(dia_device *device, dia_buffer *to, const void *from, dia_error *error) {
    DIA_TRY(enter_with(device, to, NULL, error));
    dia_gpu_upload(own(device), to, from, to->bytes);
    return dia_gpu_leave(own(device), DIA_OK, false, error);
}

static dia_status download(dia_device *device, void *to, dia_buffer *from, dia_error *error) {
    DIA_TRY(enter_with(device, from, NULL, error));
    dia_gpu_download(own(device), to, from, from->bytes);
    return dia_gpu_leave(own(device), DIA_OK, false, error);
}

static dia_status copy(dia_device *device, dia_buffer *to, dia_buffer *from, dia_error *error) {
    DIA_TRY(enter_with(device, to, from, error));
    dia_gpu_copy_buffer(own(device), to, from, to->bytes);
    return dia_gpu_leave(own(device), DIA_OK, false, error);
}

static bool is_lost(dia_device *device, const dia_buffer *buffer) {
    dia_lock(&own(device)->lock);
    bool has_pages = buffer->pages != NULL;
    dia_unlock(&own(device)->lock);
    return !has_pages;
}

static dia_status wait_for(dia_device *device, dia_error *error) {
    DIA_TRY(dia_gpu_enter(own(device), error));
    return dia_gpu_leave(own(device), DIA_OK, true, error);
}

static void free_memory(dia_device *device, dia_device_memory *memory) {
    if (!memory)
        return;
    dia_lock(&own(device)->lock);
    dia_gpu_memory_clear(own(device), memory);
    dia_unlock(&own(device)->lock);
    dia_free(memory);
}

const dia_backend dia_gpu_backend = {"gpu",   true,    true,     open_device, close_device, admit,
                                     compile, run,     release,  allocate,    upload,       download,
                                     copy,    is_lost, wait_for, free_buffer, free_memory};
