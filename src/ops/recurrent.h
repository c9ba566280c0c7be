#ifndef DIA_OPS_RECURRENT_H
#define DIA_OPS_RECURRENT_H

#include "graph/node.h"

/* The inputs and outputs of RNN, GRU and LSTM. */
enum { DIA_RNN_X, DIA_RNN_W, DIA_RNN_R, DIA_RNN_B, DIA_RNN_LENGTHS, DIA_RNN_H0, DIA_RNN_C0, DIA_RNN_PEEPHOLES };
enum { DIA_RNN_Y, DIA_RNN_H, DIA_RNN_C };

typedef struct dia_recurrent {
    int64_t steps, batch, inputs, hidden;
    int gates; /* 1 for an RNN, 3 for a GRU (z, r, h), and 4 for an LSTM (i, o, f, c) */
    int directions;
    bool is_reversed; /* the last direction runs from the end */
    bool is_batch_first, resets_after_product, couples_gates;
    bool has_usual_activations; /* Sigmoid for the gates and Tanh for the rest, unclipped */
} dia_recurrent;

dia_recurrent dia_recurrent_of(const dia_node *node);

/* Views of either layout with the axes of layout 0: X as [step, batch, input], a state as
 * [direction, batch, hidden], and Y as [step, direction, batch, hidden]. */
dia_tensor dia_steps_first(const dia_recurrent *recurrent, const dia_tensor *tensor);

#endif
