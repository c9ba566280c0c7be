#ifndef DIA_CPU_BARRIER_H
#define DIA_CPU_BARRIER_H

/* The steps of a dia_barrier. */

#include "cpu/lowering.h"
#include "cpu/program.h"

dia_barrier dia_barrier_at(const dia_cpu_step *step);

/* The lowering's kernels. No reference kernel can stop for a barrier, so that back end gets the portable ones. */
const dia_kernels *dia_norm_kernels(const dia_lowering *lowering);

/* From this rank's means and then variances, in f64, to those of all ranks, followed by their count. */
dia_cpu_view dia_lower_statistics_barrier(dia_lowering *lowering, const dia_cpu_view *statistics, double positions);

/* From this rank's dense dgamma and dbeta to those of all ranks, in f64. Their count follows dbeta's last. */
void dia_lower_sums_barrier(dia_lowering *lowering, dia_cpu_view *dgamma, dia_cpu_view *dbeta, double positions);

#endif
