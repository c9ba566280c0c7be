/* The multi-resolution STFT loss of Parallel WaveGAN (Yamamoto, Song and Kim, 2020), for each sample by itself. */

#include "train/loss/terms.h"

#include <math.h>

typedef struct resolution {
    int64_t size, hop, window;
} resolution;

static const resolution RESOLUTIONS[] = {{1024, 120, 600}, {2048, 240, 1200}, {512, 50, 240}};
static const double LEAST_POWER = 1e-7;

/* A row for each channel of each sample. Time is the longest axis after the first. */
static dia_value *as_signals(dia_backward *b, dia_value *u) {
    const dia_tensor *from = &u->tensor;
    int time = from->rank - 1;
    for (int axis = time; axis > 0; axis--)
        time = from->shape[axis] > from->shape[time] ? axis : time;
    int64_t order[DIA_MAX_RANK], length = from->shape[time];
    for (int axis = 0; axis < from->rank; axis++)
        order[axis] = axis == from->rank - 1 ? time : axis + (axis >= time);
    return dia_reshaped(b, dia_transposed(b, u, order), 2, (int64_t[]){dia_tensor_count(from) / length, length});
}

/* A periodic Hann window in the middle of a frame. */
static dia_value *window_of(dia_graph *graph, const resolution *r) {
    float *weights = dia_graph_check(graph, DIA_NEW(&graph->arena, float, r->size));
    for (int64_t i = 0; weights && i < r->window; i++)
        weights[(r->size - r->window) / 2 + i] = (float)(0.5 - 0.5 * cos(2 * M_PI * (double)i / (double)r->window));
    dia_tensor tensor = dia_tensor_dense(DIA_F32, 1, &r->size, weights);
    return dia_graph_borrow(graph, DIA_LOSS_NAME, &tensor);
}

/* `count` samples backwards from `first`. */
static dia_value *reversed(dia_backward *b, dia_value *signals, int64_t first, int64_t count) {
    const int64_t end = first < count ? INT64_MIN : first - count, axis = 1, step = -1;
    return DIA_BUILD(b, slice, NULL, signals, dia_graph_ints(b->graph, &first, 1), dia_graph_ints(b->graph, &end, 1),
                     dia_graph_ints(b->graph, &axis, 1), dia_graph_ints(b->graph, &step, 1));
}

/* Pad mirrors a short clip as often as it takes, but its gradient is slow for margins this wide. */
static dia_value *mirrored(dia_backward *b, dia_value *signals, int64_t margin) {
    if (!signals || signals->tensor.shape[1] <= margin)
        return DIA_BUILD(b, pad, DIA_ATTRIBUTES(DIA_TEXT("mode", "reflect")), signals,
                         dia_graph_ints(b->graph, (int64_t[]){0, margin, 0, margin}, 4));
    dia_value *before = reversed(b, signals, margin, margin);
    dia_value *after = reversed(b, signals, signals->tensor.shape[1] - 2, margin);
    return DIA_BUILD(b, concat, DIA_ATTRIBUTES(DIA_INT("axis", 1)), before, signals, after);
}

/* Frames are centred on their samples. */
static dia_value *magnitudes(dia_comparison *c, dia_value *signals, const resolution *r, dia_value *window) {
    dia_backward *b = &c->b;
    dia_value *padded = mirrored(b, signals, r->size / 2);
    dia_value *spectra = DIA_BUILD(b, stft, NULL, padded, dia_graph_scalar(b->graph, DIA_I64, (double)r->hop), window);
    dia_value *powers = dia_reduced(b, &dia_op_reduce_sum_square, spectra, 1U << 3);
    if (!powers)
        return NULL;
    int64_t rows = c->y->tensor.shape[0];
    powers = dia_reshaped(b, powers, 2, (int64_t[]){rows, dia_tensor_count(&powers->tensor) / rows});
    return DIA_BUILD(b, sqrt, NULL, dia_at_least(b, powers, LEAST_POWER));
}

dia_value *dia_add_spectral(dia_comparison *c) {
    dia_backward *b = &c->b;
    if (dia_row_size(c->y) < 2)
        return DIA_REFUSE(b->graph, DIA_ERROR_SHAPE, "spectral needs a batch of waveforms, not shape %s",
                          dia_shape_of(&c->output->tensor).text);
    dia_value *found = as_signals(b, c->y), *wanted = as_signals(b, c->t), *total = NULL;
    for (const resolution *r = RESOLUTIONS; r < RESOLUTIONS + DIA_COUNT_OF(RESOLUTIONS); r++) {
        dia_value *window = window_of(b->graph, r);
        dia_value *x = magnitudes(c, found, r, window), *y = magnitudes(c, wanted, r, window);
        if (!x || !y)
            return NULL;
        dia_value *distance = dia_reduced_rows(b, &dia_op_reduce_l2, dia_minus(b, x, y));
        total = dia_plus(b, total, dia_over(b, distance, dia_reduced_rows(b, &dia_op_reduce_l2, y)));
        dia_value *logs = dia_reduced_rows(b, &dia_op_reduce_l1, DIA_BUILD(b, log, NULL, dia_over(b, x, y)));
        total = dia_plus(b, total, dia_scaled(b, logs, 1 / (double)dia_row_size(x)));
    }
    return dia_scaled(b, total, 1.0 / DIA_COUNT_OF(RESOLUTIONS));
}
