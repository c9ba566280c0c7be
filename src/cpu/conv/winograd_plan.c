/* The cost of Winograd's method, and its choices: the format of the points, how far the weights are prepared, and how
 * the work is cut. Only the last may depend on the threads. */

#include "base/os/system.h"
#include "cpu/conv/folding.h"
#include "cpu/conv/prefetch.h"
#include "cpu/conv/winograd.h"

#include <math.h>
#include <string.h>

enum { POINTS = DIA_TILE_POINTS };
enum { LEAST_TILES = 18, FEWEST_TILES = 4, CHUNKED_TILES = 64, PATCH_COLUMNS = 64 };
/* Of weights, for choose_stage(). */
enum { SMALL_BYTES = 900000, KEPT_BYTES = 2800000, LARGE_BYTES = 4000000, HUGE_BYTES = 8000000 };
/* Of a chunk's row of transformed weights. */
enum { ROW_BYTES = 42 << 10 };

typedef dia_winograd_plan plan;

typedef struct choice {
    dia_point_format format;
    dia_weight_stage stage;
    double cycles;
    bool is_folded;
} choice;

/* Packing weights as they are needed costs about as much as two more tiles, or four for a transposed kernel, whose runs
 * lie far apart. That is not asked of a batch, which is there for the throughput. */
static bool spares_copy(const dia_conv_problem *problem, const dia_tiling *tiling) {
    const double bytes = (double)dia_tensor_bytes(&problem->weight.tensor);
    return !tiling->filters.is_flat && (problem->grid.phases == 1 || problem->grid.axes[0].size == 1) &&
           bytes >= (tiling->tiles < 3 * FEWEST_TILES ? HUGE_BYTES : LARGE_BYTES);
}

/* Weights are kept transformed where they are small, or serve many boxes and still fit the last cache. Those that
 * change with each run, or that are so large that a second copy counts, are packed as they are needed if that is only
 * once. */
static dia_weight_stage choose_stage(const dia_conv_problem *problem, const dia_tiling *tiling,
                                     dia_point_format format) {
    const bool is_constant = dia_view_constant(&problem->weight) != NULL;
    const double pairs = (double)problem->inputs * (double)problem->outputs * (format == DIA_FLOAT_POINTS ? 4 : 2);
    const double bytes = (double)dia_product_count(&tiling->filters) * pairs;
    if (format == DIA_SCALED_POINTS || (is_constant && bytes <= SMALL_BYTES) ||
        (bytes <= KEPT_BYTES && tiling->tiles > (is_constant ? 1 : 2) * CHUNKED_TILES))
        return DIA_TRANSFORMED_WEIGHTS;
    bool is_late = format == DIA_FLOAT_POINTS && !tiling->filters.is_folded && tiling->tiles <= CHUNKED_TILES &&
                   (!is_constant || spares_copy(problem, tiling));
    return is_late ? DIA_STORED_WEIGHTS : DIA_PACKED_WEIGHTS;
}

/* Chunks are whole blocks, and about equal. */
static int64_t chunk_of(const dia_conv_problem *problem, const choice *c, const dia_kernels *kernels) {
    const int64_t inputs = problem->inputs, in_block = DIA_BLOCK_WORDS * (c->format == DIA_INTEGER_POINTS ? 2 : 1);
    const bool is_scaled = c->format == DIA_SCALED_POINTS;
    int64_t most = is_scaled ? DIA_LONGEST_SCALED_RUN
                             : ROW_BYTES / (POINTS * dia_panel_lanes(kernels) * DIA_LINE_BYTES) * in_block;
    if (inputs <= most || (!is_scaled && c->stage == DIA_TRANSFORMED_WEIGHTS))
        return inputs;
    return dia_round_up(dia_ceil_div(inputs, dia_ceil_div(inputs, most)),
                        is_scaled ? dia_max(2L * kernels->lanes, in_block) : in_block);
}

/* Of one group. */
static choice estimate(const dia_kernels *kernels, const dia_conv_problem *problem, const dia_tiling *tiling,
                       dia_point_format format) {
    const dia_filters *f = &tiling->filters;
    choice c = {format, choose_stage(problem, tiling, format), .is_folded = f->is_folded};
    const int64_t lanes = kernels->lanes, words = dia_point_words(format, problem->inputs, lanes);
    const double in = (double)dia_ceil_div(format == DIA_INTEGER_POINTS ? words : problem->inputs, lanes),
                 out = (double)dia_ceil_div(problem->outputs, lanes), tiles = (double)tiling->tiles;
    const double products = (double)dia_product_count(f), weights = products * (double)words * out;
    const double points = dia_point_count(f), phases = dia_phase_count(f);
    const double sources = dia_source_count(f) * (f->slices > 1 ? 1.25 : 1);
    const double chunks = (double)dia_ceil_div(problem->inputs, chunk_of(problem, &c, kernels));
    const bool is_chunked = c.stage != DIA_TRANSFORMED_WEIGHTS; /* and so its large boxes outgrow the cache */
    double tile = weights * (out == 1 || is_chunked ? 0.59 : 0.54) *
                      (format == DIA_FLOAT_POINTS ? 1 : 1.1 * kernels->narrow->pairs.cycles) +
                  50;
    if (format == DIA_SCALED_POINTS)
        tile += 3 * products * chunks * out + points * sources * (2 * in + 4 * chunks);
    else
        tile += 1.5 * out * (is_chunked ? products * chunks : points * phases);
    double transforms =
        (in + 0.3) * sources * (is_chunked ? 1.5 : 1) + (out + 0.3) * phases * (format == DIA_INTEGER_POINTS ? 1.5 : 1);
    /* A stride's sources and phases are read and written a pixel here and a pixel there. */
    transforms *= problem->grid.axes[DIA_GRID_X].step * problem->grid.phases > 1 ? 1.35 : 1;
    c.cycles = fmax(tiles, FEWEST_TILES + 0.7) * tile + tiles * transforms * dia_transform_cycles(f) +
               40 * points * phases + 2000;
    if (is_chunked)
        c.cycles += (f->is_flat ? 2 : 2.5) * weights * ceil(tiles / CHUNKED_TILES);
    else if (dia_view_constant(&problem->weight))
        c.cycles += weights * (weights * (double)lanes * sizeof(float) > KEPT_BYTES ? 5 : 2);
    else
        c.cycles += weights * (format == DIA_SCALED_POINTS ? 16 : 4);
    /* Chunks lose more than the direct method to a busy cache. That is borne where it saves megabytes. */
    if (is_chunked && !(c.stage == DIA_STORED_WEIGHTS && dia_view_constant(&problem->weight)))
        c.cycles *= 1.17;
    return c;
}

static choice choose_format(const dia_lowering *lowering, const dia_conv_problem *problem, const dia_tiling *tiling) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    if (dia_is_integer_problem(problem))
        return estimate(kernels, problem, tiling, DIA_INTEGER_POINTS);
    choice exact = estimate(kernels, problem, tiling, DIA_FLOAT_POINTS);
    if (!dia_lowering_is_fast(lowering) || !kernels->narrow->scaled.values)
        return exact;
    choice fast = estimate(kernels, problem, tiling, DIA_SCALED_POINTS);
    return fast.cycles < 0.9 * exact.cycles ? fast : exact;
}

static choice choose(const dia_lowering *lowering, const dia_conv_problem *problem, const dia_tiling *tiling) {
    choice best = choose_format(lowering, problem, tiling);
    dia_tiling folded;
    bool runs_backwards = problem->x.tensor.strides[DIA_WIDTH] <= 0;
    if (dia_is_integer_problem(problem) || runs_backwards || !dia_fold_grid(&folded, &problem->grid))
        return best;
    choice other = choose_format(lowering, problem, &folded);
    return other.cycles < best.cycles ? other : best;
}

static bool has_known_weights(const dia_conv_problem *problem) {
    return dia_view_constant(&problem->weight) &&
           (!problem->weight_zero.buffer || dia_view_constant(&problem->weight_zero));
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    dia_tiling tiling;
    if (!dia_lowering_allows_winograd(lowering) || problem->inputs < 4 || !dia_tile_grid(&tiling, &problem->grid))
        return INFINITY;
    if (dia_is_integer_problem(problem) && !has_known_weights(problem))
        return INFINITY;
    double cycles = choose(lowering, problem, &tiling).cycles * (double)problem->groups;
    if (problem->x.tensor.strides[DIA_CHANNEL] != 1)
        cycles += 1.5 * (double)dia_tensor_count(&problem->x.tensor) * dia_transposing_cycles(kernels, problem->inputs);
    if (!dia_writes_channels_last(problem))
        cycles += (double)dia_tensor_count(&problem->y.tensor) * dia_transposing_cycles(kernels, problem->outputs);
    return cycles;
}

static int64_t block_count(const plan *p) {
    return dia_ceil_div(p->inputs, DIA_BLOCK_WORDS * (p->weights.format == DIA_INTEGER_POINTS ? 2 : 1));
}

/* Threads that share out one box's panels each transform all its inputs, and those that take a box each all the
 * weights. Returns whether the first is the more work. */
static bool has_costly_inputs(const plan *p, const dia_kernels *kernels) {
    const dia_filters *f = &p->tiling.filters;
    double inputs = (double)(p->tiling.tiles * dia_source_count(f) * block_count(p) * DIA_BLOCK_WORDS);
    return p->tiling.tiles >= LEAST_TILES && p->width == dia_panel_lanes(kernels) &&
           2 * inputs * dia_transform_cycles(f) > 2.5 * (double)(p->panels * p->panel_words);
}

/* With small transformed weights, a box's points fit the cache. Otherwise boxes are large, to share the work on the
 * weights. */
static int64_t box_tiles(const plan *p, const dia_kernels *kernels, int64_t tasks, int64_t threads, bool is_scarce) {
    const dia_filters *f = &p->tiling.filters;
    const int64_t tiles = p->tiling.tiles * p->groups, row = p->tiling.axes[1].tiles;
    if (p->stage != DIA_TRANSFORMED_WEIGHTS || is_scarce || p->panels * p->panel_words * 4 > KEPT_BYTES) {
        int64_t count = dia_clamp(tiles * p->panels / threads, FEWEST_TILES, CHUNKED_TILES);
        int64_t share = dia_round_up(dia_max(dia_ceil_div(tiles, threads), LEAST_TILES), row < count / 2 ? row : 1);
        return has_costly_inputs(p, kernels) ? dia_min(count, share) : count;
    }
    int64_t tile_bytes = dia_point_count(f) * (dia_source_count(f) * block_count(p) * DIA_BLOCK_WORDS + p->width) *
                         (int64_t)sizeof(float);
    int64_t count = dia_min(dia_cache_size() * 57 / 100 / (f->is_flat ? 4 : 1) / tile_bytes,
                            dia_ceil_div(tiles, dia_min(tasks, 2 * threads)));
    count =
        dia_round_up(dia_max(count, LEAST_TILES), dia_tile_rows(kernels->registers, (int)(p->width / kernels->lanes)));
    return row < count && !f->is_folded ? (count + row / 2) / row * row : count;
}

static void cut_work(const dia_lowering *lowering, plan *p, int64_t tasks, bool needs_patches) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_filters *f = &p->tiling.filters;
    int64_t threads = dia_min(dia_lowering_threads(lowering), tasks), tiles = p->tiling.tiles * p->groups;
    /* With many threads on a small picture, a task is worth more than a full register tile. */
    bool is_scarce =
        threads > 2 && dia_ceil_div(tiles, LEAST_TILES) * dia_ceil_div(p->outputs, dia_panel_lanes(kernels)) < threads;
    p->width = is_scarce || p->outputs <= kernels->lanes ? kernels->lanes : dia_panel_lanes(kernels);
    p->weights.panels.width = p->width;
    p->panels = dia_ceil_div(p->outputs, p->width);
    p->panel_words = dia_transformed_words(&p->weights);
    p->boxes = dia_cut_tiles(&p->tiles, &p->tiling, &p->grid, box_tiles(p, kernels, tasks, threads, is_scarce), threads,
                             needs_patches);
    int64_t boxes = p->boxes.count * p->groups;
    p->parts = dia_min(boxes < threads                          ? dia_ceil_div(threads, boxes)
                       : boxes % threads && boxes < 4 * threads ? 2
                                                                : 1,
                       p->panels);
    int64_t panel_bytes =
        p->boxes.positions * dia_phase_count(f) * (f->is_flat ? 4 : 16) * p->width * (int64_t)sizeof(float);
    p->patch_panels =
        dia_max(dia_min(DIA_CACHE_SHARE / 2 / panel_bytes, dia_min(PATCH_COLUMNS / p->width, p->panels)), 1);
}

static bool lay_out(dia_lowering *lowering, plan *p) {
    const dia_filters *f = &p->tiling.filters;
    const int64_t *largest = p->boxes.largest;
    int64_t tiles = dia_source_count(f) * largest[0] * dia_slice_count(&p->grid, largest[1]) * largest[2] * largest[3];
    p->scale_step = dia_round_up(tiles * POINTS, 16);
    p->block_step = dia_odd_lines(p->scale_step * DIA_BLOCK_WORDS);
    p->row_step = block_count(p) * p->block_step;
    p->sum_step = dia_odd_lines(p->boxes.positions * POINTS * dia_panel_lanes(dia_lowering_kernels(lowering)));
    p->phase_step = p->stage == DIA_TRANSFORMED_WEIGHTS ? 0 : dia_row_count(f) * p->sum_step;
    p->filters = dia_lower_alloc(lowering, (int64_t)dia_phase_count(f) * DIA_MOST_POINTS, sizeof *p->filters);
    for (int phase = 0; p->filters && phase < dia_phase_count(f); phase++)
        dia_list_point_filters(p->filters + (int64_t)phase * DIA_MOST_POINTS, f, phase);
    dia_choose_probes(p->probes, &p->unfolded.filters);
    return p->filters != NULL;
}

static void lower(dia_lowering *lowering, const dia_conv_problem *given) {
    static const char *const NAMES[][4] = {
        {"Winograd, by chunks", "Winograd", "Winograd, folded, by chunks", "Winograd, folded"},
        {"Winograd, int16, by chunks", "Winograd, int16"},
        {NULL, "Winograd, scaled int16", NULL, "Winograd, folded, scaled int16"}};
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    plan p = {given->grid, .groups = given->groups, given->inputs, given->outputs,
              .is_signed = given->x.tensor.dtype == DIA_I8};
    dia_tile_grid(&p.unfolded, &p.grid);
    const choice c = choose(lowering, given, &p.unfolded);
    (c.is_folded ? dia_fold_grid : dia_tile_grid)(&p.tiling, &p.grid);
    dia_describe_weights(&p.weights, given, &p.tiling.filters, c.format, kernels->lanes);
    const bool is_integer = c.format == DIA_INTEGER_POINTS;
    if (is_integer && !dia_has_exact_sums(lowering, &p.weights, given)) {
        dia_conv_by_channels.lower(lowering, given);
        return;
    }
    dia_conv_problem problem = *given;
    problem.x = dia_with_channels_last(lowering, &given->x);
    memcpy(p.x_strides, problem.x.tensor.strides, sizeof p.x_strides);
    p.stage = c.stage;
    p.weights.chunk = chunk_of(&problem, &c, kernels);
    p.is_held = !dia_writes_channels_last(&problem) || is_integer;
    if (!(is_integer ? dia_plan_late_post_ops(lowering, &p.post_ops, &problem)
                     : dia_plan_post_ops(lowering, &p.post_ops, &problem, true)))
        return;
    int64_t tasks = dia_lower_task_count(lowering, c.cycles * (double)p.groups, INT64_MAX);
    cut_work(lowering, &p, tasks, c.is_folded || p.is_held || p.post_ops.rest || p.post_ops.moments);
    if (!lay_out(lowering, &p))
        return;
    const bool is_kept = p.stage == DIA_TRANSFORMED_WEIGHTS;
    p.prefetches = is_kept && !is_integer && p.groups * p.parts == 1 && dia_is_worth_prefetching(&problem);
    dia_cpu_view weights =
        p.stage == DIA_STORED_WEIGHTS ? problem.weight : dia_prepare_weights(lowering, &p.weights, &problem, is_kept);
    int64_t items = p.boxes.count * p.groups * p.parts, threads = dia_lowering_threads(lowering);
    dia_lower_conv_step(
        lowering, &problem, &weights, !is_integer && dia_redoes_from_stored(&p),
        (dia_step_request){NAMES[c.format][2 * c.is_folded + is_kept], dia_run_winograd, &p, sizeof p,
                           .tasks = p.parts > 1 ? dia_min(items, threads) : dia_even_tasks(tasks, items),
                           .scratch = dia_winograd_scratch(&p, kernels) + p.post_ops.scratch});
}

const dia_conv_method dia_conv_winograd = {cost, lower};
