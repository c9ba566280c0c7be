#ifndef DIA_CPU_CONV_OUTLIERS_H
#define DIA_CPU_CONV_OUTLIERS_H

/* Winograd's method mixes all the inputs of a tile, and those that an output does not read cancel only within rounding.
 * So a tile is redone directly if it has a NaN, an infinity, or an input that dwarfs all that one of its outputs reads.
 * An output that reads nothing but zeros needs no products: its sum is zero.
 *
 * A quick screen clears nearly all tiles, and the others are judged output by output. Both look at one tile's inputs
 * alone, so boxes and threads do not change the verdict.
 */

#include "cpu/conv/tiling.h"

/* One group of a channels-last input. */
typedef struct dia_tiled_input {
    const dia_kernels *kernels;
    const dia_tiling *tiling;
    const dia_grid *grid;
    const float *pixels;
    const int64_t *strides;
    int64_t channels;
} dia_tiled_input;

/* The transformed inputs of a box, as the products take them. */
typedef struct dia_box_points {
    float *data;
    int64_t steps[1 + DIA_GRID_AXES]; /* as dia_transform_inputs() takes them */
    int64_t row_step, block_step;
    int64_t offsets[DIA_MAX_PHASE_FILTERS]; /* of each filter's */
} dia_box_points;

/* Outputs of one phase of a tile that are to be made again. */
typedef struct dia_redo {
    int64_t tile[DIA_GRID_AXES];
    int phase;
    unsigned zeros; /* bit 4 i + j for each output that reads only zeros; if 0, all outputs are summed directly */
} dia_redo;

/* The pixels that the screen probes along each axis of a tile that lies inside, as bits. */
void dia_choose_probes(unsigned *probes, const dia_filters *filters);

/* Lists at most one entry for each phase of each tile of a box. */
int64_t dia_find_outliers(const unsigned *probes, const dia_tiled_input *input, const dia_box *box,
                          const dia_box_points *points, dia_redo *list);

/* The same for a box of folded tiles, each of which is four flat ones of `input`'s tiling. */
int64_t dia_find_folded_outliers(const dia_tiled_input *input, const dia_box *box, const dia_box_points *points,
                                 dia_redo *list);

/* Places `tile` on the inputs that tile number `at` has in one source, for one tap along the depth. */
void dia_place_source(dia_tile *tile, const dia_tiled_input *input, const int64_t *at, int source, int slice);

#endif
