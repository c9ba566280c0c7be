#ifndef DIA_RUNTIME_ROLES_FORMULAS_H
#define DIA_RUNTIME_ROLES_FORMULAS_H

/* Tells values that a formula gave from those that training did, which look like noise. Tensors are dense floats.
 * Large ones are sampled. One repeated value is a fresh weight, and no formula. */

#include <diabolo/tensor.h>

/* The number of axes whose size is not 1. */
int dia_long_axes(const dia_tensor *tensor);

bool dia_is_uniform(const dia_tensor *tensor);
bool dia_is_all_zeros(const dia_tensor *tensor);
bool dia_is_non_negative(const dia_tensor *tensor);

/* It has infinities, or values so low that they stand in for them. */
bool dia_looks_like_mask(const dia_tensor *tensor);

/* Along some axis it mostly repeats itself, or goes in even steps. */
bool dia_is_grid(const dia_tensor *tensor);

/* It encodes positions by sines and cosines. */
bool dia_is_sinusoidal(const dia_tensor *tensor);

/* Any of those three, or whole numbers. */
bool dia_is_computed_table(const dia_tensor *tensor);

/* Three similar values, such as the means or deviations of photos have on a scale of 1 or 255. */
bool dia_is_colour_statistic(const dia_tensor *tensor);

/* Matrices, with any number of further axes of size 1. */

/* Sines or cosines of several frequencies, under any window: a DFT, a DCT or an inverse. */
bool dia_is_fourier_basis(const dia_tensor *matrix);

/* Each filter is one band of positive weights. */
bool dia_is_filterbank(const dia_tensor *matrix);

/* It scales or reorders three colours, or converts them to or from luma and chroma. */
bool dia_is_colour_matrix(const dia_tensor *matrix);

/* Zeros and ones, with at most a single one in each row. */
bool dia_is_selection(const dia_tensor *matrix);

/* `a` is a multiple of `b` or of its reciprocal, in the same order or the reverse. */
bool dia_is_proportional(const dia_tensor *a, const dia_tensor *b);

#endif
