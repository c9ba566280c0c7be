/* 1 - SSIM (Wang, Bovik, Sheikh and Simoncelli, 2004), for each channel and each window that lies inside. */

#include "train/loss/terms.h"

#include <math.h>

enum { WINDOW = 11, MOST_AXES = 3, MOST_COLOURS = 4 };
static const double DEVIATION = 1.5, K1 = 0.01, K2 = 0.03;

/* Normalised pictures stay below this, and few that count to 255 do. */
static const double HIGHEST_UNIT_VALUE = 8;

/* 0 if there is none, as in a grey picture without that axis. */
static int channel_axis(const dia_tensor *y, int asked) {
    int last = y->rank - 1;
    if (asked)
        return asked < 0 ? asked + y->rank : asked;
    if (y->rank < 3 || y->shape[1] <= MOST_COLOURS)
        return y->rank >= 3;
    return y->shape[last] <= MOST_COLOURS ? last : y->rank > 3;
}

/* With each channel of each sample as a picture of its own. */
static dia_value *as_planes(dia_backward *b, dia_value *u, int axis) {
    const dia_tensor *from = &u->tensor;
    int64_t order[DIA_MAX_RANK] = {0, axis}, shape[DIA_MAX_RANK] = {from->shape[0] * (axis ? from->shape[axis] : 1), 1};
    int rank = 2;
    for (int i = 1; i < from->rank; i++)
        if (i != axis) {
            order[rank] = i;
            shape[rank++] = from->shape[i];
        }
    return dia_reshaped(b, axis ? dia_transposed(b, u, order) : u, rank, shape);
}

/* An axis that is shorter than the window has the middle of it. */
static dia_value *blurred(dia_backward *b, dia_value *u) {
    for (int axis = 2; u && axis < u->tensor.rank; axis++) {
        int64_t shape[DIA_MAX_RANK] = {1, 1, 1, 1, 1}, taps = shape[axis] = dia_min(u->tensor.shape[axis], WINDOW);
        double window[WINDOW], total = 0;
        for (int i = 0; i < taps; i++) {
            double distance = (i - (double)(taps - 1) / 2) / DEVIATION;
            total += window[i] = exp(-distance * distance / 2);
        }
        for (int i = 0; i < taps; i++)
            window[i] /= total;
        dia_tensor weight = dia_tensor_dense(DIA_F64, u->tensor.rank, shape, window);
        u = taps > 1 ? DIA_BUILD(b, conv, NULL, u, dia_graph_constant(b->graph, DIA_F32, &weight)) : u;
    }
    return u;
}

/* Of each sample for itself, so that it does not depend on the batch. */
static dia_value *data_range(dia_comparison *c) {
    dia_backward *b = &c->b;
    if (!isnan(c->loss->data_range))
        return dia_number(b, c->t, c->loss->data_range);
    dia_value *peak = dia_reduced_rows(b, &dia_op_reduce_max, DIA_BUILD(b, abs, NULL, c->t));
    dia_value *is_wide = DIA_BUILD(b, greater, NULL, peak, dia_number(b, peak, HIGHEST_UNIT_VALUE));
    return DIA_BUILD(b, where, NULL, is_wide, dia_at_least(b, peak, 255), dia_number(b, peak, 1));
}

static dia_value *squared(dia_backward *b, dia_value *u) {
    return dia_times(b, u, u);
}

/* In terms of d = x - y, SSIM is (1 - l) (1 - s), with l = mean(d)^2 / (mean(x)^2 + mean(y)^2 + K1^2) and
 * s = var(d) / (var(x) + var(y) + K2^2). That takes four blurs, and does not cancel where the pictures are alike. */
dia_value *dia_add_ssim(dia_comparison *c) {
    dia_backward *b = &c->b;
    const dia_tensor *shape = &c->y->tensor;
    int asked = c->z && c->classes > 1 ? c->axis : c->loss->class_axis, axis = channel_axis(shape, asked);
    int axes = shape->rank - 1 - (axis != 0);
    if (asked && (axis < 1 || axis >= shape->rank))
        return DIA_REFUSE(b->graph, DIA_ERROR_SHAPE, "axis %d cannot hold the channels of an output of shape %s", asked,
                          dia_shape_of(shape).text);
    if (c->output->tensor.rank < 2 || axes < 1 || axes > MOST_AXES)
        return DIA_REFUSE(b->graph, DIA_ERROR_SHAPE, "ssim needs a batch of signals, pictures or volumes, not shape %s",
                          dia_shape_of(&c->output->tensor).text);
    dia_value *range = data_range(c), *x = dia_over(b, c->y, range), *y = dia_over(b, c->t, range);
    if (!x || !y)
        return NULL;
    x = as_planes(b, x, axis);
    y = as_planes(b, y, axis);
    dia_value *mean_x = blurred(b, x), *mean_y = blurred(b, y);
    dia_value *y_squared = squared(b, y), *power = blurred(b, dia_plus(b, squared(b, x), y_squared));
    dia_value *error = blurred(b, squared(b, dia_minus(b, x, y))), *bias = squared(b, dia_minus(b, mean_x, mean_y));
    dia_value *target_level = squared(b, mean_y), *level = dia_plus(b, squared(b, mean_x), target_level);
    dia_value *l = dia_over(b, bias, dia_shifted(b, level, K1 * K1));
    dia_value *spread = dia_shifted(b, dia_at_least(b, dia_minus(b, power, level), 0), K2 * K2);
    dia_value *s = dia_over(b, dia_minus(b, error, bias), spread);
    return dia_plus(b, l, dia_times(b, s, dia_complement(b, l)));
}
