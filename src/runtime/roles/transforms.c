#include "runtime/roles/transforms.h"

#include "base/integers.h"
#include "graph/node.h"
#include "ops/ops.h"
#include "runtime/roles/downstream.h"
#include "runtime/roles/formulas.h"
#include "tensor/element.h"

#include <math.h>

enum { MOST_COLOURS = 4 };

static bool inverts_a_basis(const dia_site *s, const dia_tensor_list *bases) {
    for (int i = 0; (s->node->op == &dia_op_conv_transpose || !(s->downstream & DIA_FEEDS_LAYER)) && i < bases->count;
         i++) {
        const dia_tensor *basis = bases->items[i];
        if (basis->rank == s->stored->rank && dia_tensor_count(basis) == dia_tensor_count(s->stored))
            return true;
    }
    return false;
}

/* Cuts sound into frames, adds frames up, or takes the difference of neighbouring samples. */
static bool only_frames(const dia_tensor *kernel) {
    return kernel->rank == 3 && kernel->shape[1] == 1 &&
           (dia_is_selection(kernel) ||
            (dia_tensor_count(kernel) == 2 && dia_get_real(kernel, 0) < 0 && dia_get_real(kernel, 1) == 1));
}

/* The identity alone is no conversion: a fresh layer may start as that. */
static bool converts_colours(const dia_site *s) {
    const dia_tensor *matrix = s->stored;
    if (s->node->op == &dia_op_conv && dia_int_attribute(s->node, "group", 1) > 1)
        return !(s->upstream & DIA_PROCESSED) && dia_tensor_count(matrix) == 3;
    bool is_identity = dia_is_selection(matrix) && dia_get_real(matrix, 0) == 1 && dia_lacks_bias(s->node);
    return (matrix->rank == 2 || dia_tensor_count(matrix) == matrix->shape[0] * matrix->shape[1]) &&
           dia_is_colour_matrix(matrix) && !is_identity;
}

/* Each channel becomes a weighted mean of its neighbours. The identity is none: a fresh layer may start as that. */
static bool blurs(const dia_tensor *kernel) {
    int64_t count = dia_tensor_count(kernel);
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double weight = dia_get_real(kernel, i);
        if (weight < 0 || weight >= 1)
            return false;
        sum += weight;
    }
    return kernel->shape[1] == 1 && fabs(sum / (double)kernel->shape[0] - 1) < 0.01;
}

/* A convolution that adds no channel to a picture or sound prepares it, if it blurs or precedes (x - mean) / std. */
static bool filters_input(const dia_site *s) {
    const dia_tensor *kernel = s->stored;
    return s->node->op == &dia_op_conv && s->downstream & DIA_FEEDS_LAYER && kernel->shape[0] <= MOST_COLOURS &&
           kernel->shape[0] <= dia_saturating_mul(kernel->shape[1], dia_int_attribute(s->node, "group", 1)) &&
           (s->downstream & DIA_FEEDS_CENTRING || blurs(kernel));
}

static bool takes_expectation(const dia_site *s) {
    const dia_node *maker = dia_source_of(s->data)->producer;
    return maker && maker->op == &dia_op_softmax && dia_long_axes(s->stored) == 1 && dia_is_grid(s->stored);
}

bool dia_is_transform(const dia_site *s, const dia_tensor_list *bases) {
    bool is_raw = !(s->upstream & DIA_PROCESSED), is_linear = dia_lacks_bias(s->node);
    if (is_raw && is_linear && s->downstream & (DIA_FEEDS_MAGNITUDE | DIA_FEEDS_LOG))
        return true;
    if (!s->stored || s->stored->rank < 2)
        return false;
    if ((is_raw || !(s->downstream & DIA_FEEDS_LAYER)) && converts_colours(s))
        return true;
    return is_linear && ((is_raw ? only_frames(s->stored) || filters_input(s) : inverts_a_basis(s, bases)) ||
                         takes_expectation(s) || (s->downstream & DIA_FEEDS_LOG && dia_is_non_negative(s->stored)) ||
                         dia_is_fourier_basis(s->stored) || dia_is_filterbank(s->stored));
}
