#include "ops/reduce.h"

#include "ops/lines.h"
#include "ops/ranking.h"

static bool is_global_pooling(const dia_node *node) {
    return node->op->variant & DIA_REDUCES_SPACE;
}

static bool gives_index(const dia_node *node) {
    return node->op->variant & DIA_REDUCES_TO_INDEX;
}

static dia_status read_axes(const dia_node *node, unsigned *mask, dia_error *error) {
    const dia_tensor *axes = dia_node_input(node, 1);
    int rank = dia_node_input(node, 0)->rank, axis = 0;
    int64_t count = gives_index(node) ? 1 : axes ? dia_tensor_count(axes) : 0;
    unsigned all = (1U << rank) - 1;
    *mask = is_global_pooling(node) ? all & ~3U : count || dia_int_attribute(node, "noop_with_empty_axes", 0) ? 0 : all;
    for (int64_t i = 0; i < count; i++) {
        DIA_TRY(dia_check_axis(axes ? dia_get_int(axes, i) : dia_int_attribute(node, "axis", 0), rank, &axis, error));
        *mask |= 1U << axis;
    }
    return DIA_OK;
}

unsigned dia_reduced_axes(const dia_node *node) {
    unsigned mask = 0;
    read_axes(node, &mask, NULL);
    return mask;
}

static dia_status infer(const dia_call *call) {
    const dia_node *node = call->node;
    const dia_tensor *x = &call->inputs[0];
    if (is_global_pooling(node)) {
        DIA_TRY(dia_check_float(call, 0));
        DIA_TRY(dia_check_rank(call, 0, 2, DIA_MAX_RANK));
    }
    unsigned mask = 0;
    DIA_TRY(dia_check_integer(call, 1));
    DIA_TRY(read_axes(node, &mask, call->error));
    bool keeps = is_global_pooling(node) || dia_int_attribute(node, "keepdims", 1);
    int64_t shape[DIA_MAX_RANK] = {0};
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        bool is_reduced = mask >> axis & 1;
        if (is_reduced && gives_index(node) && !x->shape[axis])
            return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected elements on axis %d",
                            dia_input_name(call, 0), dia_shape_of(x).text, axis);
        if (keeps || !is_reduced)
            shape[rank++] = is_reduced ? 1 : x->shape[axis];
    }
    return dia_set_output(call, 0, gives_index(node) ? DIA_I64 : x->dtype, rank, shape);
}

static int64_t offset_in(const dia_tensor *part, int64_t flat) {
    int64_t index[DIA_MAX_RANK];
    dia_unravel(flat, part->shape, part->rank, index);
    return dia_offset_of(index, part->strides, part->rank);
}

static double reduce_reals(dia_reduction kind, const dia_tensor *part, int64_t count) {
    double total = kind == DIA_REDUCE_PROD;
    for (int64_t i = 0; i < count; i++) {
        double x = dia_get_real(part, offset_in(part, i));
        if (kind == DIA_REDUCE_PROD)
            total *= x;
        else
            total += kind == DIA_REDUCE_L1 ? fabs(x) : kind >= DIA_REDUCE_L2 ? x * x : x;
    }
    if (kind == DIA_REDUCE_MEAN)
        return count ? total / (double)count : NAN;
    return kind == DIA_REDUCE_L2 ? sqrt(total) : total;
}

/* Unsigned arithmetic wraps as the narrower types do. */
static int64_t reduce_integers(dia_reduction kind, const dia_tensor *part, int64_t count) {
    bool is_signed = !dia_is_unsigned(part->dtype);
    uint64_t total = kind == DIA_REDUCE_PROD;
    for (int64_t i = 0; i < count; i++) {
        uint64_t x = (uint64_t)dia_get_int(part, offset_in(part, i));
        if (kind == DIA_REDUCE_L1 && is_signed && (int64_t)x < 0)
            x = -x;
        total = kind == DIA_REDUCE_PROD ? total * x : total + (kind == DIA_REDUCE_SUM_SQUARE ? x * x : x);
    }
    if (kind == DIA_REDUCE_MEAN && count)
        return is_signed ? (int64_t)total / count : (int64_t)(total / (uint64_t)count);
    return (int64_t)total;
}

static void store_extreme(const dia_call *call, int64_t place, const dia_tensor *part, int64_t count) {
    int sign = dia_reduction_of(call->node) == DIA_REDUCE_MAX ? 1 : -1;
    int needed = dia_int_attribute(call->node, "select_last_index", 0) ? 0 : 1;
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        if (dia_rank_elements(part, offset_in(part, i), offset_in(part, best), sign) >= needed)
            best = i;
    if (gives_index(call->node))
        dia_set_int(call->outputs, place, best);
    else if (count)
        dia_take_element(call->outputs, place, part, offset_in(part, best));
    else
        dia_set_saturated(call->outputs, place, sign > 0 ? -INFINITY : INFINITY);
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = &call->outputs[0];
    dia_reduction kind = dia_reduction_of(call->node);
    unsigned mask = dia_reduced_axes(call->node);
    dia_tensor kept = *x, part = *x;
    for (int axis = 0; axis < x->rank; axis++)
        (mask >> axis & 1 ? &kept : &part)->shape[axis] = 1;
    int64_t count = dia_tensor_count(&part);
    for (int64_t place = 0, places = dia_tensor_count(y); place < places; place++) {
        part.data = count ? dia_address(x, offset_in(&kept, place)) : NULL;
        if (kind == DIA_REDUCE_MAX || kind == DIA_REDUCE_MIN)
            store_extreme(call, place, &part, count);
        else if (dia_is_float(x->dtype) || kind == DIA_REDUCE_L2)
            dia_set_real(y, place, reduce_reals(kind, &part, count));
        else
            dia_set_int(y, place, reduce_integers(kind, &part, count));
    }
    return DIA_OK;
}

static double flops(const dia_node *node) {
    return (double)dia_tensor_count(dia_node_input(node, 0));
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    int rank = dia_node_input(node, input)->rank;
    bool keeps = dia_node_output(node, output)->rank == rank;
    unsigned reduced = dia_reduced_axes(node);
    for (int own = 0, axis = 0; own < rank; own++)
        if (reduced >> own & 1)
            axis += keeps;
        else
            rules[axis++] = dia_same_positions(own);
}

#define SHARED(kind, form)                                                                                             \
    .variant = DIA_REDUCE_##kind | (form), .infer = infer, .reference = reference, .flops = flops, .axes = axis_rules
#define REDUCE(name, kind)                                                                                             \
    name, 1, 2, 1, "keepdims:i noop_with_empty_axes:i", .shape_inputs = 1 << 1, SHARED(kind, 0),                       \
                                                        .gradient = DIA_IF_TRAINING(dia_reduction_gradient)
#define GLOBAL_POOL(name, kind)                                                                                        \
    name, 1, 1, 1, SHARED(kind, DIA_REDUCES_SPACE), .flags = DIA_BLENDS | DIA_KEEPS_CHANNELS,                          \
                                                    .gradient = DIA_IF_TRAINING(dia_reduction_gradient)
#define ARGUMENT(name, kind) name, 1, 1, 1, "axis:i keepdims:i select_last_index:i", SHARED(kind, DIA_REDUCES_TO_INDEX)

const dia_operator dia_op_reduce_sum = {REDUCE("ReduceSum", SUM)};
const dia_operator dia_op_reduce_mean = {REDUCE("ReduceMean", MEAN), .flags = DIA_BLENDS | DIA_KEEPS_CHANNELS};
const dia_operator dia_op_reduce_max = {REDUCE("ReduceMax", MAX), .flags = DIA_BLENDS};
const dia_operator dia_op_reduce_min = {REDUCE("ReduceMin", MIN)};
const dia_operator dia_op_reduce_prod = {REDUCE("ReduceProd", PROD)};
const dia_operator dia_op_reduce_l1 = {REDUCE("ReduceL1", L1)};
const dia_operator dia_op_reduce_l2 = {REDUCE("ReduceL2", L2)};
const dia_operator dia_op_reduce_sum_square = {REDUCE("ReduceSumSquare", SUM_SQUARE)};
const dia_operator dia_op_global_average_pool = {GLOBAL_POOL("GlobalAveragePool", MEAN)};
const dia_operator dia_op_global_max_pool = {GLOBAL_POOL("GlobalMaxPool", MAX)};
const dia_operator dia_op_arg_max = {ARGUMENT("ArgMax", MAX)};
const dia_operator dia_op_arg_min = {ARGUMENT("ArgMin", MIN)};
