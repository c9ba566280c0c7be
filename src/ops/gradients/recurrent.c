/* Gradients of RNN, GRU and LSTM. The forward pass keeps only each step's states. From those, ordinary nodes find the
 * gates again for all steps at once, and so also the gradients of the weights. */

#include "ops/gradients/recurrent.h"

#include "ops/recurrent.h"
#include "ops/spelling.h"

#include <math.h>

/* One direction. Its sequences are [steps, batch, size], in the order in which it takes the steps. */
typedef struct layer {
    dia_backward *b;
    dia_recurrent shape;
    int direction;
    dia_cell_activation functions[DIA_MOST_ACTIVATIONS];
    double clip;
    dia_value *lengths, *remaining; /* if lengths are given: those, and [steps, batch, 1] steps that are left */
    dia_value *x, *w, *r, *bias, *previous;
    dia_value *inputs[DIA_RG_INPUTS]; /* of the part that goes step by step */
    const dia_node *back;
    dia_value *gradients[DIA_RNN_INPUTS];
} layer;

static dia_value *input_of(const layer *l, int input) {
    return dia_node_input(l->b->node, input) ? l->b->x[input] : NULL;
}

static dia_value *dy_of(const layer *l, int output) {
    return output < l->b->dy_count ? l->b->dys[output] : NULL;
}

/* Either may be NULL, for nothing. */
static dia_value *joined(dia_backward *b, int axis, dia_value *u, dia_value *v) {
    return u && v ? DIA_BUILD(b, concat, DIA_ATTRIBUTES(DIA_INT("axis", axis)), u, v) : u ? u : v;
}

static dia_value *zeros(const layer *l, int64_t steps) {
    int64_t shape[] = {steps, l->shape.batch, l->shape.hidden};
    return DIA_BUILD(l->b, expand, NULL, dia_number(l->b, l->b->x[0], 0), dia_graph_ints(l->b->graph, shape, 3));
}

/* Between the order of time and the direction's own, either way. */
static dia_value *turned(const layer *l, dia_value *u) {
    dia_backward *b = l->b;
    if (!u || !l->shape.is_reversed || l->direction < l->shape.directions - 1)
        return u;
    if (l->lengths)
        return DIA_BUILD(b, reverse_sequence, NULL, u, l->lengths);
    dia_value *back = dia_graph_ints(b->graph, (int64_t[]){-1}, 1);
    return DIA_BUILD(b, slice, NULL, u, back, dia_graph_ints(b->graph, (int64_t[]){INT64_MIN}, 1),
                     dia_graph_ints(b->graph, (int64_t[]){0}, 1), back);
}

/* Between the node's layout and steps or directions first, either way. */
static dia_value *swapped(const layer *l, dia_value *u) {
    return l->shape.is_batch_first ? dia_transposed(l->b, u, (int64_t[]){1, 0, 2}) : u;
}

/* The direction's part of a weight, of a state, and of a sequence of states. */
static dia_value *own_weight(const layer *l, int input) {
    dia_value *all = input_of(l, input), *own = dia_narrowed(l->b, all, 0, l->direction, 1);
    return own ? dia_reshaped(l->b, own, all->tensor.rank - 1, all->tensor.shape + 1) : NULL;
}

static dia_value *own_state(const layer *l, dia_value *all) {
    return dia_narrowed(l->b, swapped(l, all), 0, l->direction, 1);
}

static dia_value *own_sequence(const layer *l, dia_value *all) {
    const dia_recurrent *r = &l->shape;
    dia_value *own = dia_narrowed(l->b, all, 1 + r->is_batch_first, l->direction, 1);
    int64_t shape[] = {r->is_batch_first ? r->batch : r->steps, r->is_batch_first ? r->steps : r->batch, r->hidden};
    return turned(l, swapped(l, dia_reshaped(l->b, own, 3, shape)));
}

/* The state from which each step starts. */
static dia_value *delayed(const layer *l, dia_value *states, int initial) {
    dia_value *first = input_of(l, initial) ? own_state(l, input_of(l, initial)) : zeros(l, 1);
    return l->shape.steps == 1 ? first : joined(l->b, 0, first, dia_narrowed(l->b, states, 0, 0, l->shape.steps - 1));
}

static dia_value *only_where(const layer *l, const dia_operator *comparison, dia_value *u) {
    dia_backward *b = l->b;
    dia_value *truths = DIA_EMIT(b->graph, comparison, b->name, NULL, l->remaining, dia_number(b, l->remaining, 1));
    return DIA_BUILD(b, where, NULL, truths, u, dia_number(b, u, 0));
}

/* What lies past a sample's length may be anything, and must not reach a sum. */
static dia_value *within_lengths(const layer *l, dia_value *u) {
    return u && l->lengths ? only_where(l, &dia_op_greater_or_equal, u) : u;
}

/* The gradient of a final state, as a sequence that has it at each sample's last step. */
static dia_value *at_last_step(const layer *l, int output) {
    dia_value *last = own_state(l, dy_of(l, output));
    if (!last || l->lengths)
        return last ? only_where(l, &dia_op_equal, last) : NULL;
    return joined(l->b, 0, l->shape.steps > 1 ? zeros(l, l->shape.steps - 1) : NULL, last);
}

/* `count` parts of the last axis from `first` on, of which each has the hidden size. */
static dia_value *gates_of(const layer *l, dia_value *u, int first, int count) {
    int64_t n = l->shape.hidden;
    return u ? dia_narrowed(l->b, u, u->tensor.rank - 1, first * n, count * n) : NULL;
}

/* Those gates' sums: of the input by W, or of `state` by R. */
static dia_value *projected(const layer *l, dia_value *state, int first, int count) {
    dia_value *weights = gates_of(l, dia_transposed(l->b, state ? l->r : l->w, (int64_t[]){1, 0}), first, count);
    return dia_plus(l->b, DIA_BUILD(l->b, matmul, NULL, state ? state : l->x, weights),
                    gates_of(l, l->bias, first + (state ? l->shape.gates : 0), count));
}

static dia_value *gate_sums(const layer *l, int count) {
    return dia_plus(l->b, projected(l, NULL, 0, count), projected(l, l->previous, 0, count));
}

/* y follows from x through the first input of each node between them. The derivative along that way, times `factor`
 * if there is one, is the whole. */
typedef struct activated {
    dia_value *x, *y, *factor;
} activated;

static activated activate(const layer *l, int index, dia_value *x, double clip) {
    dia_backward *b = l->b;
    const dia_cell_activation *f = &l->functions[index];
    const dia_attribute *constants = DIA_ATTRIBUTES(DIA_REAL("alpha", f->alpha), DIA_REAL("beta", f->beta));
    activated a = {x};
    if (!isinf(clip))
        x = DIA_BUILD(b, clip, NULL, x, dia_number(b, x, -clip), dia_number(b, x, clip));
    if (f->op) {
        a.y = DIA_EMIT(b->graph, f->op, b->name, constants, x);
    } else if (f->kind == DIA_SOFTSIGN) {
        a.factor = DIA_BUILD(b, reciprocal, NULL, dia_shifted(b, DIA_BUILD(b, abs, NULL, x), 1));
        a.y = dia_times(b, x, a.factor);
    } else if (f->kind == DIA_THRESHOLDED_RELU) {
        dia_value *passes = DIA_BUILD(b, greater_or_equal, NULL, x, dia_number(b, x, f->alpha));
        a.y = dia_times(b, x, dia_truths_as(b, passes, b->x[0]->tensor.dtype));
    } else if (f->kind == DIA_AFFINE) {
        a.y = dia_shifted(b, dia_scaled(b, x, f->alpha), f->beta);
    } else {
        a.y = dia_scaled(b, DIA_BUILD(b, tanh, NULL, dia_scaled(b, x, f->beta)), f->alpha);
    }
    return a;
}

/* `u` times the derivative. */
static dia_value *through(const layer *l, const activated *a, dia_value *u) {
    dia_graph *graph = l->b->graph;
    u = a->factor ? dia_times(l->b, u, a->factor) : u;
    for (dia_value *y = a->y; graph->status == DIA_OK && y != a->x; y = y->producer->inputs[0])
        u = y->producer->op->gradient(&(dia_backward){graph, l->b->name, y->producer, y->producer->inputs, y, &u, 1, u},
                                      0);
    return u;
}

/* Returns the gradient of the gates' sums. */
static dia_value *go_back(layer *l, dia_value **factors) {
    dia_backward *b = l->b;
    dia_value *dh = dia_plus(b, within_lengths(l, own_sequence(l, b->dy)), at_last_step(l, DIA_RNN_H));
    l->inputs[DIA_RG_R] = l->r;
    l->inputs[DIA_RG_FACTORS] = l->shape.gates == 1
                                    ? factors[0]
                                    : dia_graph_emit(b->graph, &dia_op_concat, b->name,
                                                     DIA_ATTRIBUTES(DIA_INT("axis", 2)), factors, l->shape.gates);
    l->inputs[DIA_RG_DH] = dh ? dh : zeros(l, l->shape.steps);
    l->inputs[DIA_RG_DC] = at_last_step(l, DIA_RNN_C);
    l->back = dia_build_node(b, &dia_op_recurrent_gradient, NULL, l->inputs, DIA_RG_INPUTS, DIA_RG_OUTPUTS);
    l->gradients[DIA_RNN_H0] = dia_output_of(l->back, DIA_RG_DH0);
    l->gradients[DIA_RNN_C0] = dia_output_of(l->back, DIA_RG_DC0);
    return dia_output_of(l->back, DIA_RG_SUMS);
}

static dia_value *as_rows(const layer *l, dia_value *u) {
    return u ? dia_reshaped(l->b, u, 2, (int64_t[]){l->shape.steps * l->shape.batch, u->tensor.shape[2]}) : NULL;
}

/* The gradient of a weight that made `sums` of `from`. */
static dia_value *outer_sum(const layer *l, dia_value *sums, dia_value *from) {
    return DIA_BUILD(l->b, gemm, DIA_ATTRIBUTES(DIA_INT("transA", 1)), as_rows(l, sums), as_rows(l, from));
}

static dia_value *row_sum(const layer *l, dia_value *u) {
    return dia_reduced(l->b, &dia_op_reduce_sum, as_rows(l, u), 1);
}

/* From the gradients of the sums by W and by R. */
static void find_gradients(layer *l, dia_value *present, dia_value *past) {
    dia_value *bias = row_sum(l, present);
    l->gradients[DIA_RNN_X] = turned(l, DIA_BUILD(l->b, matmul, NULL, present, l->w));
    l->gradients[DIA_RNN_W] = outer_sum(l, present, l->x);
    l->gradients[DIA_RNN_R] = outer_sum(l, past, l->previous);
    l->gradients[DIA_RNN_B] = joined(l->b, 1, bias, past == present ? bias : row_sum(l, past));
}

static void differentiate_rnn(layer *l) {
    activated h = activate(l, 0, gate_sums(l, 1), l->clip);
    dia_value *ones = dia_shifted(l->b, zeros(l, l->shape.steps), 1);
    dia_value *sums = go_back(l, (dia_value *[]){through(l, &h, ones)});
    find_gradients(l, sums, sums);
}

static void differentiate_gru(layer *l) {
    dia_backward *b = l->b;
    bool resets_after = l->shape.resets_after_product;
    dia_value *both = gate_sums(l, 2), *h = l->previous;
    activated update = activate(l, 0, gates_of(l, both, 0, 1), l->clip);
    activated reset = activate(l, 0, gates_of(l, both, 1, 1), l->clip);
    dia_value *given = resets_after ? h : dia_times(b, reset.y, h), *past = projected(l, given, 2, 1);
    activated fresh = activate(
        l, 1, dia_plus(b, projected(l, NULL, 2, 1), resets_after ? dia_times(b, reset.y, past) : past), l->clip);
    dia_value *factor = through(l, &fresh, dia_minus(b, dia_number(b, h, 1), update.y));
    l->inputs[DIA_RG_KEEP] = update.y;
    l->inputs[DIA_RG_LINK] = resets_after ? NULL : reset.y;
    dia_value *sums = go_back(l, (dia_value *[]){through(l, &update, dia_minus(b, h, fresh.y)),
                                                 through(l, &reset, resets_after ? dia_times(b, factor, past) : h),
                                                 resets_after ? dia_times(b, factor, reset.y) : factor});
    both = gates_of(l, sums, 0, 2);
    if (resets_after) {
        find_gradients(l, joined(b, 2, both, dia_times(b, dia_output_of(l->back, DIA_RG_STATES), factor)), sums);
        return;
    }
    find_gradients(l, sums, sums);
    l->gradients[DIA_RNN_R] = joined(b, 0, outer_sum(l, both, h), outer_sum(l, gates_of(l, sums, 2, 1), given));
}

/* `sum`, plus `u` times a gate's peephole if there are such. */
static dia_value *peeped(const layer *l, dia_value *sum, int gate, dia_value *u) {
    dia_value *peephole = gates_of(l, own_weight(l, DIA_RNN_PEEPHOLES), gate, 1);
    return peephole ? dia_plus(l->b, sum, dia_times(l->b, u, peephole)) : sum;
}

static void differentiate_lstm(layer *l) {
    enum { INPUT, OUTPUT, FORGET, FRESH, GATES };
    dia_backward *b = l->b;
    bool couples = l->shape.couples_gates;
    dia_value *memory = own_sequence(l, dia_graph_need_output(b->graph, b->node, DIA_RNN_MEMORIES));
    dia_value *before = delayed(l, memory, DIA_RNN_C0), *seen[] = {before, memory, before}, *sums = gate_sums(l, GATES);
    activated gates[GATES], shown = activate(l, 2, memory, INFINITY);
    for (int i = 0; i < GATES; i++) {
        dia_value *sum = gates_of(l, sums, i, 1);
        gates[i] = activate(l, i == FRESH, i == FRESH ? sum : peeped(l, sum, i, seen[i]), l->clip);
    }
    dia_value *factors[] = {through(l, &gates[INPUT], couples ? dia_minus(b, gates[FRESH].y, before) : gates[FRESH].y),
                            through(l, &gates[OUTPUT], shown.y),
                            couples ? zeros(l, l->shape.steps) : through(l, &gates[FORGET], before),
                            through(l, &gates[FRESH], gates[INPUT].y)};
    dia_value *kept = couples ? dia_minus(b, dia_number(b, memory, 1), gates[INPUT].y) : gates[FORGET].y;
    l->inputs[DIA_RG_KEEP] = peeped(l, peeped(l, kept, INPUT, factors[INPUT]), FORGET, factors[FORGET]);
    l->inputs[DIA_RG_LINK] = peeped(l, through(l, &shown, gates[OUTPUT].y), OUTPUT, factors[OUTPUT]);
    sums = go_back(l, factors);
    find_gradients(l, sums, sums);
    for (int i = 0; i < FRESH && input_of(l, DIA_RNN_PEEPHOLES); i++)
        l->gradients[DIA_RNN_PEEPHOLES] =
            joined(b, 1, l->gradients[DIA_RNN_PEEPHOLES], row_sum(l, dia_times(b, gates_of(l, sums, i, 1), seen[i])));
}

static void differentiate(layer *l) {
    dia_backward *b = l->b;
    dia_activations_of(b->node, l->direction, l->functions);
    l->clip = dia_real_attribute(b->node, "clip", INFINITY);
    if ((l->lengths = input_of(l, DIA_RNN_LENGTHS)))
        l->remaining = dia_minus(b, dia_unsqueezed(b, dia_cast_to(b, l->lengths, DIA_I64), 1),
                                 dia_counting(b, 3, 0, 0, l->shape.steps));
    l->x = within_lengths(l, turned(l, swapped(l, b->x[DIA_RNN_X])));
    l->w = own_weight(l, DIA_RNN_W);
    l->r = own_weight(l, DIA_RNN_R);
    l->bias = own_weight(l, DIA_RNN_B);
    l->previous = delayed(l, own_sequence(l, dia_graph_need_output(b->graph, b->node, DIA_RNN_Y)), DIA_RNN_H0);
    (l->shape.gates == 4 ? differentiate_lstm : l->shape.gates == 3 ? differentiate_gru : differentiate_rnn)(l);
}

/* A node that is no part of the graph, whose outputs are the gradients of all inputs. */
static const dia_node *list_gradients(dia_backward *b, const dia_recurrent *shape) {
    dia_node *list = dia_graph_check(b->graph, DIA_NEW(&b->graph->arena, dia_node, 1));
    dia_value **all = dia_graph_check(b->graph, DIA_NEW(&b->graph->arena, dia_value *, DIA_RNN_INPUTS));
    if (!list || !all)
        return NULL;
    for (int direction = 0; direction < shape->directions; direction++) {
        layer l = {b, *shape, direction};
        differentiate(&l);
        for (int i = 0; i < DIA_RNN_INPUTS; i++)
            all[i] = i == DIA_RNN_X ? dia_plus(b, all[i], l.gradients[i]) : joined(b, 0, all[i], l.gradients[i]);
    }
    list->outputs = all;
    return list;
}

dia_value *dia_recurrent_gradient(dia_backward *b, int input) {
    layer l = {b, dia_recurrent_of(b->node)};
    if (!l.shape.steps || !l.shape.batch || !l.shape.hidden)
        return dia_number(b, b->x[input], 0);
    if (!b->shared)
        b->shared = list_gradients(b, &l.shape);
    dia_value *gradient = dia_output_of(b->shared, input);
    bool has_samples = input == DIA_RNN_X || input == DIA_RNN_H0 || input == DIA_RNN_C0;
    return has_samples ? swapped(&l, gradient) : dia_reshaped_like(b, gradient, b->x[input], 0);
}
