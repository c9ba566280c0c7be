#ifndef DIA_CPU_CONV_MOMENTS_H
#define DIA_CPU_CONV_MOMENTS_H

/* A convolution that feeds a training BatchNorm measures each patch while that is in cache, which spares the
 * BatchNorm a pass over the tensor. Each task merges its patches, in order, into a row of partial moments.
 * So that rows do not depend on the pool, the work is cut for a number of threads that follows from its size. */

#include "cpu/conv/problem.h"

typedef struct dia_conv_moments dia_conv_moments;

/* Lowers the current node's problem, with moments if a BatchNorm wants them and they pay. */
void dia_lower_with_moments(dia_lowering *lowering, dia_conv_problem *problem, const dia_conv_method *method);

/* Bytes that dia_gather_moments() needs, at any alignment. */
int64_t dia_moments_scratch(const dia_conv_moments *moments);

/* Makes `request` write the partial moments too, and returns the view for them, which must be its last. */
dia_cpu_view dia_add_moments(dia_lowering *lowering, dia_conv_moments *moments, dia_step_request *request);

/* `patch` is a finished part of y, whose first channel is `channel` of `group`. */
void dia_gather_moments(const dia_cpu_task *task, const dia_conv_moments *moments, const dia_tensor *patch,
                        int64_t group, int64_t channel, void *scratch);

/* If `value` has partial moments, adds the step that merges them into `statistics`: each channel's mean, and
 * then each one's biased variance, in f64. */
bool dia_lower_merge_moments(dia_lowering *lowering, const dia_value *value, const dia_cpu_view *statistics);

#endif
