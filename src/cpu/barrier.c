#include "cpu/barrier.h"

#include "ops/batch_norm.h"
#include "tensor/element.h"

#include <math.h>

enum { COUNT, MEAN, SQUARES, TRIPLE };

typedef struct barrier_params {
    int64_t count;
    bool are_moments;
    double positions; /* this rank's values to a channel */
    dia_dtype dtype;  /* of the step's inputs */
} barrier_params;

/* A NaN stays on the rank where it arose, which can then explain it. */
static dia_status offer_statistics(const dia_cpu_task *task) {
    const barrier_params *barrier = task->params;
    int64_t channels = barrier->count / TRIPLE;
    const double *means = task->data[0], *variances = means + channels;
    double *triple = task->data[1];
    for (int64_t c = 0; c < channels; c++, triple += TRIPLE) {
        if (isnan(variances[c]))
            return dia_batch_norm_refuse(c, task->error);
        triple[COUNT] = barrier->positions;
        triple[MEAN] = means[c];
        triple[SQUARES] = variances[c] * barrier->positions;
    }
    return DIA_OK;
}

static dia_status take_statistics(const dia_cpu_task *task) {
    int64_t channels = ((const barrier_params *)task->params)->count / TRIPLE;
    const double *triple = task->data[0];
    double *means = task->data[1], *variances = means + channels;
    variances[channels] = triple[COUNT];
    for (int64_t c = 0; c < channels; c++, triple += TRIPLE) {
        means[c] = triple[MEAN];
        variances[c] = triple[SQUARES] / triple[COUNT];
    }
    return DIA_OK;
}

static dia_status offer_sums(const dia_cpu_task *task) {
    const barrier_params *barrier = task->params;
    double *next = task->data[2];
    for (int list = 0; list < 2; list++) {
        dia_tensor sums = {task->data[list], barrier->dtype};
        for (int64_t c = 0; c < barrier->count / 2; c++)
            *next++ = dia_get_real(&sums, c);
    }
    *next = barrier->positions;
    return DIA_OK;
}

dia_barrier dia_barrier_at(const dia_cpu_step *step) {
    if (step->run != offer_statistics && step->run != offer_sums)
        return (dia_barrier){0};
    const barrier_params *barrier = step->params;
    return (dia_barrier){barrier->count, barrier->are_moments, (size_t)step->addresses[step->address_count - 1].offset};
}

const dia_kernels *dia_norm_kernels(const dia_lowering *lowering) {
    return dia_lowering_kernels(lowering) ? dia_lowering_kernels(lowering) : dia_base_kernels();
}

static dia_cpu_view doubles(dia_lowering *lowering, int64_t count) {
    dia_tensor list = dia_tensor_dense(DIA_F64, 1, &count, NULL);
    return dia_lower_temporary(lowering, &list, NULL);
}

dia_cpu_view dia_lower_statistics_barrier(dia_lowering *lowering, const dia_cpu_view *statistics, double positions) {
    int64_t channels = dia_tensor_count(&statistics->tensor) / 2;
    barrier_params barrier = {TRIPLE * channels, true, positions, DIA_F64};
    dia_cpu_view views[] = {*statistics, doubles(lowering, barrier.count), doubles(lowering, 2 * channels + 1)};
    dia_lower_step(lowering, &(dia_step_request){"statistics, to the ranks", offer_statistics, &barrier, sizeof barrier,
                                                 views, 1, 1, 1});
    dia_lower_step(lowering, &(dia_step_request){"statistics, from the ranks", take_statistics, &barrier,
                                                 sizeof barrier, views + 1, 1, 1, 1});
    return views[2];
}

void dia_lower_sums_barrier(dia_lowering *lowering, dia_cpu_view *dgamma, dia_cpu_view *dbeta, double positions) {
    int64_t channels = dia_tensor_count(&dgamma->tensor);
    barrier_params barrier = {2 * channels + 1, false, positions, dgamma->tensor.dtype};
    dia_cpu_view views[] = {*dgamma, *dbeta, doubles(lowering, barrier.count)};
    dia_lower_step(lowering,
                   &(dia_step_request){"sums, to the ranks", offer_sums, &barrier, sizeof barrier, views, 2, 1, 1});
    dgamma->tensor.dtype = DIA_F64;
    *dgamma = (dia_cpu_view){dgamma->tensor, views[2].buffer, 0};
    *dbeta = (dia_cpu_view){dgamma->tensor, views[2].buffer, channels};
}
