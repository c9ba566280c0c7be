/* Winograd's method, transposed: dw = G' (sum over tiles of (A dy) . (B' x)). */

#include "cpu/conv/tiling.h"
#include "cpu/conv/weight_gradient.h"

enum {
    POINTS = DIA_TILE_POINTS * DIA_TILE_POINTS,
    BLOCK_FLOATS = 76 << 10,
    BOX_FLOATS = 100 << 10,
    LEAST_TILES = 32,
    MOST_TILES = 256
};

typedef struct details {
    dia_tiling tiling;
    dia_grid tiles;
    dia_boxes boxes;
    int64_t pitch;                        /* of a tile's transformed inputs */
    int64_t x_step, dy_step, filter_step; /* from point to point, and from product to product */
    int64_t *a_rows, *c_rows;
} details;

/* The scratch holds the inputs' points, the gradients' points, the filters' sums, and two lists of offsets. */
typedef struct arrays {
    float *x, *dy, *filters;
    int64_t *x_segments, *dy_segments;
} arrays;

static void transform_gradients(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_box *box,
                                dia_tile tile) {
    const details *d = g->details;
    const int64_t *strides = g->dy_strides;
    int64_t at[DIA_GRID_X] = {0};
    do {
        tile.start = (box->start[0] + at[0]) * strides[DIA_SAMPLE] + (box->start[1] + at[1]) * strides[DIA_DEPTH];
        dia_place_output(&tile, &d->tiling, &g->grid, 0, box->start[2] + at[2], 0, strides);
        for (int64_t x = 0, row = tile.start; x < box->count[DIA_GRID_X];
             x += tile.count, tile.points += tile.count * tile.points_advance) {
            tile.start = row;
            tile.count = box->count[DIA_GRID_X] - x;
            dia_place_output(&tile, &d->tiling, &g->grid, 1, box->start[DIA_GRID_X] + x, 0, strides);
            kernels->tile_gradient(&tile);
        }
    } while (dia_next_index(at, box->count, DIA_GRID_X));
}

static void sum_box(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block,
                    const arrays *a, int64_t index) {
    const details *d = g->details;
    const dia_filters *f = &d->tiling.filters;
    const dia_grid_axis *z = &g->grid.axes[1];
    dia_box box = dia_box_at(&d->tiles, &d->boxes, index);
    int64_t steps[1 + DIA_GRID_AXES], width = g->block_outputs, plane = box.count[2] * box.count[DIA_GRID_X];
    dia_lay_out_points(&d->tiling, &g->grid, box.count, d->pitch, steps);
    dia_transform_inputs(kernels, &d->tiling, &g->grid, &box,
                         &(dia_tile){f->is_flat, block->inputs, (float *)block->x, a->x, .point_step = d->x_step},
                         g->x_strides, steps);
    transform_gradients(g, kernels, &box,
                        (dia_tile){f->is_flat, block->outputs, (float *)block->dy, a->dy, .point_step = d->dy_step,
                                   .points_advance = width});
    /* Without a halo of slices, all the tiles are one run. */
    bool is_run = f->slices == 1 && z->step == 1;
    int64_t counts[] = {1, 1, is_run ? 1 : box.count[0], is_run ? 1 : box.count[1]};
    dia_list_offsets(counts, (int64_t[]){0, 0, steps[1], steps[2] * z->step}, a->x_segments);
    dia_list_offsets(counts, (int64_t[]){0, 0, box.count[1] * plane * width, plane * width}, a->dy_segments);
    int vectors = dia_panel_vectors(kernels, width);
    dia_product product = {block->inputs,
                           dia_round_up(block->outputs, kernels->lanes),
                           counts[2] * counts[3],
                           is_run ? dia_box_size(&box) : plane,
                           vectors,
                           index > block->first_box,
                           NULL,
                           NULL,
                           a->filters,
                           d->a_rows,
                           d->c_rows,
                           a->x_segments,
                           a->dy_segments,
                           d->pitch,
                           width,
                           (int64_t)vectors * kernels->lanes};
    for (int i = 0; i < dia_source_count(f) * f->slices; i++) {
        dia_tile_part part = dia_filter_points(f, 0, i / f->slices);
        for (int point = 0; point < POINTS; point++) {
            if (!dia_has_point(&part, point))
                continue;
            product.a = a->x + point * d->x_step + dia_filter_offset(&g->grid, steps, i / f->slices, i % f->slices);
            product.b = a->dy + point * d->dy_step;
            kernels->product(&product);
            product.c += d->filter_step;
        }
    }
}

static int64_t segments_offset(const details *d) {
    const dia_filters *f = &d->tiling.filters;
    return dia_point_count(f) * (d->x_step + d->dy_step) + dia_product_count(f) * d->filter_step;
}

static void sum(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_weight_block *block) {
    const details *d = g->details;
    const dia_filters *f = &d->tiling.filters;
    arrays a = {block->scratch, block->scratch + dia_point_count(f) * d->x_step,
                .x_segments = (int64_t *)(block->scratch + segments_offset(d))};
    a.filters = a.dy + dia_point_count(f) * d->dy_step;
    a.dy_segments = a.x_segments + d->boxes.positions;
    for (int64_t index = block->first_box; index < block->end_box; index++)
        sum_box(g, kernels, block, &a, index);
    for (int i = 0; i < dia_source_count(f) * f->slices; i++) {
        dia_tile_part part = dia_filter_points(f, 0, i / f->slices);
        dia_tile_filter filter = {.count = block->inputs * g->block_outputs,
                                  .tap_run = g->block_outputs,
                                  .tap_gap = (g->grid.taps - 1) * g->block_outputs};
        dia_aim_taps(&filter, f, 0, i / f->slices, i % f->slices, block->sums, g->block_outputs);
        for (int point = 0; point < POINTS; point++)
            if (dia_has_point(&part, point)) {
                filter.points[point] = a.filters;
                a.filters += d->filter_step;
            }
        kernels->tile_weight_gradient(&filter);
    }
}

/* Compares cycles for one block. */
static bool is_faster(const dia_weight_gradient *g, const dia_kernels *kernels, const dia_tiling *tiling) {
    const dia_filters *f = &tiling->filters;
    double in = (double)dia_ceil_div(g->block_inputs, kernels->lanes), out = (double)g->block_outputs / kernels->lanes;
    double pairs = (double)g->block_inputs * out, sums = (double)dia_product_count(f) * pairs;
    double tile = 0.6 * sums + (in * dia_source_count(f) * (f->slices > 1 ? 1.25 : 1) + out) * dia_transform_cycles(f);
    return (double)tiling->tiles * tile + 5 * sums < 0.52 * (double)g->grid.positions * (double)g->grid.taps * pairs;
}

bool dia_sum_by_winograd(dia_lowering *lowering, dia_weight_gradient *g, dia_cpu_view *views) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    details own;
    if (!dia_lowering_allows_winograd(lowering) || g->inputs < 8 || !dia_tile_grid(&own.tiling, &g->grid))
        return true;
    const dia_filters *f = &own.tiling.filters;
    dia_cut_weight(g, kernels, dia_product_count(f), BLOCK_FLOATS);
    if (!is_faster(g, kernels, &own.tiling))
        return true;
    own.pitch = dia_round_up(g->block_inputs, kernels->lanes);
    int64_t tiles = BOX_FLOATS / (dia_point_count(f) * (dia_source_count(f) * own.pitch + g->block_outputs)),
            steps[1 + DIA_GRID_AXES];
    own.boxes = dia_cut_tiles(&own.tiles, &own.tiling, &g->grid, dia_clamp(tiles, LEAST_TILES, MOST_TILES), 2, false);
    own.x_step = dia_lay_out_points(&own.tiling, &g->grid, own.boxes.largest, own.pitch, steps);
    own.dy_step = dia_odd_lines(own.boxes.positions * g->block_outputs);
    own.filter_step = dia_odd_lines(g->block_inputs * g->block_outputs);
    own.a_rows = dia_lower_alloc(lowering, 2 * g->block_inputs, sizeof *own.a_rows);
    details *d = dia_lower_alloc(lowering, 1, sizeof *d);
    if (!own.a_rows || !d)
        return false;
    own.c_rows = own.a_rows + g->block_inputs;
    for (int64_t i = 0; i < g->block_inputs; i++) {
        own.a_rows[i] = i;
        own.c_rows[i] = i * g->block_outputs;
    }
    *d = own;
    for (int i = 0; i < 2; i++)
        views[i] = dia_with_channels_last(lowering, &views[i]);
    g->name = "weight gradient, Winograd";
    g->sum = sum;
    g->details = d;
    g->box_count = d->boxes.count;
    g->scratch_floats = segments_offset(d) + 2 * d->boxes.positions * (int64_t)(sizeof(int64_t) / sizeof(float));
    return true;
}
