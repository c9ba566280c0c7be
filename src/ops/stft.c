#include "ops/stft.h"

#include "ops/lines.h"

#include <math.h>

enum { STEP = 1, WINDOW = DIA_STFT_WINDOW, LENGTH };

dia_stft_shape dia_stft_shape_of(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0), *window = dia_node_input(node, WINDOW),
                     *length = dia_node_input(node, LENGTH);
    dia_stft_shape s = {x->shape[0], x->shape[1], dia_get_int(dia_node_input(node, STEP), 0),
                        .is_complex = x->rank == 3 && x->shape[2] == 2};
    s.length = length ? dia_get_int(length, 0) : window ? dia_tensor_count(window) : s.samples;
    s.frames = s.step > 0 && s.length > 0 && s.length <= s.samples ? (s.samples - s.length) / s.step + 1 : 0;
    s.bins = dia_int_attribute(node, "onesided", 1) ? s.length / 2 + 1 : s.length;
    return s;
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_rank(call, 0, 2, 3));
    DIA_TRY(dia_check_one_integer(call, STEP));
    DIA_TRY(dia_check_type(call, WINDOW, x->dtype));
    DIA_TRY(dia_check_one_integer(call, LENGTH));
    dia_stft_shape s = dia_stft_shape_of(call->node);
    if (x->rank == 3 && x->shape[2] != 1 && !s.is_complex)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected a last size of 1 or 2",
                        dia_input_name(call, 0), dia_shape_of(x).text);
    if (!s.frames)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "no frame of length %" PRId64 " and step %" PRId64 " fits the %" PRId64 " samples of \"%s\"",
                        s.length, s.step, s.samples, dia_input_name(call, 0));
    DIA_TRY(dia_check_shape(call, WINDOW, 1, &s.length));
    return dia_set_output(call, 0, x->dtype, 4, (int64_t[]){s.batch, s.frames, s.bins, 2});
}

typedef struct point {
    double cos, sin, real, imaginary;
} point;

static void transform(const point *points, const dia_stft_shape *s, const dia_tensor *y, int64_t place) {
    for (int64_t bin = 0; bin < s->bins; bin++) {
        double real = 0, imaginary = 0;
        for (int64_t i = 0, turn = 0; i < s->length; i++, turn = (turn + bin) % s->length) {
            real += points[i].real * points[turn].cos - points[i].imaginary * points[turn].sin;
            imaginary += points[i].real * points[turn].sin + points[i].imaginary * points[turn].cos;
        }
        dia_set_real(y, place + 2 * bin, real);
        dia_set_real(y, place + 2 * bin + 1, imaginary);
    }
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *window = dia_call_input(call, WINDOW);
    dia_stft_shape s = dia_stft_shape_of(call->node);
    point *points = call->scratch;
    for (int64_t i = 0; i < s.length; i++)
        points[i] = (point){.cos = cos(dia_fourier_angle(i, s.length)), .sin = sin(dia_fourier_angle(i, s.length))};
    for (int64_t frame = 0; frame < s.batch * s.frames; frame++) {
        int64_t start = frame / s.frames * s.samples + frame % s.frames * s.step;
        for (int64_t i = 0; i < s.length; i++) {
            double weight = window ? dia_get_real(window, i) : 1;
            points[i].real = weight * dia_get_real(x, (start + i) << s.is_complex);
            points[i].imaginary = s.is_complex ? weight * dia_get_real(x, 2 * (start + i) + 1) : 0;
        }
        transform(points, &s, call->outputs, frame * s.bins * 2);
    }
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    return dia_stft_shape_of(node).length * (int64_t)sizeof(point);
}

/* The usual count for a fast transform: 5 n log2(n), and half of it for real samples. */
static double flops(const dia_node *node) {
    dia_stft_shape s = dia_stft_shape_of(node);
    return (s.is_complex ? 5 : 2.5) * (double)(s.batch * s.frames) * (double)s.length * log2((double)s.length);
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    (void)output;
    dia_stft_shape s = dia_stft_shape_of(node);
    if (input)
        return;
    rules[0] = dia_same_positions(0);
    rules[1] = (dia_axis_rule){1, s.step, 0, s.length};
}

const dia_operator dia_op_stft = {
    "STFT",
    2,
    4,
    1,
    "onesided:i",
    .shape_inputs = 1 << STEP | 1 << LENGTH,
    .infer = infer,
    .reference = reference,
    .scratch = scratch,
    .flops = flops,
    .axes = axis_rules,
    .gradient = DIA_IF_TRAINING(dia_stft_gradient),
};
