#ifndef DIA_CPU_MEETING_H
#define DIA_CPU_MEETING_H

/* A synchronised BatchNorm has a step, in each direction, that writes its rank's part of the statistics or of the
 * sums. Whoever runs the program may combine those values with other ranks' before the next step. Zeros are the
 * part of a rank without samples. */

#include "cpu/lowering.h"
#include "cpu/program.h"

typedef struct dia_meeting {
    int64_t count;    /* of doubles */
    bool are_moments; /* (count, mean, centred sum of squares) for each channel; otherwise they add up */
    double positions; /* this rank's values to a channel */
    dia_dtype dtype;  /* of the step's inputs */
} dia_meeting;

/* NULL for any other step. */
const dia_meeting *dia_meeting_at(const dia_cpu_step *step);
double *dia_meeting_values(const dia_cpu_step *step, void *workspace);

/* The lowering's kernels. No reference kernel can stop for a meeting, so that back end gets the portable ones. */
const dia_kernels *dia_norm_kernels(const dia_lowering *lowering);

/* From this rank's means and then variances, in f64, to those of all ranks, followed by their count. */
dia_cpu_view dia_lower_statistics_meeting(dia_lowering *lowering, const dia_cpu_view *statistics, double positions);

/* From this rank's dense dgamma and dbeta to those of all ranks, in f64. Their count follows dbeta's last. */
void dia_lower_sums_meeting(dia_lowering *lowering, dia_cpu_view *dgamma, dia_cpu_view *dbeta, double positions);

#endif
