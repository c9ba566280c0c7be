#include "ops/dft.h"

#include "ops/lines.h"
#include "ops/stft.h"

#include <math.h>

enum { LENGTH = 1, AXIS };

static int64_t given_axis(const dia_node *node) {
    return dia_node_input(node, AXIS) ? dia_get_int(dia_node_input(node, AXIS), 0) : -2;
}

dia_dft_shape dia_dft_shape_of(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0), *length = dia_node_input(node, LENGTH);
    bool is_onesided = dia_int_attribute(node, "onesided", 0);
    dia_dft_shape s = {(int)(given_axis(node) + x->rank) % x->rank,
                       .is_inverse = dia_int_attribute(node, "inverse", 0)};
    s.is_mirrored = s.is_inverse && is_onesided;
    s.length = length ? dia_get_int(length, 0) : s.is_mirrored ? 2 * (x->shape[s.axis] - 1) : x->shape[s.axis];
    s.given = dia_min(x->shape[s.axis], s.is_mirrored ? s.length / 2 + 1 : s.length);
    s.kept = is_onesided && !s.is_inverse ? s.length / 2 + 1 : s.length;
    return s;
}

static dia_status infer(const dia_call *call) {
    dia_tensor y = call->inputs[0];
    int axis = 0, last = y.rank - 1;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_rank(call, 0, 2, DIA_MAX_RANK));
    DIA_TRY(dia_check_one_integer(call, LENGTH));
    DIA_TRY(dia_check_one_integer(call, AXIS));
    DIA_TRY(dia_check_axis(given_axis(call->node), y.rank, &axis, call->error));
    if (axis == last || y.shape[last] < 1 || y.shape[last] > 2)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "input \"%s\" has shape %s, expected a last axis of size 1 or 2 after axis %d",
                        dia_input_name(call, 0), dia_shape_of(&y).text, axis);
    dia_dft_shape s = dia_dft_shape_of(call->node);
    if (s.length < 1)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "the transform has length %" PRId64 ", expected at least 1",
                        s.length);
    y.shape[axis] = s.kept;
    y.shape[last] = s.is_mirrored ? 1 : 2;
    return dia_set_output(call, 0, y.dtype, y.rank, y.shape);
}

typedef struct turn {
    double cos, sin;
} turn;

/* Point k of the transform of one line of `x`, which starts at `start`. */
static turn transform(const dia_tensor *x, int64_t start, const dia_dft_shape *s, const turn *turns, int64_t k) {
    turn sum = {0};
    for (int64_t i = 0, phase = 0; i < s->given; i++, phase = (phase + k) % s->length) {
        int64_t at = start + i * x->strides[s->axis];
        double real = dia_get_real(x, at), imaginary = x->shape[x->rank - 1] == 2 ? dia_get_real(x, at + 1) : 0;
        double weight = s->is_mirrored && i > 0 && 2 * i < s->length ? 2 : 1;
        sum.cos += weight * (real * turns[phase].cos - imaginary * turns[phase].sin);
        sum.sin += real * turns[phase].sin + imaginary * turns[phase].cos;
    }
    return sum;
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = &call->outputs[0];
    dia_dft_shape s = dia_dft_shape_of(call->node);
    turn *turns = call->scratch;
    for (int64_t i = 0; i < s.length; i++) {
        double angle = dia_fourier_angle(s.is_inverse ? -i : i, s.length);
        turns[i] = (turn){cos(angle), sin(angle)};
    }
    double divisor = s.is_inverse ? (double)s.length : 1;
    int64_t index[DIA_MAX_RANK] = {0}, place = 0;
    do {
        int64_t k = index[s.axis], start = dia_offset_of(index, x->strides, x->rank - 1) - k * x->strides[s.axis];
        turn point = transform(x, start, &s, turns, k);
        dia_set_real(y, place++, point.cos / divisor);
        if (!s.is_mirrored)
            dia_set_real(y, place++, point.sin / divisor);
    } while (dia_next_index(index, y->shape, y->rank - 1));
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    return dia_saturating_mul(dia_dft_shape_of(node).length, sizeof(turn));
}

/* The usual count for a fast transform: 5 n log2(n). */
static double flops(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    dia_dft_shape s = dia_dft_shape_of(node);
    double lines = (double)dia_shape_product(x, 0, s.axis) * (double)dia_shape_product(x, s.axis + 1, x->rank - 1);
    return 5 * lines * (double)s.length * log2((double)s.length);
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    (void)input;
    dia_keep_axes(rules,
                  ((1U << (dia_node_output(node, output)->rank - 1)) - 1) & ~(1U << dia_dft_shape_of(node).axis));
}

const dia_operator dia_op_dft = {
    "DFT",
    1,
    3,
    1,
    "inverse:i onesided:i",
    .shape_inputs = 1 << LENGTH | 1 << AXIS,
    .infer = infer,
    .reference = reference,
    .scratch = scratch,
    .flops = flops,
    .axes = axis_rules,
    .gradient = DIA_IF_TRAINING(dia_dft_gradient),
};
