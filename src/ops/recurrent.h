#ifndef DIA_OPS_RECURRENT_H
#define DIA_OPS_RECURRENT_H

#include "graph/node.h"

/* The inputs and outputs of RNN, GRU and LSTM. Only its gradient asks an LSTM for the memories: each step's c. */
enum {
    DIA_RNN_X,
    DIA_RNN_W,
    DIA_RNN_R,
    DIA_RNN_B,
    DIA_RNN_LENGTHS,
    DIA_RNN_H0,
    DIA_RNN_C0,
    DIA_RNN_PEEPHOLES,
    DIA_RNN_INPUTS
};
enum { DIA_RNN_Y, DIA_RNN_H, DIA_RNN_C, DIA_RNN_MEMORIES };

typedef struct dia_recurrent {
    int64_t steps, batch, inputs, hidden;
    int gates; /* 1 for an RNN, 3 for a GRU (z, r, h), and 4 for an LSTM (i, o, f, c) */
    int directions;
    bool is_reversed; /* the last direction runs from the end */
    bool is_batch_first, resets_after_product, couples_gates;
    bool has_usual_activations; /* Sigmoid for the gates and Tanh for the rest, unclipped */
} dia_recurrent;

dia_recurrent dia_recurrent_of(const dia_node *node);

typedef enum dia_activation_kind {
    DIA_SIGMOID,
    DIA_TANH,
    DIA_RELU,
    DIA_SOFTSIGN,
    DIA_SOFTPLUS,
    DIA_LEAKY_RELU,
    DIA_THRESHOLDED_RELU,
    DIA_ELU,
    DIA_AFFINE,
    DIA_SCALED_TANH,
    DIA_HARD_SIGMOID
} dia_activation_kind;

typedef struct dia_cell_activation {
    const char *name;
    dia_activation_kind kind;
    double alpha, beta;
    const dia_operator *op; /* that computes it in one node, or NULL */
} dia_cell_activation;

/* Sets f, in a GRU also g, and in an LSTM also h. */
enum { DIA_MOST_ACTIVATIONS = 3 };
void dia_activations_of(const dia_node *node, int direction, dia_cell_activation *functions);

dia_status dia_check_sequence_length(const dia_node *node, int64_t length, int64_t steps, dia_error *error);

/* Views of either layout with the axes of layout 0: X as [step, batch, input], a state as
 * [direction, batch, hidden], and Y as [step, direction, batch, hidden]. */
dia_tensor dia_steps_first(const dia_recurrent *recurrent, const dia_tensor *tensor);

#endif
