#ifndef DIA_CPU_LOWER_RECURRENT_WEIGHTS_H
#define DIA_CPU_LOWER_RECURRENT_WEIGHTS_H

#include "cpu/lowering.h"
#include "ops/recurrent.h"

/* Whether R is rounded to 16 bits. */
bool dia_rounds_recurrence(const dia_lowering *lowering, const dia_node *node, const dia_recurrent *r);

/* W, R and their biases as dia_recurrence has them, for one direction after the other. */
dia_cpu_view dia_lower_recurrent_weights(dia_lowering *lowering, const dia_node *node, const dia_recurrent *r,
                                         bool is_rounded);

#endif
