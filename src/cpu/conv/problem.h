#ifndef DIA_CPU_CONV_PROBLEM_H
#define DIA_CPU_CONV_PROBLEM_H

#include "cpu/conv/grid.h"
#include "cpu/lowering.h"

/* A pixel shuffle through which the outputs of one group are stored. */
typedef struct dia_shuffle {
    int64_t block;    /* 0 for none */
    int64_t channels; /* of its result */
    bool is_channel_major;
} dia_shuffle;

/* A convolution, transposed convolution or matrix product to lower, with the work fused after it.
 * Views have the six axes of grid.h, and the weight's taps are in the grid's order. Either x and the weight are f32, or
 * both have 8 bits, and the exact sum over their differences from their zero points enters the chain as a float. */
typedef struct dia_conv_problem {
    dia_grid grid;
    dia_cpu_view x, weight, y;
    int64_t groups, inputs, outputs; /* channels of one group */
    dia_chain chain;                 /* operand 0 is the sum; the others are broadcast to y */
    dia_cpu_view operands[DIA_MAX_OPERANDS];
    struct dia_conv_moments *moments; /* of y, to gather, or NULL */
    dia_shuffle shuffle;              /* with one, y is its result, and the operands have the shape before it */
    dia_cpu_view x_zero;              /* one element of x's type, or absent */
    dia_cpu_view weight_zero;         /* [groups, outputs] of the weight's type, or absent */
    bool has_seven_bits;              /* the weight is within DIA_SEVEN_BIT_WEIGHT of the middle of its type's range */
} dia_conv_problem;

static inline bool dia_is_integer_problem(const dia_conv_problem *problem) {
    return problem->x.tensor.dtype != DIA_F32;
}

/* Whether y or an operand is of integers, which takes late post-ops. */
static inline bool dia_has_typed_chain(const dia_conv_problem *problem) {
    bool is_typed = problem->y.tensor.dtype != DIA_F32;
    for (int i = 1; i < problem->chain.operand_count; i++)
        is_typed |= problem->operands[i].tensor.dtype != DIA_F32;
    return is_typed;
}

/* A way to compute a problem. */
typedef struct dia_conv_method {
    /* Estimated cycles on one core, from shapes and layouts alone, or infinity if it does not apply.
     * `y` has no buffer yet, and rank 0 unless its layout is forced. */
    double (*cost)(const dia_lowering *lowering, const dia_conv_problem *problem);
    void (*lower)(dia_lowering *lowering, const dia_conv_problem *problem);
} dia_conv_method;

/* Vectors run along output channels, along pixels, or along the groups of a depthwise convolution. */
extern const dia_conv_method dia_conv_by_channels, dia_conv_by_planes, dia_conv_depthwise, dia_conv_depthwise_bytes;
extern const dia_conv_method dia_conv_by_blocks, dia_conv_overlap_add, dia_conv_winograd;

const dia_conv_method *dia_choose_conv_method(const dia_lowering *lowering, const dia_conv_problem *problem);

/* Whether the method had best write channels last, if the caller is free to choose. */
bool dia_conv_prefers_channels_last(const dia_lowering *lowering, const dia_conv_problem *problem,
                                    const dia_conv_method *method);

/* [N, groups * C, ...] with the six axes. */
dia_cpu_view dia_grouped_view(const dia_cpu_view *view, int64_t groups);

/* Whether a pixel's channels, over all groups, are neighbours. */
bool dia_has_channels_last(const dia_tensor *tensor);

/* The view, or a copy of it, with its channels last. */
dia_cpu_view dia_with_channels_last(dia_lowering *lowering, const dia_cpu_view *view);

/* Whether the channels of each group of y are neighbours, or may be made so. */
bool dia_writes_channels_last(const dia_conv_problem *problem);

/* Cycles to move one float between layouts within the caches, and to move it in the same layout. */
double dia_transposing_cycles(const dia_kernels *kernels, int64_t channels);
double dia_copying_cycles(const dia_kernels *kernels);

/* The vectors in a panel of the product kernel that suit `columns`. */
int dia_panel_vectors(const dia_kernels *kernels, int64_t columns);

/* Tasks for `items` of equal size: about `wanted`, unless those would differ much in size. */
static inline int64_t dia_even_tasks(int64_t wanted, int64_t items) {
    return wanted > 1 && items < 4 * wanted ? items : wanted;
}

/* Bytes of a second-level cache that the operands of one task may count on. */
enum { DIA_CACHE_SHARE = 256 << 10 };

#endif
