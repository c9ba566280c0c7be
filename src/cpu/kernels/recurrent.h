#ifndef DIA_CPU_KERNELS_RECURRENT_H
#define DIA_CPU_KERNELS_RECURRENT_H

#include <stdbool.h>
#include <stdint.h>

/* Vector i of sample s at step t starts at data[t * step + s * sample]. An absent one has no data. */
typedef struct dia_sequences {
    float *data;
    int64_t step, sample;
} dia_sequences;

enum { DIA_RECURRENCE_BATCH = 12 };

/* Up to DIA_RECURRENCE_BATCH samples through an RNN (1 gate), a GRU (3) or an LSTM (4) with the usual activations.
 *
 * The hidden units are padded to whole vectors. `weights` is W and then R, each as
 * [vector of units][bias, then each column][gate][lane]. A state that is absent starts at zero. */
typedef struct dia_recurrence {
    int64_t steps, batch, inputs, hidden;
    int gates;
    bool resets_after_product;
    const float *weights;
    dia_sequences x, y, first[2], last[2]; /* the states are h and c */
    float *scratch;
} dia_recurrence;

/* Floats of scratch, for each padded unit. */
enum { DIA_RECURRENCE_SCRATCH = DIA_RECURRENCE_BATCH * (4 * 4 + 4 + 3) };

typedef void dia_recur_kernel(const dia_recurrence *recurrence);

#endif
