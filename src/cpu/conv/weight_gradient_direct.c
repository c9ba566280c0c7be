/* A tile is (tap, input channel) by output channels, summed over a box of pixels. */

#include "cpu/conv/prefetch.h"
#include "cpu/conv/staging.h"
#include "cpu/conv/weight_gradient.h"

#include <string.h>

enum { BLOCK_FLOATS = 40 << 10, BOX_FLOATS = 16 << 10, LEAST_PIXELS = 64, MOST_PIXELS = 1024 };
enum { BLOCK_OUTPUTS = 64, SLAB_PIXELS = 1024, MANY_INPUTS = 8 };

typedef struct details {
    dia_grid dy_grid;
    dia_boxes boxes;
    dia_staging x_staging, dy_staging;
    int64_t *taps;            /* their offsets in the staged x */
    int64_t *a_rows, *c_rows; /* for each input and tap */
    bool prefetches, skips_padding;
} details;

static int64_t most_rows(const details *d) {
    return d->boxes.positions / d->boxes.largest[DIA_GRID_X];
}

static void list_rows(const dia_box *box, const dia_staging *staging, int64_t *rows) {
    dia_list_offsets((int64_t[]){box->count[0], box->count[1], box->count[2], 1}, staging->steps, rows);
}

/* Only the last of several blocks can be so short. It is staged and summed in room for a whole one. */
static int64_t rows_of(const dia_weight_block *block) {
    return dia_fills_outer_tiles(block->inputs) ? block->inputs : dia_round_up(block->inputs, 4);
}

/* The next box's pixels, or after the last box the result. NULL if there is nothing to ask for. */
static dia_prefetch *look_ahead(const dia_weight_gradient *g, const dia_weight_block *block, int64_t next,
                                dia_prefetch *prefetch) {
    const details *d = g->details;
    *prefetch = next == block->end_box ? block->result : (dia_prefetch){0};
    if (d->prefetches && next < block->end_box) {
        dia_box box = dia_box_at(&g->grid, &d->boxes, next);
        dia_prefetch_inputs(prefetch, &d->dy_grid, &box, block->dy, g->dy_strides, block->outputs);
        dia_prefetch_inputs(prefetch, &g->grid, &box, block->x, g->x_strides, block->inputs);
    }
    dia_pace_prefetch(prefetch,
                      dia_ceil_div(g->grid.taps * block->inputs, 6) * dia_ceil_div(block->outputs, DIA_OUTER_BLOCK));
    return prefetch->count ? prefetch : NULL;
}

/* The positions at which a tap reads the input and not its padding, or all of them if there is none. */
static void clip_axis(const dia_grid_axis *axis, int64_t tap, int64_t *start, int64_t *count) {
    int64_t shift = dia_tap_shift(axis, tap), first = dia_max(dia_ceil_div(-shift, axis->step), 0);
    int64_t end = dia_min(dia_ceil_div(axis->in - shift, axis->step), axis->size);
    *start = first < end ? first : 0;
    *count = first < end ? end - first : axis->size;
}

/* Whether so much of a small picture's work falls on padding that each tap had better have a product of its own. */
static bool is_mostly_border(const dia_grid *grid) {
    double inside = 1;
    for (const dia_grid_axis *axis = grid->axes + 1; axis < grid->axes + DIA_GRID_AXES; axis++) {
        int64_t sum = 0, start, count;
        for (int64_t tap = 0; tap < axis->taps; tap++, sum += count)
            clip_axis(axis, tap, &start, &count);
        inside *= (double)sum / (double)(axis->taps * axis->size);
    }
    return inside < 0.87;
}

/* `all` is for the whole grid, and its lists of segments may be overwritten. */
static void multiply_each_tap(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_outer_products *all,
                              int64_t *x_rows, int64_t *dy_rows) {
    const details *d = g->details;
    for (int64_t t = 0, taps[DIA_GRID_AXES]; t < g->grid.taps; t++) {
        dia_box box;
        dia_split_tap(&g->grid, t, taps);
        for (int i = 0; i < DIA_GRID_AXES; i++)
            clip_axis(&g->grid.axes[i], taps[i], &box.start[i], &box.count[i]);
        list_rows(&box, &d->x_staging, x_rows);
        list_rows(&box, &d->dy_staging, dy_rows);
        dia_outer_products own = *all;
        own.a += dia_offset_of(box.start, d->x_staging.steps, DIA_GRID_AXES);
        own.b += dia_offset_of(box.start, d->dy_staging.steps, DIA_GRID_AXES);
        own.c += t * own.c_group;
        own.groups = 1;
        own.a_groups += t;
        own.depth = box.count[DIA_GRID_X];
        own.segments = dia_box_size(&box) / own.depth;
        kernels->outer_products(&own);
    }
}

static void sum_box(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block,
                    int64_t index) {
    const details *d = g->details;
    float *dy_scratch = block->scratch + d->x_staging.floats;
    int64_t *x_rows = (int64_t *)(dy_scratch + d->dy_staging.floats), *dy_rows = x_rows + most_rows(d);
    int64_t x_step = d->x_staging.steps[DIA_GRID_X], dy_step = d->dy_staging.steps[DIA_GRID_X], taps = g->grid.taps;
    dia_box box = dia_box_at(&g->grid, &d->boxes, index);
    const float *x = block->keeps_inputs
                         ? block->scratch
                         : dia_stage_box(kernels, &d->x_staging, &g->grid, &box, block->x,
                                         g->is_depthwise ? block->outputs : block->inputs, block->scratch);
    const float *dy = dia_stage_box(kernels, &d->dy_staging, &d->dy_grid, &box, block->dy, block->outputs, dy_scratch);
    list_rows(&box, &d->x_staging, x_rows);
    list_rows(&box, &d->dy_staging, dy_rows);
    int64_t width = box.count[DIA_GRID_X], rows = dia_box_size(&box) / width;
    if (g->is_depthwise) {
        kernels->tap_sums(&(dia_tap_sums){rows, width, block->outputs, taps, x, dy, block->sums, x_rows, dy_rows,
                                          d->taps, x_step, dy_step, g->block_outputs});
        return;
    }
    dia_prefetch ahead, *prefetch = look_ahead(g, block, index + 1, &ahead);
    if (g->inputs < MANY_INPUTS) {
        int vectors = dia_panel_vectors(kernels, g->block_outputs);
        kernels->product(&(dia_product){block->inputs * taps, block->outputs, rows, width, vectors,
                                        index > block->first_box, x, dy, block->sums, d->a_rows, d->c_rows, x_rows,
                                        dy_rows, x_step, dy_step, (int64_t)vectors * kernels->lanes,
                                        .prefetch = prefetch});
        return;
    }
    dia_outer_products product = {.a = x,
                                  .b = dy,
                                  .c = block->sums,
                                  .groups = taps,
                                  .rows = rows_of(block),
                                  .last_rows = rows_of(block),
                                  .columns = dia_round_up(block->outputs, kernels->lanes),
                                  .segments = rows,
                                  .depth = width,
                                  .a_groups = d->taps,
                                  .a_segments = x_rows,
                                  .b_segments = dy_rows,
                                  .a_step = x_step,
                                  .b_step = dy_step,
                                  .b_block = DIA_OUTER_BLOCK,
                                  .c_group = g->block_outputs,
                                  .c_row = taps * g->block_outputs,
                                  .accumulates = index > block->first_box,
                                  .prefetch = prefetch};
    if (d->skips_padding)
        multiply_each_tap(g, kernels, &product, x_rows, dy_rows);
    else
        kernels->outer_products(&product);
}

static void sum(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block) {
    if (g->is_depthwise)
        memset(block->sums, 0, (size_t)(g->grid.taps * g->block_outputs) * sizeof(float));
    for (int64_t index = block->first_box; index < block->end_box; index++)
        sum_box(g, kernels, block, index);
}

/* A tile's rows are neighbouring channels of one tap. Few inputs fill it from several taps. */
static bool list_taps(dia_lowering *lowering, const dia_weight_gradient *g, details *d) {
    int64_t taps = g->grid.taps, inputs = g->inputs < MANY_INPUTS ? g->inputs : 0;
    d->taps = dia_lower_alloc(lowering, taps * (1 + 2 * inputs), sizeof *d->taps);
    if (!d->taps)
        return false;
    d->a_rows = d->taps + taps;
    d->c_rows = d->a_rows + taps * inputs;
    for (int64_t t = 0; t < taps; t++) {
        d->taps[t] = dia_staged_tap(&d->x_staging, &g->grid, t);
        for (int64_t i = 0; i < inputs; i++) {
            d->a_rows[t * inputs + i] = d->taps[t] + i;
            d->c_rows[t * inputs + i] = (i * taps + t) * g->block_outputs;
        }
    }
    return true;
}

/* A block of a wider tensor is gathered, so that its pixels do not crowd into a few cache sets. */
static bool plan_staging(dia_lowering *lowering, dia_staging *staging, const dia_grid *grid, const details *d,
                         const dia_cpu_view *view, int64_t channels) {
    bool is_whole = channels == view->tensor.shape[DIA_CHANNEL];
    return dia_plan_staging(lowering, staging, grid, d->boxes.largest, &view->tensor, channels,
                            is_whole ? DIA_STAGE_IF_NEEDED : DIA_STAGE_CHANNELS_LAST);
}

bool dia_sum_directly(dia_lowering *lowering, dia_weight_gradient *g, const dia_cpu_view *views) {
    dia_cut_weight(g, dia_lowering_kernels(lowering), BLOCK_FLOATS / g->grid.taps / dia_min(g->outputs, BLOCK_OUTPUTS),
                   BLOCK_OUTPUTS);
    details *d = dia_lower_alloc(lowering, 1, sizeof *d);
    if (!d)
        return false;
    d->dy_grid = dia_pointwise_grid(views[1].tensor.shape);
    /* A box without a halo may as well fit the first-level cache. */
    int64_t floats = BOX_FLOATS / (dia_grid_is_padded(&g->grid) ? 1 : 2);
    d->boxes = dia_cut_grid(
        &g->grid, dia_clamp(floats / dia_max(g->block_inputs, g->block_outputs), LEAST_PIXELS, MOST_PIXELS), 2);
    g->box_count = d->boxes.count;
    dia_share_weight(lowering, g, SLAB_PIXELS);
    if (!plan_staging(lowering, &d->x_staging, &g->grid, d, &views[0],
                      g->is_depthwise ? g->block_outputs : g->block_inputs) ||
        !plan_staging(lowering, &d->dy_staging, &d->dy_grid, d, &views[1], g->block_outputs) ||
        !list_taps(lowering, g, d))
        return false;
    d->prefetches = dia_outgrows_cache(views);
    d->skips_padding = g->box_count == 1 && is_mostly_border(&g->grid);
    g->keeps_inputs = g->box_count == 1 && d->x_staging.floats && !g->is_depthwise;
    g->name = "weight gradient";
    g->sum = sum;
    g->details = d;
    g->scratch_floats =
        d->x_staging.floats + d->dy_staging.floats + 2 * most_rows(d) * (int64_t)(sizeof(int64_t) / sizeof(float));
    return true;
}
