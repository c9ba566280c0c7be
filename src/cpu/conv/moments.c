#include "cpu/conv/moments.h"

#include "base/memory.h"
#include "cpu/batch_norm.h"
#include "cpu/lowering_state.h"
#include "ops/batch_norm.h"

#include <string.h>

/* A smaller output is read back from the caches as fast as its patches are measured, and fewer values to a
 * channel do not pay for merging. Beside more cycles to a vector of outputs, the pass saved is worth less
 * than the freedom to cut the work for the pool. */
enum { LEAST_BYTES = 8 << 20, LEAST_VALUES = 1 << 15, MOST_CYCLES = 96 };
enum { BYTES_PER_THREAD = 1 << 20, LEAST_THREADS = 4, MOST_THREADS = 64 };

/* The lists in a row, which have a value for each channel. */
enum { COUNTS, MEANS, VARIANCES, LISTS };

struct dia_conv_moments {
    int64_t channels, outputs; /* in all, and of one group */
    int64_t pitch;             /* from list to list, in whole cache lines */
    double epsilon;
    int place; /* of the rows in the step's data */
    dia_cpu_task_function *convolve;
    const void *params;
};

static bool pays(const dia_lowering *lowering, const dia_conv_problem *problem, const dia_conv_method *method) {
    int64_t count = dia_tensor_count(&problem->y.tensor);
    return count >= LEAST_BYTES / (int64_t)sizeof(float) &&
           count / (problem->groups * problem->outputs) >= LEAST_VALUES &&
           method->cost(lowering, problem) * dia_lowering_kernels(lowering)->lanes <= MOST_CYCLES * (double)count;
}

void dia_lower_with_moments(dia_lowering *lowering, dia_conv_problem *problem, const dia_conv_method *method) {
    const dia_value *y = lowering->node->outputs[0];
    bool is_final = !lowering->node->fusion || lowering->is_fusion_taken;
    const dia_node *norm = is_final ? lowering->places[y->id].norm : NULL;
    int64_t bytes = (int64_t)dia_tensor_bytes(&y->tensor), channels = y->tensor.shape[1];
    dia_batch_norm_form form = norm ? dia_batch_norm_form_of(norm) : (dia_batch_norm_form){0};
    if (form.is_training && form.channels == channels &&
        (lowering->target.always_gathers || pays(lowering, problem, method)))
        problem->moments = dia_lower_alloc(lowering, 1, sizeof *problem->moments);
    if (problem->moments) {
        *problem->moments =
            (dia_conv_moments){channels, problem->outputs, dia_round_up(channels, DIA_ALIGNMENT / sizeof(double)),
                               .epsilon = form.epsilon};
        int threads = LEAST_THREADS;
        while (threads < MOST_THREADS && bytes / threads >= (int64_t)2 * BYTES_PER_THREAD)
            threads *= 2;
        lowering->nominal_threads = threads;
    }
    method->lower(lowering, problem);
    lowering->nominal_threads = 0;
}

int64_t dia_moments_scratch(const dia_conv_moments *moments) {
    return DIA_ALIGNMENT + 2 * moments->pitch * (int64_t)sizeof(double) +
           dia_norm_scratch(&(dia_norm_plan){.slices = 1}, 1);
}

static double *row_of(const dia_cpu_task *task, const dia_conv_moments *moments) {
    return (double *)task->data[moments->place] + task->index * LISTS * moments->pitch;
}

static dia_status clear_and_convolve(const dia_cpu_task *task) {
    const dia_conv_moments *moments = task->params;
    memset(row_of(task, moments), 0, (size_t)(LISTS * moments->pitch) * sizeof(double));
    dia_cpu_task inner = *task;
    inner.params = moments->params;
    return moments->convolve(&inner);
}

dia_cpu_view dia_add_moments(dia_lowering *lowering, dia_conv_moments *moments, dia_step_request *request) {
    void *params = dia_lower_alloc(lowering, 1, request->params_size);
    moments->params = params ? memcpy(params, request->params, request->params_size) : NULL;
    moments->convolve = request->run;
    moments->place = request->reads + request->writes++;
    request->run = clear_and_convolve;
    request->params = moments;
    request->params_size = sizeof *moments;
    dia_tensor rows = dia_tensor_dense(DIA_F64, 3, (int64_t[]){request->tasks, LISTS, moments->pitch}, NULL);
    dia_cpu_view view = dia_lower_temporary(lowering, &rows, NULL);
    dia_value_place *place = &lowering->places[lowering->node->outputs[0]->id];
    place->moments = dia_graph_check(lowering->graph, dia_arena_copy(&lowering->drafts, &view, 1, sizeof view));
    return view;
}

void dia_gather_moments(const dia_cpu_task *task, const dia_conv_moments *moments, const dia_tensor *patch,
                        int64_t group, int64_t channel, void *scratch) {
    const int64_t *shape = patch->shape, pitch = moments->pitch;
    double *mean = (double *)((char *)scratch + -(uintptr_t)scratch % DIA_ALIGNMENT), *variance = mean + pitch;
    const dia_tensor list = {NULL, DIA_F64, 2, {shape[DIA_GROUP], shape[DIA_CHANNEL]}, {shape[DIA_CHANNEL], 1}};
    const dia_norm_job job = {.tensors = {[DIA_NORM_X] = patch, [DIA_NORM_MEAN] = &list, [DIA_NORM_VAR] = &list},
                              .axes = 1U << DIA_GROUP | 1U << DIA_CHANNEL,
                              .stages = DIA_NORM_STATISTICS,
                              .epsilon = moments->epsilon};
    dia_norm_plan plan;
    dia_norm_prepare(&plan, &job, task->kernels);
    plan.slices = 1;
    void *data[DIA_NORM_ROLES] = {[DIA_NORM_X] = patch->data, [DIA_NORM_MEAN] = mean, [DIA_NORM_VAR] = variance};
    dia_norm_run(&plan, data, NULL, variance + pitch);
    /* A patch of several groups has all their channels. */
    double *own = row_of(task, moments) + group * moments->outputs + channel;
    for (int64_t c = 0; c < shape[DIA_GROUP] * shape[DIA_CHANNEL]; c++, own++) {
        dia_norm_merge(own[COUNTS], &own[MEANS * pitch], &own[VARIANCES * pitch], plan.count, mean[c], variance[c]);
        own[COUNTS] += plan.count;
    }
}

typedef struct merging {
    int64_t rows, pitch, channels;
} merging;

static dia_status merge_rows(const dia_cpu_task *task) {
    const merging *p = task->params;
    double *count = task->scratch, *mean = task->data[1], *variance = mean + p->channels;
    memset(count, 0, (size_t)p->channels * sizeof *count);
    memset(mean, 0, 2 * (size_t)p->channels * sizeof *mean);
    for (int64_t row = 0; row < p->rows; row++) {
        const double *other = (const double *)task->data[0] + row * LISTS * p->pitch;
        for (int64_t c = 0; c < p->channels; c++, other++) {
            dia_norm_merge(count[c], &mean[c], &variance[c], other[COUNTS], other[MEANS * p->pitch],
                           other[VARIANCES * p->pitch]);
            count[c] += other[COUNTS];
        }
    }
    return DIA_OK;
}

bool dia_lower_merge_moments(dia_lowering *lowering, const dia_value *value, const dia_cpu_view *statistics) {
    const dia_cpu_view *rows = lowering->places[value->id].moments;
    if (!rows || dia_tensor_count(&statistics->tensor) != 2 * value->tensor.shape[1])
        return false;
    merging p = {rows->tensor.shape[0], rows->tensor.shape[2], value->tensor.shape[1]};
    dia_lower_step(lowering,
                   &(dia_step_request){"merge moments", merge_rows, &p, sizeof p, (dia_cpu_view[]){*rows, *statistics},
                                       1, 1, 1, p.channels * (int64_t)sizeof(double)});
    return true;
}
