#ifndef DIA_GPU_LOWER_LOWERINGS_H
#define DIA_GPU_LOWER_LOWERINGS_H

/* A function that lowers a node to shaders is a dia_lower_function. It returns false, or calls dia_gpu_refuse() with a
 * better reason, to leave the node to the CPU, and may do so at any point. */

#include "gpu/shader.h"

/* table.c and elementwise.c: the accelerator's functions. */
const char *dia_gpu_lower_node(dia_lowering *lowering, const dia_node *node);
bool dia_gpu_lower_chain(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain,
                         const dia_cpu_view *operands);

/* Products */
dia_lower_function dia_gpu_lower_conv, dia_gpu_lower_conv_weight_gradient, dia_gpu_lower_matmul;

/* Normalisations, reductions and attention */

/* Moves, pooling and the rest */

/* Losses and updates */
dia_lower_function dia_gpu_lower_clip_factor, dia_gpu_lower_descent, dia_gpu_lower_running_statistic;

#endif
