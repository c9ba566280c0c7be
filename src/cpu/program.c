#include "cpu/program.h"

#include "base/float_mode.h"
#include "base/os/system.h"
#include "base/parallel.h"
#include "graph/node.h"

#include <string.h>

static void *locate(const dia_cpu_address *address, const dia_job *job) {
    switch (address->home) {
    case DIA_IN_WORKSPACE: return (char *)job->workspace + address->offset;
    case DIA_IN_INPUT: return (char *)job->inputs[address->index] + address->offset;
    case DIA_IN_OUTPUT: return (char *)job->outputs[address->index] + address->offset;
    default: return address->constant;
    }
}

typedef struct running_step {
    const dia_cpu_program *program;
    const dia_cpu_step *step;
    const dia_job *job;
} running_step;
_Static_assert(sizeof(running_step) <= DIA_NOTE_BYTES, "it travels as a note");

/* Each thread finds the addresses itself, which is quicker than to fetch them from another's cache. */
static dia_cpu_task task_of(const running_step *r, dia_turn turn) {
    const dia_cpu_program *program = r->program;
    char *own = (char *)r->job->workspace + program->value_bytes + (size_t)turn.worker * program->thread_bytes;
    void **table = (void **)own;
    for (int i = 0; !turn.follows && i < r->step->address_count; i++)
        table[i] = locate(&r->step->addresses[i], r->job);
    return (dia_cpu_task){r->step->params,
                          table,
                          own + program->table_bytes,
                          turn.index,
                          r->step->tasks,
                          program->kernels,
                          .worker = turn.worker,
                          .follows = turn.follows};
}

static void run_task(const void *note, dia_turn turn) {
    running_step r;
    memcpy(&r, note, sizeof r);
    dia_cpu_task task = task_of(&r, turn);
    r.step->run(&task);
}

static dia_status run_step(const dia_cpu_program *program, const dia_cpu_step *step, const dia_job *job,
                           dia_error *error) {
    running_step r = {program, step, job};
    if (step->tasks > 1) {
        dia_take_turns(job->pool, step->tasks, run_task, &r, sizeof r);
        return DIA_OK;
    }
    dia_cpu_task task = task_of(&r, (dia_turn){0});
    task.pool = job->pool;
    task.error = error;
    task.job = job;
    dia_status status = step->run(&task);
    if (status != DIA_OK && step->node)
        dia_node_blame(step->node, error);
    return status;
}

dia_status dia_cpu_run(const dia_cpu_program *program, const dia_job *job, dia_error *error) {
    return dia_cpu_run_part(program, job, 0, program->step_count, error);
}

dia_status dia_cpu_run_part(const dia_cpu_program *program, const dia_job *job, int first, int end, dia_error *error) {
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
