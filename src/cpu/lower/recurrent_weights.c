#include "cpu/lower/recurrent_weights.h"

#include "tensor/element.h"

#include <math.h>
#include <string.h>

typedef struct packing {
    int64_t directions, gates, inputs, hidden, lanes, is_rounded;
} packing;

static int64_t packed_floats(const packing *p) {
    int64_t rows_of_r = p->is_rounded ? 2 + dia_ceil_div(p->hidden, 2) : 1 + p->hidden;
    return dia_round_up(p->hidden, p->lanes) * p->gates * (1 + p->inputs + rows_of_r);
}

/* Packs one of W and R for one direction, and returns where the next goes. */
static float *pack_matrix(const dia_cpu_task *task, float *to, float *matrix, const float *bias, int64_t depth) {
    const packing *p = task->params;
    int64_t width = p->gates * p->lanes;
    for (int64_t unit = 0; unit < p->hidden; unit += p->lanes, to += (depth + 1) * width)
        for (int64_t gate = 0; gate < p->gates; gate++) {
            int64_t row = gate * p->hidden + unit, count = dia_min(p->lanes, p->hidden - unit);
            if (bias)
                memcpy(to + gate * p->lanes, bias + row, (size_t)count * sizeof *bias);
            task->kernels->copy_sheet(&(dia_sheet){to + width + gate * p->lanes, width, 1},
                                      &(dia_sheet){matrix + row * depth, 1, depth}, depth, count);
        }
    return to;
}

/* Writes a row's scale and then its words, `step` apart. A row that is not finite gives NaN, as it does from zeros. */
static void round_row(float *to, int64_t step, const float *row, int64_t depth) {
    double squares = 0, peak = 0x1p-100;
    for (int64_t k = 0; k < depth; k++) {
        squares += (double)row[k] * row[k];
        peak = fabsf(row[k]) > peak ? fabsf(row[k]) : peak;
    }
    /* Rounding adds at most half the root of the depth to the norm. */
    double scale = fmax(peak / INT16_MAX, sqrt(squares) / (DIA_ROUNDED_R_NORM - 100)), inverse = 1 / scale;
    *to = isfinite(squares) ? (float)scale : NAN;
    for (int64_t k = 0; isfinite(squares) && k < depth; k++) {
        /* A conversion truncates, so it is of a positive number. */
        int16_t whole = (int16_t)((int32_t)(row[k] * inverse + 32768.5) - 32768);
        memcpy((char *)(to + (1 + k / 2) * step) + k % 2 * (int64_t)sizeof whole, &whole, sizeof whole);
    }
}

static float *pack_rounded(const packing *p, float *to, const float *matrix, const float *bias) {
    int64_t width = p->gates * p->lanes, block = (2 + dia_ceil_div(p->hidden, 2)) * width;
    for (int64_t unit = 0; unit < p->hidden; unit++)
        for (int64_t gate = 0; gate < p->gates; gate++) {
            int64_t row = gate * p->hidden + unit;
            float *column = to + unit / p->lanes * block + gate * p->lanes + unit % p->lanes;
            *column = bias ? bias[row] : 0;
            round_row(column + width, width, matrix + row * p->hidden, p->hidden);
        }
    return to + dia_ceil_div(p->hidden, p->lanes) * block;
}

static dia_status pack(const dia_cpu_task *task) {
    const packing *p = task->params;
    const float *biases = task->data[2];
    float *to = task->data[3];
    int64_t rows = p->gates * p->hidden;
    memset(to, 0, (size_t)(p->directions * packed_floats(p)) * sizeof *to);
    for (int64_t i = 0; i < 2 * p->directions; i++) {
        int64_t depth = i % 2 ? p->hidden : p->inputs;
        float *matrix = (float *)task->data[i % 2] + i / 2 * rows * depth;
        const float *bias = biases ? biases + i * rows : NULL;
        to = i % 2 && p->is_rounded ? pack_rounded(p, to, matrix, bias) : pack_matrix(task, to, matrix, bias, depth);
    }
    return DIA_OK;
}

/* It pays for a few samples whose R outgrows the first-level cache, unless a pair costs more than two floats. From
 * zeros, h is NaN or within [-1, 1], as the kernel needs. */
bool dia_rounds_recurrence(const dia_lowering *lowering, const dia_node *node, const dia_recurrent *r) {
    enum { MOST_SAMPLES = 2, FEWEST_WEIGHTS = 16384 };
    const dia_tensor *first = dia_node_input(node, DIA_RNN_H0), *weights = dia_node_input(node, DIA_RNN_W + 1);
    if (!dia_lowering_is_fast(lowering) || r->batch > MOST_SAMPLES || r->hidden > DIA_MOST_ROUNDED_UNITS ||
        !weights->data || dia_tensor_count(weights) < FEWEST_WEIGHTS * r->directions)
        return false;
    if (dia_lowering_kernels(lowering)->narrow->pairs.cycles > 2)
        return false;
    for (int64_t i = 0, count = first ? dia_tensor_count(first) : 0; i < count; i++)
        if (!first->data || dia_get_real(first, i) != 0)
            return false;
    return true;
}

dia_cpu_view dia_lower_recurrent_weights(dia_lowering *lowering, const dia_node *node, const dia_recurrent *r,
                                         bool is_rounded) {
    packing p = {r->directions, r->gates, r->inputs, r->hidden, dia_lowering_kernels(lowering)->lanes, is_rounded};
    dia_cpu_view parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = dia_lower_dense_input(
            lowering, dia_node_input(node, DIA_RNN_W + i) ? node->inputs[DIA_RNN_W + i] : NULL, NULL);
    return dia_lower_derived(lowering, &(dia_step_request){"pack weights", pack, &p, sizeof p, parts, 3, .tasks = 1},
                             p.directions * packed_floats(&p));
}
