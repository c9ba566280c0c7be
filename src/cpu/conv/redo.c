#include "cpu/conv/redo.h"

#include <string.h>

enum { TAPS = DIA_TILE_TAPS, OUTPUTS = DIA_TILE_OUTPUTS, POINTS = DIA_TILE_POINTS };

static dia_tile place_outputs(const dia_tiled_input *in, const dia_redo *redo, int64_t start, const int64_t *strides) {
    dia_tile tile = {in->tiling->filters.is_flat, .count = 1,
                     .start = start + redo->tile[0] * strides[DIA_SAMPLE] + redo->tile[1] * strides[DIA_DEPTH]};
    for (int axis = 0; axis < 2; axis++)
        dia_place_output(&tile, in->tiling, in->grid, axis, redo->tile[DIA_TILED_Y + axis], redo->phase, strides);
    return tile;
}

static int64_t offset_of(const dia_tile *tile, int i, int j) {
    return tile->start + i * tile->steps[0] + j * tile->steps[1];
}

/* Copies a tile's pixels side by side, with zeros for padding. */
static void stage(float *to, const dia_tile *tile) {
    size_t bytes = (size_t)tile->channels * sizeof *to;
    for (int k = 0; k < (tile->is_flat ? 1 : POINTS) * POINTS; k++, to += tile->channels)
        if (dia_has_point(&tile->inside, k))
            memcpy(to, tile->pixels + offset_of(tile, k / POINTS, k % POINTS), bytes);
        else
            memset(to, 0, bytes);
}

void dia_redo_tile(const dia_tiled_input *in, const dia_redo *redo, const dia_redo_target *target) {
    const dia_filters *f = &in->tiling->filters;
    int64_t a_rows[OUTPUTS * OUTPUTS], c_rows[OUTPUTS * OUTPUTS], residual_rows[OUTPUTS * OUTPUTS];
    int64_t a_segments[TAPS * TAPS], b_segments[TAPS * TAPS], width = (int64_t)target->vectors * in->kernels->lanes;
    dia_product product = {.columns = target->columns,
                           .depth = in->channels,
                           .vectors = target->vectors,
                           .a = target->scratch,
                           .b = redo->zeros ? target->scratch : target->panel,
                           .c = target->out,
                           .a_rows = a_rows,
                           .c_rows = c_rows,
                           .a_segments = a_segments,
                           .b_segments = b_segments,
                           .a_step = 1,
                           .b_step = width,
                           .channel = target->channel,
                           .row_keys = residual_rows,
                           .residual = target->residual};
    dia_tile out = place_outputs(in, redo, target->out_start, target->out_strides),
             residual = place_outputs(in, redo, target->residual_start, target->residual_strides);
    for (int i = 0; i < out.inside.end[0]; i++)
        for (int j = 0; j < out.inside.end[1]; j++)
            if (!redo->zeros || redo->zeros >> (i * OUTPUTS + j) & 1) {
                a_rows[product.rows] = (i * POINTS + j) * in->channels;
                c_rows[product.rows] = offset_of(&out, i, j);
                residual_rows[product.rows++] = offset_of(&residual, i, j);
            }
    for (int i = 0, count = redo->zeros ? 0 : dia_source_count(f) * f->slices, taps[TAPS * TAPS]; i < count; i++) {
        dia_tile source;
        dia_place_source(&source, in, redo->tile, i / f->slices, i % f->slices);
        stage(target->scratch, &source);
        dia_list_taps(taps, f, redo->phase, i / f->slices, i % f->slices);
        for (int k = 0; k < TAPS * TAPS; k++)
            if (taps[k] >= 0) {
                a_segments[product.segments] = (k / TAPS * POINTS + k % TAPS) * in->channels;
                b_segments[product.segments++] = taps[k] * in->channels * width;
            }
        in->kernels->product(&product);
        product.accumulates = true;
        product.segments = 0;
    }
    product.epilogue = target->epilogue;
    in->kernels->product(&product);
}
