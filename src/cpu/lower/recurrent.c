#include "ops/recurrent.h"
#include "base/parallel.h"
#include "cpu/lower/lowerings.h"
#include "cpu/lower/recurrent_weights.h"
#include "tensor/element.h"

#include <string.h>

/* What it costs threads to exchange the state after each step, in cycles of the work that they share. */
static const double CYCLES_TO_MEET = 18000;

enum { X, H0, C0, WEIGHTS, LENGTHS, Y, H, C, MEMORIES, SHARED_SCRATCH, VIEWS };

/* A job is one direction of one group of samples. Where lengths may differ, a group is one sample. */
typedef struct recurrence {
    const dia_node *node;
    dia_recurrent shape;
    int64_t group_size, groups, vectors;
    bool is_rounded;
    int64_t parts;             /* threads that share each step of a job */
    int64_t strides[VIEWS][3]; /* of steps, directions and samples */
} recurrence;

static dia_recurrence job_of(const dia_cpu_task *task, int64_t job, float *scratch) {
    const recurrence *p = task->params;
    const dia_recurrent *r = &p->shape;
    int64_t direction = job / p->groups, sample = job % p->groups * p->group_size;
    int64_t steps = task->data[LENGTHS] ? ((const int64_t *)task->data[LENGTHS])[sample] : r->steps;
    bool is_reversed = r->is_reversed && direction == r->directions - 1 && steps;
    dia_sequences s[SHARED_SCRATCH] = {0};
    for (int i = 0; i < SHARED_SCRATCH; i++) {
        int64_t start = dia_offset_of((int64_t[]){is_reversed ? steps - 1 : 0, direction, sample}, p->strides[i], 3);
        if (task->data[i] && (steps || i >= Y)) /* without a step, the final states are zero */
            s[i] = (dia_sequences){(float *)task->data[i] + start, is_reversed ? -p->strides[i][0] : p->strides[i][0],
                                   p->strides[i][2]};
    }
    return (dia_recurrence){steps,
                            dia_min(p->group_size, r->batch - sample),
                            r->inputs,
                            r->hidden,
                            r->gates,
                            r->resets_after_product,
                            s[WEIGHTS].data,
                            s[X],
                            s[Y],
                            {s[H0], s[C0]},
                            {s[H], s[C]},
                            scratch,
                            p->is_rounded,
                            s[MEMORIES]};
}

static dia_status read_lengths(const dia_cpu_task *task) {
    const recurrence *p = task->params;
    dia_tensor given = {task->data[0], dia_node_input(p->node, DIA_RNN_LENGTHS)->dtype};
    int64_t *lengths = task->data[1];
    for (int64_t i = 0; i < p->shape.batch; i++) {
        lengths[i] = dia_get_int(&given, i);
        DIA_TRY(dia_check_sequence_length(p->node, lengths[i], p->shape.steps, task->error));
    }
    return DIA_OK;
}

/* Zeros in a sequence of a job's one sample, from step `first` on. */
static void clear_steps(const dia_cpu_task *task, int view, int64_t job, int64_t first) {
    const recurrence *p = task->params;
    for (int64_t step = first; task->data[view] && step < p->shape.steps; step++) {
        int64_t start = dia_offset_of((int64_t[]){step, job / p->groups, job % p->groups}, p->strides[view], 3);
        memset((float *)task->data[view] + start, 0, (size_t)p->shape.hidden * sizeof(float));
    }
}

static dia_status recur_by_jobs(const dia_cpu_task *task) {
    const recurrence *p = task->params;
    int64_t jobs = p->shape.directions * p->groups;
    for (int64_t job = dia_task_begin(task, jobs); job < dia_task_end(task, jobs); job++) {
        dia_recurrence r = job_of(task, job, task->scratch);
        task->kernels->recur(&r, &(dia_recurrence_part){0, r.steps + 1, 0, p->vectors});
        clear_steps(task, Y, job, r.steps);
        clear_steps(task, MEMORIES, job, r.steps);
    }
    return DIA_OK;
}

static int64_t scratch_floats(const recurrence *p, int lanes) {
    return DIA_RECURRENCE_SCRATCH * p->vectors * lanes;
}

typedef struct shared_turn {
    const dia_cpu_task *task;
    int64_t turn;
} shared_turn;

static void take_part(void *context, int64_t index, int worker) {
    (void)worker;
    shared_turn t = *(const shared_turn *)context;
    const recurrence *p = t.task->params;
    int64_t job = index / p->parts, part = index % p->parts;
    float *scratch = t.task->data[SHARED_SCRATCH];
    dia_recurrence r = job_of(t.task, job, scratch + job * scratch_floats(p, t.task->kernels->lanes));
    t.task->kernels->recur(&r, &(dia_recurrence_part){t.turn, t.turn + 1, p->vectors * part / p->parts,
                                                      p->vectors * (part + 1) / p->parts});
}

/* A thread has the same units at each step, so their weights stay in its cache. */
static dia_status recur_by_units(const dia_cpu_task *task) {
    const recurrence *p = task->params;
    for (shared_turn t = {task, 0}; t.turn <= p->shape.steps; t.turn++)
        dia_parallel_for(task->pool, p->shape.directions * p->groups * p->parts, take_part, &t);
    return DIA_OK;
}

static bool has_whole_lengths(const dia_node *node, const dia_recurrent *r) {
    const dia_tensor *lengths = dia_node_input(node, DIA_RNN_LENGTHS);
    for (int64_t i = 0; lengths && i < r->batch; i++)
        if (!lengths->data || node->inputs[DIA_RNN_LENGTHS]->variable >= 0 || dia_get_int(lengths, i) != r->steps)
            return false;
    return true;
}

static bool is_tuned(const dia_node *node, const dia_recurrent *r) {
    return dia_node_input(node, DIA_RNN_X)->dtype == DIA_F32 && r->has_usual_activations && !r->couples_gates &&
           !dia_node_input(node, DIA_RNN_PEEPHOLES);
}

/* An input whose last axis is a run. */
static dia_cpu_view rows_of(dia_lowering *lowering, const dia_node *node, int input) {
    dia_cpu_view view = dia_lower_input(lowering, dia_node_input(node, input) ? node->inputs[input] : NULL);
    return view.buffer && view.tensor.strides[2] != 1 ? dia_lower_dense_input(lowering, node->inputs[input], NULL)
                                                      : view;
}

bool dia_lower_recurrent(dia_lowering *lowering, const dia_node *node) {
    dia_recurrent r = dia_recurrent_of(node);
    if (!is_tuned(node, &r))
        return false;
    int lanes = dia_lowering_kernels(lowering)->lanes;
    bool is_whole = has_whole_lengths(node, &r);
    int64_t group_size = is_whole ? DIA_RECURRENCE_BATCH : 1;
    recurrence p = {node,
                    r,
                    group_size,
                    dia_ceil_div(r.batch, group_size),
                    dia_ceil_div(r.hidden, lanes),
                    dia_rounds_recurrence(lowering, node, &r)};
    dia_cpu_view views[VIEWS] = {rows_of(lowering, node, DIA_RNN_X), rows_of(lowering, node, DIA_RNN_H0),
                                 rows_of(lowering, node, DIA_RNN_C0),
                                 dia_lower_recurrent_weights(lowering, node, &r, p.is_rounded)};
    p.strides[WEIGHTS][1] = dia_tensor_count(&views[WEIGHTS].tensor) / r.directions;
    if (!is_whole) {
        dia_tensor wide = dia_tensor_dense(DIA_I64, 1, &r.batch, NULL);
        dia_cpu_view lengths[] = {dia_lower_dense_input(lowering, node->inputs[DIA_RNN_LENGTHS], NULL),
                                  dia_lower_temporary(lowering, &wide, NULL)};
        dia_lower_step(lowering, &(dia_step_request){"check lengths", read_lengths, &p, sizeof p, lengths, 1, 1, 1});
        views[LENGTHS] = lengths[1];
    }
    for (int i = 0; i <= DIA_RNN_MEMORIES; i++)
        if (dia_node_output(node, i))
            views[Y + i] = dia_lower_output(lowering, node->outputs[i], NULL);
    for (int i = 0; i < VIEWS; i++) {
        if (i == WEIGHTS || i == LENGTHS || !views[i].buffer)
            continue;
        dia_tensor t = dia_steps_first(&r, &views[i].tensor);
        p.strides[i][0] = i == X || i == Y || i == MEMORIES ? t.strides[0] : 0;
        p.strides[i][1] = i == X ? 0 : t.strides[t.rank - 3];
        p.strides[i][2] = t.strides[t.rank - 2];
    }
    int64_t jobs = r.directions * p.groups, scratch = scratch_floats(&p, lanes);
    double cycles = dia_node_flops(node) / 16 + 60 * (double)(r.steps * r.batch * r.directions);
    int64_t most_parts =
        !is_whole || (r.gates == 3 && !r.resets_after_product) ? 1 : dia_lowering_threads(lowering) / jobs;
    double saving = cycles / (double)(r.steps * jobs) - CYCLES_TO_MEET;
    p.parts = dia_lower_task_count(lowering, saving, dia_min(most_parts, p.vectors));
    dia_step_request request = {"recurrent cells, by units", recur_by_units, &p, sizeof p, views, Y, VIEWS - Y, 1};
    if (p.parts > 1) {
        dia_tensor all = dia_tensor_dense(DIA_F32, 2, (int64_t[]){jobs, scratch}, NULL);
        views[SHARED_SCRATCH] = dia_lower_temporary(lowering, &all, NULL);
    } else {
        request.kernel = "recurrent cells";
        request.run = recur_by_jobs;
        request.tasks = dia_lower_task_count(lowering, cycles, jobs);
        request.scratch = scratch * (int64_t)sizeof(float);
    }
    dia_lower_step(lowering, &request);
    return true;
}
