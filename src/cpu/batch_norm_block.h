#ifndef DIA_CPU_BATCH_NORM_BLOCK_H
#define DIA_CPU_BATCH_NORM_BLOCK_H

/* One thread's work on one block of a dia_norm_plan's channels. */

#include "base/memory.h"
#include "cpu/batch_norm.h"

#include <stdalign.h>

enum { DIA_NORM_TILE = 4096 };

/* A thread's scratch. Its terms and sums are floats, unless `is_wide`. */
typedef struct dia_norm_block {
    const dia_norm_plan *plan;
    void *const *data;
    int64_t size, starts[DIA_NORM_ROLES];
    bool is_wide;
    void *terms;

    alignas(DIA_ALIGNMENT) double term_space[DIA_TERMS * DIA_NORM_PITCH];
    double sums[2 * DIA_NORM_SUM_PITCH];
    double totals[2 * DIA_NORM_PITCH];
    double tiles[DIA_SHEET_OPERANDS]
                [DIA_NORM_TILE]; /* dense copies of operands that the kernels cannot take as they lie */
} dia_norm_block;

void dia_norm_block_begin(dia_norm_block *block, const dia_norm_plan *plan, void *const *data, int64_t index);

/* Chooses the precision, which makes the terms invalid. It is wide anyway where an operand is f64. */
void dia_norm_block_widen(dia_norm_block *block, bool is_wide);

/* A value for each channel: of a parameter, or `absent`; of x at a position; to a result, if it is wanted. */
void dia_norm_block_read(const dia_norm_block *block, dia_norm_role role, double absent, double *values);
void dia_norm_block_sample(const dia_norm_block *block, int64_t position, double *values);
void dia_norm_block_write(const dia_norm_block *block, dia_norm_role role, const double *values);

void dia_norm_block_set_term(dia_norm_block *block, int term, const double *values);

/* A pass over positions [begin, end). A sum leaves each channel's two in `totals`, DIA_NORM_PITCH apart.
 * A map reads the operand `source` in x's place. */
void dia_norm_block_sum(dia_norm_block *block, dia_norm_pass pass, int64_t begin, int64_t end);
void dia_norm_block_map(dia_norm_block *block, dia_norm_pass pass, dia_norm_role source, int64_t begin, int64_t end);

#endif
