/* The direct method's cost, its choice of a type, and how its work is cut. */

#include "base/os/system.h"
#include "cpu/conv/by_channels.h"
#include "cpu/conv/prefetch.h"
#include "cpu/conv/zones.h"
#include "cpu/lower/lowerings.h"

#include <math.h>

typedef dia_direct_plan plan;

enum { MOST_PIXELS = 1536, STREAMING_PIXELS = 128, LEAST_PIXELS = 48, FEWEST_PIXELS = 12, MOST_PHASES = 4096 };

static int panel_vectors(const dia_kernels *kernels, const dia_product_type *type, int64_t columns) {
    int vectors = dia_panel_vectors(kernels, columns);
    return type && vectors > type->widest ? type->widest : vectors;
}

/* A panel's run takes an eighth of the cache at most. The order of the sum follows from the runs, so they do not
 * depend on the threads, as the width may. */
static dia_channel_runs cut_sum(const dia_kernels *kernels, const dia_product_type *type,
                                const dia_conv_problem *problem) {
    const dia_grid *grid = &problem->grid;
    int64_t width = (int64_t)panel_vectors(kernels, type, problem->outputs) * kernels->lanes;
    int64_t words = dia_cache_size() / 8 / (int64_t)sizeof(float) / width;
    return dia_cut_runs(type, problem->inputs, dia_max(words / dia_ceil_div(grid->taps, grid->phases), 16));
}

/* Taps that read neighbouring pixels, with nothing between them, are one longer segment. Whether they do depends on the
 * boxes, and so on the threads. The order of the sum must not: a sum of several runs has no merged taps. */
static int64_t taps_to_merge(const plan *p) {
    const dia_grid_axis *x = &p->grid.axes[DIA_GRID_X];
    const int64_t *taps = p->staging.axes[DIA_GRID_X].taps;
    if (p->runs.count > 1 || x->phases > 1 || (p->runs.type && p->runs.type->b_trailer))
        return 1;
    for (int64_t t = 1; t < x->taps; t++)
        if (taps[t] != taps[t - 1] + p->runs.words)
            return 1;
    return x->taps;
}

static void add_segment(const plan *p, dia_phase *ph, int64_t tap) {
    ph->a_segments[ph->segments] = dia_staged_tap(&p->staging, &p->grid, tap);
    ph->b_segments[ph->segments++] = tap * p->b_tap;
}

static bool list_zones(dia_lowering *lowering, plan *p, const dia_zones *zones) {
    p->merged = 1;
    p->phase_count = zones->count;
    p->phases = dia_lower_alloc(lowering, zones->count, sizeof *p->phases);
    dia_box *boxes = dia_lower_alloc(lowering, zones->count, sizeof *boxes);
    for (int64_t k = 0; p->phases && boxes && k < zones->count; k++) {
        dia_zone zone = dia_zone_at(zones, k);
        int64_t count = dia_box_size(&zone.taps), *table = dia_lower_alloc(lowering, 2 * count, sizeof *table);
        if (!table)
            return false;
        boxes[k] = zone.positions;
        p->phases[k] = (dia_phase){.zone = &boxes[k], .a_segments = table, table + count};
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
    int64_t merged = p->merged = taps_to_merge(p), taps[DIA_GRID_AXES];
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
        dia_phase *ph = &p->phases[k];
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

/* A narrow type's runs are short. Several as segments of one product keep a tile's sums in the first-level cache. */
static bool repeat_segments(dia_lowering *lowering, plan *p) {
    for (dia_phase *ph = p->phases; p->runs_at_once > 1 && ph < p->phases + p->phase_count; ph++) {
        int64_t count = ph->segments * p->runs_at_once, *table = dia_lower_alloc(lowering, 2 * count, sizeof *table);
        if (!table)
            return false;
        for (int64_t i = 0; i < count; i++) {
            table[i] = ph->a_segments[i % ph->segments] + i / ph->segments * p->a_run;
            table[count + i] = ph->b_segments[i % ph->segments] + i / ph->segments * p->b_run;
        }
        ph->a_segments = table;
        ph->b_segments = table + count;
    }
    return true;
}

static bool is_held(const dia_conv_problem *problem) {
    return !dia_writes_channels_last(problem) || (problem->y.tensor.rank && problem->y.tensor.dtype != DIA_F32);
}

/* For one position of one group. Rounding floats takes two passes over them, and each run's sums are then scaled. */
static double position_cost(const dia_kernels *kernels, const dia_product_type *type, const dia_conv_problem *problem) {
    const dia_grid *grid = &problem->grid;
    bool is_integer = dia_is_integer_problem(problem);
    bool is_last = problem->x.tensor.strides[DIA_CHANNEL] == 1 || problem->inputs == 1;
    double vectors = (double)dia_ceil_div(problem->outputs, kernels->lanes), inputs = (double)problem->inputs;
    double words = type ? (double)dia_ceil_div(problem->inputs, type->values) * type->cycles : inputs;
    words += type && !is_integer ? 6 * (double)cut_sum(kernels, type, problem).count : 0.3;
    double products = (double)grid->taps * words * vectors * (vectors == 1 ? 0.6 : 0.5);
    dia_zones zones;
    products *= dia_find_zones(&zones, grid) ? zones.work : 1;
    double moves = (double)grid->phases * ((type ? 5 : 3) * vectors + 2);
    double pixels = (double)(grid->axes[1].step * grid->axes[2].step * grid->axes[3].step), read = pixels * inputs;
    if (!is_last)
        moves += read * (is_integer ? 1.5 : dia_transposing_cycles(kernels, problem->inputs));
    if (type && !is_integer)
        moves += fmin(pixels, (double)grid->taps) * (2 * inputs * dia_copying_cycles(kernels) + 20);
    else if (is_last && (type || dia_grid_is_padded(grid)))
        moves += read * dia_copying_cycles(kernels);
    if (!dia_writes_channels_last(problem))
        moves += (double)(grid->phases * problem->outputs) * dia_transposing_cycles(kernels, problem->outputs);
    return products + moves;
}

static double typed_cost(const dia_kernels *kernels, const dia_product_type *type, const dia_conv_problem *problem) {
    return (double)problem->grid.positions * (double)problem->groups * position_cost(kernels, type, problem);
}

/* Weights that change with every run are rounded with every run. */
static const dia_product_type *choose_type(const dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_product_type *type = dia_narrow_type(lowering, problem);
    if (!type || dia_is_integer_problem(problem))
        return type;
    double rounding = dia_view_constant(&problem->weight) ? 0 : (double)dia_tensor_count(&problem->weight.tensor);
    return typed_cost(kernels, type, problem) + rounding < 0.95 * typed_cost(kernels, NULL, problem) ? type : NULL;
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    if (problem->grid.phases > MOST_PHASES)
        return INFINITY;
    return typed_cost(dia_lowering_kernels(lowering), choose_type(lowering, problem), problem);
}

static void lay_out_panels(const dia_lowering *lowering, plan *p, int64_t tasks) {
    const dia_grid *grid = &p->grid;
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_channel_runs *runs = &p->runs;
    /* A task is worth more than a full register tile with many threads on a small picture, and for a single position,
     * whose time goes on reading the weights. */
    p->vectors = panel_vectors(kernels, runs->type, p->outputs);
    int64_t threads = dia_min(dia_lowering_threads(lowering), tasks);
    int64_t full_items = dia_ceil_div(grid->positions, LEAST_PIXELS) * p->groups *
                         dia_ceil_div(p->outputs, (int64_t)p->vectors * kernels->lanes);
    p->vectors = (threads > 2 || grid->positions == 1) && full_items < threads ? 1 : p->vectors;
    p->width = (int64_t)p->vectors * kernels->lanes;
    p->panels = dia_ceil_div(p->outputs, p->width);
    p->a_run = runs->type ? dia_row_run_words(runs) : runs->words;
    p->b_tap = (runs->type ? dia_column_run_words(runs) : p->inputs) * p->width;
    p->b_run = runs->type ? grid->taps * p->b_tap : runs->words * p->width;
    p->panel_floats = runs->type ? dia_narrow_panel_words(runs, grid->taps, p->width) : grid->taps * p->b_tap;
    int64_t room = dia_cache_size() / 4 / (int64_t)sizeof(float);
    int64_t run_floats = dia_ceil_div(grid->taps, grid->phases) * runs->words * p->width;
    p->runs_at_once = runs->type ? dia_clamp(room / 4 / run_floats, 1, runs->count) : 1;
    p->block = dia_clamp(room / (p->runs_at_once * run_floats), 1, p->panels);
    p->block = grid->positions == 1 ? p->panels : p->block;
    p->streams_weights = p->groups * p->panels * p->panel_floats > room;
}

/* Boxes fit the cache. Each thread takes rows, which it then has for the next layer, unless it would get too few to
 * hide the reading of the weights. For more tasks boxes shrink, or, where weights stream, panels are shared out. */
static void cut_work(const dia_lowering *lowering, plan *p, const dia_conv_problem *problem, int64_t tasks) {
    const dia_grid *grid = &p->grid;
    int64_t threads = dia_min(dia_lowering_threads(lowering), tasks), read = p->runs.count * p->a_run;
    for (int i = 1; i < DIA_GRID_AXES; i++)
        read = dia_min(dia_saturating_mul(read, dia_min(grid->axes[i].step, grid->axes[i].taps)), DIA_MAX_BYTES);
    int64_t room = DIA_CACHE_SHARE / (int64_t)sizeof(float);
    int64_t pixels = dia_clamp(room / (read + grid->phases * p->block * p->width), STREAMING_PIXELS, MOST_PIXELS);
    bool weights_dominate = p->panels * p->panel_floats > dia_saturating_mul(grid->positions, read);
    int64_t wanted = dia_ceil_div(p->streams_weights ? threads : tasks, p->groups);
    if (weights_dominate && !dia_view_constant(&problem->weight))
        wanted = dia_ceil_div(tasks, p->groups * p->panels);
    bool is_scarce = dia_ceil_div(grid->positions, LEAST_PIXELS) * p->groups * p->panels < threads;
    int64_t least = is_scarce ? FEWEST_PIXELS : p->streams_weights ? 56 : LEAST_PIXELS;
    pixels = dia_min(pixels, dia_max(dia_ceil_div(grid->positions, wanted), least));
    p->boxes = dia_cut_grid(grid, pixels, dia_lowering_threads(lowering));
    p->parts = dia_clamp(dia_ceil_div(tasks, p->boxes.count * p->groups), 1, p->panels);
    if (!p->runs.type && dia_packs_late(&problem->weight, p->boxes.count)) {
        p->late_floats = dia_round_up(p->panel_floats, 16);
        p->parts = p->panels;
        p->streams_weights = false;
    }
    p->block = dia_min(p->block, dia_ceil_div(p->panels, p->parts));
    if (is_held(problem)) {
        int64_t outputs = p->boxes.positions * grid->phases;
        p->block = dia_clamp(room / (outputs * p->width), 1, p->block);
        p->held_channels = p->block * p->width;
        p->held_floats = outputs * p->held_channels;
    }
}

static const char *name_of(const dia_channel_runs *runs, bool is_zoned) {
    return runs->type ? runs->type->name : is_zoned ? "direct, by zones" : "direct";
}

static void lower(dia_lowering *lowering, const dia_conv_problem *given) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_product_type *type = choose_type(lowering, given);
    dia_conv_problem problem = *given;
    bool is_rounded = type && !dia_is_integer_problem(given);
    if (is_rounded && problem.inputs > 1 && problem.x.tensor.strides[DIA_CHANNEL] != 1)
        problem.x = dia_with_channels_last(lowering, &problem.x);
    plan p = {problem.grid,    .groups = problem.groups, problem.inputs,
              problem.outputs, problem.x.tensor.dtype,   cut_sum(kernels, type, given)};
    double cycles = typed_cost(kernels, type, given) + (double)dia_tensor_count(&problem.weight.tensor) / 8 +
                    dia_chain_cycles(&problem.chain) / 4 * (double)dia_tensor_count(&problem.y.tensor);
    int64_t tasks = dia_lower_task_count(lowering, cycles, INT64_MAX);
    lay_out_panels(lowering, &p, tasks);
    cut_work(lowering, &p, &problem, tasks);
    p.weights = dia_panels_of(&problem.weight.tensor, p.width);
    dia_zones zones;
    bool is_zoned = dia_find_zones(&zones, &p.grid);
    dia_staged_layout layout = type ? DIA_STAGE_CHANNELS_LAST : is_zoned ? DIA_STAGE_UNLESS_LAST : DIA_STAGE_IF_NEEDED;
    if (!dia_plan_staging(lowering, &p.staging, &p.grid, p.boxes.largest, &problem.x.tensor,
                          type ? p.runs.count * p.a_run : p.inputs, layout) ||
        !(type || dia_has_typed_chain(&problem) ? dia_plan_late_post_ops(lowering, &p.post_ops, &problem)
                                                : dia_plan_post_ops(lowering, &p.post_ops, &problem, true)) ||
        !(is_zoned ? list_zones(lowering, &p, &zones) : list_phases(lowering, &p)) || !repeat_segments(lowering, &p))
        return;
    p.prefetches = !dia_is_integer_problem(&problem) && (p.staging.floats || p.held_floats) &&
                   p.groups * p.parts == 1 && p.block == p.panels && dia_is_worth_prefetching(&problem);
    dia_cpu_view weights = type            ? dia_pack_narrow_panels(lowering, &problem, &p.runs, p.width)
                           : p.late_floats ? problem.weight
                                           : dia_pack_panels(lowering, &problem.weight, p.width);
    dia_lower_conv_step(lowering, &problem, &weights, is_rounded,
                        (dia_step_request){name_of(&p.runs, is_zoned), dia_run_direct, &p, sizeof p,
                                           .tasks = dia_even_tasks(tasks, p.boxes.count * p.groups * p.parts),
                                           .scratch = dia_direct_scratch(&p)});
}

const dia_conv_method dia_conv_by_channels = {cost, lower};
