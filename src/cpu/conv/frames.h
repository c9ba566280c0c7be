#ifndef DIA_CPU_CONV_FRAMES_H
#define DIA_CPU_CONV_FRAMES_H

#include "cpu/conv/problem.h"

/* A transposed convolution that makes one signal with a long stride, as an inverse STFT does, is a convolution with an
 * output channel for each phase: with channels last, its frames are the signal. Any other method may then compute it.
 */
extern const dia_conv_method dia_conv_by_frames;

#endif
