#include "cpu/conv/folding.h"

#include <string.h>

enum { TAPS = DIA_TILE_TAPS, OUTPUTS = DIA_TILE_OUTPUTS, FOLD = DIA_FOLDED_TAPS, LISTED_TILES = 48 };
enum { MOST_PICTURES = 32 }; /* a box has all of them */

static int64_t spacing_of(const dia_grid *grid) {
    return dia_abs(grid->axes[DIA_GRID_X].dilation);
}

bool dia_fold_grid(dia_tiling *tiling, const dia_grid *grid) {
    const dia_grid_axis *g = &grid->axes[DIA_GRID_X];
    for (int i = 1; i < DIA_GRID_X; i++)
        if (grid->axes[i].in > 1 || grid->axes[i].out > 1 || grid->axes[i].first_shift || grid->axes[i].step > 1)
            return false;
    if (g->taps != grid->taps || g->taps <= FOLD || g->taps > FOLD * TAPS || g->step * grid->phases > 1)
        return false;
    const int64_t spacing = spacing_of(grid), width = dia_ceil_div(dia_ceil_div(g->out, spacing), DIA_FOLDED_OUTPUTS);
    if (spacing > MOST_PICTURES || g->out < DIA_FOLDED_OUTPUTS)
        return false;
    memset(tiling, 0, sizeof *tiling);
    dia_filters *f = &tiling->filters;
    f->is_folded = true;
    f->taps[1] = (int16_t)g->taps;
    f->taps[0] = f->phases[0] = f->phases[1] = f->sources[0] = f->sources[1] = f->slices = 1;
    for (int i = 0; i < TAPS; i++) {
        f->tap_at[0][0][i] = (int8_t)i;
        f->tap_at[1][0][i] = (int8_t)(i * FOLD < g->taps ? i * FOLD : -1);
    }
    tiling->axes[0] = (dia_tiled_axis){spacing, spacing};
    tiling->axes[1] = (dia_tiled_axis){width, 1};
    tiling->tiles = grid->axes[0].size * spacing * width;
    return true;
}

dia_box dia_unfolded_box(const dia_grid *grid, dia_box box) {
    const int64_t advance = DIA_FOLDED_OUTPUTS * spacing_of(grid);
    box.count[DIA_TILED_Y] = 1;
    box.start[DIA_GRID_X] *= advance;
    box.count[DIA_GRID_X] =
        dia_min(box.count[DIA_GRID_X] * advance, grid->axes[DIA_GRID_X].out - box.start[DIA_GRID_X]);
    return box;
}

static void list_columns(int64_t *columns, const dia_grid *grid, int64_t tile, int64_t count, int64_t stride) {
    const int64_t step = FOLD * spacing_of(grid) * stride;
    for (int64_t j = 0; j < count; j++)
        columns[j] = (tile * OUTPUTS + j) * step;
}

void dia_transform_folded_inputs(const dia_kernels *kernels, const dia_grid *grid, const dia_box *box,
                                 const dia_tile_inputs *inputs, const int64_t *strides, const int64_t *steps) {
    const dia_grid_axis *g = &grid->axes[DIA_GRID_X];
    const int64_t stride = strides[DIA_WIDTH], first = dia_tap_shift(g, 0) + box->start[DIA_TILED_Y];
    int64_t rows[DIA_FOLDED_POINTS], columns[LISTED_TILES * OUTPUTS + TAPS - 1];
    dia_tile_inputs own = *inputs;
    own.tile_step = steps[4];
    own.height = 1;
    own.advance = OUTPUTS;
    own.rows = rows;
    own.columns = columns;
    own.limit = g->in * stride;
    for (int64_t x = 0; x < box->count[DIA_GRID_X]; x += LISTED_TILES) {
        own.width = dia_min(LISTED_TILES, box->count[DIA_GRID_X] - x);
        list_columns(columns, grid, box->start[DIA_GRID_X] + x, own.width * OUTPUTS + TAPS - 1, stride);
        for (int64_t n = 0; n < box->count[0]; n++)
            for (int64_t y = 0; y < box->count[DIA_TILED_Y]; y++) {
                for (int i = 0; i < DIA_FOLDED_POINTS; i++)
                    rows[i] = (first + y + i * spacing_of(grid)) * stride;
                own.pixels = (const float *)inputs->pixels + (box->start[0] + n) * strides[DIA_SAMPLE];
                own.points = inputs->points + n * steps[1] + y * steps[3] + x * steps[4];
                kernels->tile_input(&own);
            }
    }
}

/* Of row `index` of a sample's part of a box, in the first column. */
static int64_t position_of(const dia_grid *grid, const dia_box *box, int64_t index) {
    return box->start[DIA_TILED_Y] + index / OUTPUTS + index % OUTPUTS * spacing_of(grid);
}

void dia_list_folded_outputs(int64_t *rows, int64_t *columns, const dia_grid *grid, const dia_box *box,
                             const int64_t *strides, int64_t origin, int64_t outside) {
    list_columns(columns, grid, box->start[DIA_GRID_X], box->count[DIA_GRID_X] * OUTPUTS, strides[DIA_WIDTH]);
    for (int64_t n = box->start[0]; n < box->start[0] + box->count[0]; n++)
        for (int64_t i = 0; i < box->count[DIA_TILED_Y] * OUTPUTS; i++) {
            int64_t at = position_of(grid, box, i);
            *rows++ =
                at < grid->axes[DIA_GRID_X].out ? n * strides[DIA_SAMPLE] + at * strides[DIA_WIDTH] - origin : outside;
        }
}

void dia_list_folded_ends(int64_t *ends, const dia_grid *grid, const dia_box *box, const int64_t *strides) {
    for (int64_t n = 0; n < box->count[0]; n++)
        for (int64_t i = 0; i < box->count[DIA_TILED_Y] * OUTPUTS; i++)
            *ends++ = (grid->axes[DIA_GRID_X].out - position_of(grid, box, i)) * strides[DIA_WIDTH];
}
