/* Rounds weights so that their errors cancel in the result.
 *
 * With errors e in a row, and the covariance H = L D L' of its patches, the result's error has the variance
 * sum over j of D[j] (e[j] + sum over i > j of L[i][j] e[i])^2. So the columns are rounded from the last to the first,
 * each after adding that inner sum to it. The bias takes the mean error. */

#include "base/parallel.h"
#include "quantise/job.h"
#include "tensor/shape.h"

#include <math.h>

/* Without VNNI, other engines add each two neighbouring products of uint8 and int8 in 16 bits, which saturate. They
 * cannot if the two weights add up to no more than this. */
enum { LARGEST_PAIR = 128 };

/* A bias has at most this many levels, which float32 holds exactly. */
static const float LARGEST_BIAS = 0x1p24F, SMALLEST_SCALE = 1e-15F;

/* What the covariance's diagonal gains, as shares of its mean and of the squares that it was the difference of. */
static const float DAMPING = 0.01F, CANCELLATION = 1e-4F;

/* Engines widen for a depthwise layer. */
static bool has_pairs(const dia_layer *layer) {
    return layer->use_count && (layer->channels > 1 || layer->rows > 1);
}

/* Engines have the channels of a tap side by side. An odd number is padded by some and not by others, so then both
 * neighbours count. Gives the offsets of those columns, and their number. */
static int find_neighbours(const dia_layer *layer, int64_t column, int64_t offsets[2]) {
    int64_t channels = layer->channels, c = column / layer->taps, tap = column % layer->taps;
    if (channels % 2 == 0) {
        offsets[0] = (c ^ 1) * layer->channel_step + tap;
        return 1;
    }
    int count = 0;
    for (int64_t place = tap * channels + c - 1; place <= tap * channels + c + 1; place += 2)
        if (place >= 0 && place < dia_columns_of(layer))
            offsets[count++] = place % channels * layer->channel_step + place / channels;
    return count;
}

int8_t dia_allowed_level(const dia_layer *layer, const int8_t *row, int64_t column, float wanted) {
    int64_t offsets[2], low = -DIA_TOP_WEIGHT, high = DIA_TOP_WEIGHT;
    for (int i = has_pairs(layer) ? find_neighbours(layer, column, offsets) : 0; i-- > 0;) {
        low = dia_max(low, -LARGEST_PAIR - row[offsets[i]]);
        high = dia_min(high, LARGEST_PAIR - row[offsets[i]]);
    }
    return (int8_t)(wanted >= (float)high ? high : wanted > (float)low ? lrintf(wanted) : low);
}

static float scale_for(const dia_layer *layer, int64_t output) {
    const float *row = (const float *)layer->weights.data + dia_row_start(layer, output);
    float single = 0, pair = 0, previous = 0;
    for (int64_t tap = 0; tap < layer->taps; tap++)
        for (int64_t c = 0; c < layer->channels; c++) {
            float w = row[c * layer->channel_step + tap], sum = layer->channels % 2 || c % 2 ? fabsf(w + previous) : 0;
            single = fabsf(w) > single ? fabsf(w) : single;
            pair = sum > pair ? sum : pair;
            previous = w;
        }
    float scale = fmaxf(single / DIA_TOP_WEIGHT, has_pairs(layer) ? pair / LARGEST_PAIR : 0);
    for (int k = 0; k < layer->use_count; k++) {
        const dia_layer_use *use = layer->uses[k];
        if (use->bias.data)
            scale = fmaxf(scale, fabsf(((const float *)use->bias.data)[output]) / LARGEST_BIAS /
                                     dia_leader_among(use->input)->scale);
    }
    return fmaxf(scale, SMALLEST_SCALE);
}

static bool has_biases(const dia_layer *layer) {
    for (int k = 0; k < layer->use_count; k++)
        if (!layer->uses[k]->bias.data)
            return false;
    return layer->use_count;
}

/* Few patches say little of how columns vary together, so the diagonal then weighs more. */
static void find_covariance(const dia_layer *layer, float *h, const float *sums) {
    int64_t width = layer->moments->width;
    float count = (float)layer->moments->count, centres = has_biases(layer) ? 1 / count : 0, trace = 0;
    for (int64_t i = 0; i < width; i++) {
        float *row = h + i * width, square = row[i];
        dia_add_multiple(row, -sums[i] * centres, sums, i + 1);
        trace += row[i] = fmaxf(row[i], 0) * (1 + (float)width / count) + CANCELLATION * square;
    }
    for (int64_t i = 0; i < width; i++)
        h[i * width + i] += DAMPING * trace / (float)width;
}

/* Leaves L below the diagonal, and zeros elsewhere. A column without variance takes no part. */
static void factor(float *h, int64_t width) {
    double pivots[DIA_WIDEST_BLOCK], scaled[DIA_WIDEST_BLOCK];
    for (int64_t i = 0; i < width; i++) {
        float *row = h + i * width;
        pivots[i] = row[i];
        for (int64_t j = 0; j < i; j++) {
            scaled[j] = row[j];
            for (int64_t k = 0; k < j; k++)
                scaled[j] -= scaled[k] * h[j * width + k];
            row[j] = pivots[j] > 0 && isfinite(pivots[j]) ? (float)(scaled[j] / pivots[j]) : 0;
            pivots[i] -= scaled[j] * row[j];
        }
        memset(row + i, 0, (size_t)(width - i) * sizeof *row);
    }
}

/* Rounds columns [first, end) of a row. `lower` and `sums` may be NULL. Returns the errors' product with the sums. */
static double round_columns(const dia_layer *layer, int64_t output, int64_t first, int64_t end, const float *lower,
                            const float *sums) {
    const float *row = (const float *)layer->weights.data + dia_row_start(layer, output);
    int8_t *levels = layer->levels + dia_row_start(layer, output);
    float scale = *dia_scale_of(layer, output), carried[DIA_WIDEST_BLOCK] = {0};
    double shift = 0;
    for (int64_t j = end - first - 1; j >= 0; j--) {
        int64_t at = dia_column_offset(layer, first + j);
        float exact = row[at] / scale;
        levels[at] = dia_allowed_level(layer, levels, first + j, exact + (lower ? carried[j] : 0));
        if (!lower)
            continue;
        float error = exact - (float)levels[at];
        dia_add_multiple(carried, error, lower + j * layer->moments->width, j);
        shift += (double)error * scale * sums[j];
    }
    return shift;
}

static void round_block(const dia_layer *layer, int64_t index) {
    const dia_patch_moments *m = layer->moments;
    float *h = m->products + index * m->width * m->width, *sums = m->sums + index * m->width;
    find_covariance(layer, h, sums);
    factor(h, m->width);
    int64_t first = index % m->blocks * m->width, end = dia_min(first + m->width, dia_columns_of(layer));
    for (int64_t o = index / m->blocks * layer->rows, left = layer->rows; left--; o++) {
        double shift = round_columns(layer, o, first, end, h, sums) / (double)m->count;
        for (int k = 0; has_biases(layer) && k < layer->use_count; k++)
            layer->uses[k]->corrected_bias[o] += (float)shift;
    }
}

static void round_layer(void *context, int64_t index, int worker) {
    (void)worker;
    const dia_layer *layer = ((const dia_quantising *)context)->layers[index];
    const dia_patch_moments *m = layer->moments;
    for (int64_t o = 0; o < dia_outputs_of(layer); o++)
        *dia_scale_of(layer, o) = fmaxf(*dia_scale_of(layer, o), scale_for(layer, o));
    if (m && m->count)
        for (int64_t block = 0; block < layer->groups * m->blocks; block++)
            round_block(layer, block);
    else
        for (int64_t o = 0; o < dia_outputs_of(layer); o++)
            round_columns(layer, o, 0, dia_columns_of(layer), NULL, NULL);
}

dia_status dia_round_weights(dia_quantising *job, dia_error *error) {
    dia_network *net = &job->net;
    for (int i = 0; i < job->layer_count; i++) {
        dia_layer *layer = job->layers[i];
        layer->levels = DIA_NETWORK_NEW(net, int8_t, dia_tensor_count(&layer->weights));
        layer->scales = DIA_NETWORK_NEW(net, float, layer->weights.shape[layer->axis]);
        for (int k = 0; k < layer->use_count; k++) {
            dia_layer_use *use = layer->uses[k];
            if (use->bias.data)
                use->corrected_bias = dia_network_check(
                    net, dia_arena_copy(&net->arena, use->bias.data, 1, dia_tensor_bytes(&use->bias)));
        }
    }
    DIA_TRY(dia_network_status(net, error));
    dia_parallel_for(job->model_options.pool, job->layer_count, round_layer, job);
    return dia_report_progress(job, 1, 1, error);
}
