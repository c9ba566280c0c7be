#include "harness.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_UNITS = 36 };

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static int64_t rows_of_r(const dia_recurrence *r) {
    return r->has_rounded_r ? 2 + dia_ceil_div(r->hidden, 2) : 1 + r->hidden;
}

static double rounded_weight(const float *column, int64_t width, int64_t k) {
    int16_t pair[2];
    memcpy(pair, &column[(2 + k / 2) * width], sizeof pair);
    return (double)column[width] * pair[k % 2];
}

/* A row of W, or of R if `is_past`, times `vector`, plus its bias. */
static double project(const dia_recurrence *r, int64_t lanes, bool is_past, int64_t gate, int64_t unit,
                      const double *vector) {
    int64_t width = r->gates * lanes, depth = is_past ? r->hidden : r->inputs;
    bool is_rounded = is_past && r->has_rounded_r;
    const float *w = r->weights + (is_past ? (r->inputs + 1) * dia_ceil_div(r->hidden, lanes) * width : 0) +
                     unit / lanes * (is_past ? rows_of_r(r) : depth + 1) * width + gate * lanes + unit % lanes;
    double sum = *w;
    for (int64_t k = 0; k < depth; k++)
        sum += (is_rounded ? rounded_weight(w, width, k) : w[(k + 1) * width]) * vector[k];
    return sum;
}

static void plain_step(const dia_recurrence *r, int64_t lanes, const double *x, double *h, double *c) {
    double present[4][MOST_UNITS] = {0}, past[4][MOST_UNITS] = {0}, reset[MOST_UNITS];
    for (int64_t u = 0; u < r->hidden; u++) {
        for (int gate = 0; gate < r->gates; gate++) {
            present[gate][u] = project(r, lanes, false, gate, u, x);
            past[gate][u] = project(r, lanes, true, gate, u, h);
        }
        reset[u] = sigmoid(present[1][u] + past[1][u]) * h[u];
    }
    for (int64_t u = 0; u < r->hidden; u++) {
        double first = sigmoid(present[0][u] + past[0][u]), second = sigmoid(present[1][u] + past[1][u]);
        if (r->gates == 1) {
            h[u] = tanh(present[0][u] + past[0][u]);
        } else if (r->gates == 4) {
            c[u] = sigmoid(present[2][u] + past[2][u]) * c[u] + first * tanh(present[3][u] + past[3][u]);
            h[u] = second * tanh(c[u]);
        } else {
            double gated = r->resets_after_product ? second * past[2][u] : project(r, lanes, true, 2, u, reset);
            h[u] = first * h[u] + (1 - first) * tanh(present[2][u] + gated);
        }
    }
}

static void check_sample(const dia_recurrence *r, int64_t lanes, int64_t sample) {
    double states[2][MOST_UNITS] = {0}, x[MOST_UNITS];
    /* Rounding moves each of h by up to its norm over 64000, which the twin leaves out. */
    double tolerance = r->has_rounded_r ? 2e-4 : 3e-6;
    for (int i = 0; i < 2; i++)
        for (int64_t u = 0; r->first[i].data && u < r->hidden; u++)
            states[i][u] = r->first[i].data[sample * r->hidden + u];
    for (int64_t step = 0; step < r->steps; step++) {
        for (int64_t k = 0; k < r->inputs; k++)
            x[k] = r->x.data[step * r->x.step + sample * r->inputs + k];
        plain_step(r, lanes, x, states[0], states[1]);
        for (int64_t u = 0; u < r->hidden; u++)
            expect_close(r->y.data[step * r->y.step + sample * r->hidden + u], states[0][u], tolerance, u);
        for (int64_t u = 0; r->memories.data && u < r->hidden; u++)
            expect_close(r->memories.data[step * r->y.step + sample * r->hidden + u], states[1][u], tolerance, u);
    }
    for (int i = 0; i < 1 + (r->gates == 4); i++)
        for (int64_t u = 0; u < r->hidden; u++)
            expect_close(r->last[i].data[sample * r->hidden + u], states[i][u], tolerance, u);
}

static dia_sequences random_sequences(int64_t steps, int64_t batch, int64_t size) {
    return (dia_sequences){guarded_floats(steps * batch * size), batch * size, size};
}

static void recur_in_parts(const dia_kernels *kernels, const dia_recurrence *r, int64_t parts) {
    int64_t vectors = dia_ceil_div(r->hidden, kernels->lanes), turns = parts > 1 ? 1 : r->steps + 1;
    for (int64_t turn = 0; turn <= r->steps; turn += turns)
        for (int64_t part = 0; part < parts; part++)
            kernels->recur(
                r, &(dia_recurrence_part){turn, turn + turns, vectors * part / parts, vectors * (part + 1) / parts});
}

KERNEL_CHECK(recur) {
    for (int i = 0; i < 38; i++) {
        dia_recurrence r = {random_int(1, i % DIA_RECURRENCE_BATCH < 3 ? 60 : 14), 1 + i % DIA_RECURRENCE_BATCH,
                            .gates = i >= 30     ? 1
                                     : i % 5 < 2 ? 4
                                                 : 3,
                            .resets_after_product = i % 5 == 2, .has_rounded_r = i % 4 == 3};
        r.inputs = random_int(1, 9);
        r.hidden = random_int(1, MOST_UNITS);
        begin_case("%d gates, %" PRId64 " samples, %" PRId64 " units", r.gates, r.batch, r.hidden);
        int64_t units = dia_round_up(r.hidden, kernels->lanes),
                count = units * r.gates * (r.inputs + 1 + rows_of_r(&r));
        float *weights = guarded_floats(count);
        for (int64_t n = 0; n < count; n++)
            weights[n] /= 3;
        int64_t width = (int64_t)r.gates * kernels->lanes, first_of_r = (r.inputs + 1) * units * r.gates;
        for (int64_t n = first_of_r; r.has_rounded_r && n < count; n++) {
            int64_t row = (n - first_of_r) / width % rows_of_r(&r);
            int16_t pair[] = {(int16_t)random_int(-10000, 10000), (int16_t)random_int(-10000, 10000)};
            if (row == 1)
                weights[n] /= 20000;
            else if (row > 1)
                memcpy(&weights[n], pair, sizeof pair);
        }
        r.weights = weights;
        r.x = random_sequences(r.steps, r.batch, r.inputs);
        r.y = random_sequences(r.steps, r.batch, r.hidden);
        r.memories = i % 5 == 0 && r.gates == 4 ? random_sequences(r.steps, r.batch, r.hidden) : (dia_sequences){0};
        for (int state = 0; state < 1 + (r.gates == 4); state++) {
            r.first[state] = i % 2 ? random_sequences(1, r.batch, r.hidden) : (dia_sequences){0};
            r.last[state] = random_sequences(1, r.batch, r.hidden);
        }
        r.scratch = guarded_bytes((size_t)units * DIA_RECURRENCE_SCRATCH * sizeof(float));
        recur_in_parts(kernels, &r, r.gates == 3 && !r.resets_after_product ? 1 : 1 + i / 2 % 3);
        for (int64_t sample = 0; sample < r.batch; sample++)
            check_sample(&r, kernels->lanes, sample);
    }
}
