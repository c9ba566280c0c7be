#ifndef DIA_OPS_STFT_H
#define DIA_OPS_STFT_H

#include "graph/node.h"

enum { DIA_STFT_WINDOW = 2 }; /* among the inputs */

/* Frame f of a signal holds `length` samples from f * step, and gives `bins` complex numbers. */
typedef struct dia_stft_shape {
    int64_t batch, samples, step, length, frames, bins;
    bool is_complex;
} dia_stft_shape;

dia_stft_shape dia_stft_shape_of(const dia_node *node);

dia_gradient_rule dia_stft_gradient;

/* The angle of exp(-2 pi i k / length). */
static inline double dia_fourier_angle(int64_t k, int64_t length) {
    return -6.283185307179586476925 * (double)k / (double)length;
}

#endif
