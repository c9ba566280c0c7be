#ifndef DIA_CPU_KERNELS_RECURRENT_H
#define DIA_CPU_KERNELS_RECURRENT_H

#include <stdbool.h>
#include <stdint.h>

/* Vector i of sample s at step t starts at data[t * step + s * sample]. An absent one has no data. */
typedef struct dia_sequences {
    float *data;
    int64_t step, sample;
} dia_sequences;

enum { DIA_RECURRENCE_BATCH = 12, DIA_MOST_ROUNDED_UNITS = 2048, DIA_ROUNDED_R_NORM = 66000 };

/* Up to DIA_RECURRENCE_BATCH samples through an RNN (1 gate), a GRU (3) or an LSTM (4) with the usual activations.
 *
 * The hidden units are padded to whole vectors. `weights` is W and then R, each as
 * [vector of units][bias, then each column][gate][lane]. A state that is absent starts at zero.
 *
 * A rounded R has a row of scales after the bias, and then a row of words of two int16 for each two columns. A unit's
 * integers for a gate have a 2-norm of at most DIA_ROUNDED_R_NORM, and those of h of 32000, so their sums cannot
 * overflow. It needs an h that is NaN or within [-1, 1], of at most DIA_MOST_ROUNDED_UNITS. */
typedef struct dia_recurrence {
    int64_t steps, batch, inputs, hidden;
    int gates;
    bool resets_after_product;
    const float *weights;
    dia_sequences x, y, first[2], last[2]; /* the states are h and c */
    float *scratch;
    bool has_rounded_r;
    dia_sequences memories; /* each step's c, as y is each step's h */
} dia_recurrence;

/* Floats of scratch, for each padded unit. */
enum { DIA_RECURRENCE_SCRATCH = DIA_RECURRENCE_BATCH * (4 * 4 + 4 + 4) };

/* Turn 0 loads the states, and turn t + 1 takes step t. Threads that share the scratch may divide a turn by vectors of
 * units, except for a GRU that resets before its product. Both ranges exclude their ends. */
typedef struct dia_recurrence_part {
    int64_t first_turn, end_turn, first_vector, end_vector;
} dia_recurrence_part;

typedef void dia_recur_kernel(const dia_recurrence *recurrence, const dia_recurrence_part *part);

#endif
