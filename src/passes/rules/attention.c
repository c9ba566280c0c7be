/* Attention is a MatMul, edits of its scores, a Softmax and a second MatMul, with any Reshapes and Transposes between.
 *
 * Each value on that path is a strided view of the first product. The strides of all those views cut it into axes of
 * which each view's own are made, and those become the axes of the one node. */

#include "graph/traits.h"
#include "ops/lines.h"
#include "ops/reduce.h"
#include "ops/spelling.h"
#include "ops/tiled_attention.h"
#include "passes/rules/rules.h"

#include <math.h>

enum { LONGEST_PATH = 24, MOST_PEELED = 8 };

typedef struct hop {
    const dia_node *node;
    int input;       /* by which the scores enter */
    dia_tensor view; /* of its result */
} hop;

typedef struct attention {
    hop path[LONGEST_PATH]; /* from the second product back to the first */
    int length, softmax;
    dia_attention_guard guard;
    int rank;
    int64_t strides[DIA_MAX_RANK + 1]; /* of the axes, falling, after the count of all scores */
    int query, key;                    /* which of them */
    bool keys_are_rows;                /* of the first product */
} attention;

static bool is(const dia_node *node, const dia_operator *op) {
    return node && node->op == op;
}

static bool only_rearranges(const dia_node *node) {
    return dia_has_trait(node, DIA_RESHAPES | DIA_TRANSPOSES) && node->op->view;
}

/* The edit that a node makes to scores at this input, or -1. */
static int edit_of(const dia_node *node, int input) {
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

static bool is_edit(const attention *a, int i) {
    return i > a->softmax && i < a->length - 1 && !only_rearranges(a->path[i].node);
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

static bool trace_scores(attention *a, const dia_value *scores, int uses, int at) {
    const dia_node *node = scores->producer;
    if (!node || scores->uses != uses || scores->tensor.dtype != DIA_F32 || at == LONGEST_PATH)
        return false;
    a->path[at] = (hop){node};
    a->length = at + 1;
    if (multiplies_matrices(node))
        return true;
    if (only_rearranges(node))
        return trace_scores(a, node->inputs[0], 1, at + 1);
    for (int input = 0; input < node->input_count; input++) {
        a->path[at].input = input;
        if (edit_of(node, input) >= 0 && dia_same_shape(dia_node_input(node, input), &scores->tensor) &&
            trace_scores(a, node->inputs[input], 1, at + 1))
            return true;
    }
    return false;
}

/* Weights may pass through a narrower float, whose rounding is left out as it is for all half floats. */
static bool trace_weights(attention *a, const dia_value *weights) {
    for (int at = 1, uses = 1; at < LONGEST_PATH; at++) {
        const dia_node *node = weights->producer;
        if (!node || weights->uses != uses || !dia_is_float(weights->tensor.dtype))
            return false;
        a->path[a->softmax = at] = (hop){node};
        if (is(node, &dia_op_softmax))
            return subtracts_peak(node) ? trace_scores(a, node->inputs[0]->producer->inputs[0], 2, at + 1)
                                        : trace_scores(a, node->inputs[0], 1, at + 1);
        if (drops_nans(node)) {
            a->guard = DIA_GUARD_ALL;
            weights = node->inputs[2];
            uses = 2;
        } else if (only_rearranges(node) || is(node, &dia_op_cast)) {
            weights = node->inputs[0];
        } else {
            return false;
        }
    }
    return false;
}

static bool follow_views(attention *a) {
    dia_tensor view = *dia_node_output(a->path[a->length - 1].node, 0);
    dia_make_dense(&view, NULL);
    for (int i = a->length - 1; i > 0; i--) {
        const dia_node *node = a->path[i].node;
        if (only_rearranges(node)) {
            node->op->view(node, 0, &view);
            if (!dia_reshape(&view, dia_node_output(node, 0)->rank, dia_node_output(node, 0)->shape))
                return false;
        }
        a->path[i].view = view;
    }
    return true;
}

static bool cut_axes(attention *a, const dia_tensor *view) {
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

static int64_t size_of(const attention *a, int axis) {
    return a->strides[axis] / a->strides[axis + 1];
}

/* The axes, as bits, that make up one of a view's. */
static unsigned parts_of(const attention *a, const dia_tensor *view, int own) {
    unsigned parts = 0;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->strides[axis + 1] >= view->strides[own] && a->strides[axis] <= view->strides[own] * view->shape[own])
            parts |= 1U << axis;
    return parts;
}

/* The axis of a product's input that is summed over, and the one that is kept. */
static int inner_axis(const dia_tensor *factor, int input) {
    return factor->rank - 1 - input;
}

static int outer_axis(const dia_tensor *factor, int input) {
    return factor->rank - 2 + input;
}

/* The keys are one axis, which the first product makes, the Softmax runs along and the second product sums over. */
static bool find_roles(attention *a) {
    const hop *second = a->path, *softmax = &a->path[a->softmax], *first = &a->path[a->length - 1];
    const dia_tensor *weights = &a->path[1].view, *y = dia_node_output(second->node, 0);
    unsigned keys = parts_of(a, &softmax->view, dia_axis_attribute(softmax->node, -1));
    a->keys_are_rows = keys == parts_of(a, &first->view, first->view.rank - 2);
    unsigned queries = parts_of(a, &first->view, outer_axis(&first->view, a->keys_are_rows));
    if (__builtin_popcount(keys) != 1 || !queries ||
        keys != parts_of(a, &first->view, inner_axis(&first->view, a->keys_are_rows)) ||
        keys != parts_of(a, weights, inner_axis(weights, second->input)))
        return false;
    a->key = __builtin_ctz(keys);
    a->query = 31 - __builtin_clz(queries);
    return parts_of(a, weights, outer_axis(weights, second->input)) >> a->query & 1 && y->rank == weights->rank &&
           dia_shape_product(y, 0, y->rank - 2) == dia_shape_product(weights, 0, y->rank - 2) &&
           dia_suits_tiles(size_of(a, a->query), size_of(a, a->key),
                           dia_node_input(first->node, 0)->shape[dia_node_input(first->node, 0)->rank - 1],
                           y->shape[inner_axis(y, second->input)]);
}

static bool spells_attention(attention *a, const dia_node *root, int input) {
    a->path[0] = (hop){root, input};
    a->guard = DIA_GUARD_NONE;
    if (!multiplies_matrices(root) || !trace_weights(a, root->inputs[input]) || !follow_views(a))
        return false;
    a->rank = 0;
    a->strides[0] = dia_tensor_count(&a->path[1].view);
    int edits = 0;
    for (int i = 1; i < a->length; i++) {
        edits += is_edit(a, i);
        if ((i == 1 || !only_rearranges(a->path[i].node)) && !cut_axes(a, &a->path[i].view))
            return false;
    }
    return edits <= DIA_MOST_EDITS && find_roles(a);
}

static bool find_attention(attention *a, const dia_node *root) {
    return spells_attention(a, root, 0) || spells_attention(a, root, 1);
}

/* A tensor as the axes that the view's are made of, and where each stands in the node: in their order, but with the
 * queries and then the keys last. The tensor broadcasts to the view, but along `own` it has a size of its own, which
 * takes the place of the queries or the keys there. */
typedef struct cutting {
    int64_t shape[DIA_MAX_RANK], places[DIA_MAX_RANK];
} cutting;

static cutting cut_like(const attention *a, const dia_tensor *tensor, const dia_tensor *view, int own) {
    cutting c = {0};
    int count = 0, missing = view->rank - tensor->rank;
    for (int i = 0; i < view->rank; i++)
        for (unsigned parts = parts_of(a, view, i); parts; parts &= parts - 1, count++) {
            int axis = __builtin_ctz(parts);
            int64_t size = i < missing ? 1 : tensor->shape[i - missing];
            bool is_last = axis == a->query || axis == a->key;
            c.shape[count] = i == own ? (is_last ? size : 1) : size == 1 ? 1 : size_of(a, axis);
            c.places[count] = is_last ? a->rank - 1 - (axis == a->query) : axis - (axis > a->query) - (axis > a->key);
        }
    return c;
}

static dia_value *aligned(dia_backward *b, const attention *a, dia_value *x, const dia_tensor *view, int own) {
    if (!x)
        return NULL;
    cutting c = cut_like(a, &x->tensor, view, own);
    int64_t order[DIA_MAX_RANK];
    for (int i = 0; i < a->rank; i++)
        order[c.places[i]] = i;
    return dia_transposed(b, dia_reshaped(b, x, a->rank, c.shape), order);
}

static dia_value *flipped(dia_backward *b, dia_value *x) {
    int64_t order[DIA_MAX_RANK];
    for (int i = 0, rank = x ? x->tensor.rank : 0; i < rank; i++)
        order[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    return dia_transposed(b, x, order);
}

/* What a node multiplies the value at this input by, if that is all that it does, or else zero. */
static double factor_of(const dia_node *node, int input) {
    int edit = node->input_count == 2 ? edit_of(node, input) : -1;
    if (edit < 0 || !dia_same_shape(dia_node_input(node, input), dia_node_output(node, 0)))
        return 0;
    double number = dia_scalar_of(node->inputs[!input]);
    double factor = edit == DIA_FN_MUL ? number : edit == DIA_FN_DIV ? 1 / number : edit == DIA_FN_ADD && number == 0;
    return fabs(factor) > 1e-4 && fabs(factor) < 1e4 ? factor : 0;
}

/* Queries or keys without their factors, which join `*scale`. */
static dia_value *unscaled(dia_backward *b, dia_value *x, double *scale, int depth) {
    const dia_node *node = x->producer;
    if (!node || x->uses != 1 || depth == MOST_PEELED)
        return x;
    for (int input = 0; input < 2; input++)
        if (factor_of(node, input) != 0) {
            *scale *= factor_of(node, input);
            return unscaled(b, node->inputs[input], scale, depth + 1);
        }
    dia_value *inner = only_rearranges(node) ? unscaled(b, node->inputs[0], scale, depth + 1) : node->inputs[0];
    if (!only_rearranges(node) || inner == node->inputs[0])
        return x;
    return dia_graph_emit(b->graph, node->op, node->name, node->attributes,
                          (dia_value *[]){inner, node->inputs[node->input_count - 1]}, node->input_count);
}

static dia_value *unexpanded(dia_value *x) {
    return is(x->producer, &dia_op_expand) ? x->producer->inputs[0] : x;
}

static dia_value *term_of(dia_backward *b, const hop *edit) {
    dia_value *const *x = edit->node->inputs;
    if (!is(edit->node, &dia_op_where))
        return edit->node->input_count == 2 ? unexpanded(x[!edit->input]) : NULL;
    dia_value *choices[] = {unexpanded(x[0]), x[1], x[2]};
    choices[edit->input] = dia_graph_scalar(b->graph, DIA_F32, NAN);
    return dia_graph_emit(b->graph, &dia_op_where, edit->node->name, NULL, choices, 3);
}

static bool is_attention(const dia_match *m) {
    attention a;
    return find_attention(&a, m->root);
}

static dia_value *tiled_attention(const dia_match *m) {
    attention a;
    if (!find_attention(&a, m->root))
        return NULL;
    dia_backward *b = &(dia_backward){m->graph, a.path[a.softmax].node->name};
    dia_attention_form form = dia_plain_attention(1);
    form.guard = a.guard;
    dia_value *inputs[DIA_ATTENTION_TERMS + DIA_MOST_EDITS];
    const hop *first = &a.path[a.length - 1];
    for (int i = 0; i < 2; i++)
        inputs[i != a.keys_are_rows] =
            aligned(b, &a, unscaled(b, first->node->inputs[i], &form.scale, 0), &first->view, inner_axis(&first->view, i));
    for (const hop *edit = first; edit > a.path; edit--) {
        if (!is_edit(&a, (int)(edit - a.path)))
            continue;
        if (!form.edit_count && factor_of(edit->node, edit->input) != 0) {
            form.scale *= factor_of(edit->node, edit->input);
            continue;
        }
        inputs[DIA_ATTENTION_TERMS + form.edit_count] = aligned(b, &a, term_of(b, edit), &edit->view, -1);
        form.edits[form.edit_count++] = edit_of(edit->node, edit->input);
    }
    const dia_tensor *weights = &a.path[1].view, *y = dia_node_output(m->root, 0);
    int side = a.path[0].input;
    inputs[DIA_ATTENTION_VALUE] =
        flipped(b, aligned(b, &a, flipped(b, m->root->inputs[!side]), weights, outer_axis(weights, side)));
    dia_value *result = dia_emit_tiled_attention(m->graph, b->name, &form, inputs);
    cutting c = cut_like(&a, y, weights, inner_axis(weights, side));
    return dia_reshaped(b, dia_transposed(b, result, c.places), y->rank, y->shape);
}

const dia_rule dia_rule_attention = {DIA_OP(matmul, DIA_ANY(0)), is_attention, tiled_attention};
