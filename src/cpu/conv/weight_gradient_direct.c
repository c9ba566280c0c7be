/* A tile is (tap, input channel) by output channels, summed over a box of pixels. */

#include "cpu/conv/staging.h"
#include "cpu/conv/weight_gradient.h"

#include <string.h>

enum { BLOCK_FLOATS = 40 << 10, BOX_FLOATS = 16 << 10, LEAST_PIXELS = 64, MOST_PIXELS = 1024 };

typedef struct details {
    dia_grid dy_grid;
    dia_boxes boxes;
    dia_staging x_staging, dy_staging;
    int64_t *a_rows, *c_rows;
} details;

static int64_t most_rows(const details *d) {
    return d->boxes.positions / d->boxes.largest[DIA_GRID_X];
}

static void list_rows(const dia_box *box, const dia_staging *staging, int64_t *rows) {
    dia_list_offsets((int64_t[]){box->count[0], box->count[1], box->count[2], 1}, staging->steps, rows);
}

static void sum(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block) {
    const details *d = g->details;
    float *dy_scratch = block->scratch + d->x_staging.floats;
    int64_t *x_rows = (int64_t *)(dy_scratch + d->dy_staging.floats), *dy_rows = x_rows + most_rows(d);
    int64_t x_step = d->x_staging.steps[DIA_GRID_X], dy_step = d->dy_staging.steps[DIA_GRID_X], taps = g->grid.taps;
    int vectors = dia_panel_vectors(kernels, g->block_outputs);
    if (g->is_depthwise)
        memset(block->sums, 0, (size_t)(taps * g->block_outputs) * sizeof(float));
    for (int64_t index = block->first_box; index < block->end_box; index++) {
        dia_box box = dia_box_at(&g->grid, &d->boxes, index);
        const float *x = dia_stage_box(kernels, &d->x_staging, &g->grid, &box, block->x,
                                       g->is_depthwise ? block->outputs : block->inputs, block->scratch);
        const float *dy =
            dia_stage_box(kernels, &d->dy_staging, &d->dy_grid, &box, block->dy, block->outputs, dy_scratch);
        list_rows(&box, &d->x_staging, x_rows);
        list_rows(&box, &d->dy_staging, dy_rows);
        int64_t width = box.count[DIA_GRID_X], rows = dia_box_size(&box) / width;
        if (g->is_depthwise)
            kernels->tap_sums(&(dia_tap_sums){rows, width, block->outputs, taps, x, dy, block->sums, x_rows, dy_rows,
                                              d->a_rows, x_step, dy_step, g->block_outputs});
        else
            kernels->product(&(dia_product){block->inputs * taps, block->outputs, rows, width, vectors,
                                            index > block->first_box, x, dy, block->sums, d->a_rows, d->c_rows, x_rows,
                                            dy_rows, x_step, dy_step, (int64_t)vectors * kernels->lanes});
    }
}

/* Where all blocks are whole, a tile's rows are neighbouring channels of one tap, which share a cache line. */
static void list_taps(const dia_weight_gradient *g, details *d) {
    bool is_whole = g->inputs % g->block_inputs == 0;
    for (int64_t t = 0; t < g->grid.taps; t++)
        for (int64_t i = 0, offset = dia_staged_tap(&d->x_staging, &g->grid, t); i < g->block_inputs; i++) {
            int64_t place = i * g->grid.taps + t, row = is_whole ? t * g->block_inputs + i : place;
            d->a_rows[row] = offset + i;
            d->c_rows[row] = place * g->block_outputs;
        }
}

/* A block of a wider tensor is gathered, so that its pixels do not crowd into a few cache sets. */
static bool plan_staging(dia_lowering *lowering, dia_staging *staging, const dia_grid *grid, const details *d,
                         const dia_cpu_view *view, int64_t channels) {
    bool is_whole = channels == view->tensor.shape[DIA_CHANNEL];
    return dia_plan_staging(lowering, staging, grid, d->boxes.largest, &view->tensor, channels,
                            is_whole ? DIA_STAGE_IF_NEEDED : DIA_STAGE_CHANNELS_LAST);
}

bool dia_sum_directly(dia_lowering *lowering, dia_weight_gradient *g, const dia_cpu_view *views) {
    dia_cut_weight(g, dia_lowering_kernels(lowering), g->grid.taps, BLOCK_FLOATS);
    int64_t rows = g->block_inputs * g->grid.taps, channels = g->is_depthwise ? g->block_outputs : g->block_inputs;
    details *d = dia_lower_alloc(lowering, 1, sizeof *d);
    if (!d)
        return false;
    d->dy_grid = dia_pointwise_grid(views[1].tensor.shape);
    d->boxes = dia_cut_grid(&g->grid,
                            dia_clamp(BOX_FLOATS / dia_max(channels, g->block_outputs), LEAST_PIXELS, MOST_PIXELS), 2);
    d->a_rows = dia_lower_alloc(lowering, 2 * rows, sizeof *d->a_rows);
    if (!d->a_rows || !plan_staging(lowering, &d->x_staging, &g->grid, d, &views[0], channels) ||
        !plan_staging(lowering, &d->dy_staging, &d->dy_grid, d, &views[1], g->block_outputs))
        return false;
    d->c_rows = d->a_rows + rows;
    list_taps(g, d);
    g->name = "weight gradient";
    g->sum = sum;
    g->details = d;
    g->box_count = d->boxes.count;
    g->scratch_floats =
        d->x_staging.floats + d->dy_staging.floats + 2 * most_rows(d) * (int64_t)(sizeof(int64_t) / sizeof(float));
    return true;
}
