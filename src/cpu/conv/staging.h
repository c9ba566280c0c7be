#ifndef DIA_CPU_CONV_STAGING_H
#define DIA_CPU_CONV_STAGING_H

/* Before a box of positions is multiplied, the input that it reads is copied to scratch memory, with its
 * padding and in the layout that the kernel wants. That costs little beside the products, stays in
 * cache, and frees the kernels from borders and from the input's own layout. */

#include "cpu/conv/runs.h"

/* Input positions that lie side by side when staged. Taps far apart read separate pieces. */
typedef struct dia_piece {
    int64_t shift;  /* of its first position, from the box's */
    int64_t extra;  /* positions beyond what one tap reads */
    int64_t offset; /* in the staged floats */
} dia_piece;

typedef struct dia_staged_axis {
    dia_piece *pieces;
    int64_t piece_count;
    int64_t skip;   /* input positions from one staged position to the next */
    int64_t spread; /* staged positions from one grid position to the next */
    int64_t unit;   /* floats from one staged position to the next */
    int64_t *taps;  /* the offset that each tap reads */
} dia_staged_axis;

typedef struct dia_staging {
    dia_staged_axis axes[DIA_GRID_AXES];
    int64_t steps[DIA_GRID_AXES]; /* floats from one grid position to the next */
    int64_t channel_step;
    int64_t floats;                /* 0 if the input is read where it lies */
    int64_t source[DIA_CONV_RANK]; /* the input's strides */
} dia_staging;

typedef enum dia_staged_layout {
    DIA_STAGE_IF_NEEDED,   /* channels last, and only if the input is padded or lies otherwise */
    DIA_STAGE_UNLESS_LAST, /* the same, for a caller that reads no padding */
    DIA_STAGE_CHANNELS_LAST,
    DIA_STAGE_PLANES /* neighbouring grid positions along x are neighbouring floats */
} dia_staged_layout;

/* For boxes of at most `largest`, and `channels` channels. False if memory ran out. */
bool dia_plan_staging(dia_lowering *lowering, dia_staging *staging, const dia_grid *grid, const int64_t *largest,
                      const dia_tensor *input, int64_t channels, dia_staged_layout layout);

/* The offset that tap number `flat`, over all axes, reads for the box's first position. */
int64_t dia_staged_tap(const dia_staging *staging, const dia_grid *grid, int64_t flat);

/* Stages `channels` channels, from the one that `input` points at, and returns where they are. */
const float *dia_stage_box(const dia_kernels *kernels, const dia_staging *staging, const dia_grid *grid,
                           const dia_box *box, const float *input, int64_t channels, float *scratch);

typedef struct dia_word_source {
    const dia_channel_runs *runs;
    const void *data;
    dia_dtype dtype;
    int64_t channels;
    const void *zero; /* or NULL */
    float padding;    /* a word */
} dia_word_source;

/* The same in a narrow type, for a staging that was planned with a pixel's words as its channels. Returns whether it
 * met an infinity. */
bool dia_stage_words(const dia_kernels *kernels, const dia_staging *staging, const dia_grid *grid, const dia_box *box,
                     const dia_word_source *source, float *scratch);

#endif
