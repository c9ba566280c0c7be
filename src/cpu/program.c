#include "cpu/program.h"

#include "base/clock.h"
#include "base/float_mode.h"
#include "base/parallel.h"
#include "graph/node.h"

typedef struct shared_step {
    dia_cpu_task_function *run;
    dia_cpu_task task;
    size_t scratch_step;
} shared_step;

static void run_task(void *context, int64_t index, int worker) {
    const shared_step *step = context;
    dia_cpu_task task = step->task;
    task.index = index;
    task.worker = worker;
    if (task.scratch)
        task.scratch = (char *)task.scratch + (size_t)worker * step->scratch_step;
    step->run(&task);
}

dia_status dia_cpu_run_tasks(dia_cpu_task_function *run, const dia_cpu_task *task, size_t scratch_step) {
    if (task->count == 1)
        return run(task);
    shared_step step = {run, *task, scratch_step};
    step.task.pool = NULL;
    step.task.error = NULL;
    dia_parallel_for(task->pool, task->count, run_task, &step);
    return DIA_OK;
}

static void *locate(const dia_cpu_address *address, const dia_cpu_job *job) {
    switch (address->home) {
    case DIA_IN_WORKSPACE: return (char *)job->workspace + address->offset;
    case DIA_IN_INPUT: return (char *)job->inputs[address->index] + address->offset;
    case DIA_IN_OUTPUT: return (char *)job->outputs[address->index] + address->offset;
    default: return address->constant;
    }
}

static dia_status run_step(const dia_cpu_program *program, const dia_cpu_step *step, const dia_cpu_job *job,
                           dia_error *error) {
    void **table = (void **)((char *)job->workspace + program->table_offset);
    for (int i = 0; i < step->address_count; i++)
        table[i] = locate(&step->addresses[i], job);
    void *scratch = (char *)job->workspace + program->scratch_offset;
    dia_cpu_task task = {step->params, table, scratch, 0, step->tasks, program->kernels, job->pool, error};
    dia_status status = dia_cpu_run_tasks(step->run, &task, program->scratch_step);
    if (status != DIA_OK && step->node)
        dia_node_blame(step->node, error);
    return status;
}

dia_status dia_cpu_run(const dia_cpu_program *program, const dia_cpu_job *job, dia_error *error) {
    return dia_cpu_run_part(program, job, 0, program->step_count, error);
}

dia_status dia_cpu_run_part(const dia_cpu_program *program, const dia_cpu_job *job, int first, int end,
                            dia_error *error) {
    dia_float_mode callers_mode = dia_float_mode_get();
    dia_float_mode own_mode = program->kernels ? DIA_FLOAT_MODE_FLUSH : callers_mode;
    dia_float_mode_set(own_mode);
    dia_status status = DIA_OK;
    for (int i = first; i < end && status == DIA_OK; i++) {
        double start = job->timings ? dia_seconds() : 0;
        status = run_step(program, &program->steps[i], job, error);
        if (job->timings)
            job->timings[i].seconds = dia_seconds() - start;
        if (status != DIA_OK || !job->on_progress)
            continue;
        dia_float_mode_set(callers_mode);
        if (!job->on_progress(job->progress_user, (size_t)i + 1, (size_t)program->step_count))
            status = dia_fail(error, DIA_ERROR_CANCELLED, "cancelled after step %d of %d", i + 1, program->step_count);
        dia_float_mode_set(own_mode);
    }
    dia_float_mode_set(callers_mode);
    return status;
}
