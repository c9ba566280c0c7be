/* Transposes and Reshapes cost nothing themselves, but they can force a copy or keep nodes from fusing. */

#include "graph/axes.h"
#include "graph/traits.h"
#include "ops/definition.h"
#include "passes/rules/rules.h"

enum { X, TURNED };
enum { LONGEST_SEARCH = 12 };

/* Exporters join the axes of a batch around a Transpose, which is a copy unless they lie side by side. */

static bool find_order(const dia_match *m, int64_t *order) {
    const dia_tensor *x = &m->values[X]->tensor, *y = dia_node_output(m->root, 0);
    const dia_node *transpose = dia_maker(m, TURNED);
    dia_tensor view = *dia_node_input(transpose, 0);
    transpose->op->view(transpose, 0, &view);
    if (x->rank != y->rank || !dia_tensor_count(y) || !dia_reshape(&view, y->rank, y->shape))
        return false;
    unsigned taken = 0;
    for (int axis = 0; axis < y->rank; axis++) {
        int own = 0;
        while (own < x->rank && (taken >> own & 1 || x->shape[own] != y->shape[axis] ||
                                 (x->shape[own] > 1 && x->strides[own] != view.strides[axis])))
            own++;
        if (own == x->rank)
            return false;
        taken |= 1U << own;
        order[axis] = own;
    }
    return true;
}

static bool only_permutes(const dia_match *m) {
    return find_order(m, (int64_t[DIA_MAX_RANK]){0});
}

static dia_value *plain_transpose(const dia_match *m) {
    int64_t order[DIA_MAX_RANK] = {0};
    find_order(m, order);
    return dia_transposed(&(dia_backward){m->graph, m->root->name}, m->values[X], order);
}

DIA_DEFINE_PATTERN(JOINED_AND_TURNED, DIA_NAMED(TURNED, DIA_OP(transpose, DIA_OP(reshape, DIA_ANY(X)))));

const dia_rule dia_rule_plain_transpose = {DIA_OP(reshape, JOINED_AND_TURNED), only_permutes, plain_transpose};

/* An elementwise node moves before the views of a layer's result, and so joins that layer's chain. */

static const dia_node *sole_maker(const dia_value *value) {
    return value->uses == 1 ? value->producer : NULL;
}

static bool is_view(const dia_node *node) {
    return node && (node->op == &dia_op_transpose || node->op == &dia_op_reshape);
}

static bool ends_chain(const dia_value *value, int depth) {
    const dia_node *node = value->producer;
    if (!node || depth == LONGEST_SEARCH || value->tensor.dtype != DIA_F32)
        return false;
    if (!node->op->link)
        return dia_is_product(node);
    for (int i = 0; i < node->input_count && i < 2; i++)
        if (node->inputs[i] && sole_maker(node->inputs[i]) &&
            dia_same_shape(&node->inputs[i]->tensor, &value->tensor) && ends_chain(node->inputs[i], depth + 1))
            return true;
    return false;
}

static void find_inverse(const dia_node *transpose, int *order) {
    dia_axis_rule rules[DIA_MAX_RANK];
    dia_find_axis_rules(transpose, 0, 0, rules);
    for (int axis = 0; axis < dia_node_input(transpose, 0)->rank; axis++)
        order[rules[axis].axis] = axis;
}

/* Takes an operand, broadcast to a view's result, to the view's input. False if that would take a copy. */
static bool undo_view(const dia_node *view, dia_tensor *operand) {
    if (view->op == &dia_op_reshape)
        return dia_reshape(operand, dia_node_input(view, 0)->rank, dia_node_input(view, 0)->shape);
    int order[DIA_MAX_RANK] = {0};
    find_inverse(view, order);
    *operand = dia_permuted(operand, order);
    return true;
}

/* The sizes of a broadcast tensor's own elements. */
static dia_tensor unrepeated(dia_tensor tensor) {
    for (int axis = 0; axis < tensor.rank; axis++)
        tensor.shape[axis] = tensor.strides[axis] ? tensor.shape[axis] : 1;
    return tensor;
}

static bool moves_before(const dia_node *node, int input) {
    const dia_value *x = node->inputs[input];
    if (!dia_same_shape(&x->tensor, dia_node_output(node, 0)) || !is_view(sole_maker(x)))
        return false;
    dia_tensor other = dia_broadcast(dia_node_input(node, node->input_count - 1 - input), &x->tensor);
    for (int depth = 0; is_view(sole_maker(x)); x = x->producer->inputs[0])
        if (++depth == LONGEST_SEARCH || !undo_view(x->producer, &other))
            return false;
    return sole_maker(x) && ends_chain(x, 0);
}

/* The input whose views the root can move before, or -1. */
static int viewed_input(const dia_node *node) {
    if (!node->op->link || node->input_count > 2 || !dia_tensor_count(dia_node_output(node, 0)))
        return -1;
    return moves_before(node, 0) ? 0 : node->input_count == 2 && moves_before(node, 1) ? 1 : -1;
}

static bool follows_views(const dia_match *m) {
    return viewed_input(m->root) >= 0;
}

/* A constant whose elements keep their order stays one, so that a store can hold it in registers. */
static dia_value *before_view(dia_backward *b, const dia_node *view, dia_value *operand) {
    if (!operand)
        return NULL;
    dia_tensor spread = dia_broadcast(&operand->tensor, dia_node_output(view, 0)), after = unrepeated(spread);
    undo_view(view, &spread);
    dia_tensor before = unrepeated(spread);
    if (dia_is_dense(&before, NULL) && operand->tensor.data) {
        before = dia_tensor_dense(DIA_F32, before.rank, before.shape, operand->tensor.data);
        dia_value *constant = dia_graph_borrow(b->graph, operand->name, &before);
        if (constant)
            constant->is_lasting = operand->is_lasting;
        return constant;
    }
    if (view->op == &dia_op_reshape)
        return dia_reshaped(b, operand, before.rank, before.shape);
    int order[DIA_MAX_RANK] = {0};
    find_inverse(view, order);
    int64_t wide[DIA_MAX_RANK];
    for (int axis = 0; axis < DIA_MAX_RANK; axis++)
        wide[axis] = order[axis];
    return dia_transposed(b, dia_reshaped(b, operand, after.rank, after.shape), wide);
}

static dia_value *apply_before(dia_backward *b, const dia_node *node, int input, dia_value *x, dia_value *other) {
    const dia_node *view = sole_maker(x);
    if (!is_view(view))
        return dia_graph_emit(b->graph, node->op, node->name, node->attributes,
                              (dia_value *[]){input ? other : x, input ? x : other}, node->input_count);
    dia_value *inner = apply_before(b, node, input, view->inputs[0], before_view(b, view, other));
    if (inner)
        inner->uses = 1; /* for the rules at later nodes */
    return dia_graph_emit(b->graph, view->op, view->name, view->attributes,
                          (dia_value *[]){inner, view->inputs[view->input_count - 1]}, view->input_count);
}

static dia_value *function_before_views(const dia_match *m) {
    const dia_node *node = m->root;
    int input = viewed_input(node) == 1;
    return apply_before(&(dia_backward){m->graph, node->name}, node, input, node->inputs[input],
                        node->input_count == 2 ? node->inputs[!input] : NULL);
}

DIA_DEFINE_PATTERN(ACTIVATION, DIA_OP(gelu, NULL), DIA_OP(relu, NULL), DIA_OP(hard_swish, NULL));

const dia_rule dia_rule_function_of_view = {DIA_EITHER(DIA_OP_WITH(DIA_SCALES | DIA_SHIFTS, NULL), ACTIVATION),
                                            follows_views, function_before_views};
