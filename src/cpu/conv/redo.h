#ifndef DIA_CPU_CONV_REDO_H
#define DIA_CPU_CONV_REDO_H

/* The direct method for single tiles, whose outputs by Winograd's method it overwrites. */

#include "cpu/conv/outliers.h"

typedef struct dia_redo_target {
    const float *panel; /* as dia_pack_panels() makes it */
    int vectors;
    int64_t columns, channel;
    const dia_epilogue *epilogue;
    /* The first column of an output lies at its offset by the strides, plus the start. The residual may be NULL. */
    float *out;
    const float *residual;
    int64_t out_start, residual_start;
    const int64_t *out_strides, *residual_strides;
    float *scratch;
} dia_redo_target;

static inline int64_t dia_redo_scratch_floats(int64_t channels) {
    return dia_round_up(channels * DIA_TILE_POINTS * DIA_TILE_POINTS, 16);
}

/* The panel may be NULL for an entry that has `zeros`. */
void dia_redo_tile(const dia_tiled_input *input, const dia_redo *redo, const dia_redo_target *target);

#endif
