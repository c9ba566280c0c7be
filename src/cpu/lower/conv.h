#ifndef DIA_CPU_LOWER_CONV_H
#define DIA_CPU_LOWER_CONV_H

#include "cpu/conv/problem.h"

/* The problem of a Conv or a ConvTranspose whose input lies in `x`, without y and the chain. */
dia_conv_problem dia_conv_problem_of(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *x);

/* Takes on the bias and the work fused after the node, which is the one being lowered. */
void dia_gather_conv_chain(dia_lowering *lowering, const dia_node *node, dia_conv_problem *problem);

/* The same for a MatMul or a Gemm, whose operands keep their shapes. */
void dia_gather_matmul_chain(dia_lowering *lowering, const dia_node *node, dia_conv_problem *problem);

#endif
