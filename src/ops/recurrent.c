#include "ops/recurrent.h"

#include "ops/checks.h"
#include "ops/gradients/recurrent.h"

#include <math.h>
#include <string.h>

/* In the order of their kinds. Those from LeakyRelu on take an alpha, and from Affine on a beta. */
static const dia_cell_activation ACTIVATIONS[] = {
    {"Sigmoid", DIA_SIGMOID, 0, 0, &dia_op_sigmoid},
    {"Tanh", DIA_TANH, 0, 0, &dia_op_tanh},
    {"Relu", DIA_RELU, 0, 0, &dia_op_relu},
    {"Softsign", DIA_SOFTSIGN, 0, 0},
    {"Softplus", DIA_SOFTPLUS, 0, 0, &dia_op_softplus},
    {"LeakyRelu", DIA_LEAKY_RELU, 0.01F, 0, &dia_op_leaky_relu},
    {"ThresholdedRelu", DIA_THRESHOLDED_RELU, 1, 0},
    {"Elu", DIA_ELU, 1, 0, &dia_op_elu},
    {"Affine", DIA_AFFINE, 1, 0},
    {"ScaledTanh", DIA_SCALED_TANH, 1, 1},
    {"HardSigmoid", DIA_HARD_SIGMOID, 0.2F, 0.5, &dia_op_hard_sigmoid},
};

static double activate(const dia_cell_activation *f, double x, double clip) {
    x = x > clip ? clip : x < -clip ? -clip : x;
    switch (f->kind) {
    case DIA_SIGMOID: return dia_evaluate(DIA_FN_SIGMOID, x, x, 0, 0);
    case DIA_TANH: return tanh(x);
    case DIA_RELU: return x < 0 ? 0 : x;
    case DIA_SOFTSIGN: return x / (1 + fabs(x));
    case DIA_SOFTPLUS: return dia_evaluate(DIA_FN_SOFTPLUS, x, x, 0, 0);
    case DIA_LEAKY_RELU: return dia_evaluate(DIA_FN_LEAKY_RELU, x, x, f->alpha, 0);
    case DIA_THRESHOLDED_RELU: return x < f->alpha ? 0 : x;
    case DIA_ELU: return dia_evaluate(DIA_FN_SELU, x, x, f->alpha, 1);
    case DIA_AFFINE: return f->alpha * x + f->beta;
    case DIA_SCALED_TANH: return f->alpha * tanh(f->beta * x);
    default: return dia_evaluate(DIA_FN_HARD_SIGMOID, x, x, f->alpha, f->beta);
    }
}

enum { MAX_ACTIVATIONS = 2 * DIA_MOST_ACTIVATIONS };

/* Each direction has f, in a GRU also g, and in an LSTM also h. */
static int activations_each(const dia_recurrent *r) {
    return r->gates > 1 ? r->gates - 1 : 1;
}

static dia_activation_kind usual_activation(const dia_recurrent *r, int index) {
    return r->gates > 1 && index % activations_each(r) == 0 ? DIA_SIGMOID : DIA_TANH;
}

static dia_status read_activations(const dia_node *node, const dia_recurrent *r, dia_cell_activation *list,
                                   dia_error *error) {
    const dia_attribute *names = dia_find_attribute(node->attributes, "activations");
    const dia_attribute *alphas = dia_find_attribute(node->attributes, "activation_alpha");
    const dia_attribute *betas = dia_find_attribute(node->attributes, "activation_beta");
    int count = r->directions * activations_each(r), named = names ? names->count : 0;
    bool has_spare = r->gates == 1 && named == 2; /* as RNN's default has, for one direction too */
    if (named && named != count && !has_spare)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "activations has %d names, expected %d", named, count);
    for (int i = 0, alpha = 0, beta = 0; i < count; i++) {
        int kind = named ? 0 : (int)usual_activation(r, i);
        while (named && strcasecmp(names->texts[i], ACTIVATIONS[kind].name) != 0)
            if (++kind == DIA_COUNT_OF(ACTIVATIONS))
                return dia_fail(error, DIA_ERROR_UNSUPPORTED, "activation \"%.100s\" is not one that ONNX defines",
                                names->texts[i]);
        list[i] = ACTIVATIONS[kind];
        if (kind >= DIA_LEAKY_RELU && alphas && alpha < alphas->count)
            list[i].alpha = alphas->reals[alpha++];
        if (kind >= DIA_AFFINE && betas && beta < betas->count)
            list[i].beta = betas->reals[beta++];
    }
    return DIA_OK;
}

static dia_status read_recurrent(const dia_node *node, dia_recurrent *r, dia_cell_activation *list, dia_error *error) {
    const dia_tensor *x = dia_node_input(node, DIA_RNN_X);
    bool is_batch_first = dia_int_attribute(node, "layout", 0);
    int direction = 0;
    DIA_TRY(dia_check_word(node, "direction", "forward reverse bidirectional", &direction, error));
    *r = (dia_recurrent){.steps = x->shape[is_batch_first],
                         .batch = x->shape[!is_batch_first],
                         .inputs = x->shape[2],
                         .hidden = dia_int_attribute(node, "hidden_size", dia_node_input(node, DIA_RNN_R)->shape[2]),
                         .gates = node->op->variant,
                         .directions = direction == 2 ? 2 : 1,
                         .is_reversed = direction > 0,
                         .is_batch_first = is_batch_first,
                         .resets_after_product = dia_int_attribute(node, "linear_before_reset", 0),
                         .couples_gates = dia_int_attribute(node, "input_forget", 0),
                         .has_usual_activations = !dia_find_attribute(node->attributes, "clip")};
    DIA_TRY(read_activations(node, r, list, error));
    for (int i = 0; i < r->directions * activations_each(r); i++)
        r->has_usual_activations &= list[i].kind == usual_activation(r, i);
    return DIA_OK;
}

dia_recurrent dia_recurrent_of(const dia_node *node) {
    dia_recurrent recurrent = {0};
    dia_cell_activation list[MAX_ACTIVATIONS];
    read_recurrent(node, &recurrent, list, NULL);
    return recurrent;
}

void dia_activations_of(const dia_node *node, int direction, dia_cell_activation *functions) {
    dia_recurrent r = {0};
    dia_cell_activation list[MAX_ACTIVATIONS] = {0};
    read_recurrent(node, &r, list, NULL);
    for (int i = 0; i < activations_each(&r); i++)
        functions[i] = list[direction * activations_each(&r) + i];
}

dia_tensor dia_steps_first(const dia_recurrent *recurrent, const dia_tensor *tensor) {
    static const int STATE[] = {1, 0, 2}, SEQUENCE[] = {1, 2, 0, 3};
    return recurrent->is_batch_first ? dia_permuted(tensor, tensor->rank == 4 ? SEQUENCE : STATE) : *tensor;
}

static dia_status infer(const dia_call *call) {
    dia_dtype dtype = call->inputs[0].dtype;
    DIA_TRY(dia_check_float(call, DIA_RNN_X));
    DIA_TRY(dia_check_rank(call, DIA_RNN_X, 3, 3));
    DIA_TRY(dia_check_rank(call, DIA_RNN_R, 3, 3));
    for (int i = DIA_RNN_W; i <= DIA_RNN_PEEPHOLES; i++)
        DIA_TRY(i == DIA_RNN_LENGTHS ? dia_check_integer(call, i) : dia_check_type(call, i, dtype));
    dia_recurrent r;
    dia_cell_activation list[MAX_ACTIVATIONS];
    DIA_TRY(read_recurrent(call->node, &r, list, call->error));
    int64_t rows = dia_saturating_mul(r.gates, r.hidden);
    DIA_TRY(dia_check_shape(call, DIA_RNN_R, 3, (int64_t[]){r.directions, rows, r.hidden}));
    DIA_TRY(dia_check_shape(call, DIA_RNN_W, 3, (int64_t[]){r.directions, rows, r.inputs}));
    DIA_TRY(dia_check_shape(call, DIA_RNN_B, 2, (int64_t[]){r.directions, 2 * rows}));
    DIA_TRY(dia_check_shape(call, DIA_RNN_LENGTHS, 1, &r.batch));
    DIA_TRY(dia_check_shape(call, DIA_RNN_PEEPHOLES, 2, (int64_t[]){r.directions, 3 * r.hidden}));
    int64_t states[2][3] = {{r.directions, r.batch, r.hidden}, {r.batch, r.directions, r.hidden}};
    int64_t sequences[2][4] = {{r.steps, r.directions, r.batch, r.hidden}, {r.batch, r.steps, r.directions, r.hidden}};
    for (int i = 0; i < 2; i++) {
        DIA_TRY(dia_check_shape(call, DIA_RNN_H0 + i, 3, states[r.is_batch_first]));
        DIA_TRY(dia_set_output(call, DIA_RNN_H + i, dtype, 3, states[r.is_batch_first]));
    }
    DIA_TRY(dia_set_output(call, DIA_RNN_MEMORIES, dtype, 4, sequences[r.is_batch_first]));
    return dia_set_output(call, DIA_RNN_Y, dtype, 4, sequences[r.is_batch_first]);
}

/* One sample in one direction. */
typedef struct cell {
    const dia_call *call;
    const dia_recurrent *shape;
    const dia_cell_activation *functions;
    int64_t direction, sample;
    double clip, *x, *state[2], *previous, *reset;
} cell;

static double optional(const cell *c, int input, int64_t offset) {
    return dia_call_input(c->call, input) ? dia_get_real(&c->call->inputs[input], offset) : 0;
}

/* One row of W or R times `vector`, plus its bias. */
static double project(const cell *c, int input, int gate, int64_t unit, const double *vector) {
    const dia_tensor *matrix = &c->call->inputs[input];
    int64_t rows = matrix->shape[1], columns = matrix->shape[2], row = gate * c->shape->hidden + unit;
    double sum = optional(c, DIA_RNN_B, (2 * c->direction + (input == DIA_RNN_R)) * rows + row);
    for (int64_t i = 0; i < columns; i++)
        sum += dia_get_real(matrix, (c->direction * rows + row) * columns + i) * vector[i];
    return sum;
}

static double gate_sum(const cell *c, int gate, int64_t unit) {
    return project(c, DIA_RNN_W, gate, unit, c->x) + project(c, DIA_RNN_R, gate, unit, c->previous);
}

static void rnn_step(const cell *c) {
    for (int64_t u = 0; u < c->shape->hidden; u++)
        c->state[0][u] = activate(c->functions, gate_sum(c, 0, u), c->clip);
}

static void gru_step(const cell *c) {
    bool resets_after = c->shape->resets_after_product;
    for (int64_t u = 0; u < c->shape->hidden; u++)
        c->reset[u] = activate(c->functions, gate_sum(c, 1, u), c->clip) * (resets_after ? 1 : c->previous[u]);
    for (int64_t u = 0; u < c->shape->hidden; u++) {
        double update = activate(c->functions, gate_sum(c, 0, u), c->clip);
        double past = resets_after ? c->reset[u] * project(c, DIA_RNN_R, 2, u, c->previous)
                                   : project(c, DIA_RNN_R, 2, u, c->reset);
        double candidate = activate(c->functions + 1, project(c, DIA_RNN_W, 2, u, c->x) + past, c->clip);
        c->state[0][u] = (1 - update) * candidate + update * c->previous[u];
    }
}

static double lstm_gate(const cell *c, int gate, int64_t unit) {
    double peephole = optional(c, DIA_RNN_PEEPHOLES, (3 * c->direction + gate) * c->shape->hidden + unit);
    return activate(c->functions, gate_sum(c, gate, unit) + peephole * c->state[1][unit], c->clip);
}

static void lstm_step(const cell *c) {
    for (int64_t u = 0; u < c->shape->hidden; u++) {
        double input = lstm_gate(c, 0, u), forget = c->shape->couples_gates ? 1 - input : lstm_gate(c, 2, u);
        c->state[1][u] = forget * c->state[1][u] + input * activate(c->functions + 1, gate_sum(c, 3, u), c->clip);
        c->state[0][u] = lstm_gate(c, 1, u) * activate(c->functions + 2, c->state[1][u], INFINITY);
    }
}

static void load(const cell *c, int input, int64_t first, double *vector, int64_t count) {
    const dia_tensor *given = dia_call_input(c->call, input);
    int64_t start =
        given ? dia_offset_of((int64_t[]){first, c->sample}, dia_steps_first(c->shape, given).strides, 2) : 0;
    for (int64_t i = 0; i < count; i++)
        vector[i] = optional(c, input, start + i);
}

static void store(const cell *c, int output, int64_t step, const double *vector) {
    if (!dia_call_output(c->call, output))
        return;
    dia_tensor y = dia_steps_first(c->shape, &c->call->outputs[output]);
    int64_t index[] = {step, c->direction, c->sample},
            start = dia_offset_of(index + (4 - y.rank), y.strides, y.rank - 1);
    for (int64_t i = 0; i < c->shape->hidden; i++)
        dia_set_real(&y, start + i, vector ? vector[i] : 0);
}

/* Steps past a sample's length give zeros, as do the final states of one that has no steps. */
static void run_sequence(const cell *c, int64_t length) {
    const dia_recurrent *r = c->shape;
    for (int i = 0; i < 2; i++)
        load(c, DIA_RNN_H0 + i, c->direction, c->state[i], r->hidden);
    for (int64_t i = 0; i < length; i++) {
        int64_t step = r->is_reversed && c->direction == r->directions - 1 ? length - 1 - i : i;
        load(c, DIA_RNN_X, step, c->x, r->inputs);
        memcpy(c->previous, c->state[0], (size_t)r->hidden * sizeof(double));
        (r->gates == 4 ? lstm_step : r->gates == 3 ? gru_step : rnn_step)(c);
        store(c, DIA_RNN_Y, step, c->state[0]);
        store(c, DIA_RNN_MEMORIES, step, c->state[1]);
    }
    for (int64_t step = length; step < r->steps; step++) {
        store(c, DIA_RNN_Y, step, NULL);
        store(c, DIA_RNN_MEMORIES, step, NULL);
    }
    for (int i = 0; i < 2; i++)
        store(c, DIA_RNN_H + i, 0, length ? c->state[i] : NULL);
}

dia_status dia_check_sequence_length(const dia_node *node, int64_t length, int64_t steps, dia_error *error) {
    if (length < 0 || length > steps)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "input \"%s\" holds length %" PRId64 ", expected 0 to %" PRId64,
                        node->inputs[DIA_RNN_LENGTHS]->name, length, steps);
    return DIA_OK;
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *lengths = dia_call_input(call, DIA_RNN_LENGTHS);
    dia_recurrent r;
    dia_cell_activation list[MAX_ACTIVATIONS];
    DIA_TRY(read_recurrent(call->node, &r, list, call->error));
    double *room = call->scratch;
    cell c = {call,
              &r,
              .clip = dia_real_attribute(call->node, "clip", INFINITY),
              .state = {room, room + r.hidden},
              .previous = room + 2 * r.hidden,
              .reset = room + 3 * r.hidden,
              .x = room + 4 * r.hidden};
    for (c.sample = 0; c.sample < r.batch; c.sample++) {
        int64_t length = lengths ? dia_get_int(lengths, c.sample) : r.steps;
        DIA_TRY(dia_check_sequence_length(call->node, length, r.steps, call->error));
        for (c.direction = 0; c.direction < r.directions; c.direction++) {
            c.functions = list + c.direction * activations_each(&r);
            run_sequence(&c, length);
        }
    }
    return DIA_OK;
}

/* Only the samples of the batch stay apart. */
static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    bool is_batch_first = dia_int_attribute(node, "layout", 0);
    if (input == DIA_RNN_X || input == DIA_RNN_H0 || input == DIA_RNN_C0)
        rules[is_batch_first ? 0 : output == DIA_RNN_Y ? 2 : 1] = dia_same_positions(!is_batch_first);
}

static int64_t scratch(const dia_node *node) {
    dia_recurrent r = dia_recurrent_of(node);
    return (4 * r.hidden + r.inputs) * (int64_t)sizeof(double);
}

static double flops(const dia_node *node) {
    dia_recurrent r = dia_recurrent_of(node);
    return 2.0 * r.directions * r.gates * (double)(r.steps * r.batch) * (double)r.hidden *
           (double)(r.inputs + r.hidden);
}

#define ATTRIBUTES "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i layout:i"
#define SHARED                                                                                                         \
    .flags = DIA_IS_RECURRENT, .infer = infer, .reference = reference, .scratch = scratch, .flops = flops,             \
    .gradient = DIA_IF_TRAINING(dia_recurrent_gradient), .weight_inputs = ~(1U << DIA_RNN_X | 1U << DIA_RNN_LENGTHS)

/* The `variant` is the number of gates. */
const dia_operator dia_op_rnn = {"RNN", 3, 6, 2, ATTRIBUTES, .variant = 1, SHARED, .axes = axis_rules};
const dia_operator dia_op_gru = {
    "GRU", 3, 6, 2, ATTRIBUTES " linear_before_reset:i", .variant = 3, SHARED, .axes = axis_rules};
const dia_operator dia_op_lstm = {
    "LSTM", 3, 8, 3, ATTRIBUTES " input_forget:i", .variant = 4, SHARED, .axes = axis_rules};
