/* Winograd's method, transposed: dw = G' (sum over tiles of (A dy) . (B' x)).
 *
 * Transforms are repeated for each block of the weight, so blocks are large, and their points and sums stream through
 * the last-level cache. Points lie as [16 channels][tile][point][channel]. */

#include "cpu/conv/prefetch.h"
#include "cpu/conv/tiling.h"
#include "cpu/conv/weight_gradient.h"

#include <math.h>

enum { POINTS = DIA_TILE_POINTS * DIA_TILE_POINTS, LINE = DIA_OUTER_BLOCK, MOST_CHANNELS = 128 };
enum { SUM_FLOATS = 200 << 10, BOX_TILES = 48, FLAT_BOX_TILES = 64, SLAB_PIXELS = 4096 };

/* So few tiles are one box, whose inputs' points serve many narrow blocks of outputs. */
enum { SINGLE_BOX_TILES = 128, KEPT_FLOATS = 320 << 10, NARROW_OUTPUTS = 32 };

typedef struct details {
    dia_tiling tiling;
    dia_grid tiles, dy_grid;
    dia_boxes boxes;
    int64_t pitch;             /* from tile to tile */
    int64_t x_block, dy_block; /* from 16 channels to the next */
    int64_t sum_step;          /* from product to product */
    int64_t a_groups[MOST_CHANNELS / LINE];
    bool prefetches;
} details;

/* The scratch holds the inputs' points, the gradients' points, the products' sums, and two lists of offsets. */
typedef struct arrays {
    float *x, *dy, *sums;
    int64_t *x_segments, *dy_segments;
} arrays;

/* Returns the floats that they take. A single box finishes each filter before the next. */
static int64_t carve(const dia_weight_gradient *g, const details *d, float *scratch, arrays *a) {
    const dia_filters *f = &d->tiling.filters;
    int64_t dy = dia_ceil_div(g->block_inputs, LINE) * d->x_block;
    int64_t sums = dy + dia_ceil_div(g->block_outputs, LINE) * d->dy_block;
    int64_t lists = sums + (d->boxes.count == 1 ? dia_point_count(f) : dia_product_count(f)) * d->sum_step;
    if (a)
        *a = (arrays){scratch, scratch + dy, scratch + sums, (int64_t *)(scratch + lists),
                      (int64_t *)(scratch + lists) + d->boxes.positions};
    return lists + 2 * d->boxes.positions * (int64_t)(sizeof(int64_t) / sizeof(float));
}

static void transform_gradients(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block,
                                const dia_box *box, float *points) {
    const details *d = g->details;
    const int64_t *strides = g->dy_strides;
    dia_tile tile = {d->tiling.filters.is_flat, .point_step = LINE, .points_advance = d->pitch};
    int64_t at[DIA_GRID_X] = {0};
    do {
        tile.start = (box->start[0] + at[0]) * strides[DIA_SAMPLE] + (box->start[1] + at[1]) * strides[DIA_DEPTH];
        dia_place_output(&tile, &d->tiling, &g->grid, 0, box->start[2] + at[2], 0, strides);
        for (int64_t x = 0, row = tile.start; x < box->count[DIA_GRID_X];
             x += tile.count, points += tile.count * d->pitch) {
            tile.start = row;
            tile.count = box->count[DIA_GRID_X] - x;
            dia_place_output(&tile, &d->tiling, &g->grid, 1, box->start[DIA_GRID_X] + x, 0, strides);
            for (int64_t channel = 0; channel < block->outputs; channel += LINE) {
                tile.channels = dia_min(LINE, block->outputs - channel);
                tile.pixels = (float *)block->dy + channel;
                tile.points = points + channel / LINE * d->dy_block;
                kernels->tile_gradient(&tile);
            }
        }
    } while (dia_next_index(at, box->count, DIA_GRID_X));
}

/* The pixels of the next box, which have long left the caches. */
static void look_ahead(const dia_weight_gradient *g, const dia_weight_block *block, int64_t index,
                       dia_prefetch *prefetch) {
    const details *d = g->details;
    const dia_filters *f = &d->tiling.filters;
    dia_box box = dia_box_at(&d->tiles, &d->boxes, index);
    for (int i = DIA_TILED_Y + f->is_flat; i < DIA_GRID_AXES; i++) {
        box.start[i] = dia_min(box.start[i] * DIA_TILE_OUTPUTS, g->grid.axes[i].size);
        box.count[i] = dia_min(box.count[i] * DIA_TILE_OUTPUTS, g->grid.axes[i].size - box.start[i]);
    }
    dia_prefetch_inputs(prefetch, &d->dy_grid, &box, block->dy, g->dy_strides, block->outputs);
    dia_prefetch_inputs(prefetch, &g->grid, &box, block->x, g->x_strides, block->inputs);
}

static void finish_filter(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block,
                          int index, float *sums) {
    const details *d = g->details;
    const dia_filters *f = &d->tiling.filters;
    dia_tile_part part = dia_filter_points(f, 0, index / f->slices);
    dia_tile_filter filter = {.count = block->inputs * g->block_outputs,
                              .tap_run = g->block_outputs,
                              .tap_gap = (g->grid.taps - 1) * g->block_outputs};
    dia_aim_taps(&filter, f, 0, index / f->slices, index % f->slices, block->sums, g->block_outputs);
    for (int point = 0; point < POINTS; point++)
        if (dia_has_point(&part, point)) {
            filter.points[point] = sums;
            sums += d->sum_step;
        }
    kernels->tile_weight_gradient(&filter);
}

/* Rows and columns past the block's channels fill the last tiles, and give sums that nothing reads. */
static dia_outer_products product_for(const dia_weight_gradient *g, const dia_kernels *kernels,
                                      const dia_weight_block *block, const arrays *a, const dia_box *box,
                                      const int64_t *steps) {
    const details *d = g->details;
    const dia_grid_axis *z = &g->grid.axes[1];
    /* Without a halo of slices, all the tiles are one run. */
    int runs = z->step > 1 ? 2 : d->tiling.filters.slices > 1;
    int64_t counts[] = {1, 1, runs ? box->count[0] : 1, runs > 1 ? box->count[1] : 1};
    int64_t segments = counts[2] * counts[3], depth = dia_box_size(box) / segments;
    dia_list_offsets(counts, (int64_t[]){0, 0, steps[1], steps[2] * z->step}, a->x_segments);
    dia_list_offsets(counts, (int64_t[]){0, 0, counts[3] * depth * d->pitch, depth * d->pitch}, a->dy_segments);
    return (dia_outer_products){.c = a->sums,
                                .groups = dia_ceil_div(block->inputs, LINE),
                                .rows = LINE,
                                .last_rows = dia_round_up((block->inputs - 1) % LINE + 1, 4),
                                .columns = dia_round_up(block->outputs, kernels->lanes),
                                .segments = segments,
                                .depth = depth,
                                .a_groups = d->a_groups,
                                .a_segments = a->x_segments,
                                .b_segments = a->dy_segments,
                                .a_step = d->pitch,
                                .b_step = d->pitch,
                                .b_block = d->dy_block,
                                .c_group = LINE * g->block_outputs,
                                .c_row = g->block_outputs};
}

static int next_point(const dia_tile_part *part, int point) {
    while (point < POINTS && !dia_has_point(part, point))
        point++;
    return point;
}

static void sum_box(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block,
                    const arrays *a, int64_t index) {
    const details *d = g->details;
    const dia_filters *f = &d->tiling.filters;
    dia_box box = dia_box_at(&d->tiles, &d->boxes, index);
    int64_t steps[1 + DIA_GRID_AXES];
    dia_lay_out_points(&d->tiling, &g->grid, box.count, d->pitch, steps);
    if (!block->keeps_inputs)
        dia_transform_inputs(
            kernels, &d->tiling, &g->grid, &box,
            &(dia_tile_inputs){f->is_flat, block->inputs, block->x, a->x, LINE, DIA_TILE_POINTS * LINE, d->x_block},
            g->x_strides, steps);
    transform_gradients(g, kernels, block, &box, a->dy);
    dia_outer_products product = product_for(g, kernels, block, a, &box, steps);
    dia_prefetch prefetch = index + 1 == block->end_box ? block->result : (dia_prefetch){0};
    product.accumulates = index > block->first_box;
    if (d->prefetches && index + 1 < block->end_box)
        look_ahead(g, block, index + 1, &prefetch);
    dia_pace_prefetch(&prefetch,
                      dia_product_count(f) * dia_ceil_div(block->inputs, 6) * dia_ceil_div(block->outputs, LINE));
    product.prefetch = prefetch.count ? &prefetch : NULL;
    for (int i = 0; i < dia_source_count(f) * f->slices; i++) {
        dia_tile_part part = dia_filter_points(f, 0, i / f->slices);
        float *sums = product.c = d->boxes.count == 1 ? a->sums : product.c;
        for (int point = next_point(&part, 0), next; point < POINTS; point = next, product.c += d->sum_step) {
            next = next_point(&part, point + 1);
            product.a = a->x + (int64_t)point * LINE + dia_filter_offset(&g->grid, steps, i / f->slices, i % f->slices);
            product.b = a->dy + (int64_t)point * LINE;
            product.a_ahead = product.b_ahead = next < POINTS ? (int64_t)(next - point) * LINE : 0;
            kernels->outer_products(&product);
        }
        if (index + 1 == block->end_box)
            finish_filter(g, kernels, block, i, sums);
    }
}

static void sum(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block) {
    arrays a;
    carve(g, g->details, block->scratch, &a);
    for (int64_t index = block->first_box; index < block->end_box; index++)
        sum_box(g, kernels, block, &a, index);
}

static double input_transforms(const dia_filters *f) {
    return dia_source_count(f) * (f->slices > 1 ? 1.25 : 1);
}

/* The blocks whose sums fit the budget with the fewest transforms. */
static void cut_weight(dia_weight_gradient *g, const dia_kernels *kernels, const dia_filters *f) {
    int64_t best[] = {LINE, LINE};
    double least = INFINITY;
    for (int64_t inputs = LINE; inputs <= MOST_CHANNELS; inputs += LINE) {
        int64_t room = SUM_FLOATS / dia_product_count(f) / inputs / LINE * LINE;
        int64_t outputs = dia_min(room, MOST_CHANNELS);
        double transforms = !room ? INFINITY
                                  : input_transforms(f) * (double)(g->inputs * dia_ceil_div(g->outputs, outputs)) +
                                        (double)(g->outputs * dia_ceil_div(g->inputs, inputs));
        if (transforms < least) {
            least = transforms;
            best[0] = inputs;
            best[1] = outputs;
        }
    }
    dia_cut_weight(g, kernels, best[0], best[1]);
}

/* Compares cycles for one block. */
static bool is_faster(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_tiling *tiling,
                      bool is_single) {
    const dia_filters *f = &tiling->filters;
    double in = (double)dia_ceil_div(g->block_inputs, kernels->lanes), out = (double)g->block_outputs / kernels->lanes;
    double pairs = (double)g->block_inputs * out, sums = (double)dia_product_count(f) * pairs;
    in /= is_single ? (double)dia_min(dia_ceil_div(g->outputs, g->block_outputs), 8) : 1;
    double tile = 0.55 * sums + (in * input_transforms(f) + out) * dia_transform_cycles(f);
    return ((double)tiling->tiles * tile + 7 * sums) < 0.55 * (double)g->grid.positions * (double)g->grid.taps * pairs;
}

bool dia_sum_by_winograd(dia_lowering *lowering, dia_weight_gradient *g, dia_cpu_view *views) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    details own;
    if (!dia_lowering_allows_winograd(lowering) || g->inputs < 8 || !dia_tile_grid(&own.tiling, &g->grid))
        return true;
    const dia_filters *f = &own.tiling.filters;
    int64_t tiles = own.tiling.tiles, steps[1 + DIA_GRID_AXES];
    bool is_single = tiles <= SINGLE_BOX_TILES && f->slices == 1;
    own.pitch = dia_odd_lines((int64_t)dia_point_count(f) * LINE);
    if (is_single)
        dia_cut_weight(g, kernels,
                       dia_clamp(KEPT_FLOATS / (tiles * dia_source_count(f) * own.pitch), 2, MOST_CHANNELS / LINE) *
                           LINE,
                       NARROW_OUTPUTS);
    else
        cut_weight(g, kernels, f);
    if (!is_faster(g, kernels, &own.tiling, is_single))
        return true;
    own.boxes = dia_cut_tiles(&own.tiles, &own.tiling, &g->grid,
                              is_single    ? tiles
                              : f->is_flat ? FLAT_BOX_TILES
                                           : BOX_TILES,
                              is_single ? 1 : 2, false);
    g->box_count = own.boxes.count;
    g->keeps_inputs = own.boxes.count == 1;
    dia_share_weight(lowering, g, SLAB_PIXELS / (f->is_flat ? DIA_TILE_OUTPUTS : 1));
    own.x_block = dia_lay_out_points(&own.tiling, &g->grid, own.boxes.largest, own.pitch, steps);
    own.dy_block = dia_odd_lines(own.boxes.positions * own.pitch);
    own.sum_step = dia_odd_lines(dia_round_up(g->block_inputs, 4) * g->block_outputs);
    for (int i = 0; i < DIA_COUNT_OF(own.a_groups); i++)
        own.a_groups[i] = i * own.x_block;
    own.dy_grid = dia_pointwise_grid(views[1].tensor.shape);
    own.prefetches = dia_outgrows_cache(views);
    details *d = dia_lower_alloc(lowering, 1, sizeof *d);
    if (!d)
        return false;
    *d = own;
    for (int i = 0; i < 2; i++)
        views[i] = dia_with_channels_last(lowering, &views[i]);
    g->name = "weight gradient, Winograd";
    g->sum = sum;
    g->details = d;
    g->scratch_floats = carve(g, d, NULL, NULL);
    return true;
}
