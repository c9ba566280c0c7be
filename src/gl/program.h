#ifndef DIA_GL_PROGRAM_H
#define DIA_GL_PROGRAM_H

#include "gl/device.h"
#include "graph/graph.h"

#include <diabolo/session.h>

/* The steps that do the GPU's part of a graph. It lives in the graph's arena and never changes.
 *
 * Nodes with a reason are left to the caller. The steps before such a node download what it reads, and later steps
 * upload what they need of its results. The last steps download the graph's outputs.
 */
typedef struct dia_gl_program {
    dia_gl_device *device;
    struct dia_gl_step *steps;
    dia_step_info *infos;
    int step_count;
    const char **reasons; /* by node; NULL for one that runs on the GPU */
    int *steps_before;    /* by node */
    bool *is_downloaded;  /* by value */
    dia_gl_extent *slots; /* the surfaces that it needs */
    dia_gl_weight **weights;
    int slot_count, weight_count;
    size_t texture_bytes, staging_bytes;
} dia_gl_program;

typedef struct dia_gl_target {
    dia_gl_device *device;
    dia_gl_limits limits;     /* the device's, or lower */
    const dia_tensor *inputs; /* their strides */
} dia_gl_target;

/* Lowers a fused graph, without touching GL. NULL, with the graph's status set, on failure. */
const dia_gl_program *dia_gl_compile(dia_graph *graph, const dia_gl_target *target);

/* Gives up the program's weights, before their memory goes. NULL is accepted. */
void dia_gl_release(const dia_gl_program *program);

/* Between dia_gl_enter() and dia_gl_leave(): first makes the programs and textures that the device lacks. */
dia_status dia_gl_prepare(const dia_gl_program *program, dia_error *error);

/* `addresses` are those of the values in the CPU's memory, by id. Only with `waits` is a step sure to be finished. */
dia_status dia_gl_run_step(const dia_gl_program *program, int index, void *const *addresses, bool waits,
                           dia_error *error);

/* The rest is shared by lowering and running. */

typedef struct dia_gl_texture {
    dia_gl_extent extent;
    dia_gl_weight *weight; /* or else it has a slot */
    int slot, last_step;
} dia_gl_texture;

typedef enum dia_gl_action {
    DIA_GL_UPLOAD,
    DIA_GL_DRAW,
    DIA_GL_DOWNLOAD,      /* of a texture that holds [1, count] */
    DIA_GL_CHECK_VARIANCE /* the same, only to refuse a BatchNorm's batch if there is a NaN */
} dia_gl_action;

typedef struct dia_gl_step {
    dia_gl_action action;
    dia_gl_texture *written, **read;
    int read_count;
    const dia_node *node;
    dia_gl_source *source;
    const GLint *uniforms;
    int uniform_vectors;
    int value;       /* that is uploaded or downloaded, */
    dia_tensor host; /* and its shape and strides */
} dia_gl_step;

#endif
