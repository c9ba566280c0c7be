#ifndef DIA_GPU_PROGRAM_H
#define DIA_GPU_PROGRAM_H

/* The GPU's program is the CPU's, some of whose steps queue a shader or a transfer. See cpu/accelerator.h. */

#include "cpu/accelerator.h"
#include "gpu/device.h"

extern const dia_backend dia_gpu_backend;

/* Whether some form of the operator has a shader of its own. */
bool dia_gpu_has_lowering(const dia_operator *op);

/* Where one of the lowering's buffers lies on the device. */
typedef struct dia_gpu_place {
    dia_cpu_home home; /* DIA_IN_WORKSPACE for a slot; a port's only if that is resident */
    int index;         /* of the slot or the port */
    int64_t bytes;
    const void *constant;
    dia_gpu_weight *weight; /* of a constant, from the first run on */
    struct dia_gpu_place *next_constant;
} dia_gpu_place;

typedef struct dia_gpu_binding {
    int view; /* among the step's */
    int page;
    const dia_gpu_place *place;
    uint64_t serial; /* of the buffer in the launch's bindings */
} dia_gpu_binding;

/* The params of a step that runs a shader point to this. Runs change `launch` and the serials, under the lock. */
typedef struct dia_gpu_shader_step {
    const char *text;
    dia_gpu_binding *bindings;
    int binding_count;
    unsigned written;
    const int32_t *uniforms; /* the first is the number of the dispatch's first workgroup */
    int uniform_count;
    int64_t workgroups, workgroups_per_dispatch;
    double work;
    uint32_t uniform_offset, uniform_step;
    dia_gpu_launch launch;
    struct dia_gpu_shader_step *next;
} dia_gpu_shader_step;

typedef struct dia_gpu_program {
    const dia_cpu_program *code;
    dia_gpu_shader_step *shaders;
    dia_gpu_place *constants;
    int64_t *slot_bytes;
    int slot_count;
    int32_t *uniforms;
    dia_buffer uniform_buffer;
    int *resident_steps; /* by output: the steps that complete it, if it is resident */
} dia_gpu_program;

/* What the lowering's `target.accelerator` points to. */
typedef struct dia_gpu_lowering {
    dia_accelerator base;
    dia_gpu_abilities abilities;
    const bool *is_resident;
    dia_gpu_program *program;
    struct dia_shader *shader; /* one is written at a time */
    bool is_training;
    const char *refusal; /* of the node being lowered, or NULL */
} dia_gpu_lowering;

static inline dia_gpu_lowering *dia_gpu_lowering_of(const dia_lowering *lowering) {
    return (dia_gpu_lowering *)lowering->target.accelerator;
}

/* place.c: the accelerator's `place`. */
void dia_gpu_place_buffers(dia_lowering *lowering);

/* Whether the steps so far leave a view where the CPU can read it without waiting. */
bool dia_gpu_is_on_host(const dia_lowering *lowering, const dia_cpu_view *view);

/* steps.c: what steps run. */

/* A job, with what the device's steps need. */
typedef struct dia_gpu_job {
    dia_job base;
    dia_gpu_device *device;
    dia_gpu_program *program;
    const dia_device_memory *memory;
} dia_gpu_job;

dia_cpu_task_function dia_gpu_run_shader, dia_gpu_run_wait;

/* Their params point to the place of each of their views. */
dia_cpu_task_function dia_gpu_run_upload, dia_gpu_run_download, dia_gpu_run_inheritance;

#endif
