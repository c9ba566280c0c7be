#ifndef DIA_GPU_LOWER_FOLD_PARTS_H
#define DIA_GPU_LOWER_FOLD_PARTS_H

/* What fold.c, which plans the steps of a fold, shares with fold_text.c, which writes one. */

#include "base/integers.h"
#include "gpu/lower/fold.h"

/* The axes that tell rows apart, or the positions in one. The axis of the vectors counts in vectors. */
typedef struct dia_gpu_fold_index {
    int rank;
    int64_t count, sizes[DIA_MAX_RANK]; /* the slowest first */
    int64_t steps[DIA_MAX_RANK][DIA_GPU_FOLD_OPERANDS];
    int width; /* 4 if the vectors lie along its fastest axis, and otherwise 1 */
} dia_gpu_fold_index;

/* Rows are cut into parts. A team of threads shares a part, and its members take the positions in turn. */
typedef struct dia_gpu_fold_plan {
    dia_gpu_fold_index rows, positions;
    int threads, team; /* powers of two */
    bool is_along;     /* neighbouring threads share a row, and not a position */
    int64_t parts, part_size;
} dia_gpu_fold_plan;

void dia_gpu_add_fold_step(dia_lowering *lowering, const dia_gpu_fold *fold, const dia_gpu_fold_plan *plan);

#endif
