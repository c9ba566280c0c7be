/* The direct method for all but thin layers: a tile is pixels by output channels, and each phase of a
 * transposed convolution, or each zone of a widely padded one, is a product of its own. */

#include "cpu/conv/ahead.h"
#include "cpu/conv/panels.h"
#include "cpu/conv/staging.h"
#include "cpu/conv/tail.h"
#include "cpu/conv/zones.h"
#include "cpu/lower/lowerings.h"

#include <math.h>

enum { MOST_PIXELS = 1536, LEAST_PIXELS = 48, FEWEST_PIXELS = 12, MOST_PHASES = 4096, PANEL_BYTES = 128 << 10 };

typedef struct phase {
    int64_t index[DIA_GRID_AXES];
    const dia_box *zone; /* or NULL for the whole grid */
    int64_t segments;
    int64_t *a_segments, *b_segments;
} phase;

typedef struct plan {
    dia_grid grid;
    dia_boxes boxes;
    dia_staging staging;
    dia_tail tail;
    phase *phases;
    int64_t phase_count;
    int64_t groups, inputs, outputs;
    int64_t depth, chunk; /* of a segment, and the part of it taken at a time */
    int vectors;
    int64_t width, panels, panel_floats;
    dia_panels weights;
    bool prefetches;
    int64_t late_floats;                /* of a panel that is packed in scratch, or 0 */
    int64_t parts;                      /* of a group's panels */
    int64_t held_floats, held_channels; /* of a patch that waits in scratch for its layout to change */
} plan;

typedef struct item {
    const dia_cpu_task *task;
    const dia_epilogue *epilogue;
    dia_prefetch *prefetch;
    dia_box box;
    dia_patch patch;
    float *out;
    int64_t out_origin, out_strides[DIA_CONV_RANK];
    const float *staged, *weights;
    int64_t *a_rows, *c_rows, *residual_rows;
} item;

/* Lists where a tensor has the outputs of one phase, and returns the offset of the first. */
static int64_t list_outputs(const plan *p, const phase *ph, const dia_box *box, const dia_patch *patch,
                            const int64_t *strides, int64_t *rows) {
    int64_t steps[DIA_GRID_AXES], first = 0;
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &p->grid.axes[i];
        int own = dia_tensor_axis(i);
        steps[i] = strides[own] * axis->phases;
        first += (box->start[i] * axis->phases + axis->origin + ph->index[i]) * strides[own];
    }
    dia_list_offsets(box->count, steps, rows);
    return first + patch->start[DIA_GROUP] * strides[DIA_GROUP] + patch->start[DIA_CHANNEL];
}

static void multiply_phase(const plan *p, const item *it, const phase *ph) {
    dia_box box = it->box;
    if (ph->zone ? !dia_clip_to_zone(ph->zone, &box)
                 : p->grid.phases > 1 && !dia_clip_to_phase(&p->grid, ph->index, &box))
        return;
    const float *a = it->staged;
    for (int i = 1; i < DIA_GRID_AXES; i++)
        a += (box.start[i] - it->box.start[i]) * p->staging.steps[i];
    dia_list_offsets(box.count, p->staging.steps, it->a_rows);
    float *c = it->out + (list_outputs(p, ph, &box, &it->patch, it->out_strides, it->c_rows) - it->out_origin);
    const float *residual = p->tail.residual ? it->task->data[p->tail.residual] : NULL;
    if (residual)
        residual += list_outputs(p, ph, &box, &it->patch, p->tail.residual_strides, it->residual_rows);
    int64_t group = it->patch.start[DIA_GROUP], first = it->patch.start[DIA_CHANNEL],
            columns = it->patch.count[DIA_CHANNEL];

    dia_product product = {.rows = dia_box_size(&box),
                           .segments = ph->segments,
                           .vectors = p->vectors,
                           .a_rows = it->a_rows,
                           .c_rows = it->c_rows,
                           .a_segments = ph->a_segments,
                           .b_segments = ph->b_segments,
                           .a_step = 1,
                           .b_step = p->width,
                           .row_keys = residual ? it->residual_rows : NULL,
                           .prefetch = it->prefetch};
    for (int64_t column = 0; column < columns; column += p->width)
        for (int64_t k = 0; k < p->depth; k += p->chunk) {
            bool is_last = k + p->chunk >= p->depth;
            product.columns = dia_min(p->width, columns - column);
            product.depth = dia_min(p->chunk, p->depth - k);
            product.accumulates = k > 0;
            product.a = a + k;
            product.b = it->weights + column * p->grid.taps * p->inputs + k * p->width;
            product.c = c + column;
            product.epilogue = is_last && it->epilogue->count ? it->epilogue : NULL;
            product.channel = group * p->outputs + first + column;
            product.residual = residual ? residual + column : NULL;
            it->task->kernels->product(&product);
        }
}

/* Only what is copied needs it: the processor itself sees the products' own streams coming. */
static void look_ahead(const plan *p, const item *it, int64_t index) {
    *it->prefetch = (dia_prefetch){0};
    dia_box next = dia_box_at(&p->grid, &p->boxes, dia_min(index + 1, p->boxes.count - 1));
    if (p->held_floats)
        dia_prefetch_outputs(it->prefetch, &p->tail, it->task->data, &it->patch);
    if (p->staging.floats)
        dia_prefetch_inputs(it->prefetch, &p->grid, &next, it->task->data[DIA_X_DATA], p->staging.source, p->inputs);
    int64_t tiles = dia_box_size(&it->box) / dia_tile_rows(it->task->kernels->registers, p->vectors);
    dia_pace_prefetch(it->prefetch, tiles * p->panels * p->grid.phases);
}

static int64_t table_floats(const plan *p) {
    return dia_round_up(3 * p->boxes.positions * (int64_t)(sizeof(int64_t) / sizeof(float)), 16);
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    dia_epilogue epilogue;
    dia_bind_epilogue(&p->tail, task->data, &epilogue);
    int64_t *tables = task->scratch;
    float *late = (float *)task->scratch + table_floats(p), *staged = late + p->late_floats,
          *held = staged + p->staging.floats;
    item it;
    it.task = task;
    it.epilogue = &epilogue;
    dia_prefetch prefetch;
    it.prefetch = p->prefetches ? &prefetch : NULL;
    it.out = p->held_floats ? held : task->data[p->tail.y];
    it.a_rows = tables;
    it.c_rows = tables + p->boxes.positions;
    it.residual_rows = tables + 2 * p->boxes.positions;
    int64_t counts[] = {p->boxes.count, p->groups, p->parts}, at[3], total = dia_volume(counts);
    int64_t begin = dia_task_begin(task, total), end = dia_task_end(task, total);
    dia_unravel(begin, counts, 3, at);
    for (int64_t i = begin; i < end; i++, dia_next_index(at, counts, 3)) {
        if (i == begin || !at[2]) {
            it.box = dia_box_at(&p->grid, &p->boxes, at[0]);
            const float *x = (const float *)task->data[DIA_X_DATA] + at[1] * p->staging.source[DIA_GROUP];
            it.staged = dia_stage_box(task->kernels, &p->staging, &p->grid, &it.box, x, p->inputs, staged);
        }
        int64_t first = at[2] * p->panels / p->parts * p->width;
        int64_t last = dia_min((at[2] + 1) * p->panels / p->parts * p->width, p->outputs);
        it.weights = dia_find_panel(task->kernels, &p->weights, p->late_floats, task->data[DIA_WEIGHT_DATA],
                                    at[1] * p->panels + first / p->width, late);
        dia_box outputs = dia_output_box(&p->grid, &it.box);
        it.patch = dia_patch_of(&outputs, at[1], first, last - first);
        dia_aim_patch(&p->tail, &it.patch, p->held_channels, it.out_strides, &it.out_origin);
        if (it.prefetch)
            look_ahead(p, &it, at[0]);
        for (int64_t k = 0; k < p->phase_count; k++)
            multiply_phase(p, &it, &p->phases[k]);
        dia_finish_patch(task, &p->tail, &it.patch, p->held_floats ? held : NULL, it.out_strides,
                         held + p->held_floats);
    }
    return DIA_OK;
}

/* Taps that read neighbouring pixels, with nothing between them, are one longer segment. */
static int64_t taps_to_merge(const plan *p) {
    const dia_grid_axis *x = &p->grid.axes[DIA_GRID_X];
    const int64_t *taps = p->staging.axes[DIA_GRID_X].taps;
    for (int64_t t = 1; t < x->taps; t++)
        if (x->phases > 1 || taps[t] != taps[t - 1] + p->inputs)
            return 1;
    return x->taps;
}

/* Sets the depth and the chunk, and returns the taps of a segment. Whether taps merge depends on the boxes, and so on
 * the threads. The order of the sum must not: a sum that is cut into chunks has no merged taps. */
static int64_t cut_sum(const dia_lowering *lowering, plan *p, bool may_merge) {
    int64_t width =
        dia_panel_vectors(dia_lowering_kernels(lowering), p->outputs) * (int64_t)dia_lowering_kernels(lowering)->lanes;
    int64_t chunks = dia_ceil_div(
        p->grid.taps * p->inputs * width / dia_min(p->grid.phases, p->grid.taps) * (int64_t)sizeof(float), PANEL_BYTES);
    int64_t merged = may_merge && chunks == 1 ? taps_to_merge(p) : 1;
    p->depth = merged * p->inputs;
    p->chunk = chunks == 1 ? p->depth : dia_min(dia_round_up(dia_ceil_div(p->depth, chunks), 16), p->depth);
    return merged;
}

static void add_segment(const plan *p, phase *ph, int64_t tap) {
    ph->a_segments[ph->segments] = dia_staged_tap(&p->staging, &p->grid, tap);
    ph->b_segments[ph->segments++] = tap * p->inputs * p->width;
}

static bool list_zones(dia_lowering *lowering, plan *p, const dia_zones *zones) {
    cut_sum(lowering, p, false);
    p->phase_count = zones->count;
    p->phases = dia_lower_alloc(lowering, zones->count, sizeof *p->phases);
    dia_box *boxes = dia_lower_alloc(lowering, zones->count, sizeof *boxes);
    for (int64_t k = 0; p->phases && boxes && k < zones->count; k++) {
        dia_zone zone = dia_zone_at(zones, k);
        int64_t count = dia_box_size(&zone.taps), *table = dia_lower_alloc(lowering, 2 * count, sizeof *table);
        if (!table)
            return false;
        boxes[k] = zone.positions;
        p->phases[k] = (phase){.zone = &boxes[k], .a_segments = table, table + count};
        for (int64_t s = 0, at[DIA_GRID_AXES] = {0}; s < count;
             s++, dia_next_index(at, zone.taps.count, DIA_GRID_AXES)) {
            int64_t tap = 0;
            for (int i = 1; i < DIA_GRID_AXES; i++)
                tap = tap * p->grid.axes[i].taps + zone.taps.start[i] + at[i];
            add_segment(p, &p->phases[k], tap);
        }
    }
    return p->phases && boxes;
}

static bool list_phases(dia_lowering *lowering, plan *p) {
    int64_t merged = cut_sum(lowering, p, true), taps[DIA_GRID_AXES];
    p->phase_count = p->grid.phases;
    int64_t *tables = dia_lower_alloc(lowering, 2 * p->grid.taps, sizeof *tables);
    p->phases = dia_lower_alloc(lowering, p->grid.phases, sizeof *p->phases);
    if (!tables || !p->phases)
        return false;
    for (int64_t t = 0; t < p->grid.taps; t += merged) {
        dia_split_tap(&p->grid, t, taps);
        p->phases[dia_flat_phase(&p->grid, taps)].segments++;
    }
    for (int64_t k = 0; k < p->grid.phases; k++) {
        phase *ph = &p->phases[k];
        dia_split_phase(&p->grid, k, ph->index);
        ph->a_segments = tables;
        ph->b_segments = tables + ph->segments;
        tables += 2 * ph->segments;
        ph->segments = 0;
    }
    for (int64_t t = 0; t < p->grid.taps; t += merged) {
        dia_split_tap(&p->grid, t, taps);
        add_segment(p, &p->phases[dia_flat_phase(&p->grid, taps)], t);
    }
    return true;
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_grid *grid = &problem->grid;
    if (grid->phases > MOST_PHASES)
        return INFINITY;
    double vectors = (double)dia_ceil_div(problem->outputs, kernels->lanes), inputs = (double)problem->inputs;
    double products = (double)grid->taps * (inputs + 0.3) * vectors * (vectors == 1 ? 0.6 : 0.5);
    dia_zones zones;
    products *= dia_find_zones(&zones, grid) ? zones.work : 1;
    double moves = (double)grid->phases * (3 * vectors + 2);
    double read = inputs * (double)(grid->axes[1].step * grid->axes[2].step * grid->axes[3].step);
    if (problem->x.tensor.strides[DIA_CHANNEL] != 1 && problem->inputs > 1)
        moves += read * dia_transposing_cycles(kernels, problem->inputs);
    else if (dia_grid_is_padded(grid))
        moves += read * dia_copying_cycles(kernels);
    if (!dia_writes_channels_last(problem))
        moves += (double)(grid->phases * problem->outputs) * dia_transposing_cycles(kernels, problem->outputs);
    return (double)grid->positions * (double)problem->groups * (products + moves);
}

/* Boxes fit the cache. For more tasks they shrink, or, if the weights are the larger, panels are shared out. */
static void cut_work(const dia_lowering *lowering, plan *p, int64_t tasks) {
    const dia_grid *grid = &p->grid;
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    /* A task is worth more than a full register tile with many threads on a small picture, and for a single position,
     * whose time goes on reading the weights. */
    p->vectors = dia_panel_vectors(kernels, p->outputs);
    int64_t threads = dia_min(dia_lowering_threads(lowering), tasks);
    int64_t full_items = dia_ceil_div(grid->positions, LEAST_PIXELS) * p->groups *
                         dia_ceil_div(p->outputs, (int64_t)p->vectors * kernels->lanes);
    bool is_scarce = (threads > 2 || grid->positions == 1) && full_items < threads;
    p->vectors = is_scarce ? 1 : p->vectors;
    p->width = (int64_t)p->vectors * kernels->lanes;
    p->panels = dia_ceil_div(p->outputs, p->width);
    p->panel_floats = grid->taps * p->inputs * p->width;
    int64_t read = p->inputs;
    for (int i = 1; i < DIA_GRID_AXES; i++)
        read = dia_min(dia_saturating_mul(read, dia_min(grid->axes[i].step, grid->axes[i].taps)), DIA_MAX_BYTES);
    int64_t written = grid->phases * dia_min(p->outputs, p->width);
    int64_t pixels =
        dia_clamp(DIA_CACHE_SHARE / (int64_t)sizeof(float) / (read + written), 2 * LEAST_PIXELS, MOST_PIXELS);
    bool weights_dominate = p->panels * p->panel_floats > dia_saturating_mul(grid->positions, read);
    p->parts = weights_dominate ? dia_min(p->panels, dia_ceil_div(tasks, p->groups)) : 1;
    int64_t wanted = dia_ceil_div(tasks, p->groups * p->parts);
    pixels = dia_min(pixels, dia_max(dia_ceil_div(grid->positions, wanted), is_scarce ? FEWEST_PIXELS : LEAST_PIXELS));
    p->boxes = dia_cut_grid(grid, pixels, dia_lowering_threads(lowering));
    p->parts = dia_clamp(dia_ceil_div(tasks, p->boxes.count * p->groups), 1, p->panels);
    if (p->held_channels)
        p->parts =
            dia_clamp(dia_ceil_div(p->boxes.positions * grid->phases * p->outputs, DIA_CACHE_SHARE / sizeof(float)),
                      p->parts, p->panels);
}

static void lower(dia_lowering *lowering, const dia_conv_problem *problem) {
    plan p = {problem->grid, .groups = problem->groups, .inputs = problem->inputs, .outputs = problem->outputs};
    p.held_channels = !dia_writes_channels_last(problem);
    double cycles =
        cost(lowering, problem) + dia_chain_cycles(&problem->chain) / 4 * (double)dia_tensor_count(&problem->y.tensor);
    int64_t tasks =
        dia_lower_task_count(lowering, cycles + (double)dia_tensor_count(&problem->weight.tensor) / 8, INT64_MAX);
    cut_work(lowering, &p, tasks);
    p.weights = dia_panels_of(&problem->weight.tensor, p.width);
    if (dia_packs_late(&problem->weight, p.boxes.count)) {
        p.late_floats = dia_round_up(p.panel_floats, 16);
        p.parts = p.panels;
    }
    if (p.held_channels) {
        p.held_channels = dia_ceil_div(p.panels, p.parts) * p.width;
        p.held_floats = p.boxes.positions * p.grid.phases * p.held_channels;
    }
    dia_zones zones;
    bool is_zoned = dia_find_zones(&zones, &p.grid);
    if (!dia_plan_staging(lowering, &p.staging, &p.grid, p.boxes.largest, &problem->x.tensor, p.inputs,
                          is_zoned ? DIA_STAGE_UNLESS_LAST : DIA_STAGE_IF_NEEDED) ||
        !dia_plan_tail(lowering, &p.tail, problem, true) ||
        !(is_zoned ? list_zones(lowering, &p, &zones) : list_phases(lowering, &p)))
        return;
    p.prefetches = (p.staging.floats || p.held_floats) && p.groups * p.parts == 1 && dia_is_worth_prefetching(problem);
    dia_cpu_view weights = p.late_floats ? problem->weight : dia_pack_panels(lowering, &problem->weight, p.width);
    int64_t floats = table_floats(&p) + p.late_floats + p.staging.floats + p.held_floats,
            items = p.boxes.count * p.groups * p.parts;
    dia_lower_conv_step(lowering, problem, &weights, false,
                        (dia_step_request){is_zoned ? "direct, by zones" : "direct", run, &p, sizeof p,
                                           .tasks = dia_even_tasks(tasks, items),
                                           .scratch = floats * (int64_t)sizeof(float) + p.tail.scratch});
}

const dia_conv_method dia_conv_by_channels = {cost, lower};
