/* Appends the terms of a loss, and adds them up. */

#include "train/loss/terms.h"

const char DIA_LOSS_NAME[] = "loss";

dia_value *dia_reduced_rows(dia_backward *b, const dia_operator *op, dia_value *u) {
    static const int64_t AXES[DIA_MAX_RANK] = {1, 2, 3, 4, 5, 6, 7};
    return u ? DIA_EMIT(b->graph, op, b->name, NULL, u, dia_graph_ints(b->graph, AXES, u->tensor.rank - 1)) : NULL;
}

dia_value *dia_sample_means(dia_backward *b, dia_value *u, int64_t samples) {
    if (!u)
        return NULL;
    int64_t count = dia_tensor_count(&u->tensor), rows = u->tensor.rank ? u->tensor.shape[0] : 1;
    int64_t groups = rows % samples ? 1 : samples;
    if (rows != groups)
        u = dia_reshaped(b, u, 2, (int64_t[]){groups, count / groups});
    u = dia_reshaped(b, dia_reduced(b, count ? &dia_op_reduce_mean : &dia_op_reduce_sum, u, ~1U), 1, &groups);
    return groups == samples ? u : DIA_BUILD(b, expand, NULL, u, dia_graph_ints(b->graph, &samples, 1));
}

static dia_value *mean_distance(dia_comparison *c, const dia_operator *op) {
    dia_backward *b = &c->b;
    return dia_scaled(b, dia_reduced_rows(b, op, dia_minus(b, c->y, c->t)), 1 / (double)dia_row_size(c->y));
}

dia_value *dia_add_mse(dia_comparison *c) {
    return mean_distance(c, &dia_op_reduce_sum_square);
}

dia_value *dia_add_l1(dia_comparison *c) {
    return mean_distance(c, &dia_op_reduce_l1);
}

/* An empty output has a loss of 0, and gradients of 0. */
static dia_value *add_term(dia_comparison *c, const dia_loss_term *term) {
    if (!dia_tensor_count(&c->output->tensor))
        return dia_sample_means(&c->b, c->output, c->site->samples);
    if (!term->kind)
        return dia_add_model_term(c, term);
    if (!c->y && !dia_loss_has_classes(term->kind) && !(c->y = dia_counted_probabilities(c)))
        return NULL;
    return dia_sample_means(&c->b, dia_builder_of(term->kind)(c), c->site->samples);
}

dia_value *dia_add_loss(dia_graph *graph, const dia_loss_options *loss, dia_value *output, dia_value *target,
                        dia_loss_site *site) {
    if (graph->status != DIA_OK)
        return NULL;
    dia_comparison c = {{graph, DIA_LOSS_NAME}, loss, site, output, target};
    if (dia_loss_has_classes(loss->kind))
        dia_read_classes(&c);
    else if (!loss->sum || dia_loss_sum_kind(loss->sum))
        dia_read_values(&c);
    const dia_loss_term alone = {loss->kind, 1}, *terms = loss->sum ? loss->sum->terms : &alone;
    dia_value *total = NULL;
    for (int i = 0; i < (loss->sum ? loss->sum->count : 1) && graph->status == DIA_OK; i++)
        if (terms[i].weight != 0)
            total = dia_plus(&c.b, total, dia_scaled(&c.b, add_term(&c, &terms[i]), terms[i].weight));
    return graph->status == DIA_OK ? total : NULL;
}

bool dia_loss_draws(const dia_loss_options *loss) {
    for (int i = 0; loss->sum && i < loss->sum->count; i++) {
        const dia_planner *weights = loss->sum->terms[i].weights;
        const dia_value *key = weights ? weights->model->graph->key : NULL;
        if (key && key->uses)
            return true;
    }
    return false;
}

double dia_mean_loss(const dia_tensor *values) {
    double sum = 0;
    for (int64_t i = 0; i < values->shape[0]; i++)
        sum += ((const float *)values->data)[i];
    return sum / (double)values->shape[0];
}
