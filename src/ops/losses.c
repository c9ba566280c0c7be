/* ONNX's two losses over classes. */

#include "ops/spelling.h"

enum { SCORES, LABELS, WEIGHTS };
enum { MEAN, SUM, NONE };

static dia_status check(const dia_call *call, int *reduction) {
    const dia_tensor *x = &call->inputs[SCORES];
    DIA_TRY(dia_check_word(call->node, "reduction", "mean sum none", reduction, call->error));
    DIA_TRY(dia_check_float(call, SCORES));
    DIA_TRY(dia_check_rank(call, SCORES, 2, DIA_MAX_RANK));
    DIA_TRY(dia_check_integer(call, LABELS));
    int64_t shape[DIA_MAX_RANK] = {x->shape[0]};
    for (int axis = 2; axis < x->rank; axis++)
        shape[axis - 1] = x->shape[axis];
    DIA_TRY(dia_check_shape(call, LABELS, x->rank - 1, shape));
    DIA_TRY(dia_check_type(call, WEIGHTS, x->dtype));
    return dia_check_shape(call, WEIGHTS, 1, &x->shape[1]);
}

/* Which labels count, or NULL if all do. */
static dia_value *counted_labels(dia_backward *b, dia_value *labels) {
    const dia_attribute *ignored = dia_find_attribute(b->node->attributes, "ignore_index");
    if (!ignored)
        return NULL;
    return DIA_BUILD(b, not, NULL, DIA_BUILD(b, equal, NULL, labels, dia_graph_ints(b->graph, &ignored->integer, 1)));
}

/* A choice and no product, so that NaN or infinity in an ignored entry leaves no trace. */
static dia_value *masked(dia_backward *b, dia_value *counts, dia_value *u) {
    return counts ? DIA_BUILD(b, where, NULL, counts, u, dia_number(b, u, 0)) : u;
}

static dia_value *total(dia_backward *b, dia_value *u) {
    return DIA_BUILD(b, reduce_sum, DIA_ATTRIBUTES(DIA_INT("keepdims", 0)), u);
}

static dia_value *loss_of(dia_backward *b, const dia_call *call, dia_value *logs, int reduction) {
    dia_value *labels = dia_cast_to(b, b->x[LABELS], DIA_I64), *counts = counted_labels(b, labels);
    if (counts)
        labels = dia_times(b, labels, dia_truths_as(b, counts, DIA_I64));
    dia_value *picked =
        DIA_BUILD(b, gather_elements, DIA_ATTRIBUTES(DIA_INT("axis", 1)), logs, dia_unsqueezed(b, labels, 1));
    dia_value *loss = masked(b, counts, DIA_BUILD(b, neg, NULL, dia_reshaped_like(b, picked, labels, 0))),
              *weights = NULL;
    if (b->x[WEIGHTS]) {
        weights = masked(b, counts, DIA_BUILD(b, gather, NULL, dia_widened(b, b->x[WEIGHTS]), labels));
        loss = dia_times(b, loss, weights);
    } else if (counts && reduction == MEAN) {
        weights = masked(b, counts, dia_number(b, loss, 1));
    }
    if (reduction != NONE)
        loss = total(b, loss);
    if (reduction == MEAN)
        loss = dia_over(b, loss,
                        weights ? total(b, weights)
                                : dia_number(b, loss, (double)dia_tensor_count(&call->inputs[LABELS])));
    return dia_cast_to(b, loss, call->inputs[SCORES].dtype);
}

static dia_status negative_log_likelihood(dia_backward *b, const dia_call *call, dia_value **results) {
    int reduction = MEAN;
    DIA_TRY(check(call, &reduction));
    results[0] = loss_of(b, call, dia_widened(b, b->x[SCORES]), reduction);
    return DIA_OK;
}

static dia_status softmax_cross_entropy(dia_backward *b, const dia_call *call, dia_value **results) {
    int reduction = MEAN;
    DIA_TRY(check(call, &reduction));
    dia_value *logs = DIA_BUILD(b, log_softmax, DIA_ATTRIBUTES(DIA_INT("axis", 1)), dia_widened(b, b->x[SCORES]));
    results[0] = loss_of(b, call, logs, reduction);
    results[1] = dia_cast_to(b, logs, call->inputs[SCORES].dtype);
    return DIA_OK;
}

const dia_operator dia_op_negative_log_likelihood_loss = {
    "NegativeLogLikelihoodLoss", 2, 3, 1, "ignore_index:i reduction:s", .define = negative_log_likelihood};
const dia_operator dia_op_softmax_cross_entropy_loss = {
    "SoftmaxCrossEntropyLoss", 2, 3, 2, "ignore_index:i reduction:s", .define = softmax_cross_entropy};
