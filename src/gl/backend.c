#include "cpu/backend.h"
#include "base/memory.h"
#include "gl/program.h"
#include "gl/split.h"

typedef struct gl_device {
    dia_device base;
    dia_gl_device *gl;
} gl_device;

static void close_device(dia_device *device) {
    dia_gl_device_free(((gl_device *)device)->gl);
    dia_close_device(device->host);
    dia_free(device);
}

static dia_status open_device(const dia_model_options *options, dia_device **device, dia_error *error) {
    gl_device *own = dia_alloc_zeroed(options->allocator, sizeof *own);
    if (!own)
        return dia_fail_memory(error);
    own->base.backend = &dia_gl_backend;
    dia_status status = dia_cpu_backend.open(options, &own->base.host, error);
    if (status == DIA_OK)
        status = dia_gl_device_new(options, &own->gl, error);
    if (status != DIA_OK) {
        close_device(&own->base);
        return status;
    }
    own->base.gpu = &own->gl->info;
    *device = &own->base;
    return DIA_OK;
}

static void compile(dia_device *device, dia_graph *graph, const dia_target *target, dia_program *program) {
    dia_gl_device *gl = ((gl_device *)device)->gl;
    dia_cpu_target cpu = dia_cpu_target_of(device->host, target);
    const dia_gpu_split *split =
        dia_split_compile(graph, &(dia_gl_target){gl, gl->abilities.limits, target->inputs}, &cpu);
    if (split)
        *program =
            (dia_program){device, split, split->infos, split->step_count, split->workspace_bytes, split->gpu_bytes};
}

static dia_status run(const dia_program *program, const dia_job *job, int first, int end, dia_error *error) {
    (void)first;
    (void)end;
    return dia_split_run(program->code, job, error);
}

static void release(const dia_program *program) {
    dia_split_release(program->code);
}

const dia_backend dia_gl_backend = {"gl", true, false, open_device, close_device, NULL, compile, run, release};
