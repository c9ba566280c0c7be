#ifndef DIA_CPU_CONV_TILING_H
#define DIA_CPU_CONV_TILING_H

/* How a convolution of any kernel, stride and dilation becomes 3-tap filters for Winograd's F(4, 3).
 *
 * Along the height and the width, the input is read as one or more *sources*: a stride's residues, and a
 * long kernel's windows of three. Each output phase filters each source with up to three of the taps.
 * A filter that lacks its first or last tap needs one product fewer, so a 4-tap kernel with stride 2 takes 5
 * products where the direct method takes 8, and its phases share one input transform.
 * The depth's taps are summed directly.
 */

#include "cpu/conv/grid.h"
#include "cpu/kernels/kernels.h"

enum { DIA_MAX_FILTERS = 16, DIA_MAX_SOURCES = 4, DIA_MAX_TILED_TAPS = 128, DIA_TILED_Y = 2 };
enum { DIA_MAX_PHASE_FILTERS = 32 };

/* All that transformed weights depend on. */
typedef struct dia_filters {
    int16_t taps[2], phases[2], sources[2], slices;   /* the last counts the taps along the depth */
    bool is_flat, is_folded;                          /* see folding.h */
    int8_t tap_at[2][DIA_MAX_FILTERS][DIA_TILE_TAPS]; /* by phase * sources + source; -1 for none */
} dia_filters;

typedef struct dia_tiled_axis {
    int64_t tiles;
    int64_t spacing; /* the dilation: between a tile's outputs, and between tiles that interleave */
    int64_t shifts[DIA_MAX_SOURCES];
} dia_tiled_axis;

typedef struct dia_tiling {
    dia_filters filters;
    dia_tiled_axis axes[2];
    int64_t tiles; /* over samples, depth, height and width */
} dia_tiling;

/* False if the convolution does not suit. */
bool dia_tile_grid(dia_tiling *tiling, const dia_grid *grid);

static inline int dia_row_count(const dia_filters *f) {
    return f->is_flat ? 1 : f->is_folded ? DIA_FOLDED_POINTS : DIA_TILE_POINTS;
}

static inline int dia_point_count(const dia_filters *f) {
    return dia_row_count(f) * DIA_TILE_POINTS;
}

static inline int64_t dia_panel_lanes(const dia_kernels *kernels) {
    return (int64_t)DIA_PANEL_VECTORS(kernels->lanes, kernels->registers) * kernels->lanes;
}

static inline int dia_phase_count(const dia_filters *f) {
    return f->phases[0] * f->phases[1];
}

static inline int dia_source_count(const dia_filters *f) {
    return f->sources[0] * f->sources[1];
}

/* Of one phase. Filter `source * slices + slice` takes one of the depth's taps. */
static inline int dia_filter_count(const dia_filters *f) {
    return dia_source_count(f) * f->slices;
}

/* The three taps that a phase's filter of one source has along an axis, with -1 for those that it lacks. */
const int8_t *dia_taps_along(const dia_filters *filters, int axis, int phase, int source);

/* The points that a phase's filter of one source, or with -1 of any, does not leave at zero. */
dia_tile_part dia_filter_points(const dia_filters *filters, int phase, int source);

static inline bool dia_has_point(const dia_tile_part *part, int point) {
    int i = point / DIA_TILE_POINTS, j = point % DIA_TILE_POINTS;
    return i >= part->begin[0] && i < part->end[0] && j >= part->begin[1] && j < part->end[1];
}

/* Sets, for each of DIA_MOST_POINTS, a bit for each of the phase's filters that has it. Returns the count of bits. */
int64_t dia_list_point_filters(uint32_t *bits, const dia_filters *filters, int phase);

/* The products for one tile, input channel and output channel, over all phases, sources and slices. */
int64_t dia_product_count(const dia_filters *filters);

/* The numbers, over all axes, of the 3 by 3 taps of one filter, with -1 for those that it lacks. */
void dia_list_taps(int *taps, const dia_filters *filters, int phase, int source, int slice);

/* Points `filter->taps` at the arrays of one filter, where tap t has its array at `first + t * step`. */
void dia_aim_taps(dia_tile_filter *filter, const dia_filters *filters, int phase, int source, int slice,
                  const float *first, int64_t step);

/* Sets a tile's start, steps and inside along axis 0 or 1, for the tile with this index. `start` is added to.
 * Along axis 1, `count` comes as the most tiles wanted, and leaves as the number that are alike. */
void dia_place_input(dia_tile *tile, const dia_tiling *tiling, const dia_grid *grid, int axis, int64_t index,
                     int source, const int64_t *strides);
void dia_place_output(dia_tile *tile, const dia_tiling *tiling, const dia_grid *grid, int axis, int64_t index,
                      int phase, const int64_t *strides);

/* Lists, along axis 0 or 1, the offsets of the outputs that a box of tiles has in one of that axis's phases. `start` is
 * added to each, and those past the border get `outside` instead. */
void dia_list_outputs(int64_t *offsets, const dia_tiling *tiling, const dia_grid *grid, int axis, const dia_box *box,
                      int phase, const int64_t *strides, int64_t start, int64_t outside);

/* The slices of the input that so many positions along the depth read. */
int64_t dia_slice_count(const dia_grid *grid, int64_t positions);

/* Transforms the inputs of a box of tiles. `inputs` gives the first pixel and tile, and the steps within a tile's
 * points. Tiles are `steps` floats apart along the sources, samples, slices, y and x. */
void dia_transform_inputs(const dia_kernels *kernels, const dia_tiling *tiling, const dia_grid *grid,
                          const dia_box *box, const dia_tile_inputs *inputs, const int64_t *strides,
                          const int64_t *steps);

/* Boxes of about `count` tiles. Each is deep enough to share its slices between the depth's taps. */
dia_boxes dia_cut_tiles(dia_grid *tiles, const dia_tiling *tiling, const dia_grid *grid, int64_t count,
                        int64_t multiple, bool keeps_interleaved);

/* Sets those steps in that order, with `pitch` floats from tile to tile, and returns the floats that a point takes. */
int64_t dia_lay_out_points(const dia_tiling *tiling, const dia_grid *grid, const int64_t *largest, int64_t pitch,
                           int64_t *steps);

/* Where, among those points, a filter's inputs start. */
int64_t dia_filter_offset(const dia_grid *grid, const int64_t *steps, int source, int slice);

/* Cycles to transform one vector of channels of one tile, either way. */
double dia_transform_cycles(const dia_filters *filters);

#endif
