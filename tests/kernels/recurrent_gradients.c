#include "gradient_cases.h"
#include "ops/recurrent.h"

typedef struct layer {
    const dia_operator *op;
    int64_t steps, batch, hidden;
    int direction;    /* forward, reverse or both */
    unsigned outputs; /* those that gradients come from, as bits */
    bool is_batch_first, has_states, has_lengths, has_peepholes;
    dia_attribute others[4];
} layer;

/* They take every value from 0 to `steps` that the batch has room for. */
static dia_value *lengths(const layer *l) {
    dia_value *value = random_input(g, DIA_I32, SHAPE(l->batch));
    for (int64_t i = 0; i < l->batch; i++)
        dia_set_int(elements_of(g, value), i, l->steps - 2 * i % (l->steps + 1));
    return value;
}

static dia_value *recurrent(const layer *l) {
    static const char *const DIRECTIONS[] = {"forward", "reverse", "bidirectional"};
    int64_t directions = 1 + l->direction / 2, rows = l->op->variant * l->hidden;
    bool is_lstm = l->op == &dia_op_lstm;
    double bound = l->hidden > 9 ? 0.1 : 1;
    dia_value *inputs[DIA_RNN_INPUTS] = {l->is_batch_first ? X(l->batch, l->steps, 2) : X(l->steps, l->batch, 2),
                                         X(directions, rows, 2), within(-bound, bound, X(directions, rows, l->hidden))};
    inputs[DIA_RNN_B] = l->has_states || l->has_lengths ? X(directions, 2 * rows) : NULL;
    inputs[DIA_RNN_LENGTHS] = l->has_lengths ? lengths(l) : NULL;
    for (int i = DIA_RNN_H0; l->has_states && i <= DIA_RNN_H0 + is_lstm; i++)
        inputs[i] = l->is_batch_first ? X(l->batch, directions, l->hidden) : X(directions, l->batch, l->hidden);
    inputs[DIA_RNN_PEEPHOLES] = l->has_peepholes ? X(directions, 3 * l->hidden) : NULL;
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_TEXT("direction", DIRECTIONS[l->direction]), DIA_INT("layout", l->is_batch_first),
                       l->others[0], l->others[1], l->others[2], l->others[3]);
    dia_value named = {.name = "result"}, *outputs[3];
    for (int i = 0; i < 3; i++)
        outputs[i] = l->outputs >> i & 1 ? &named : NULL;
    return outputs_of(l->outputs,
                      (dia_node){l->op, NULL, attributes, l->op->max_inputs, l->op->max_outputs, inputs, outputs});
}

/* An RNN, a GRU that resets before its product and one that does so after it, and an LSTM. */
static layer layer_of_kind(int kind, int64_t steps, int64_t batch, int64_t hidden) {
    const dia_operator *op = kind == 0 ? &dia_op_rnn : kind == 3 ? &dia_op_lstm : &dia_op_gru;
    return (layer){op,
                   steps,
                   batch,
                   hidden,
                   .outputs = (1U << op->max_outputs) - 1,
                   .others = {DIA_INT("linear_before_reset", kind == 2)}};
}

static void check_kind(int kind) {
    for (int i = 0; i < 6; i++) {
        layer l = layer_of_kind(kind, i == 1 ? 1 : 4, 3, 3);
        l.direction = i % 3;
        l.is_batch_first = i % 2;
        l.has_states = i != 0 && i != 4;
        l.has_lengths = i >= 3;
        l.outputs = i % 3 == 2 ? l.outputs : 1U << (i + kind) % l.op->max_outputs;
        CASE_WITH(!l.has_lengths, l.op->name, recurrent(&l))
    }
    layer many = layer_of_kind(kind, 3, 25, 5);
    CASE(recurrent(&many))
    layer clipped = layer_of_kind(kind, 3, 2, 3);
    clipped.others[1] = (dia_attribute)DIA_REAL("clip", 0.7);
    PLAIN_CASE(recurrent(&clipped))
    layer empty = layer_of_kind(kind, 0, 2, 3);
    empty.has_states = true;
    PLAIN_CASE(recurrent(&empty))
}

static void check_activations(void) {
    static const char *const NAMES[] = {"HardSigmoid", "Softsign", "Elu",    "Sigmoid",         "Relu",
                                        "ScaledTanh",  "Softplus", "Affine", "ThresholdedRelu", "Tanh",
                                        "LeakyRelu",   "Softsign"};
    static const float ALPHAS[] = {0.3F, 0.6F, 0.2F, 0.4F}, BETAS[] = {0.4F, 0.7F, 0.1F};
    for (int i = 0; i < 6; i++) {
        layer l = layer_of_kind(i < 2 ? 3 : i % 3, 3, 2, 3);
        l.direction = 2;
        l.has_states = true;
        l.others[1] = (dia_attribute){"activations", DIA_KIND_TEXTS, 2 * (int)dia_max(l.op->variant - 1, 1),
                                      .texts = NAMES + (i < 2 ? 6 * i : i)};
        l.others[2] = (dia_attribute){"activation_alpha", DIA_KIND_REALS, DIA_COUNT_OF(ALPHAS), .reals = ALPHAS};
        l.others[3] = (dia_attribute){"activation_beta", DIA_KIND_REALS, DIA_COUNT_OF(BETAS), .reals = BETAS};
        PLAIN_CASE(recurrent(&l))
    }
}

void check_recurrent_gradients(void) {
    for (int kind = 0; kind < 4; kind++)
        check_kind(kind);
    check_activations();
    for (int i = 1; i < 4; i++) {
        layer l = layer_of_kind(3, 4, 3, 3);
        l.direction = 2;
        l.has_states = l.has_lengths = true;
        l.has_peepholes = i & 1;
        l.others[0] = (dia_attribute)DIA_INT("input_forget", i / 2);
        PLAIN_CASE(recurrent(&l))
    }
    /* Wide enough for threads to share a step. */
    layer wide = layer_of_kind(1, 2, 12, 133);
    dtype = DIA_F32;
    g = begin_graph("a wide GRU");
    dia_graph_output(g, recurrent(&wide));
    check_gradients(g, dtype, &(expectation){2e-5});
}
