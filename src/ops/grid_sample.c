#include "ops/grid_sample.h"

#include "ops/checks.h"
#include "ops/gradients/internal.h"

static dia_status read_sampling(const dia_node *node, dia_grid_sampling *sampling, dia_error *error) {
    static const dia_interpolation MODES[] = {DIA_LINEAR, DIA_NEAREST, DIA_CUBIC, DIA_LINEAR, DIA_CUBIC};
    int mode = 0, padding = 0;
    DIA_TRY(dia_check_word(node, "mode", "linear nearest cubic bilinear bicubic", &mode, error));
    DIA_TRY(dia_check_word(node, "padding_mode", "zeros border reflection", &padding, error));
    *sampling = (dia_grid_sampling){MODES[mode], (dia_grid_padding)padding, dia_int_attribute(node, "align_corners", 0),
                                    dia_int_attribute(node, "in_pixels", 0)};
    return DIA_OK;
}

dia_grid_sampling dia_grid_sampling_of(const dia_node *node) {
    dia_grid_sampling sampling = {0};
    read_sampling(node, &sampling, NULL);
    return sampling;
}

/* The position that padding repeats at `at`, or -1 for a zero. */
static int64_t padded_source(const dia_grid_sampling *sampling, int64_t size, int64_t at) {
    if (at >= 0 && at < size)
        return at;
    if (sampling->padding != DIA_GRID_REFLECTION || size == 1)
        return sampling->padding == DIA_GRID_ZEROS ? -1 : dia_clamp(at, 0, size - 1);
    int64_t period = 2 * (size - sampling->aligns_corners), phase = at - dia_floor_div(at, period) * period;
    return phase < size ? phase : period - phase - !sampling->aligns_corners;
}

static const double CUBIC_A = -0.75;

/* The weight of tap `t` at `distance` past the sample, or its derivative by the sample's position. */
static double tap_weight(dia_interpolation mode, int t, double distance, bool is_slope) {
    if (mode == DIA_NEAREST)
        return !is_slope;
    if (!is_slope)
        return dia_interpolation_weight(mode, distance, CUBIC_A);
    if (mode == DIA_LINEAR)
        return t ? 1 : -1;
    double d = fabs(distance), a = CUBIC_A;
    return (t < 2 ? 1 : -1) * (d < 1 ? (3 * (a + 2) * d - 2 * (a + 3)) * d : a * (d - 2) * (3 * d - 4));
}

static int64_t taps_at(const dia_grid_sampling *sampling, int64_t size, double coordinate, int64_t *first,
                       double *weights, bool is_slope) {
    double position = sampling->is_in_pixels     ? coordinate
                      : sampling->aligns_corners ? (coordinate + 1) / 2 * (double)(size - 1)
                                                 : ((coordinate + 1) * (double)size - 1) / 2;
    *first = 0;
    if (isnan(position) || !size)
        return 0;
    position = fmin(fmax(position, -0x1p52), 0x1p52);
    int taps = 1 << sampling->mode;
    /* A grid is float32 as a rule, and ties between neighbours are ties at that precision. */
    int64_t low = taps == 1 ? (int64_t)nearbyintf((float)position) : (int64_t)floor(position) + 1 - taps / 2;
    int64_t sources[DIA_GRID_MAX_TAPS], lowest = size, highest = -1;
    for (int t = 0; t < taps; t++) {
        sources[t] = padded_source(sampling, size, low + t);
        lowest = sources[t] < 0 ? lowest : dia_min(lowest, sources[t]);
        highest = dia_max(highest, sources[t]);
        weights[t] = 0;
    }
    if (highest < 0)
        return 0;
    for (int t = 0; t < taps; t++)
        if (sources[t] >= 0)
            weights[sources[t] - lowest] += tap_weight(sampling->mode, t, (double)(low + t) - position, is_slope);
    *first = lowest;
    return highest - lowest + 1;
}

int64_t dia_grid_taps(const dia_grid_sampling *sampling, int64_t size, double coordinate, int64_t *first,
                      double *weights) {
    return taps_at(sampling, size, coordinate, first, weights, false);
}

static dia_status infer(const dia_call *call) {
    dia_tensor y = call->inputs[0], grid = call->inputs[1];
    dia_grid_sampling sampling;
    DIA_TRY(read_sampling(call->node, &sampling, call->error));
    DIA_TRY(dia_check_rank(call, 0, 3, DIA_MAX_RANK));
    DIA_TRY(dia_check_rank(call, 1, y.rank, y.rank));
    DIA_TRY(dia_check_float(call, 1));
    grid.shape[0] = y.shape[0];
    grid.shape[y.rank - 1] = y.rank - 2;
    DIA_TRY(dia_check_shape(call, 1, grid.rank, grid.shape));
    for (int axis = 2; axis < y.rank; axis++)
        y.shape[axis] = grid.shape[axis - 1];
    return dia_set_output(call, 0, y.dtype, y.rank, y.shape);
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = &call->outputs[0];
    dia_grid_sampling sampling = dia_grid_sampling_of(call->node);
    double weights[DIA_MAX_RANK][DIA_GRID_MAX_TAPS] = {{1}, {1}};
    dia_neighbourhood around = {.counts = {1, 1}};
    for (int axis = 0; axis < x->rank; axis++)
        around.weights[axis] = weights[axis];
    int64_t plane = dia_shape_product(y, 2, y->rank), coordinates = 0;
    for (int64_t point = 0; point < y->shape[0] * plane; point++) {
        around.first[0] = point / plane;
        /* A grid lists the coordinates from the last axis to the first. */
        for (int axis = x->rank - 1; axis >= 2; axis--)
            around.counts[axis] =
                dia_grid_taps(&sampling, x->shape[axis], dia_get_real(&call->inputs[1], coordinates++),
                              &around.first[axis], weights[axis]);
        for (int64_t c = 0; c < x->shape[1]; c++) {
            around.first[1] = c;
            dia_interpolate(y, (around.first[0] * x->shape[1] + c) * plane + point % plane, x, &around, 0);
        }
    }
    return DIA_OK;
}

static double flops(const dia_node *node) {
    const dia_tensor *y = dia_node_output(node, 0);
    return y ? ldexp(2.0 * (double)dia_tensor_count(y), (int)dia_grid_sampling_of(node).mode * (y->rank - 2)) : 0;
}

/* The grid is [N, positions..., coordinates], and may point anywhere in its sample. */
static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    dia_keep_axes(rules, input ? 1 : 3);
    for (int axis = 2; input && axis < dia_node_output(node, output)->rank; axis++)
        rules[axis] = dia_same_positions(axis - 1);
}

const dia_operator dia_op_grid_sample = {
    "GridSample",
    2,
    2,
    1,
    "align_corners:i in_pixels:i mode:s padding_mode:s",
    .infer = infer,
    .reference = reference,
    .flops = flops,
    .gradient = DIA_IF_TRAINING(dia_grid_sample_gradient),
    .axes = axis_rules,
};

static dia_status infer_gradient(const dia_call *call) {
    const dia_tensor *grid = &call->inputs[1];
    DIA_TRY(dia_set_output(call, 1, grid->dtype, grid->rank, grid->shape));
    return dia_infer_same(call);
}

/* The taps of one point of the grid. Axes count from the first spatial one. */
typedef struct point_taps {
    int rank;
    int64_t first[DIA_MAX_RANK], counts[DIA_MAX_RANK];
    double weights[DIA_MAX_RANK][DIA_GRID_MAX_TAPS], slopes[DIA_MAX_RANK][DIA_GRID_MAX_TAPS];
} point_taps;

/* With the slope in place of the weight on axis `sloped`, which may be -1. */
static double weight_of(const point_taps *p, const int64_t *tap, int sloped) {
    double weight = 1;
    for (int axis = 0; axis < p->rank; axis++)
        weight *= (axis == sloped ? p->slopes : p->weights)[axis][tap[axis]];
    return weight;
}

/* Adds one point's share to dx, and the derivatives by its position to `slopes`. */
static void send_back(const dia_call *call, const point_taps *p, int64_t point, double *slopes) {
    const dia_tensor *x = &call->inputs[0], *dy = &call->inputs[2], *dx = &call->outputs[0];
    int64_t tap[DIA_MAX_RANK] = {0}, plane = dy->strides[1], sample = point / plane;
    do {
        int64_t at = sample * x->strides[0] + dia_offset_of(p->first, x->strides + 2, p->rank) +
                     dia_offset_of(tap, x->strides + 2, p->rank);
        double weight = weight_of(p, tap, -1), along = 0;
        for (int64_t c = 0; c < x->shape[1]; c++, at += x->strides[1]) {
            double gradient = dia_get_real(dy, sample * dy->strides[0] + c * plane + point % plane);
            if (weight != 0)
                dia_set_real(dx, at, dia_get_real(dx, at) + weight * gradient);
            along += gradient * dia_get_real(x, at);
        }
        for (int axis = 0; axis < p->rank; axis++)
            slopes[axis] += along * weight_of(p, tap, axis);
    } while (dia_next_index(tap, p->counts, p->rank));
}

static dia_status gradient(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *grid = &call->inputs[1];
    dia_grid_sampling sampling = dia_grid_sampling_of(call->node->forward);
    point_taps p = {x->rank - 2};
    if (dia_tensor_count(x))
        memset(call->outputs[0].data, 0, dia_tensor_bytes(x));
    for (int64_t point = 0, points = dia_shape_product(grid, 0, grid->rank - 1); point < points; point++) {
        int64_t last = (point + 1) * p.rank - 1;
        bool has_taps = true;
        for (int axis = 0; axis < p.rank; axis++) {
            double coordinate = dia_get_real(grid, last - axis);
            taps_at(&sampling, x->shape[2 + axis], coordinate, &p.first[axis], p.slopes[axis], true);
            p.counts[axis] = dia_grid_taps(&sampling, x->shape[2 + axis], coordinate, &p.first[axis], p.weights[axis]);
            has_taps &= p.counts[axis] > 0;
        }
        double slopes[DIA_MAX_RANK] = {0};
        if (has_taps)
            send_back(call, &p, point, slopes);
        for (int axis = 0; axis < p.rank; axis++)
            dia_set_real(&call->outputs[1], last - axis,
                         slopes[axis] *
                             (sampling.is_in_pixels ? 1 : (double)(x->shape[2 + axis] - sampling.aligns_corners) / 2));
    }
    return DIA_OK;
}

const dia_operator dia_op_grid_sample_gradient = {
    "GridSampleGradient", 3, 3, 2, .infer = infer_gradient, .reference = gradient,
};
