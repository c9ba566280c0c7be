#include "ops/reduce.h"
#include "cpu/axis_lines.h"
#include "cpu/lower/lowerings.h"
#include "ops/lines.h"

#include <float.h>
#include <math.h>

/* Longer lines go in pieces, which bounds the rounding error and gives every thread work. */
enum { PIECE_ALONG = 8192, PIECE_ACROSS = 512, FEWEST_PIECES = 4, SHARED_ROWS = 112, SHARED_FLOATS = 4 << 10 };

/* Threads share a picture by rows. With an even number of equal pieces, each sums the pixels that it has written. */
static int64_t piece_across(const dia_tensor *x, int axis) {
    int64_t length = x->shape[axis], pieces = dia_ceil_div(length, PIECE_ACROSS);
    bool is_shared = length >= SHARED_ROWS && length * x->strides[axis] >= SHARED_FLOATS &&
                     length * x->strides[axis] >= dia_tensor_count(x);
    return is_shared ? dia_ceil_div(length, dia_round_up(pieces, FEWEST_PIECES)) : PIECE_ACROSS;
}

/* Reduces one run of axes at a time. `y` has size 1 on `axes`. */
static void reduce(dia_lowering *lowering, const dia_cpu_view *y, dia_cpu_view x, unsigned axes, dia_reduction kind) {
    static const dia_fold_kind FOLDS[] = {
        [DIA_REDUCE_MAX] = DIA_FOLD_MAX,      [DIA_REDUCE_MIN] = DIA_FOLD_MIN,
        [DIA_REDUCE_PROD] = DIA_FOLD_PRODUCT, [DIA_REDUCE_L1] = DIA_FOLD_MAGNITUDES,
        [DIA_REDUCE_L2] = DIA_FOLD_SQUARES,   [DIA_REDUCE_SUM_SQUARE] = DIA_FOLD_SQUARES};
    int64_t places = dia_tensor_count(&y->tensor), count = dia_tensor_count(&x.tensor) / places;
    dia_line_work work = {
        "reduction", dia_lowering_kernels(lowering)->reduce_lines, {FOLDS[kind], 1}, 0.2, .results = 1};
    for (;;) {
        work.axis = dia_join_axes(&x.tensor, axes);
        work.piece = x.tensor.strides[work.axis] == 1 ? PIECE_ALONG : piece_across(&x.tensor, work.axis);
        dia_tensor left = x.tensor;
        left.shape[work.axis] = dia_ceil_div(left.shape[work.axis], work.piece);
        if (dia_tensor_count(&left) == places)
            break;
        int order[DIA_MAX_RANK];
        dia_memory_order(&x.tensor, order);
        dia_cpu_view totals = dia_lower_temporary(lowering, &left, order);
        dia_lower_lines(lowering, &work, &totals, &x);
        work.options.fold = dia_fold_of_totals(work.options.fold);
        x = totals;
    }
    work.options.divisor = kind == DIA_REDUCE_MEAN ? (float)count : 1;
    work.options.takes_root = kind == DIA_REDUCE_L2;
    dia_lower_lines(lowering, &work, y, &x);
}

void dia_lower_sum_of_parts(dia_lowering *lowering, const dia_cpu_view *to, const dia_cpu_view *parts) {
    dia_cpu_view sum = *to;
    sum.tensor = dia_tensor_dense(DIA_F32, 2, (int64_t[]){1, parts->tensor.shape[1]}, NULL);
    reduce(lowering, &sum, *parts, 1, DIA_REDUCE_SUM);
}

dia_cpu_view dia_lower_reduced_output(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *x,
                                      unsigned axes) {
    int rank = x->tensor.rank, order[DIA_MAX_RANK], own[DIA_MAX_RANK], kept = 0;
    if (dia_node_output(node, 0)->rank == rank)
        return dia_lower_output_like(lowering, node->outputs[0], x);
    for (int axis = 0; axis < rank; axis++)
        own[axis] = axes >> axis & 1 ? -1 : kept++;
    dia_memory_order(&x->tensor, order);
    for (int i = 0, next = 0; i < rank; i++)
        if (own[order[i]] >= 0)
            order[next++] = own[order[i]];
    dia_cpu_view y = dia_lower_output(lowering, node->outputs[0], order), wide = y;
    wide.tensor.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        wide.tensor.shape[axis] = own[axis] < 0 ? 1 : y.tensor.shape[own[axis]];
        wide.tensor.strides[axis] = own[axis] < 0 ? 0 : y.tensor.strides[own[axis]];
    }
    return wide;
}

bool dia_lower_reduce(dia_lowering *lowering, const dia_node *node) {
    unsigned axes = dia_reduced_axes(node);
    if (dia_node_input(node, 0)->dtype != DIA_F32 || !axes)
        return false;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]), y = dia_lower_reduced_output(lowering, node, &x, axes);
    reduce(lowering, &y, x, axes, dia_reduction_of(node));
    return true;
}

bool dia_lower_arg_extreme(dia_lowering *lowering, const dia_node *node) {
    int axis = dia_axis_attribute(node, 0);
    if (dia_node_input(node, 0)->dtype != DIA_F32 || dia_node_input(node, 0)->shape[axis] > INT32_MAX)
        return false;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]),
                 y = dia_lower_reduced_output(lowering, node, &x, 1U << axis);
    dia_line_options options = {dia_reduction_of(node) == DIA_REDUCE_MAX ? DIA_FOLD_MAX : DIA_FOLD_MIN,
                                .prefers_last = dia_int_attribute(node, "select_last_index", 0)};
    dia_line_work work = {
        "index of extreme",    dia_lowering_kernels(lowering)->locate_lines, options, 0.6, axis, .results = 2,
        .is_never_along = true};
    dia_lower_lines(lowering, &work, &y, &x);
    return true;
}

bool dia_lower_lp_normalization(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_input(node, 0)->dtype != DIA_F32)
        return false;
    int axis = dia_axis_attribute(node, -1), order[DIA_MAX_RANK];
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]),
                 y = dia_lower_output_like(lowering, node->outputs[0], &x);
    dia_tensor shape = x.tensor;
    shape.shape[axis] = 1;
    dia_memory_order(&x.tensor, order);
    dia_cpu_view norm = dia_lower_temporary(lowering, &shape, order),
                 gain = dia_lower_temporary(lowering, &shape, order);
    reduce(lowering, &norm, x, 1U << axis, dia_int_attribute(node, "p", 2) == 1 ? DIA_REDUCE_L1 : DIA_REDUCE_L2);
    /* 1 / norm, and 0 for a norm of 0. */
    static const dia_chain INVERSE = {
        1,
        3,
        {{DIA_FN_SIGN}, {DIA_FN_CLIP, 0, 0, FLT_MIN, INFINITY}, {DIA_FN_DIV, DIA_LINK_SLOT(0), DIA_LINK_SLOT(1)}}};
    dia_lower_chain(lowering, &gain, &INVERSE, &norm);
    dia_lower_chain(lowering, &y, &(dia_chain){2, 1, {{DIA_FN_MUL, 0, 1}}}, (dia_cpu_view[]){x, gain});
    return true;
}
