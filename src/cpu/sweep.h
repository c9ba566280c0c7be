#ifndef DIA_CPU_SWEEP_H
#define DIA_CPU_SWEEP_H

/* Copies and elementwise chains over tensors of one shape with any strides, a block at a time. They hold f32, but those
 * of a chain may hold narrow integers: only DEQUANTISE links read such an operand, and a QUANTISE link gives such a
 * result. */

#include "cpu/kernels/kernels.h"
#include "graph/chain.h"
#include "tensor/walk.h"

/* The first tensor is the one written. */
typedef struct dia_sweep {
    int64_t rows, columns; /* of a block */
    int64_t block_count;
    dia_walk walk;
    dia_dtype dtypes[DIA_WALK_MAX_TENSORS];
} dia_sweep;

void dia_plan_copy(dia_sweep *sweep, const dia_tensor *to, const dia_tensor *from);
void dia_sweep_copy(const dia_kernels *kernels, const dia_sweep *sweep, float *to, const float *from, int64_t begin,
                    int64_t end);

/* The whole of such a copy, at once. */
void dia_copy_floats(const dia_kernels *kernels, const dia_tensor *to, const dia_tensor *from);

enum {
    DIA_CHAIN_BLOCK = 1024,                      /* floats: a few of them fit in any first-level cache */
    DIA_CHAIN_BLOCK_STEP = DIA_CHAIN_BLOCK + 48, /* keeps blocks off each other's cache sets */
};

static inline int64_t dia_chain_scratch(const dia_chain *chain) {
    return (chain->operand_count + chain->link_count) * (int64_t)sizeof(float) * DIA_CHAIN_BLOCK_STEP;
}

/* `tensors` and `data` hold the result and then the operands. The chain has at least one link. */
void dia_plan_chain(dia_sweep *sweep, const dia_chain *chain, const dia_tensor *tensors);
void dia_sweep_chain(const dia_kernels *kernels, const dia_sweep *sweep, const dia_chain *chain, void *const *data,
                     int64_t begin, int64_t end, float *scratch);

#endif
