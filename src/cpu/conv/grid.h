#ifndef DIA_CPU_CONV_GRID_H
#define DIA_CPU_CONV_GRID_H

/* One geometry for convolutions and transposed ones. The work is a grid of positions q. Along each axis,
 *
 *   output[q phases + origin + phase(t)] += weight[t] input[q step + shift(t)].
 *
 * A convolution has one phase and steps by its stride. A transposed one has as many phases as its
 * stride and steps by one, so each phase is a small convolution, and nothing is scattered.
 */

#include "ops/window.h"
#include "tensor/view.h"

/* The axes of a convolution's input and output. In a weight they are group, output, input and taps. */
enum { DIA_SAMPLE, DIA_GROUP, DIA_CHANNEL, DIA_DEPTH, DIA_HEIGHT, DIA_WIDTH, DIA_CONV_RANK };
enum { DIA_WEIGHT_GROUP, DIA_WEIGHT_OUTPUT, DIA_WEIGHT_INPUT };

/* The grid's axes are the samples, as an axis with one tap, and the window's three. */
enum { DIA_GRID_AXES = 4, DIA_GRID_X = 3 };

static inline int dia_tensor_axis(int grid_axis) {
    return grid_axis ? grid_axis + DIA_CHANNEL : DIA_SAMPLE;
}

typedef struct dia_grid_axis {
    int64_t size, step, phases, origin;
    int64_t in, out, taps;
    int64_t dilation; /* negative if transposed: then the taps are counted backwards, so that shifts rise */
    int64_t first_shift;
} dia_grid_axis;

typedef struct dia_grid {
    dia_grid_axis axes[DIA_GRID_AXES];
    int64_t positions, phases, taps; /* over all axes */
} dia_grid;

dia_grid dia_grid_of(const dia_window *window, int64_t batch);

/* One tap at each pixel of a tensor with these six sizes. */
dia_grid dia_pointwise_grid(const int64_t *shape);

int64_t dia_tap_shift(const dia_grid_axis *axis, int64_t tap);
int64_t dia_tap_phase(const dia_grid_axis *axis, int64_t tap);

/* Number `flat` of the taps or phases over all axes, as one for each. */
void dia_split_tap(const dia_grid *grid, int64_t flat, int64_t *taps);
void dia_split_phase(const dia_grid *grid, int64_t flat, int64_t *phases);
int64_t dia_flat_phase(const dia_grid *grid, const int64_t *taps);

/* Whether some tap reads outside the input. */
bool dia_grid_is_padded(const dia_grid *grid);

typedef struct dia_box {
    int64_t start[DIA_GRID_AXES], count[DIA_GRID_AXES];
} dia_box;

static inline int64_t dia_box_size(const dia_box *box) {
    return box->count[0] * box->count[1] * box->count[2] * box->count[3];
}

/* A grid cut evenly into boxes. */
typedef struct dia_boxes {
    int64_t parts[DIA_GRID_AXES], largest[DIA_GRID_AXES];
    int64_t count, positions; /* boxes, and the positions of the largest */
} dia_boxes;

/* Boxes of about `positions`, in a multiple of `multiple` where that is easy. */
dia_boxes dia_cut_grid(const dia_grid *grid, int64_t positions, int64_t multiple);
dia_box dia_box_at(const dia_grid *grid, const dia_boxes *boxes, int64_t index);

/* The outputs that a box of positions gives. */
dia_box dia_output_box(const dia_grid *grid, const dia_box *box);

/* Narrows a box to the positions at which a phase has an output. False if there is none. */
bool dia_clip_to_phase(const dia_grid *grid, const int64_t *phases, dia_box *box);

/* Rounds floats up to an odd number of cache lines, so that rows or planes do not crowd into a few sets. */
static inline int64_t dia_odd_lines(int64_t floats) {
    return (dia_ceil_div(floats, 16) | 1) * 16;
}

/* offsets[i] = the sum over the axes of index times step, for each position i of a box with these counts. */
void dia_list_offsets(const int64_t *counts, const int64_t *steps, int64_t *offsets);

#endif
