/* Rates that suit a model's weights. Initialisers draw each weight independently from one distribution, and training
 * makes rows and columns differ far more than chance would, so the weights tell whether they have been trained. */

#include "train/rates.h"

#include "base/memory.h"
#include "graph/node.h"
#include "ops/ops.h"
#include "runtime/roles.h"
#include "runtime/roles/downstream.h"
#include "tensor/element.h"
#include "tensor/shape.h"
#include "train/fake_quantise.h"

#include <diabolo/optimizer.h>
#include <math.h>
#include <string.h>

/* A corner of this many rows and columns stands for a larger matrix. */
enum { MOST_LINES = 256, SIGNIFICANCE = 6, FEW_WEIGHTS = 1024, FEWEST_TO_TELL = 256 };
enum { SHORTEST_WARMUP = 10, LONGEST_WARMUP = 100 };

/* Adam moves each weight by about the rate, and all of a sum's terms in step, so what a step does to a layer's output
 * grows with its fan-in. For trained weights the rate is this much over that. */
static const double TRAINED_STEP = 0.1;

/* Whether the sums of lines of `length` values with this mean and variance pass a chi-squared test. */
static bool is_chance(const double *sums, int64_t lines, int64_t length, double mean, double variance) {
    double squares = 0, n = (double)length;
    for (int64_t i = 0; i < lines; i++)
        squares += (sums[i] - n * mean) * (sums[i] - n * mean);
    /* Rounding alone makes equal values differ by this much. */
    variance = fmax(variance, 1e-9 * mean * mean);
    return squares <= n * variance * ((double)lines + SIGNIFICANCE * sqrt(2 * (double)lines));
}

/* Tests the weights themselves, or their squares. */
static bool is_even(const dia_tensor *weight, bool squares) {
    int64_t stride = dia_shape_product(weight, 1, weight->rank);
    int64_t rows = dia_min(weight->shape[0], MOST_LINES), columns = dia_min(stride, MOST_LINES);
    double row_sums[MOST_LINES] = {0}, column_sums[MOST_LINES] = {0}, mean = 0, power = 0;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c++) {
            double value = dia_get_real(weight, r * stride + c);
            value *= squares ? value : 1;
            row_sums[r] += value;
            column_sums[c] += value;
            mean += value / (double)(rows * columns);
            power += value * value / (double)(rows * columns);
        }
    return is_chance(row_sums, rows, columns, mean, power - mean * mean) &&
           is_chance(column_sums, columns, rows, mean, power - mean * mean);
}

/* Nobody quantises fresh weights. */
static bool looks_drawn(const dia_tensor *weight) {
    return dia_is_float(weight->dtype) && is_even(weight, false) && is_even(weight, true);
}

/* The stored matrix or kernel of a convolution or a product, or NULL. */
static const dia_value *weight_of(const dia_node *node) {
    for (int i = 1; dia_is_product(node) && i >= 0; i--) {
        const dia_value *variable = dia_variable_behind(node->inputs[i]);
        if (variable && variable->tensor.rank >= 2 && dia_tensor_count(&variable->tensor))
            return variable;
    }
    return NULL;
}

/* A matrix may be stored transposed, or with its rows on several axes. */
static double fan_in(const dia_node *node, const dia_tensor *weight) {
    if (dia_is_convolution(node))
        return (double)dia_shape_product(weight, 1, weight->rank);
    const dia_node *maker = node->inputs[1]->producer;
    bool is_transposed = maker && maker->op == &dia_op_transpose && weight->rank == 2;
    bool is_by_columns = (node->op->weight_form(node, 1, weight).channel_axis != 0) != is_transposed;
    return (double)dia_shape_product(weight, !is_by_columns, weight->rank - is_by_columns);
}

/* A few weights, or a little training, pass the tests of chance. So fresh ones must also bear an initialiser's mark:
 * the bound of 1 / sqrt(fan-in), the sharp edge of a uniform distribution at sqrt(3) deviations, or a bias of zeros. */
static bool is_fresh_layer(const dia_node *node, const dia_tensor *weight) {
    int64_t count = dia_tensor_count(weight);
    double terms = fan_in(node, weight);
    if (dia_is_convolution(node) && node->op->weight_form(node, 1, weight).channel_axis)
        terms = fmin(terms, (double)weight->shape[0]);
    double largest = 0, power = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = dia_get_real(weight, i);
        largest = fmax(largest, fabs(value));
        power += value * value / (double)count;
    }
    bool has_zero_bias = (dia_is_convolution(node) || dia_node_input(node, 2)) && dia_lacks_bias(node);
    bool is_marked =
        largest * sqrt(terms) <= 1.01 || (count >= FEW_WEIGHTS && (largest <= 1.05 * sqrt(3 * power) || has_zero_bias));
    return is_marked && looks_drawn(weight);
}

bool *dia_find_fresh_layers(const dia_model *model) {
    const dia_graph *graph = model->graph;
    bool *is_fresh =
        dia_alloc_zeroed(&graph->arena.allocator, (size_t)graph->variable_count + (size_t)graph->value_count);
    if (!is_fresh)
        return NULL;
    bool *feeds_trained = is_fresh + graph->variable_count;
    int64_t evidence = 0;
    for (int n = model->node_count - 1; n >= 0; n--) {
        const dia_node *node = model->nodes[n];
        const dia_value *weight = weight_of(node);
        bool is_trained = false;
        for (int k = 0; k < node->body_count; k++)
            for (int i = 0; i < node->output_count; i++)
                feeds_trained[dia_body_result(node, k, i)->id] |=
                    node->outputs[i] && feeds_trained[node->outputs[i]->id];
        for (int i = 0; i < node->output_count; i++)
            is_trained |= node->outputs[i] && feeds_trained[node->outputs[i]->id];
        is_trained = is_trained || (weight && !is_fresh_layer(node, &weight->tensor));
        evidence += weight && !is_trained ? dia_tensor_count(&weight->tensor) : 0;
        for (int i = 0; i < node->input_count; i++) {
            const dia_value *variable = weight ? dia_variable_behind(node->inputs[i]) : NULL;
            if (variable)
                is_fresh[variable->variable] = !is_trained;
            if (node->inputs[i])
                feeds_trained[node->inputs[i]->id] |= is_trained;
        }
    }
    if (evidence < FEWEST_TO_TELL && !model->new_head)
        memset(is_fresh, false, (size_t)graph->variable_count);
    return is_fresh;
}

/* True also if memory runs out, since the factor for fresh layers does no harm without any. */
static bool has_fresh_layers(dia_model *model) {
    dia_model_lock(model);
    bool *is_fresh = dia_find_fresh_layers(model);
    dia_model_unlock(model);
    bool has_any = !is_fresh || memchr(is_fresh, true, (size_t)model->graph->variable_count);
    dia_free(is_fresh);
    return has_any;
}

/* Sums over the weights that learn. */
typedef struct census {
    double all, trained, fan_in;
    double dense, dense_fan_in; /* the part that the weightiest dense layer has of `all` and of `fan_in` */
} census;

static census count_weights(dia_model *model) {
    census sums = {0};
    dia_model_lock(model);
    for (int n = 0; n < model->node_count; n++) {
        const dia_value *weight = weight_of(model->nodes[n]);
        if (!weight || model->variables[weight->variable].role != DIA_ROLE_LEARNED)
            continue;
        double count = (double)dia_tensor_count(&weight->tensor);
        sums.all += count;
        sums.trained += looks_drawn(&weight->tensor) ? 0 : count;
        double terms = count * fan_in(model->nodes[n], &weight->tensor);
        sums.fan_in += terms;
        if (!dia_is_convolution(model->nodes[n]) && terms > sums.dense_fan_in) {
            sums.dense = count;
            sums.dense_fan_in = terms;
        }
    }
    dia_model_unlock(model);
    return sums;
}

/* Small layers pass for drawn even when they are trained, so a quarter of the weights is evidence enough. */
static bool is_trained_census(census sums) {
    return 4 * sums.trained > sums.all;
}

bool dia_looks_trained(dia_model *model) {
    return is_trained_census(count_weights(model));
}

/* A dense layer that outweighs all the others, as after a Flatten, says nothing of the rate that those need. */
static double mean_fan_in(census sums) {
    bool is_outweighed = 2 * sums.dense_fan_in > sums.fan_in && sums.dense < sums.all;
    return is_outweighed ? (sums.fan_in - sums.dense_fan_in) / (sums.all - sums.dense) : sums.fan_in / sums.all;
}

static double to_one_digit(double rate) {
    double scale = pow(10, -floor(log10(rate)));
    return round(rate * scale) / scale;
}

bool dia_optimizer_options_suit(dia_optimizer_options *options, dia_model *model, int64_t steps_per_epoch) {
    if (!options || options->size < sizeof *options || !model)
        return false;
    census sums = count_weights(model);
    if (!is_trained_census(sums))
        return false;
    if (options->kind == DIA_OPTIMIZER_SGD)
        return true;
    double rate = to_one_digit(TRAINED_STEP / mean_fan_in(sums));
    if (rate < options->learning_rate) {
        options->fresh_factor =
            dia_check_unquantised(model, NULL) == DIA_OK && has_fresh_layers(model) ? options->learning_rate / rate : 1;
        options->learning_rate = rate;
    }
    options->warmup_steps = dia_clamp(steps_per_epoch, SHORTEST_WARMUP, LONGEST_WARMUP);
    return true;
}
