/* Builds the one node for attention that an exporter has spelled out. */

#include "ops/definition.h"
#include "passes/rules/rules.h"
#include "passes/rules/score_path.h"

#include <math.h>

enum { MOST_PEELED = 8 };

/* A tensor as the axes that the view's are made of, and where each stands in the node: in their order, but with the
 * queries and then the keys last. The tensor broadcasts to the view, but along `own` it has a size of its own, which
 * takes the place of the queries or the keys there. */
typedef struct cutting {
    int64_t shape[DIA_MAX_RANK], places[DIA_MAX_RANK];
} cutting;

static cutting cut_like(const dia_score_path *a, const dia_tensor *tensor, const dia_tensor *view, int own) {
    cutting c = {0};
    int count = 0, missing = view->rank - tensor->rank;
    for (int i = 0; i < view->rank; i++)
        for (unsigned parts = dia_score_axes_of(a, view, i); parts; parts &= parts - 1, count++) {
            int axis = __builtin_ctz(parts);
            int64_t size = i < missing ? 1 : tensor->shape[i - missing];
            bool is_last = axis == a->query || axis == a->key;
            c.shape[count] = i == own ? (is_last ? size : 1) : size == 1 ? 1 : dia_score_axis_size(a, axis);
            c.places[count] = is_last ? a->rank - 1 - (axis == a->query) : axis - (axis > a->query) - (axis > a->key);
        }
    return c;
}

static dia_value *aligned(dia_backward *b, const dia_score_path *a, dia_value *x, const dia_tensor *view, int own) {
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
    int edit = node->input_count == 2 ? dia_edit_of(node, input) : -1;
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
    dia_value *inner = dia_only_rearranges(node) ? unscaled(b, node->inputs[0], scale, depth + 1) : node->inputs[0];
    if (!dia_only_rearranges(node) || inner == node->inputs[0])
        return x;
    return dia_graph_emit(b->graph, node->op, node->name, node->attributes,
                          (dia_value *[]){inner, node->inputs[node->input_count - 1]}, node->input_count);
}

static dia_value *unexpanded(dia_value *x) {
    return x->producer && x->producer->op == &dia_op_expand ? x->producer->inputs[0] : x;
}

static dia_value *term_of(dia_backward *b, const dia_hop *edit) {
    dia_value *const *x = edit->node->inputs;
    if (edit->node->op != &dia_op_where)
        return edit->node->input_count == 2 ? unexpanded(x[!edit->input]) : NULL;
    dia_value *choices[] = {unexpanded(x[0]), x[1], x[2]};
    choices[edit->input] = dia_graph_scalar(b->graph, DIA_F32, NAN);
    return dia_graph_emit(b->graph, &dia_op_where, edit->node->name, NULL, choices, 3);
}

static bool is_attention(const dia_match *m) {
    dia_score_path a;
    return dia_find_attention(&a, m->root);
}

static dia_value *tiled_attention(const dia_match *m) {
    dia_score_path a;
    if (!dia_find_attention(&a, m->root))
        return NULL;
    dia_backward *b = &(dia_backward){m->graph, a.hops[a.softmax].node->name};
    dia_attention_form form = dia_plain_attention(1);
    form.guard = a.guard;
    dia_value *inputs[DIA_ATTENTION_TERMS + DIA_MOST_EDITS];
    const dia_hop *first = &a.hops[a.length - 1];
    for (int i = 0; i < 2; i++)
        inputs[i != a.keys_are_rows] = aligned(b, &a, unscaled(b, first->node->inputs[i], &form.scale, 0), &first->view,
                                               dia_inner_axis(&first->view, i));
    for (const dia_hop *edit = first; edit > a.hops; edit--) {
        if (!dia_is_edit(&a, (int)(edit - a.hops)))
            continue;
        if (!form.edit_count && factor_of(edit->node, edit->input) != 0) {
            form.scale *= factor_of(edit->node, edit->input);
            continue;
        }
        inputs[DIA_ATTENTION_TERMS + form.edit_count] = aligned(b, &a, term_of(b, edit), &edit->view, -1);
        form.edits[form.edit_count++] = dia_edit_of(edit->node, edit->input);
    }
    const dia_tensor *weights = &a.hops[1].view, *y = dia_node_output(m->root, 0);
    int side = a.hops[0].input;
    inputs[DIA_ATTENTION_VALUE] =
        flipped(b, aligned(b, &a, flipped(b, m->root->inputs[!side]), weights, dia_outer_axis(weights, side)));
    dia_value *result = dia_emit_tiled_attention(m->graph, b->name, &form, inputs);
    cutting c = cut_like(&a, y, weights, dia_inner_axis(weights, side));
    return dia_reshaped(b, dia_transposed(b, result, c.places), y->rank, y->shape);
}

const dia_rule dia_rule_attention = {DIA_OP(matmul, DIA_ANY(0)), is_attention, tiled_attention};
