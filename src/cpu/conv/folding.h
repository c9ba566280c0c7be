#ifndef DIA_CPU_CONV_FOLDING_H
#define DIA_CPU_CONV_FOLDING_H

/* A signal with a long kernel, as a picture. With a dilation d, row i and column j of picture r < d is position
 * r + d (i + 4 j), and tap i + 4 j is likewise a kernel's row and column. The input's rows go on past the fourth, into
 * the next column. Sixteen outputs of up to 8 taps then take 35 products, and of up to 12 taps 42, where flat tiles
 * take 64 for 7 taps and 92 for 11. Each picture is one row of tiles. */

#include "cpu/conv/tiling.h"

enum { DIA_FOLDED_OUTPUTS = DIA_TILE_OUTPUTS * DIA_TILE_OUTPUTS };

/* False if the convolution does not suit. */
bool dia_fold_grid(dia_tiling *tiling, const dia_grid *grid);

/* The outputs of a box of tiles that has all the pictures. */
dia_box dia_unfolded_box(const dia_grid *grid, dia_box box);

/* As dia_transform_inputs(). The stride along the signal is positive. */
void dia_transform_folded_inputs(const dia_kernels *kernels, const dia_grid *grid, const dia_box *box,
                                 const dia_tile_inputs *inputs, const int64_t *strides, const int64_t *steps);

/* The lists of dia_tile_outputs. `origin` is taken from each row's offset, and rows past the end get `outside`. */
void dia_list_folded_outputs(int64_t *rows, int64_t *columns, const dia_grid *grid, const dia_box *box,
                             const int64_t *strides, int64_t origin, int64_t outside);
void dia_list_folded_ends(int64_t *ends, const dia_grid *grid, const dia_box *box, const int64_t *strides);

#endif
