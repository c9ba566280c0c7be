#include "cpu/kernels/tile.h"
#include "cpu/kernels/winograd_lines.h"

enum { ROW_WORDS = POINTS * PANEL };

static const float ZEROS[ROW_WORDS];

/* From the rows of a tile's sums to four, side by side. */
INLINE void transform_columns(float *restrict to, const float *sums, const dia_tile_outputs *t, const int vectors,
                              const bool is_integer, const bool is_folded) {
    const float *rows[FOLDED_POINTS];
    UNROLLED (int i = 0; i < POINTS + is_folded; i++)
        rows[i] = (i == 0 && t->present.begin[0]) || (i == POINTS - 1 && t->present.end[0] < POINTS)
                      ? ZEROS
                      : sums + i * t->row_step;
    for (int64_t k = t->present.begin[1] * PANEL; k < t->present.end[1] * PANEL; k += vectors == 1 ? PANEL : LANES) {
        vec line[FOLDED_POINTS], outputs[OUTPUTS];
        UNROLLED (int i = 0; i < POINTS + is_folded; i++)
            line[i] = vec_load(rows[i] + k);
        if (is_folded)
            transform_folded_sums(outputs, line);
        else
            transform_sums(is_integer, outputs, line);
        UNROLLED (int i = 0; i < OUTPUTS; i++)
            vec_store(to + i * ROW_WORDS + k, outputs[i]);
    }
}

/* A multiple of 24 = 3 * 8, or of its square, is divided exactly by a product with the odd part's inverse and a shift.
 */
INLINE vec divided(vec multiple, bool is_flat) {
    return __builtin_convertvector((ivec)((uvec)multiple * (is_flat ? 0xAAAAAAABU : 0x38E38E39U)) >> (is_flat ? 3 : 6),
                                   vec);
}

INLINE void transform_row(vec *sums, const float *row, const dia_tile_outputs *t, const int vectors,
                          const bool is_integer) {
    const float *first = t->present.begin[1] ? ZEROS : row, *last = t->present.end[1] < POINTS ? ZEROS : row;
    UNROLLED (int v = 0; v < vectors; v++) {
        vec line[POINTS], outputs[OUTPUTS];
        UNROLLED (int j = 0; j < POINTS; j++)
            line[j] = vec_load((j == 0 ? first : j == POINTS - 1 ? last : row) + j * PANEL + v * LANES);
        transform_sums(is_integer, outputs, line);
        UNROLLED (int j = 0; j < OUTPUTS; j++)
            sums[j * vectors + v] = is_integer ? divided(outputs[j], t->is_flat) : outputs[j];
    }
}

INLINE void finish_row(const float *row, const dia_tile_outputs *t, int64_t y, int64_t x, uintptr_t ahead,
                       const int vectors) {
    const int64_t *columns = t->columns + x, *keys = t->residual ? t->residual_columns + x : NULL;
    int64_t own_columns[OUTPUTS], own_keys[OUTPUTS];
    if (t->ends && columns[OUTPUTS - 1] >= t->ends[y]) {
        for (int j = 0; j < OUTPUTS; j++) {
            own_columns[j] = columns[j] < t->ends[y] ? columns[j] : DIA_OUTSIDE;
            own_keys[j] = columns[j] < t->ends[y] && keys ? keys[j] : 0;
        }
        columns = own_columns;
        keys = own_keys;
    }
    vec sums[OUTPUTS * PANEL_VECTORS];
    if (t->is_integer)
        transform_row(sums, row, t, vectors, true);
    else
        transform_row(sums, row, t, vectors, false);
    const int lanes = vectors == 1 ? (int)t->channels : LANES;
    tile_place at = {OUTPUTS, vectors, lanes, t->channel, .last_row = OUTPUTS - 1};
    if (t->residual) {
        at.residual = t->residual + t->residual_rows[y];
        at.row_keys = keys;
    }
    apply_epilogue(sums, &at, t->epilogue);
    const int64_t start = t->rows[y];
    UNROLLED (int j = 0; j < OUTPUTS; j++) {
        const int64_t column = columns[j];
        fetch((uintptr_t)t->pixels + ((uintptr_t)start + (uintptr_t)column + ahead) * sizeof(float));
        if (column != DIA_OUTSIDE)
            UNROLLED (int v = 0; v < vectors; v++)
                vec_store_upto(t->pixels + (start + column) + v * LANES, sums[j * vectors + v], lanes);
    }
}

/* Either a whole panel, or the channels of one vector. */
INLINE void transform_tiles(const dia_tile_outputs *outputs, const int vectors) {
    const dia_tile_outputs t = *outputs;
    const int height = t.is_flat ? 1 : OUTPUTS;
    const float *sums = t.sums;
    /* The stores would wait for their lines, so those are asked for about 16 pixels early. */
    const uintptr_t ahead = ((uintptr_t)t.columns[1] - (uintptr_t)t.columns[0]) * (t.is_flat ? 16 : OUTPUTS);
    _Alignas(64) float rows[OUTPUTS * ROW_WORDS];
    for (int64_t y = 0; y < t.height * height; y += height)
        for (int64_t x = 0; x < t.width * OUTPUTS; x += OUTPUTS, sums += ROW_WORDS) {
            if (t.ends)
                transform_columns(rows, sums, &t, vectors, false, true);
            else if (!t.is_flat && t.is_integer)
                transform_columns(rows, sums, &t, vectors, true, false);
            else if (!t.is_flat)
                transform_columns(rows, sums, &t, vectors, false, false);
            for (int i = 0; i < height; i++)
                if (t.rows[y + i] != DIA_OUTSIDE)
                    finish_row(t.is_flat ? sums : rows + i * ROW_WORDS, &t, y + i, x, ahead, vectors);
        }
}

static __attribute__((noinline)) void transform_vector(const dia_tile_outputs *outputs) {
    transform_tiles(outputs, 1);
}

void KERNEL(tile_output)(const dia_tile_outputs *outputs) {
    if (outputs->channels == PANEL) {
        transform_tiles(outputs, PANEL_VECTORS);
        return;
    }
    for (int64_t first = 0; first < outputs->channels; first += LANES) {
        dia_tile_outputs t = *outputs;
        t.channels = t.channels - first < LANES ? t.channels - first : LANES;
        t.channel += first;
        t.sums += first;
        t.pixels += first;
        t.residual = t.residual ? t.residual + first : NULL;
        transform_vector(&t);
    }
}
