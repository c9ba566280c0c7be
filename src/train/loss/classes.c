/* The losses about classes, of the logits z, the shares t and the weights w. p is the sigmoid or the softmax of z. */

#include "ops/elementwise.h"
#include "train/loss/terms.h"

#include <float.h>
#include <math.h>

static bool link_keep(const dia_node *node, dia_link *link) {
    *link = (dia_link){(dia_function)node->op->variant, .alpha = 0, .beta = INFINITY};
    return true;
}

/* Input 0 where input 1 is positive, and 0 elsewhere. The product that follows gives its gradient those zeros. */
static const dia_operator KEEP = {
    "Keep",
    2,
    2,
    1,
    "",
    .variant = DIA_FN_CLIP_GRADIENT,
    .infer = dia_infer_floats,
    .reference = dia_run_link,
    .link = link_keep,
    .gradient = dia_same_gradient,
    .axes = dia_broadcast_axes,
};

/* Zero times an infinite logarithm is zero. */
static dia_value *weighed(dia_backward *b, dia_value *logarithm, dia_value *weight) {
    return dia_times(b, DIA_EMIT(b->graph, &KEEP, b->name, NULL, logarithm, weight), weight);
}

/* `factor` may be NULL, for 1. */
static dia_value *times_any(dia_backward *b, dia_value *u, dia_value *factor) {
    return factor ? dia_times(b, u, factor) : u;
}

static dia_value *negated(dia_backward *b, dia_value *u) {
    return DIA_BUILD(b, neg, NULL, u);
}

static bool takes_softmax(const dia_comparison *c, dia_loss_kind kind) {
    dia_squash squash = c->site->head.squash;
    return c->classes > 1 && (kind == DIA_LOSS_CROSS_ENTROPY || squash == DIA_SQUASH_SOFTMAX ||
                              (kind != DIA_LOSS_BCE && c->site->classes && squash == DIA_SQUASH_NONE));
}

static dia_value *log_softmax(dia_comparison *c) {
    return DIA_BUILD(&c->b, log_softmax, DIA_ATTRIBUTES(DIA_INT("axis", c->axis)), c->z);
}

static dia_value *counted_probabilities(dia_comparison *c, dia_loss_kind kind) {
    dia_backward *b = &c->b;
    dia_value *p = takes_softmax(c, kind) ? DIA_BUILD(b, softmax, DIA_ATTRIBUTES(DIA_INT("axis", c->axis)), c->z)
                                          : DIA_BUILD(b, sigmoid, NULL, c->z);
    return times_any(b, p, c->counts);
}

dia_value *dia_counted_probabilities(dia_comparison *c) {
    return counted_probabilities(c, c->loss->kind);
}

/* NULL for ones. A single class has two, between which its target chooses. */
static dia_value *class_weights(dia_comparison *c) {
    const float *weights = c->loss->class_weights;
    if (!c->loss->class_weight_count)
        return NULL;
    if (c->classes == 1)
        return dia_shifted(&c->b, dia_scaled(&c->b, c->t, weights[1] - weights[0]), weights[0]);
    int64_t shape[DIA_MAX_RANK] = {c->classes, 1, 1, 1, 1, 1, 1, 1};
    dia_tensor tensor = dia_tensor_dense(DIA_F32, c->z->tensor.rank - c->axis, shape, (void *)weights);
    return dia_graph_constant(c->b.graph, DIA_F32, &tensor);
}

/* `factor` times the mean of each sample's elements that count. */
static dia_value *counted_means(dia_comparison *c, dia_value *terms, double factor) {
    dia_backward *b = &c->b;
    dia_value *sums = dia_reduced_rows(b, &dia_op_reduce_sum, terms);
    if (!c->counts)
        return dia_scaled(b, sums, factor / (double)dia_row_size(c->z));
    dia_value *counted = dia_at_least(b, dia_reduced_rows(b, &dia_op_reduce_sum, c->counts), 1);
    return dia_over(b, dia_scaled(b, sums, factor * (double)dia_row_size(c->counts) / (double)dia_row_size(c->z)),
                    counted);
}

/* log(1 - p). Only one class can have p over 0.6, and for that 1 - p is taken as the sum of the others. */
static dia_value *log_of_rest(dia_comparison *c, dia_value *log_p) {
    dia_backward *b = &c->b;
    unsigned classes = 1U << c->axis;
    dia_value *is_best = DIA_BUILD(b, greater, NULL, log_p, dia_number(b, log_p, log(0.6)));
    dia_value *rest = DIA_BUILD(b, where, NULL, is_best, dia_number(b, log_p, -FLT_MAX), log_p);
    dia_value *top = dia_reduced(b, &dia_op_reduce_max, DIA_BUILD(b, detach, NULL, rest), classes);
    dia_value *total = dia_reduced(b, &dia_op_reduce_sum, DIA_BUILD(b, exp, NULL, dia_minus(b, rest, top)), classes);
    dia_value *of_best = dia_plus(b, DIA_BUILD(b, log, NULL, total), top);
    dia_value *of_others = DIA_BUILD(b, log, NULL, dia_complement(b, DIA_BUILD(b, exp, NULL, rest)));
    return DIA_BUILD(b, where, NULL, is_best, of_best, of_others);
}

/* -w (t log p + (1 - t) log(1 - p)). Neither it nor its gradient cancels where p saturates. */
static dia_value *binary_entropies(dia_comparison *c, bool has_softmax) {
    dia_backward *b = &c->b;
    dia_value *w = class_weights(c), *log_p = has_softmax ? log_softmax(c) : NULL;
    dia_value *share_for = times_any(b, c->t, w);
    dia_value *share_against = times_any(b, c->counts ? dia_minus(b, c->counts, c->t) : dia_complement(b, c->t), w);
    dia_value *hit = has_softmax ? negated(b, log_p) : DIA_BUILD(b, softplus, NULL, negated(b, c->z));
    dia_value *miss = has_softmax ? negated(b, log_of_rest(c, log_p)) : DIA_BUILD(b, softplus, NULL, c->z);
    hit = weighed(b, hit, share_for);
    return dia_plus(b, weighed(b, miss, share_against), hit);
}

dia_value *dia_add_bce(dia_comparison *c) {
    return counted_means(c, binary_entropies(c, takes_softmax(c, DIA_LOSS_BCE)), 1);
}

dia_value *dia_add_cross_entropy(dia_comparison *c) {
    if (c->classes == 1)
        return dia_add_bce(c);
    dia_value *shares = times_any(&c->b, c->t, class_weights(c));
    return counted_means(c, weighed(&c->b, log_softmax(c), shares), -(double)c->classes);
}

/* Each entropy is scaled by the square of the probability that is missed. */
dia_value *dia_add_focal(dia_comparison *c) {
    dia_backward *b = &c->b;
    bool has_softmax = takes_softmax(c, DIA_LOSS_FOCAL);
    dia_value *entropies, *missed;
    if (has_softmax) {
        dia_value *log_p = log_softmax(c);
        entropies = weighed(b, log_p, times_any(b, c->t, class_weights(c)));
        missed = dia_complement(b, DIA_BUILD(b, exp, NULL, log_p));
    } else {
        entropies = binary_entropies(c, false);
        dia_value *wrongly_off = dia_times(b, DIA_BUILD(b, sigmoid, NULL, negated(b, c->z)), c->t);
        dia_value *p = DIA_BUILD(b, sigmoid, NULL, c->z);
        missed = dia_plus(b, dia_times(b, p, dia_complement(b, c->t)), wrongly_off);
    }
    return counted_means(c, dia_times(b, dia_times(b, missed, missed), entropies),
                         has_softmax ? -(double)c->classes : 1);
}

dia_value *dia_add_dice(dia_comparison *c) {
    dia_backward *b = &c->b;
    unsigned positions = c->classes > 1 ? ~(1U | 1U << c->axis) : ~1U;
    dia_value *p = counted_probabilities(c, DIA_LOSS_DICE), *w = c->classes > 1 ? class_weights(c) : NULL;
    dia_value *both = dia_reduced(b, &dia_op_reduce_sum, dia_times(b, p, c->t), positions);
    dia_value *wanted = dia_reduced(b, &dia_op_reduce_sum, c->t, positions);
    dia_value *either = dia_plus(b, dia_reduced(b, &dia_op_reduce_sum, p, positions), wanted);
    dia_value *above = dia_shifted(b, dia_scaled(b, both, 2), 1);
    dia_value *losses = dia_complement(b, dia_over(b, above, dia_shifted(b, either, 1)));
    if (!w)
        return losses;
    double total = 0;
    for (int64_t i = 0; i < c->classes; i++)
        total += c->loss->class_weights[i];
    return dia_scaled(b, dia_times(b, losses, w), (double)c->classes / total);
}
