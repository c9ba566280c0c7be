#ifndef DIA_CPU_PROGRAM_H
#define DIA_CPU_PROGRAM_H

#include "backend/backend.h"
#include "cpu/step.h"

/* A flat list of steps with their memory laid out. It lives in its graph's arena and never changes,
 * so any number of threads may run it at once, each with a workspace of its own. */
typedef struct dia_cpu_program {
    struct dia_cpu_step *steps;
    dia_step_info *infos;
    int step_count;
    const dia_kernels *kernels;
    int early_steps; /* they complete the early outputs */
    /* A workspace holds the values, and then for each thread a table of addresses and its scratch. */
    size_t value_bytes, thread_bytes, table_bytes, workspace_bytes;
} dia_cpu_program;

typedef struct dia_cpu_target {
    const dia_kernels *kernels;     /* NULL for reference kernels alone, on a graph that is not fused */
    dia_pool *pool;                 /* runs must use one with as many threads */
    dia_weight_cache *weight_cache; /* may be NULL */
    const dia_tensor *inputs;       /* their strides, which permute a dense tensor; NULL if all are dense */
    int early_outputs;              /* so many of the first outputs can be had without running the whole */
    bool avoids_winograd;
    bool is_fast;        /* products may round their operands to 16 bits */
    bool is_tight;       /* memory counts for more than speed */
    bool always_gathers; /* the moments of conv/moments.h, even where they do not pay */
    /* For a graph that computes a part of the output of the node being lowered there, and writes it in place. */
    struct dia_lowering *whole;
    const struct dia_accelerator *accelerator; /* see cpu/accelerator.h; NULL for none */
} dia_cpu_target;

/* The cache that a core has to itself. */
typedef struct dia_cpu_cache {
    int64_t bytes;
    double byte_cycles; /* to move one between it and the next */
} dia_cpu_cache;

dia_cpu_cache dia_cpu_own_cache(const dia_kernels *kernels);

/* Where values outgrow the cache, makes one node of each run that is best computed a band of rows at
 * a time. It comes after the other passes, and only a target with kernels can lower the result. */
void dia_cpu_band(dia_graph *graph, const dia_cpu_target *target, dia_cpu_cache cache);

/* Lowers a specialised graph. NULL, with the graph's status set, on failure. */
const dia_cpu_program *dia_cpu_compile(dia_graph *graph, const dia_cpu_target *target);

dia_status dia_cpu_run(const dia_cpu_program *program, const dia_job *job, dia_error *error);

/* Runs steps [first, end). The workspace carries all that later steps need. */
dia_status dia_cpu_run_part(const dia_cpu_program *program, const dia_job *job, int first, int end, dia_error *error);

/* The rest is shared by lowering and running. */

typedef enum dia_cpu_home { DIA_IN_CONSTANT, DIA_IN_WORKSPACE, DIA_IN_INPUT, DIA_IN_OUTPUT } dia_cpu_home;

typedef struct dia_cpu_address {
    dia_cpu_home home;
    int index; /* of the input or output */
    union {
        void *constant;
        int64_t offset; /* in bytes */
    };
} dia_cpu_address;

typedef struct dia_cpu_step {
    dia_cpu_task_function *run;
    const void *params;
    dia_cpu_address *addresses;
    int address_count;
    int64_t tasks;
    const dia_node *node;
} dia_cpu_step;

#endif
