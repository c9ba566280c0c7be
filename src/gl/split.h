#ifndef DIA_GL_SPLIT_H
#define DIA_GL_SPLIT_H

/* A graph that runs on the GPU, but for the nodes that it leaves to the CPU. */

#include "cpu/program.h"

struct dia_gl_target;

extern const dia_backend dia_gl_backend;

/* It lives in its graph's arena and never changes. */
typedef struct dia_gpu_split {
    const dia_graph *graph;
    const struct dia_gl_program *gpu;
    const dia_tensor *inputs;     /* their strides */
    struct dia_split_part *parts; /* of the CPU */
    dia_step_info *infos;
    int part_count, step_count;
    int64_t *offsets; /* by value: of its place in the workspace, or 0 */
    /* A workspace holds the address of each value, those of a part's inputs and outputs, the values that pass between
     * the two processors, and a part's own workspace. */
    size_t ports_offset, part_offset, workspace_bytes;
    size_t gpu_bytes;
} dia_gpu_split;

/* Lowers a fused graph. Both targets have the same `inputs`. NULL, with the graph's status set, on failure. */
const dia_gpu_split *dia_split_compile(dia_graph *graph, const struct dia_gl_target *gpu, const dia_cpu_target *cpu);

/* Before the graph or its constants are freed. NULL is accepted. */
void dia_split_release(const dia_gpu_split *split);

dia_status dia_split_run(const dia_gpu_split *split, const dia_job *job, dia_error *error);

#endif
