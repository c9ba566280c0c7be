#include "passes/rules/score_path.h"

#include "ops/lines.h"
#include "ops/reduce.h"
#include "passes/pattern.h"
#include "tensor/view.h"

#include <math.h>

static bool is(const dia_node *node, const dia_operator *op) {
    return node && node->op == op;
}

int dia_edit_of(const dia_node *node, int input) {
    dia_link link = {0};
    if (is(node, &dia_op_where))
        return input && !isnan(dia_scalar_of(node->inputs[3 - input])) ? DIA_EDIT_OVERLAY : -1;
    if (!node->op->link || !node->op->link(node, &link))
        return -1;
    switch (link.function) {
    case DIA_FN_ADD:
    case DIA_FN_MUL:
    case DIA_FN_MIN:
    case DIA_FN_MAX: return link.function;
    case DIA_FN_SUB:
    case DIA_FN_DIV:
    case DIA_FN_TANH: return input ? -1 : (int)link.function;
    default: return -1;
    }
}

/* Where(IsNaN(weights), 0, weights) */
static bool drops_nans(const dia_node *node) {
    const dia_node *test = is(node, &dia_op_where) ? node->inputs[0]->producer : NULL;
    return is(test, &dia_op_is_nan) && test->outputs[0]->uses == 1 && test->inputs[0] == node->inputs[2] &&
           dia_scalar_of(node->inputs[1]) == 0 && is(node->inputs[2]->producer, &dia_op_softmax) &&
           dia_same_shape(&node->inputs[2]->tensor, dia_node_output(node, 0));
}

/* x - max(x) before a Softmax along the same axis, which subtracts it anyway. */
static bool subtracts_peak(const dia_node *softmax) {
    const dia_node *sub = softmax->inputs[0]->producer, *peak = is(sub, &dia_op_sub) ? sub->inputs[1]->producer : NULL;
    return is(peak, &dia_op_reduce_max) && sub->outputs[0]->uses == 1 && peak->outputs[0]->uses == 1 &&
           peak->inputs[0] == sub->inputs[0] && dia_reduced_axes(peak) == 1U << dia_axis_attribute(softmax, -1) &&
           dia_node_output(peak, 0)->rank == dia_node_output(sub, 0)->rank;
}

static bool multiplies_matrices(const dia_node *node) {
    return is(node, &dia_op_matmul) && dia_node_input(node, 0)->rank > 1 && dia_node_input(node, 1)->rank > 1 &&
           dia_node_output(node, 0)->dtype == DIA_F32 && dia_tensor_count(dia_node_output(node, 0));
}

static bool trace_scores(dia_score_path *a, const dia_value *scores, int uses, int at) {
    const dia_node *node = scores->producer;
    if (!node || scores->uses != uses || scores->tensor.dtype != DIA_F32 || at == DIA_LONGEST_PATH)
        return false;
    a->hops[at] = (dia_hop){node};
    a->length = at + 1;
    if (multiplies_matrices(node))
        return true;
    if (dia_only_rearranges(node))
        return trace_scores(a, node->inputs[0], 1, at + 1);
    for (int input = 0; input < node->input_count; input++) {
        a->hops[at].input = input;
        if (dia_edit_of(node, input) >= 0 && dia_same_shape(dia_node_input(node, input), &scores->tensor) &&
            trace_scores(a, node->inputs[input], 1, at + 1))
            return true;
    }
    return false;
}

/* Weights may pass through a narrower float, whose rounding is left out as it is for all half floats. */
static bool trace_weights(dia_score_path *a, const dia_value *weights) {
    for (int at = 1, uses = 1; at < DIA_LONGEST_PATH; at++) {
        const dia_node *node = weights->producer;
        if (!node || weights->uses != uses || !dia_is_float(weights->tensor.dtype))
            return false;
        a->hops[a->softmax = at] = (dia_hop){node};
        if (is(node, &dia_op_softmax))
            return subtracts_peak(node) ? trace_scores(a, node->inputs[0]->producer->inputs[0], 2, at + 1)
                                        : trace_scores(a, node->inputs[0], 1, at + 1);
        if (drops_nans(node)) {
            a->guard = DIA_GUARD_ALL;
            weights = node->inputs[2];
            uses = 2;
        } else if (dia_only_rearranges(node) || is(node, &dia_op_cast)) {
            weights = node->inputs[0];
        } else {
            return false;
        }
    }
    return false;
}

static bool follow_views(dia_score_path *a) {
    dia_tensor view = *dia_node_output(a->hops[a->length - 1].node, 0);
    dia_make_dense(&view, NULL);
    for (int i = a->length - 1; i > 0; i--) {
        const dia_node *node = a->hops[i].node;
        if (dia_only_rearranges(node)) {
            node->op->view(node, 0, &view);
            if (!dia_reshape(&view, dia_node_output(node, 0)->rank, dia_node_output(node, 0)->shape))
                return false;
        }
        a->hops[i].view = view;
    }
    return true;
}

static bool cut_axes(dia_score_path *a, const dia_tensor *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t stride = view->strides[axis];
        int at = 0;
        while (at <= a->rank && a->strides[at] > stride)
            at++;
        if (view->shape[axis] == 1 || (at <= a->rank && a->strides[at] == stride))
            continue;
        if (a->rank == DIA_MAX_RANK || a->strides[at - 1] % stride || (at <= a->rank && stride % a->strides[at]))
            return false;
        for (int i = ++a->rank; i > at; i--)
            a->strides[i] = a->strides[i - 1];
        a->strides[at] = stride;
    }
    return true;
}

unsigned dia_score_axes_of(const dia_score_path *a, const dia_tensor *view, int own) {
    unsigned parts = 0;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->strides[axis + 1] >= view->strides[own] && a->strides[axis] <= view->strides[own] * view->shape[own])
            parts |= 1U << axis;
    return parts;
}

/* The keys are one axis, which the first product makes, the Softmax runs along and the second product sums over. */
static bool find_roles(dia_score_path *a) {
    const dia_hop *second = a->hops, *softmax = &a->hops[a->softmax], *first = &a->hops[a->length - 1];
    const dia_tensor *weights = &a->hops[1].view, *y = dia_node_output(second->node, 0);
    unsigned keys = dia_score_axes_of(a, &softmax->view, dia_axis_attribute(softmax->node, -1));
    a->keys_are_rows = keys == dia_score_axes_of(a, &first->view, first->view.rank - 2);
    unsigned queries = dia_score_axes_of(a, &first->view, dia_outer_axis(&first->view, a->keys_are_rows));
    if (__builtin_popcount(keys) != 1 || !queries ||
        keys != dia_score_axes_of(a, &first->view, dia_inner_axis(&first->view, a->keys_are_rows)) ||
        keys != dia_score_axes_of(a, weights, dia_inner_axis(weights, second->input)))
        return false;
    a->key = __builtin_ctz(keys);
    a->query = 31 - __builtin_clz(queries);
    return dia_score_axes_of(a, weights, dia_outer_axis(weights, second->input)) >> a->query & 1 &&
           y->rank == weights->rank &&
           dia_shape_product(y, 0, y->rank - 2) == dia_shape_product(weights, 0, y->rank - 2) &&
           dia_suits_tiles(dia_score_axis_size(a, a->query), dia_score_axis_size(a, a->key),
                           dia_node_input(first->node, 0)->shape[dia_node_input(first->node, 0)->rank - 1],
                           y->shape[dia_inner_axis(y, second->input)]);
}

static bool spells_attention(dia_score_path *a, const dia_node *root, int input) {
    a->hops[0] = (dia_hop){root, input};
    a->guard = DIA_GUARD_NONE;
    if (!multiplies_matrices(root) || !trace_weights(a, root->inputs[input]) || !follow_views(a))
        return false;
    a->rank = 0;
    a->strides[0] = dia_tensor_count(&a->hops[1].view);
    int edits = 0;
    for (int i = 1; i < a->length; i++) {
        edits += dia_is_edit(a, i);
        if ((i == 1 || !dia_only_rearranges(a->hops[i].node)) && !cut_axes(a, &a->hops[i].view))
            return false;
    }
    return edits <= DIA_MOST_EDITS && find_roles(a);
}

bool dia_find_attention(dia_score_path *a, const dia_node *root) {
    return spells_attention(a, root, 0) || spells_attention(a, root, 1);
}
