/* Convolutions and matrix products with their activations. */

#include "onnx/microsoft.h"

#include "base/integers.h"
#include "graph/node.h"
#include "ops/microsoft.h"
#include "ops/ops.h"

#include <stdio.h>
#include <string.h>

enum { MOST_PARAMETERS = 2 };

/* The parameters are in the order of a convolution's `activation_params`. */
static const struct activation {
    const char *name, *parameters[MOST_PARAMETERS];
} ACTIVATIONS[] = {
    {"Clip", {"min", "max"}},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"HardSwish"},
    {"LeakyRelu", {"alpha"}},
    {"ParametricSoftplus", {"alpha", "beta"}},
    {"Relu"},
    {"ScaledTanh", {"alpha", "beta"}},
    {"Selu", {"alpha", "gamma"}},
    {"Sigmoid"},
    {"Softmax"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", {"alpha"}},
};

/* Gives the activation's own attributes, and returns their number. */
static int read_parameters(dia_draft *draft, const struct activation *activation, dia_attribute *parameters) {
    const dia_attribute *list = dia_find_attribute(draft->attributes, "activation_params");
    int expected = 0, count = 0;
    for (; expected < MOST_PARAMETERS && activation->parameters[expected]; expected++) {
        const char *own = activation->parameters[expected];
        char name[32];
        snprintf(name, sizeof name, "activation_%s", own);
        const dia_attribute *named = dia_find_attribute(draft->attributes, name);
        if (named || (list && expected < list->count))
            parameters[count++] = (dia_attribute)DIA_REAL(own, named ? named->real : list->reals[expected]);
    }
    if (list && list->count != expected)
        dia_draft_fail(draft, "%s takes %d \"activation_params\", not %d", activation->name, expected, list->count);
    return count;
}

static dia_value *scaled(dia_draft *draft, dia_value *x, double factor) {
    return factor == 1 ? x
                       : DIA_DRAFT_EMIT(draft, mul, NULL, x, dia_draft_number(draft, factor, draft->node.inputs[0]));
}

static dia_value *apply(dia_draft *draft, const struct activation *activation, dia_value *x) {
    const char *name = activation->name;
    dia_attribute p[MOST_PARAMETERS + 1] = {0};
    int count = read_parameters(draft, activation, p);
    const dia_operator *op = dia_find_operator(name);
    if (op == &dia_op_softmax)
        p[0] = (dia_attribute)DIA_INT("axis", dia_int_attribute(&draft->node, "activation_axis", -1));
    if (op && op != &dia_op_clip)
        return DIA_EMIT(draft->graph, op, draft->node.name, p, x);
    if (count != MOST_PARAMETERS)
        dia_draft_fail(draft, "%s needs two parameters", name);
    if (op)
        return DIA_DRAFT_EMIT(draft, clip, NULL, x, dia_draft_number(draft, p[0].real, draft->node.inputs[0]),
                              dia_draft_number(draft, p[1].real, draft->node.inputs[0]));
    /* The two that ONNX has dropped are alpha f(beta x). */
    op = strcmp(name, "ScaledTanh") ? &dia_op_softplus : &dia_op_tanh;
    return scaled(draft, DIA_EMIT(draft->graph, op, draft->node.name, NULL, scaled(draft, x, p[1].real)), p[0].real);
}

static dia_value *activated(dia_draft *draft, dia_value *x) {
    const char *name = dia_text_attribute(&draft->node, "activation", "");
    for (int i = 0; i < DIA_COUNT_OF(ACTIVATIONS); i++)
        if (!strcmp(name, ACTIVATIONS[i].name))
            return apply(draft, &ACTIVATIONS[i], x);
    if (*name)
        dia_draft_fail(draft, "activation \"%.60s\" is not supported", name);
    return x;
}

/* The product has the draft's attributes, among which it finds its own. */
static dia_value *product(dia_draft *draft, const dia_operator *op, dia_value **x) {
    return dia_graph_emit(draft->graph, op, draft->node.name, draft->attributes, x, x[2] ? 3 : 2);
}

void dia_rewrite_fused_conv(dia_draft *draft, dia_value **x, dia_value **y) {
    y[0] = activated(draft, dia_draft_plus(draft, product(draft, &dia_op_conv, x), x[3]));
}

void dia_rewrite_nhwc_fused_conv(dia_draft *draft, dia_value **x, dia_value **y) {
    x[0] = dia_draft_channels_first(draft, x[0]);
    x[3] = dia_draft_channels_first(draft, x[3]);
    dia_rewrite_fused_conv(draft, x, y);
    y[0] = dia_draft_channels_last(draft, y[0]);
}

/* Only this one has the channels of its weights last too. */
void dia_rewrite_nhwc_conv(dia_draft *draft, dia_value **x, dia_value **y) {
    x[1] = dia_draft_channels_first(draft, x[1]);
    dia_rewrite_nhwc_fused_conv(draft, x, y);
}

void dia_rewrite_fused_gemm(dia_draft *draft, dia_value **x, dia_value **y) {
    y[0] = activated(draft, product(draft, &dia_op_gemm, x));
}

/* A weight's rank is known, so it gets a plain Transpose, behind which it still counts as a weight. */
static dia_value *as_matrices(dia_draft *draft, dia_value *x, const char *batch_flag, const char *flag) {
    bool rows_first = dia_int_attribute(&draft->node, batch_flag, 0),
         transposed = dia_int_attribute(&draft->node, flag, 0);
    if (!rows_first && !transposed)
        return x;
    if (!x->tensor.data)
        return DIA_DRAFT_EMIT(draft, as_matrices,
                              DIA_ATTRIBUTES(DIA_INT("rows_first", rows_first), DIA_INT("transposed", transposed)), x);
    int64_t order[DIA_MAX_RANK];
    dia_order_of_matrices(x->tensor.rank, rows_first, transposed, order);
    return DIA_DRAFT_EMIT(draft, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", order, x->tensor.rank)), x);
}

void dia_rewrite_fused_matmul(dia_draft *draft, dia_value **x, dia_value **y) {
    dia_value *left = as_matrices(draft, x[0], "transBatchA", "transA");
    dia_value *sums = DIA_DRAFT_EMIT(draft, matmul, NULL, left, as_matrices(draft, x[1], "transBatchB", "transB"));
    y[0] = activated(draft, scaled(draft, sums, dia_real_attribute(&draft->node, "alpha", 1)));
}
