/* Operators that permute axes, or parts of them. */

#include "ops/transpose.h"

#include "ops/checks.h"

static dia_status read_order(const dia_node *node, int *order, dia_error *error) {
    const dia_attribute *perm = dia_find_attribute(node->attributes, "perm");
    const dia_tensor *x = dia_node_input(node, 0);
    unsigned seen = 0;
    for (int i = 0; i < x->rank && (!perm || i < perm->count); i++) {
        DIA_TRY(dia_check_axis(perm ? perm->integers[i] : x->rank - 1 - i, x->rank, &order[i], error));
        seen |= 1U << order[i];
    }
    if (perm && (perm->count != x->rank || seen + 1 != 1U << x->rank))
        return dia_fail(error, DIA_ERROR_SHAPE, "attribute \"perm\" is %s, expected each axis of shape %s once",
                        dia_list_text(perm->integers, perm->count).text, dia_shape_of(x).text);
    return DIA_OK;
}

static dia_status infer_transpose(const dia_call *call) {
    int order[DIA_MAX_RANK] = {0};
    DIA_TRY(read_order(call->node, order, call->error));
    dia_tensor y = dia_permuted(&call->inputs[0], order);
    return dia_set_output(call, 0, y.dtype, y.rank, y.shape);
}

static int64_t transposed(const dia_node *node, int index, dia_tensor *view) {
    (void)index;
    int order[DIA_MAX_RANK] = {0};
    read_order(node, order, NULL);
    *view = dia_permuted(view, order);
    return 0;
}

static void transpose_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    (void)output;
    int order[DIA_MAX_RANK] = {0};
    read_order(node, order, NULL);
    for (int axis = 0; axis < dia_node_input(node, input)->rank; axis++)
        rules[axis] = dia_same_positions(order[axis]);
}

enum { BLOCK_MAJOR, CHANNEL_MAJOR };

static dia_status read_depth_order(const dia_node *node, int *order, dia_error *error) {
    return dia_check_word(node, "mode", "DCR CRD", order, error);
}

bool dia_is_channel_major(const dia_node *node) {
    int order = BLOCK_MAJOR;
    read_depth_order(node, &order, NULL);
    return order == CHANNEL_MAJOR;
}

static dia_status infer_blocks(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    int64_t block = dia_int_attribute(call->node, "blocksize", 0);
    int order;
    DIA_TRY(dia_check_rank(call, 0, 4, 4));
    DIA_TRY(read_depth_order(call->node, &order, call->error));
    if (block < 1 || block > INT32_MAX)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT,
                        "attribute \"blocksize\" must be a positive size, not %" PRId64, block);
    bool spreads = call->node->op->variant == DIA_TO_SPACE;
    int64_t shape[4] = {x->shape[0]};
    for (int axis = 1; axis < 4; axis++) {
        int64_t factor = axis == 1 ? block * block : block;
        bool shrinks = spreads == (axis == 1);
        if (shrinks && x->shape[axis] % factor)
            return dia_fail(call->error, DIA_ERROR_SHAPE,
                            "input \"%s\" has shape %s, expected a multiple of %" PRId64 " on axis %d",
                            dia_input_name(call, 0), dia_shape_of(x).text, factor, axis);
        shape[axis] = shrinks ? x->shape[axis] / factor : dia_saturating_mul(x->shape[axis], factor);
    }
    return dia_set_output(call, 0, x->dtype, 4, shape);
}

/* Cutting axes in parts never needs a copy. */
static void cut_and_permute(dia_tensor *view, const int64_t *parts, const int *order) {
    dia_reshape(view, 6, parts);
    *view = dia_permuted(view, order);
}

static int64_t depth_to_space(const dia_node *node, int index, dia_tensor *view) {
    (void)index;
    int64_t block = dia_int_attribute(node, "blocksize", 1), n = view->shape[0], h = view->shape[2], w = view->shape[3];
    int64_t c = view->shape[1] / (block * block);
    if (dia_is_channel_major(node))
        cut_and_permute(view, (int64_t[]){n, c, block, block, h, w}, (int[]){0, 1, 4, 2, 5, 3});
    else
        cut_and_permute(view, (int64_t[]){n, block, block, c, h, w}, (int[]){0, 3, 4, 1, 5, 2});
    return 0;
}

static int64_t space_to_depth(const dia_node *node, int index, dia_tensor *view) {
    (void)index;
    int64_t block = dia_int_attribute(node, "blocksize", 1), n = view->shape[0], c = view->shape[1];
    int64_t parts[] = {n, c, view->shape[2] / block, block, view->shape[3] / block, block};
    cut_and_permute(view, parts, dia_is_channel_major(node) ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4});
    return 0;
}

static void block_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    (void)output, (void)input;
    int64_t block = dia_int_attribute(node, "blocksize", 1);
    bool spreads = node->op->variant == DIA_TO_SPACE;
    rules[0] = dia_same_positions(0);
    if (dia_is_channel_major(node))
        rules[1] = dia_in_runs(1, block * block, !spreads);
    for (int axis = 2; axis < 4; axis++)
        rules[axis] = dia_in_runs(axis, block, spreads);
}

const dia_operator dia_op_transpose = {
    "Transpose",
    1,
    1,
    1,
    "perm:I",
    .flags = DIA_ONLY_MOVES | DIA_TRANSPOSES,
    .infer = infer_transpose,
    .view = transposed,
    .gradient = DIA_IF_TRAINING(dia_transpose_gradient),
    .axes = transpose_rules,
};

#define BLOCKS(name, traits, direction, view_rule)                                                                     \
    {                                                                                                                  \
        name, 1, 1, 1, "blocksize:i mode:s", .flags = DIA_ONLY_MOVES | (traits), .variant = (direction),               \
                                             .infer = infer_blocks, .view = (view_rule),                               \
                                             .gradient = DIA_IF_TRAINING(dia_blocks_gradient), .axes = block_rules     \
    }

const dia_operator dia_op_depth_to_space =
    BLOCKS("DepthToSpace", DIA_RUNS_IN_BANDS | DIA_BLENDS, DIA_TO_SPACE, depth_to_space);
const dia_operator dia_op_space_to_depth = BLOCKS("SpaceToDepth", 0, DIA_TO_DEPTH, space_to_depth);
