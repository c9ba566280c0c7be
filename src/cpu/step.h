#ifndef DIA_CPU_STEP_H
#define DIA_CPU_STEP_H

#include "cpu/kernels/kernels.h"

#include <diabolo/pool.h>

/* One part of a step's work. */
typedef struct dia_cpu_task {
    const void *params;
    void *const *data; /* the first element of each view that the step reads, then of each that it writes */
    void *scratch;     /* this thread's own, aligned to DIA_ALIGNMENT */
    int64_t index, count;
    const dia_kernels *kernels;
    dia_pool *pool;            /* only for a step of one task, which may share out its own work */
    dia_error *error;          /* only for a step of one task; the others cannot fail */
    const struct dia_job *job; /* only for a step of one task */
    int worker;                /* below the pool's thread count; tasks that run at once differ in it */
    bool follows;              /* this thread has just run the task before, and the scratch is as that left it */
} dia_cpu_task;

typedef dia_status dia_cpu_task_function(const dia_cpu_task *task);

/* The task's even share of [0, total) is [dia_task_begin, dia_task_end). */
static inline int64_t dia_task_begin(const dia_cpu_task *task, int64_t total) {
    return total * task->index / task->count;
}

static inline int64_t dia_task_end(const dia_cpu_task *task, int64_t total) {
    return total * (task->index + 1) / task->count;
}

#endif
