#ifndef DIA_BACKEND_BACKEND_H
#define DIA_BACKEND_BACKEND_H

/* What runs a graph. A back end is a table of functions; a device is one model's share of it; a program is a graph as
 * compiled for a device. Sessions and trainers know no more than this. */

#include "base/weight_cache.h"
#include "graph/graph.h"

#include <diabolo/session.h>

typedef struct dia_backend dia_backend;

/* Each back end's own struct begins with this. */
typedef struct dia_device {
    const dia_backend *backend;
    struct dia_device *host; /* runs what this one cannot, in the caller's memory. It may be the same */
    const dia_gpu_info *gpu; /* NULL unless it is one */
} dia_device;

/* Memory of a device that has its own: a tensor that stays there, and all that a program's runs work in. */
typedef struct dia_buffer dia_buffer;
typedef struct dia_device_memory dia_device_memory;

typedef struct dia_target {
    dia_pool *pool;                 /* runs must use one with as many threads */
    dia_weight_cache *weight_cache; /* may be NULL */
    const dia_tensor *inputs;       /* their strides, which permute a dense tensor; NULL if all are dense */
    /* By input and then by output: a job gives a dia_buffer for it, and not an address. NULL for none. */
    const bool *is_resident;
    int early_outputs; /* so many of the first outputs can be had without running the whole */
    bool is_training;
    bool avoids_winograd;
    bool is_fast;  /* products may round their operands to 16 bits */
    bool is_tight; /* memory counts for more than speed */
} dia_target;

/* A synchronised BatchNorm has a step, in each direction, that writes its rank's part of the statistics or of the
 * sums to the workspace. Whoever runs the program may combine those values with other ranks' before the next step.
 * Zeros are the part of a rank without samples. */
typedef struct dia_barrier {
    int64_t count;    /* of doubles; 0 for any other step */
    bool are_moments; /* (count, mean, centred sum of squares) for each channel; otherwise they add up */
    size_t offset;    /* in the workspace */
} dia_barrier;

/* It lives in its graph's arena and never changes, so any number of threads may run it, each with a workspace. */
typedef struct dia_program {
    dia_device *device;
    const void *code; /* the back end's own */
    const dia_step_info *steps;
    int step_count;
    size_t workspace_bytes, device_bytes;

    /* For training. */
    int early_steps;             /* they complete the early outputs */
    const int *output_steps;     /* by output: the steps that complete it */
    const dia_barrier *barriers; /* by step */
} dia_program;

typedef struct dia_job {
    void *workspace; /* aligned to DIA_ALIGNMENT */
    void *const *inputs, *const *outputs;
    dia_pool *pool;
    dia_step_info *timings; /* receives each step's seconds, unless NULL */
    dia_progress_callback *on_progress;
    void *progress_user;
    /* For a program that runs in parts, which other runs may come between. It starts as NULL, and only grows. */
    dia_device_memory **device_memory;
    bool defers; /* outputs need not have arrived until the back end's `wait` */
} dia_job;

struct dia_backend {
    const char *name;
    bool fuses;  /* it takes graphs that have been simplified and fused */
    bool trains; /* otherwise its host does */

    /* Of the options it takes the allocator, the precision and the callback for warnings. */
    dia_status (*open)(const dia_model_options *options, dia_device **device, dia_error *error);

    /* After its programs and buffers. */
    void (*close)(dia_device *device);

    /* Says, in a graph that has no nodes yet, which operators and rules it supports beyond the plain ones. It may be
     * NULL. */
    void (*admit)(dia_graph *graph, bool is_training);

    /* Fills a zeroed program, or fails the graph. A node that it leaves to the host has a `reason` in its steps. */
    void (*compile)(dia_device *device, dia_graph *graph, const dia_target *target, dia_program *program);

    /* Runs steps [first, end). Only a back end that trains need take fewer than all. */
    dia_status (*run)(const dia_program *program, const dia_job *job, int first, int end, dia_error *error);

    /* The rest are NULL where there is nothing to do. */

    /* Before the program's graph or its constants are freed. */
    void (*release)(const dia_program *program);

    /* Buffers start with any contents. To use one that a lost device took with it fails with DIA_ERROR_DEVICE. Work
     * happens in the order of the calls. */
    dia_status (*allocate)(dia_device *device, size_t bytes, dia_buffer **buffer, dia_error *error);
    dia_status (*upload)(dia_device *device, dia_buffer *to, const void *from, dia_error *error);
    dia_status (*download)(dia_device *device, void *to, dia_buffer *from, dia_error *error);   /* by the next `wait` */
    dia_status (*copy)(dia_device *device, dia_buffer *to, dia_buffer *from, dia_error *error); /* zeros for NULL */
    bool (*is_lost)(dia_device *device, const dia_buffer *buffer);
    dia_status (*wait)(dia_device *device, dia_error *error);
    void (*free_buffer)(dia_device *device, dia_buffer *buffer);
    void (*free_memory)(dia_device *device, dia_device_memory *memory);

    /* Only of the default back end. Runs one node at once, without a device or a plan. Its values hold the caller's
     * views, which have any strides and have been checked. It is a BatchNormalization or a NormGradient, whose
     * parameters span the attribute "axes" and may be omitted. Nothing refuses a NaN. */
    dia_status (*run_eagerly)(const dia_node *node, dia_pool *pool, dia_error *error);
};

static inline void dia_admit(const dia_device *device, dia_graph *graph, bool is_training) {
    if (device->backend->admit)
        device->backend->admit(graph, is_training);
}

/* Compiles a specialised graph that has been through its passes. NULL, with the graph's status set, on failure. */
static inline const dia_program *dia_compile(dia_device *device, dia_graph *graph, const dia_target *target) {
    dia_program *program = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_program, 1));
    if (program) {
        program->device = device;
        device->backend->compile(device, graph, target, program);
    }
    return graph->status == DIA_OK ? program : NULL;
}

static inline dia_status dia_run_part(const dia_program *program, const dia_job *job, int first, int end,
                                      dia_error *error) {
    return program->device->backend->run(program, job, first, end, error);
}

static inline dia_status dia_run_program(const dia_program *program, const dia_job *job, dia_error *error) {
    return dia_run_part(program, job, 0, program->step_count, error);
}

/* NULL is accepted, as below. */
static inline void dia_release_program(const dia_program *program) {
    if (program && program->device->backend->release)
        program->device->backend->release(program);
}

static inline void dia_close_device(dia_device *device) {
    if (device)
        device->backend->close(device);
}

#endif
