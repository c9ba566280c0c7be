#ifndef DIA_CPU_KERNELS_TILE_H
#define DIA_CPU_KERNELS_TILE_H

/* The end of a register tile's life. Sizes are constants, so that the sums stay in registers. */

#include "cpu/kernels/kernels.h"

enum { MAX_TILE_VECTORS = 4 };

typedef struct tile_place {
    int rows, vectors;
    int last_lanes;  /* used of a row's last vector */
    int64_t channel; /* of the first column */
    /* Where rows are channels: each row's number, added to `channel`. Where they are pixels and there is
     * a residual: each row's offset in it. */
    const int64_t *row_keys;
    int last_row; /* later rows repeat this one */
    bool rows_are_channels;
    const float *residual; /* at the first column */
} tile_place;

INLINE int64_t row_key(const tile_place *at, int row) {
    return at->row_keys[row < at->last_row ? row : at->last_row];
}

INLINE vec load_column(const float *from, const tile_place *at, int column) {
    return column < at->vectors - 1 ? vec_load(from + (int64_t)column * LANES)
                                    : vec_load_upto(from + (int64_t)column * LANES, at->last_lanes);
}

INLINE vec scaled(vec y, vec factor, vec term, const bool is_slope) {
    return is_slope ? vec_select(y < 0, y * factor, y) : vec_fma(y, factor, term);
}

INLINE void scale_tile(vec *sums, const tile_place *at, const dia_stage *stage, const bool is_slope) {
    vec factor = vec_splat(stage->alpha), term = vec_splat(stage->beta);
    if (at->rows_are_channels) {
        UNROLLED (int r = 0; r < at->rows; r++) {
            if (stage->factor)
                factor = vec_splat(stage->factor[at->channel + row_key(at, r)]);
            if (!is_slope && stage->term)
                term = vec_splat(stage->sign * stage->term[at->channel + row_key(at, r)]);
            UNROLLED (int v = 0; v < at->vectors; v++)
                sums[r * at->vectors + v] = scaled(sums[r * at->vectors + v], factor, term, is_slope);
        }
        return;
    }
    UNROLLED (int v = 0; v < at->vectors; v++) {
        if (stage->factor)
            factor = load_column(stage->factor + at->channel, at, v);
        if (!is_slope && stage->term)
            term = stage->sign * load_column(stage->term + at->channel, at, v);
        UNROLLED (int r = 0; r < at->rows; r++)
            sums[r * at->vectors + v] = scaled(sums[r * at->vectors + v], factor, term, is_slope);
    }
}

INLINE vec clipped(vec y, vec low, vec high) {
    return vec_min(high, vec_max(low, y));
}

/* A stage that reads no other tensor. */
INLINE void apply_stage(vec *sums, const tile_place *at, const dia_stage *stage) {
    const int count = at->rows * at->vectors;
    if (stage->kind == DIA_STAGE_AFFINE) {
        scale_tile(sums, at, stage, false);
    } else if (stage->kind == DIA_STAGE_CLIP) {
        UNROLLED (int i = 0; i < count; i++)
            sums[i] = vec_max(vec_splat(stage->alpha), sums[i]);
        if (stage->beta != __builtin_inff())
            UNROLLED (int i = 0; i < count; i++)
                sums[i] = vec_min(vec_splat(stage->beta), sums[i]);
    } else if (stage->kind == DIA_STAGE_SLOPE) {
        scale_tile(sums, at, stage, true);
    } else {
        UNROLLED (int i = 0; i < count; i++)
            sums[i] *=
                clipped(vec_fma(sums[i], vec_splat(stage->alpha), vec_splat(stage->beta)), vec_splat(0), vec_splat(1));
    }
}

INLINE void apply_epilogue(vec *sums, const tile_place *at, const dia_epilogue *epilogue) {
    for (const dia_stage *stage = epilogue->stages; stage < epilogue->stages + epilogue->count; stage++) {
        if (stage->kind != DIA_STAGE_RESIDUAL) {
            apply_stage(sums, at, stage);
            continue;
        }
        if (!at->residual)
            __builtin_unreachable(); /* A residual stage comes with its operand. */
        UNROLLED (int r = 0; r < at->rows; r++)
            UNROLLED (int v = 0; v < at->vectors; v++)
                sums[r * at->vectors + v] += load_column(at->residual + row_key(at, r), at, v);
    }
}

#endif
