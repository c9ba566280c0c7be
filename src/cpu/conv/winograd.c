/* Winograd's method. A box of tiles goes through the input transform, one product for each point, the
 * output transform and the tail while it is in cache. Tiles with outliers are redone before the tail. */

#include "cpu/conv/ahead.h"
#include "cpu/conv/panels.h"
#include "cpu/conv/redo.h"
#include "cpu/conv/tail.h"
#include "cpu/lower/lowerings.h"

#include <math.h>
#include <string.h>

enum { POINTS = DIA_TILE_POINTS * DIA_TILE_POINTS, GATHERED_FLOATS = DIA_MAX_TILED_TAPS * 64 };

/* Transformed weights are four or more times as large. Where they would outgrow the cache, tasks transform
 * a chunk at a time from the packed ones instead. The sums, and their order, are the same either way. */
enum { KEPT_BYTES = 2500000, CHUNK_INPUTS = 64, CHUNKED_TILES = 64, CHUNKED_VECTORS = 2 };
enum { POINTS_BYTES = 300000, LEAST_TILES = 18, FEWEST_TILES = 4 };

typedef struct transforming {
    dia_filters filters;
    dia_panels panels;
} transforming;

/* The products of a phase at a point: one for each slice of each source that has the point. */
static int64_t segment_count(const dia_filters *f, const dia_tile_part *parts, int point) {
    int64_t count = 0;
    for (int source = 0; source < dia_source_count(f); source++)
        count += dia_has_point(&parts[source], point) ? f->slices : 0;
    return count;
}

static void list_parts(const dia_filters *f, int phase, dia_tile_part *parts) {
    for (int source = 0; source < dia_source_count(f); source++)
        parts[source] = dia_filter_points(f, phase, source);
}

/* Fills some inputs of one panel, which is [phase][point][segment][input][output]. */
static void transform_inputs(const dia_cpu_task *task, const float *gathered, int64_t count, float *to) {
    const transforming *t = task->params;
    const dia_filters *f = &t->filters;
    int64_t segment_floats = t->panels.shape[DIA_WEIGHT_INPUT] * t->panels.width;
    for (int phase = 0; phase < dia_phase_count(f); phase++) {
        dia_tile_part parts[DIA_MAX_SOURCES * DIA_MAX_SOURCES];
        float *next[POINTS];
        list_parts(f, phase, parts);
        for (int point = 0; point < POINTS; to += segment_count(f, parts, point++) * segment_floats)
            next[point] = to;
        for (int i = 0; i < dia_source_count(f) * f->slices; i++) {
            dia_tile_filter filter = {.count = count * t->panels.width};
            dia_aim_taps(&filter, f, phase, i / f->slices, i % f->slices, gathered, filter.count);
            for (int point = 0; point < POINTS; point++)
                if (dia_has_point(&parts[i / f->slices], point)) {
                    filter.points[point] = next[point];
                    next[point] += segment_floats;
                }
            task->kernels->tile_weights(&filter);
        }
    }
}

static dia_status transform_weights(const dia_cpu_task *task) {
    const transforming *t = task->params;
    const int64_t *shape = t->panels.shape, width = t->panels.width, inputs = shape[DIA_WEIGHT_INPUT];
    int64_t panels = dia_ceil_div(shape[DIA_WEIGHT_OUTPUT], width), total = shape[DIA_WEIGHT_GROUP] * panels * inputs;
    int64_t most = GATHERED_FLOATS / (dia_volume(shape + DIA_DEPTH) * width), products = dia_product_count(&t->filters);
    _Alignas(64) float gathered[GATHERED_FLOATS];
    for (int64_t i = dia_task_begin(task, total), end = dia_task_end(task, total), count; i < end; i += count) {
        int64_t panel = i / inputs, input = i % inputs;
        count = dia_min(most, dia_min(inputs - input, end - i));
        dia_gather_panel(task->kernels, &t->panels, task->data[0], panel, input, count, gathered, count * width);
        transform_inputs(task, gathered, count, (float *)task->data[1] + (panel * products * inputs + input) * width);
    }
    return DIA_OK;
}

static dia_cpu_view keep_transformed(dia_lowering *lowering, const dia_cpu_view *weight, const dia_filters *filters,
                                     int64_t width) {
    transforming t;
    memset(&t, 0, sizeof t);
    memcpy(&t.filters, filters, sizeof t.filters);
    t.panels = dia_panels_of(&weight->tensor, width);
    const int64_t *shape = t.panels.shape;
    int64_t rows = shape[DIA_WEIGHT_GROUP] * dia_ceil_div(shape[DIA_WEIGHT_OUTPUT], width) * shape[DIA_WEIGHT_INPUT];
    int64_t floats = rows * width * dia_product_count(filters),
            tasks = dia_lower_task_count(lowering, (double)floats / 3, dia_ceil_div(rows, 16));
    return dia_lower_derived(
        lowering, &(dia_step_request){"transform weights", transform_weights, &t, sizeof t, weight, 1, 0, tasks},
        floats);
}

typedef struct plan {
    dia_grid grid, tiles;
    dia_tiling tiling;
    dia_boxes boxes;
    dia_tail tail;
    int64_t groups, inputs, outputs, x_strides[DIA_CONV_RANK];
    int vectors;
    int64_t width, panels, parts, products;
    bool is_kept;                                 /* the weights have been transformed beforehand */
    int64_t chunk;                                /* of the inputs */
    int64_t steps[1 + DIA_GRID_AXES], point_step; /* of the transformed inputs: [chunk][point][source]... */
    int64_t sum_step, filter_step;                /* from point to point */
    /* For each phase and point, a count of segments and then their offsets; the weights' follow. */
    int64_t *segments, most_segments;
    int64_t held_floats;
    bool prefetches;
    dia_panels weights;
    int64_t late_floats; /* of a panel that is packed in scratch, or 0 */
    dia_screening screening;
} plan;

typedef struct item {
    const dia_cpu_task *task;
    dia_box box; /* of tiles */
    int64_t group, column, columns;
    float *points, *sums, *filters, *late, *staged, *held;
    dia_redo *redos;
    int64_t redo_count;
    int64_t *a_rows, *c_rows;
    float *out;
    int64_t out_origin, out_strides[DIA_CONV_RANK];
    dia_epilogue epilogue;
    dia_prefetch *prefetch;
} item;

static int64_t *segments_of(const plan *p, int phase, int point) {
    return p->segments + ((int64_t)phase * POINTS + point) * (p->most_segments + 1);
}

static dia_product product_for(const plan *p, const item *it) {
    return (dia_product){dia_box_size(&it->box),  dia_round_up(it->columns, it->task->kernels->lanes),
                         .vectors = p->vectors,   .a_rows = it->a_rows,
                         .c_rows = it->c_rows,    .a_step = 1,
                         .b_step = p->width,      .b_segments = segments_of(p, dia_phase_count(&p->tiling.filters), 0),
                         .prefetch = it->prefetch};
}

/* Returns where the next phase's weights start. */
static const float *multiply_kept(const plan *p, const item *it, int phase, const float *weights, const float *end) {
    dia_product product = product_for(p, it);
    product.depth = p->inputs;
    for (int point = 0; point < dia_point_count(&p->tiling.filters); point++) {
        const int64_t *segments = segments_of(p, phase, point);
        int64_t floats = segments[0] * p->inputs * p->width;
        product.segments = segments[0];
        product.a_segments = segments + 1;
        product.a = it->points + point * p->point_step;
        product.b = weights;
        product.c = it->sums + point * p->sum_step;
        weights += floats;
        product.b_ahead = end - weights >= floats ? floats : 0;
        if (floats)
            it->task->kernels->product(&product);
    }
    return weights;
}

static void multiply_chunks(const plan *p, const item *it, int phase, const float *packed) {
    const dia_filters *f = &p->tiling.filters;
    dia_product product = product_for(p, it);
    bool is_started[POINTS] = {0};
    for (int i = 0; i < dia_source_count(f) * f->slices; i++) {
        int source = i / f->slices, slice = i % f->slices;
        dia_tile_part part = dia_filter_points(f, phase, source);
        int64_t offset = dia_filter_offset(&p->grid, p->steps, source, slice);
        dia_tile_filter filter = {0};
        for (int point = 0; point < POINTS; point++)
            filter.points[point] = dia_has_point(&part, point) ? it->filters + point * p->filter_step : NULL;
        for (int64_t k = 0; k < p->inputs; k += p->chunk) {
            product.segments = 1;
            product.a_segments = &offset;
            product.depth = dia_min(p->chunk, p->inputs - k);
            filter.count = product.depth * p->width;
            dia_aim_taps(&filter, f, phase, source, slice, packed + k * p->width, p->inputs * p->width);
            it->task->kernels->tile_weights(&filter);
            for (int point = 0; point < dia_point_count(f); point++) {
                product.a = it->points + (k / p->chunk * dia_point_count(f) + point) * p->point_step;
                product.b = filter.points[point];
                product.c = it->sums + point * p->sum_step;
                product.accumulates = is_started[point];
                is_started[point] |= product.b != NULL;
                if (product.b)
                    it->task->kernels->product(&product);
            }
        }
    }
}

static int64_t offset_of_row(const item *it, const int64_t *at, const int64_t *strides) {
    return (it->box.start[0] + at[0]) * strides[DIA_SAMPLE] + (it->box.start[1] + at[1]) * strides[DIA_DEPTH] +
           it->group * strides[DIA_GROUP] + it->column;
}

static void transform_outputs(const plan *p, const item *it, int phase) {
    const dia_filters *f = &p->tiling.filters;
    const int64_t *residual_strides = p->tail.residual_strides;
    dia_tile tile = {f->is_flat, it->columns, it->out, it->sums, .point_step = p->sum_step, .points_advance = p->width},
             twin = tile;
    dia_tile_ending ending = {dia_filter_points(f, phase, -1), &it->epilogue, it->group * p->outputs + it->column};
    int64_t at[DIA_GRID_X] = {0};
    do {
        tile.start = offset_of_row(it, at, it->out_strides) - it->out_origin;
        twin.start = offset_of_row(it, at, residual_strides);
        dia_place_output(&tile, &p->tiling, &p->grid, 0, it->box.start[2] + at[2], phase, it->out_strides);
        dia_place_output(&twin, &p->tiling, &p->grid, 0, it->box.start[2] + at[2], phase, residual_strides);
        for (int64_t x = 0, row = tile.start, twin_row = twin.start; x < it->box.count[DIA_GRID_X];
             x += tile.count, tile.points += tile.count * p->width) {
            tile.start = row;
            twin.count = tile.count = it->box.count[DIA_GRID_X] - x;
            dia_place_output(&tile, &p->tiling, &p->grid, 1, it->box.start[DIA_GRID_X] + x, phase, it->out_strides);
            if (!tile.inside.end[0] || !tile.inside.end[1])
                continue;
            if (p->tail.residual) {
                twin.start = twin_row;
                dia_place_output(&twin, &p->tiling, &p->grid, 1, it->box.start[DIA_GRID_X] + x, phase,
                                 residual_strides);
                ending.residual = (const float *)it->task->data[p->tail.residual] + twin.start;
                memcpy(ending.residual_steps, twin.steps, sizeof twin.steps);
                ending.residual_advance = twin.pixels_advance;
            }
            it->task->kernels->tile_output(&tile, &ending);
        }
    } while (dia_next_index(at, it->box.count, DIA_GRID_X));
}

/* The outputs of a box that splits no interleaved tiles, or with `in_phases` false, about its grid positions. */
static dia_box cover(const plan *p, dia_box box, bool in_phases) {
    for (int i = DIA_TILED_Y + p->tiling.filters.is_flat; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &p->grid.axes[i];
        int64_t scale = DIA_TILE_OUTPUTS * (in_phases ? axis->phases : 1),
                spacing = p->tiling.axes[i - DIA_TILED_Y].spacing;
        box.start[i] = (box.start[i] - box.start[i] % spacing) * scale;
        box.count[i] =
            dia_min(dia_round_up(box.count[i], spacing) * scale, (in_phases ? axis->out : axis->size) - box.start[i]);
    }
    return box;
}

static dia_box box_at(const plan *p, int64_t index) {
    dia_box box = dia_box_at(&p->tiles, &p->boxes, index);
    return dia_output_box(&p->tiles, &box);
}

static void look_ahead(const plan *p, const item *it, int64_t index) {
    *it->prefetch = (dia_prefetch){0};
    dia_box outputs = cover(p, it->box, true),
            next = cover(p, box_at(p, dia_min(index + 1, p->boxes.count - 1)), false);
    dia_patch patch = dia_patch_of(&outputs, 0, 0, p->outputs);
    dia_prefetch_outputs(it->prefetch, &p->tail, it->task->data, &patch);
    dia_prefetch_inputs(it->prefetch, &p->grid, &next, it->task->data[DIA_X_DATA], p->x_strides, p->inputs);
    const dia_filters *f = &p->tiling.filters;
    int64_t tiles = dia_ceil_div(dia_box_size(&it->box), dia_tile_rows(it->task->kernels->registers, p->vectors));
    dia_pace_prefetch(it->prefetch, tiles * p->panels * dia_phase_count(f) * dia_point_count(f) * 3 / 4);
}

static dia_tiled_input input_of(const plan *p, const item *it) {
    const float *x = (const float *)it->task->data[DIA_X_DATA] + it->group * p->x_strides[DIA_GROUP];
    return (dia_tiled_input){it->task->kernels, &p->tiling, &p->grid, x, p->x_strides, p->inputs};
}

/* Where the weights are kept transformed, `packed` is NULL, and panel number `index` is packed only if it is needed. */
static void redo_tiles(const plan *p, const item *it, const float *packed, int64_t index) {
    for (int64_t i = 0; !packed && i < it->redo_count; i++)
        if (!it->redos[i].zeros)
            packed = dia_find_panel(it->task->kernels, &p->weights, true, it->task->data[DIA_STORED_WEIGHT_DATA], index,
                                    it->late);
    dia_tiled_input input = input_of(p, it);
    dia_redo_target target = {packed,
                              p->vectors,
                              it->columns,
                              it->group * p->outputs + it->column,
                              &it->epilogue,
                              it->out,
                              p->tail.residual ? it->task->data[p->tail.residual] : NULL,
                              it->group * it->out_strides[DIA_GROUP] + it->column - it->out_origin,
                              it->group * p->tail.residual_strides[DIA_GROUP] + it->column,
                              it->out_strides,
                              p->tail.residual_strides,
                              it->staged};
    for (int64_t i = 0; i < it->redo_count; i++)
        dia_redo_tile(&input, &it->redos[i], &target);
}

static void compute_panel(const plan *p, item *it, int64_t panel) {
    it->column = panel * p->width;
    it->columns = dia_min(p->width, p->outputs - it->column);
    dia_box outputs = cover(p, it->box, true);
    dia_patch patch = dia_patch_of(&outputs, it->group, it->column, it->columns);
    dia_aim_patch(&p->tail, &patch, p->held_floats ? p->width : 0, it->out_strides, &it->out_origin);
    int64_t floats = p->products * p->inputs * p->width, index = it->group * p->panels + panel;
    const float *all = it->task->data[DIA_WEIGHT_DATA],
                *weights = p->is_kept
                               ? all + index * floats
                               : dia_find_panel(it->task->kernels, &p->weights, p->late_floats, all, index, it->late);
    for (int phase = 0; phase < dia_phase_count(&p->tiling.filters); phase++) {
        if (p->is_kept)
            weights = multiply_kept(p, it, phase, weights, all + p->groups * p->panels * floats);
        else
            multiply_chunks(p, it, phase, weights);
        transform_outputs(p, it, phase);
    }
    if (it->redo_count)
        redo_tiles(p, it, p->is_kept ? NULL : weights, index);
    dia_finish_patch(it->task, &p->tail, &patch, p->held_floats ? it->held : NULL, it->out_strides,
                     it->held + p->held_floats);
}

static void start_box(const plan *p, item *it, int64_t index) {
    const dia_filters *f = &p->tiling.filters;
    it->box = box_at(p, index);
    if (it->prefetch)
        look_ahead(p, it, index);
    dia_list_offsets(it->box.count,
                     (int64_t[]){p->steps[1], p->steps[2] * p->grid.axes[1].step, p->steps[3], p->steps[4]},
                     it->a_rows);
    dia_list_offsets((int64_t[]){1, 1, 1, dia_box_size(&it->box)}, (int64_t[]){0, 0, 0, p->width}, it->c_rows);
    dia_tiled_input input = input_of(p, it);
    float *x = (float *)input.pixels, *points = it->points;
    for (int64_t k = 0; k < p->inputs; k += p->chunk, points += dia_point_count(f) * p->point_step)
        dia_transform_inputs(
            it->task->kernels, &p->tiling, &p->grid, &it->box,
            &(dia_tile){f->is_flat, dia_min(p->chunk, p->inputs - k), x + k, points, .point_step = p->point_step},
            p->x_strides, p->steps);
    it->redo_count = dia_find_outliers(&p->screening, &input, &it->box, it->points, it->redos);
}

/* Cuts the scratch into the item's arrays, and returns the floats that they take before the tail's. */
static int64_t carve(const plan *p, float *scratch, item *it) {
    int64_t points = dia_point_count(&p->tiling.filters), rows = dia_round_up(2 * p->boxes.positions, 16);
    int64_t sums = 2 * rows + dia_ceil_div(p->inputs, p->chunk) * points * p->point_step;
    int64_t filters = sums + points * p->sum_step, late = filters + points * p->filter_step;
    int64_t staged = late + p->late_floats, redos = staged + dia_redo_scratch_floats(p->inputs);
    int64_t most_redos = p->boxes.positions * dia_phase_count(&p->tiling.filters),
            held = redos + dia_round_up(most_redos * (int64_t)(sizeof(dia_redo) / sizeof(float)), 16);
    if (it) {
        it->a_rows = (int64_t *)scratch;
        it->c_rows = (int64_t *)(scratch + rows);
        it->points = scratch + 2 * rows;
        it->sums = scratch + sums;
        it->filters = scratch + filters;
        it->late = scratch + late;
        it->staged = scratch + staged;
        it->redos = (dia_redo *)(scratch + redos);
        it->held = scratch + held;
    }
    return held + p->held_floats;
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    dia_prefetch prefetch;
    item it = {task, .prefetch = p->prefetches ? &prefetch : NULL};
    carve(p, task->scratch, &it);
    it.out = p->held_floats ? it.held : task->data[p->tail.y];
    dia_bind_epilogue(&p->tail, task->data, &it.epilogue);
    int64_t counts[] = {p->boxes.count, p->groups, p->parts}, at[3], total = dia_volume(counts);
    int64_t begin = dia_task_begin(task, total), end = dia_task_end(task, total);
    dia_unravel(begin, counts, 3, at);
    for (int64_t i = begin; i < end; i++, dia_next_index(at, counts, 3)) {
        it.group = at[1];
        if (i == begin || !at[2])
            start_box(p, &it, at[0]);
        for (int64_t panel = at[2] * p->panels / p->parts; panel < (at[2] + 1) * p->panels / p->parts; panel++)
            compute_panel(p, &it, panel);
    }
    return DIA_OK;
}

static bool list_segments(dia_lowering *lowering, plan *p) {
    const dia_filters *f = &p->tiling.filters;
    p->most_segments = (int64_t)dia_source_count(f) * f->slices;
    p->segments =
        dia_lower_alloc(lowering, (dia_phase_count(f) * POINTS + 1) * (p->most_segments + 1), sizeof *p->segments);
    for (int i = 0; p->segments && i < p->most_segments; i++) {
        segments_of(p, dia_phase_count(f), 0)[i] = i * p->inputs * p->width;
        for (int phase = 0; phase < dia_phase_count(f); phase++) {
            dia_tile_part part = dia_filter_points(f, phase, i / f->slices);
            for (int point = 0; point < POINTS; point++) {
                int64_t *segments = segments_of(p, phase, point);
                if (dia_has_point(&part, point))
                    segments[++segments[0]] = dia_filter_offset(&p->grid, p->steps, i / f->slices, i % f->slices);
            }
        }
    }
    return p->segments != NULL;
}

static bool should_keep(const dia_conv_problem *problem, const dia_tiling *tiling) {
    double bytes = (double)(dia_product_count(&tiling->filters) * problem->inputs * problem->outputs) * sizeof(float);
    return bytes <= KEPT_BYTES && (dia_view_constant(&problem->weight) || tiling->tiles > 2 * CHUNKED_TILES);
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    if (dia_is_integer_problem(problem))
        return INFINITY;
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    dia_tiling tiling;
    if (!dia_lowering_allows_winograd(lowering) || problem->inputs < 4 || !dia_tile_grid(&tiling, &problem->grid))
        return INFINITY;
    const dia_filters *f = &tiling.filters;
    double in = (double)dia_ceil_div(problem->inputs, kernels->lanes),
           out = (double)dia_ceil_div(problem->outputs, kernels->lanes);
    double weights = (double)(dia_product_count(f) * problem->inputs) * out, tiles = (double)tiling.tiles;
    double transforms =
        (in + 0.2) * dia_source_count(f) * (f->slices > 1 ? 1.25 : 1) + (out + 0.2) * dia_phase_count(f);
    /* A stride's sources and phases are read and written a pixel here and a pixel there. */
    transforms *= problem->grid.axes[DIA_GRID_X].step * problem->grid.phases > 1 ? 1.35 : 1;
    double cycles = (double)dia_round_up(tiling.tiles, 4) *
                    (weights * (out == 1 ? 0.65 : 0.55) + 2 * out * dia_point_count(f) * dia_phase_count(f));
    cycles += tiles * transforms * dia_transform_cycles(f) + 60 * dia_point_count(f) * dia_phase_count(f);
    cycles += weights * (should_keep(problem, &tiling) ? 2 : 4 * ceil(tiles / CHUNKED_TILES));
    cycles *= (double)problem->groups;
    if (problem->x.tensor.strides[DIA_CHANNEL] != 1)
        cycles += 1.5 * (double)dia_tensor_count(&problem->x.tensor) * dia_transposing_cycles(kernels, problem->inputs);
    if (!dia_writes_channels_last(problem))
        cycles += (double)dia_tensor_count(&problem->y.tensor) * dia_transposing_cycles(kernels, problem->outputs);
    return cycles;
}

/* With kept weights, a box's points fit the cache. Otherwise boxes are large, to share the weights'
 * transform, and threads take different panels of one. */
static void cut_work(const dia_lowering *lowering, plan *p, int64_t tasks, bool needs_patches) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_filters *f = &p->tiling.filters;
    p->vectors = p->is_kept ? dia_panel_vectors(kernels, p->outputs)
                            : (int)dia_min(dia_ceil_div(p->outputs, kernels->lanes), CHUNKED_VECTORS);
    int64_t threads = dia_min(dia_lowering_threads(lowering), tasks), tiles = p->tiling.tiles * p->groups;
    /* With many threads on a small picture, a task is worth more than a full register tile. */
    bool is_scarce =
        threads > 2 &&
        dia_ceil_div(tiles, LEAST_TILES) * dia_ceil_div(p->outputs, (int64_t)p->vectors * kernels->lanes) < threads;
    p->vectors = is_scarce ? 1 : p->vectors;
    p->width = (int64_t)p->vectors * kernels->lanes;
    p->panels = dia_ceil_div(p->outputs, p->width);
    p->chunk = p->is_kept
                   ? p->inputs
                   : dia_round_up(dia_ceil_div(p->inputs, dia_ceil_div(p->inputs, CHUNK_INPUTS)), kernels->lanes);
    int64_t rows = dia_tile_rows(kernels->registers, p->vectors);
    int64_t tile_bytes = dia_point_count(f) * (dia_source_count(f) * p->inputs + p->width) * (int64_t)sizeof(float);
    int64_t count = dia_clamp(tiles * p->panels / threads, FEWEST_TILES, CHUNKED_TILES);
    if (p->is_kept && !is_scarce) {
        count =
            dia_min(POINTS_BYTES / (f->is_flat ? 4 : 1) / tile_bytes, dia_ceil_div(tiles, dia_min(tasks, 2 * threads)));
        count = dia_round_up(dia_max(count, LEAST_TILES), rows);
    }
    p->boxes = dia_cut_tiles(&p->tiles, &p->tiling, &p->grid, count, threads, needs_patches);
    int64_t boxes = p->boxes.count * p->groups;
    p->parts = dia_min(boxes < threads                          ? dia_ceil_div(threads, boxes)
                       : boxes % threads && boxes < 4 * threads ? 2
                                                                : 1,
                       p->panels);
    p->point_step =
        dia_lay_out_points(&p->tiling, &p->grid, p->boxes.largest, dia_round_up(p->chunk, kernels->lanes), p->steps);
    p->sum_step = dia_odd_lines(p->boxes.positions * p->width);
    p->filter_step = p->is_kept ? 0 : dia_odd_lines(p->chunk * p->width);
}

static void lower(dia_lowering *lowering, const dia_conv_problem *given) {
    dia_conv_problem problem = *given;
    problem.x = dia_with_channels_last(lowering, &given->x);
    plan p = {problem.grid, .groups = problem.groups, .inputs = problem.inputs, .outputs = problem.outputs};
    memcpy(p.x_strides, problem.x.tensor.strides, sizeof p.x_strides);
    dia_tile_grid(&p.tiling, &p.grid);
    const dia_filters *f = &p.tiling.filters;
    p.products = dia_product_count(f);
    p.is_kept = should_keep(&problem, &p.tiling);
    if (!dia_plan_tail(lowering, &p.tail, &problem, true))
        return;
    bool is_held = !dia_writes_channels_last(&problem);
    int64_t tasks = dia_lower_task_count(lowering, cost(lowering, &problem), INT64_MAX);
    cut_work(lowering, &p, tasks, is_held || p.tail.rest || p.tail.moments);
    if (is_held)
        p.held_floats =
            p.boxes.positions * DIA_TILE_OUTPUTS * (f->is_flat ? 1 : DIA_TILE_OUTPUTS) * dia_phase_count(f) * p.width;
    p.prefetches = p.is_kept && p.groups * p.parts == 1 && dia_is_worth_prefetching(&problem);
    p.weights = dia_panels_of(&problem.weight.tensor, p.width);
    if (p.is_kept || dia_packs_late(&problem.weight, p.boxes.count))
        p.late_floats = dia_round_up(dia_panel_floats(&p.weights), 16);
    dia_tiled_input input = {dia_lowering_kernels(lowering), &p.tiling, &p.grid, .channels = p.inputs};
    if (!list_segments(lowering, &p) ||
        !dia_plan_screening(lowering, &p.screening, &input, p.chunk, p.steps, p.point_step))
        return;
    dia_cpu_view weights = p.is_kept       ? keep_transformed(lowering, &problem.weight, f, p.width)
                           : p.late_floats ? problem.weight
                                           : dia_pack_panels(lowering, &problem.weight, p.width);
    int64_t items = p.boxes.count * p.groups * p.parts, threads = dia_lowering_threads(lowering);
    dia_lower_conv_step(
        lowering, &problem, &weights, p.is_kept,
        (dia_step_request){p.is_kept ? "Winograd" : "Winograd, by chunks", run, &p, sizeof p,
                           .tasks = p.parts > 1 ? dia_min(items, threads) : dia_even_tasks(tasks, items),
                           .scratch = carve(&p, NULL, NULL) * (int64_t)sizeof(float) + p.tail.scratch});
}

const dia_conv_method dia_conv_winograd = {cost, lower};
