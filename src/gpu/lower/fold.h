#ifndef DIA_GPU_LOWER_FOLD_H
#define DIA_GPU_LOWER_FOLD_H

/* The loop nest of reductions, normalisations and softmax. A row is all the elements that differ only on the folded
 * axes. Each row is folded into a summary, and may then be mapped to a row of results.
 *
 * The work is given as statements of WGSL, in which each operand is a vec4f of its name. Whether the four lanes are
 * rows, neighbours in a row or copies is not their concern. They may use the selections of gpu/shader.h, and rounded(),
 * which keeps the compiler from regrouping a sum. */

#include "gpu/shader.h"

enum { DIA_GPU_FOLD_OPERANDS = 32, DIA_GPU_SUMMARY_SIZE = 6 };

/* The variables s0, s1..., which are zero before `start`. `merge` takes in another summary, t0, t1... */
typedef struct dia_gpu_summary {
    int size;
    const char *start, *merge;
} dia_gpu_summary;

typedef enum dia_gpu_fold_role { DIA_GPU_READ, DIA_GPU_ROW_RESULT, DIA_GPU_RESULT } dia_gpu_fold_role;

typedef struct dia_gpu_fold_operand {
    const char *name;
    dia_gpu_fold_role role;
    dia_cpu_view view; /* it broadcasts to the fold's tensor */
    double number;     /* what is read if the view is absent */
    bool is_integer;   /* that is then an i32 */
    bool is_remainder; /* see DIA_AS_REMAINDERS */
    int64_t part_step; /* for the summaries of parts of a row */
} dia_gpu_fold_operand;

typedef struct dia_gpu_fold {
    const char *kernel;
    dia_tensor like;                /* its shape, and the order in which to walk */
    unsigned axes;                  /* those folded, as bits */
    const dia_gpu_summary *summary; /* NULL for only a map */
    const char *prepare;            /* for each row, before all else. Any of the four may be NULL */
    const char *terms;              /* for each element: declares its own summary. It sees its `position` in the row */
    const char *settle;             /* for each row, from its summary: declares the row results */
    const char *map;                /* for each element: declares the results */
    bool is_scalar;                 /* `map` may then call of_NAME(), at row_NAME and a multiple of a stride */
    dia_chain chain;                /* goes before the store of the result `y` */
    int operand_count;
    dia_gpu_fold_operand operands[DIA_GPU_FOLD_OPERANDS];
} dia_gpu_fold;

/* Each adds an operand, or replaces that of the name. A result whose view is absent is not stored. */
dia_gpu_fold_operand *dia_gpu_fold_add(dia_gpu_fold *fold, dia_gpu_fold_role role, const char *name, dia_cpu_view view);
dia_gpu_fold_operand *dia_gpu_fold_number(dia_gpu_fold *fold, const char *name, double number);

/* Adds the result `y`, after the fused work of the node. */
void dia_gpu_fold_fuse(dia_lowering *lowering, dia_gpu_fold *fold, dia_cpu_view y);

void dia_gpu_lower_fold(dia_lowering *lowering, const dia_gpu_fold *fold);

/* reduce.c */

extern const dia_gpu_summary dia_gpu_sum, dia_gpu_two_sums;

/* Sums `from` over the axes along which `to` would broadcast to it. */
void dia_gpu_lower_sum(dia_lowering *lowering, const dia_cpu_view *to, const dia_cpu_view *from);

#endif
