#ifndef DIA_GPU_SHADER_STATE_H
#define DIA_GPU_SHADER_STATE_H

/* What shader.c shares with accessors.c. */

#include "gpu/program.h"
#include "gpu/shader.h"

enum { DIA_SHADER_VIEWS = 32, DIA_SHADER_DEFINITIONS = 16 };

typedef struct dia_shader_text {
    char *data;
    size_t length, room;
} dia_shader_text;

typedef struct dia_shader_view {
    const char *name;
    dia_cpu_view view;
    dia_shader_access access;
    bool is_written;
} dia_shader_view;

struct dia_shader {
    dia_lowering *lowering;
    dia_shader_text module, body;
    dia_shader_view views[DIA_SHADER_VIEWS];
    const char *definitions[DIA_SHADER_DEFINITIONS];
    int32_t uniforms[DIA_GPU_UNIFORM_BYTES / sizeof(int32_t)];
    int view_count, definition_count, uniform_count;
    bool has_f16, has_subgroups;
};

/* Declares the bindings and the views' functions, and lists the bindings. */
void dia_shader_bind(dia_shader *shader, dia_gpu_shader_step *step);

#endif
