/* A matrix product whose weight changes with every run, as in all three products of a layer that learns.
 *
 * Each task packs a block of the weight for itself, so that it never leaves the second-level cache, and takes a box of
 * rows through it, a group at a time. While it multiplies a group, it asks for a part of the next block, and for what
 * the next group's chain reads. A sum runs in order, as in the direct method. Only a long one with few results is cut
 * into slabs, which follow from the shapes alone. */

#include "base/os/system.h"
#include "cpu/conv/prefetch.h"
#include "cpu/lower/lowerings.h"

#include <math.h>

enum { LINE = 16, TILE_ROWS = 12 /* which every tile's height divides */, GROUP_ROWS = 48, GROUP_FLOATS = 4096 };
enum { PACKED_SIDE = 400 }; /* the most rows of a box and terms of a run, or half of that if x is read where it lies */
enum { WANTED_ITEMS = 16, SLAB_DEPTH = 1024, ITEM_RESULTS = 32 << 10 };

/* The loops, from the outermost. The first three number the items. */
enum { SLABS, BOXES, PARTS, RUNS, BLOCKS, LEVELS };

typedef struct plan {
    dia_post_ops post_ops;
    int64_t rows, depth, columns, counts[LEVELS];
    int64_t x_row, x_step, weight_step, weight_column, y_row;
    int vectors;
    int64_t width, group, pitch; /* the pitch of packed rows, or 0 if x is read where it lies */
    int64_t block_floats, box_floats;
    int64_t *a_rows, *c_rows, *residual_rows; /* of a group */
} plan;

typedef struct range {
    int64_t first, count;
} range;

typedef struct block {
    int64_t at[LEVELS];
    range rows, terms, columns;
    dia_sheet x, weight, y; /* from those on */
} block;

/* One of `parts` even parts, which start at multiples of `unit`. */
static range part_of(int64_t size, int64_t unit, int64_t parts, int64_t index) {
    int64_t units = dia_ceil_div(size, unit), first = index * units / parts * unit;
    return (range){first, dia_min((index + 1) * units / parts * unit, size) - first};
}

static block block_at(const plan *p, void *const *data, int64_t index) {
    block b;
    const int64_t *at = b.at, *counts = p->counts;
    dia_unravel(index, counts, LEVELS, b.at);
    range slab = part_of(p->depth, LINE, counts[SLABS], at[SLABS]);
    b.terms = part_of(slab.count, LINE, counts[RUNS], at[RUNS]);
    b.terms.first += slab.first;
    b.rows = part_of(p->rows, TILE_ROWS, counts[BOXES], at[BOXES]);
    b.columns = part_of(p->columns, p->width, counts[PARTS] * counts[BLOCKS], at[PARTS] * counts[BLOCKS] + at[BLOCKS]);
    float *x = data[DIA_X_DATA], *weight = data[DIA_WEIGHT_DATA], *y = data[p->post_ops.y];
    b.x = (dia_sheet){x + b.rows.first * p->x_row + b.terms.first * p->x_step, p->x_row, p->x_step};
    b.weight = (dia_sheet){weight + b.terms.first * p->weight_step + b.columns.first * p->weight_column, p->weight_step,
                           p->weight_column};
    b.y = (dia_sheet){y + (at[SLABS] * p->rows + b.rows.first) * p->y_row + b.columns.first, p->y_row, 1};
    return b;
}

/* Part `index` of `parts` of a sheet's runs, if it has any. */
static void ask_for(dia_prefetch *prefetch, dia_sheet sheet, int64_t rows, int64_t columns, int64_t parts,
                    int64_t index) {
    bool is_turned = sheet.column_step != 1;
    range runs = part_of(is_turned ? columns : rows, 1, parts, index);
    int64_t step = (is_turned ? sheet.column_step : sheet.row_step) * (int64_t)sizeof(float);
    int64_t bytes = (is_turned ? rows : columns) * (int64_t)sizeof(float);
    if (!runs.count || !step || (is_turned && sheet.row_step != 1) || prefetch->count == DIA_MAX_REGIONS)
        return;
    uintptr_t start = (uintptr_t)sheet.data + (uintptr_t)(runs.first * step);
    if (step == bytes) {
        bytes *= runs.count;
        runs.count = 1;
    }
    prefetch->regions[prefetch->count++] =
        (dia_prefetch_region){start,
                              dia_ceil_div(bytes + (int64_t)(start % DIA_LINE_BYTES), DIA_LINE_BYTES),
                              {1, 1, runs.count},
                              {0, 0, step}};
}

static dia_sheet from_row(dia_sheet sheet, int64_t row) {
    sheet.data += row * sheet.row_step;
    return sheet;
}

/* An operand of the post-ops, at a row of the block. */
static dia_sheet operand_at(const block *b, int64_t row, float *data, const int64_t *strides) {
    dia_sheet sheet = {data + b->columns.first * strides[DIA_CHANNEL], strides[DIA_WIDTH], strides[DIA_CHANNEL]};
    return from_row(sheet, b->rows.first + row);
}

/* The processor itself sees the rows of x coming, and stores need not wait. */
static void ask_for_operands(const dia_post_ops *post_ops, void *const *data, const block *b, int64_t row, int64_t rows,
                             dia_prefetch *prefetch) {
    int64_t columns = b->columns.count;
    if (post_ops->residual)
        ask_for(prefetch, operand_at(b, row, data[post_ops->residual], post_ops->residual_strides), rows, columns, 1,
                0);
    for (int i = 1; post_ops->rest && i < post_ops->rest->chain.operand_count; i++)
        ask_for(prefetch, operand_at(b, row, data[post_ops->rest->places[i]], post_ops->rest->strides[i]), rows,
                columns, 1, 0);
}

static void pack_block(const plan *p, const dia_kernels *kernels, const block *b, float *to) {
    for (int64_t column = 0; column < b->columns.count; column += p->width) {
        dia_sheet from = b->weight, panel = {to + column * b->terms.count, p->width, 1};
        from.data += column * from.column_step;
        int64_t columns = dia_min(p->width, b->columns.count - column);
        if (columns < p->width)
            kernels->copy_sheet(&panel, &(dia_sheet){&(float){0}}, b->terms.count, p->width);
        kernels->copy_sheet(&panel, &from, b->terms.count, columns);
    }
}

static void run_block(const dia_cpu_task *task, const dia_epilogue *epilogue, const block *b, const block *next) {
    static const int64_t START = 0;
    const plan *p = task->params;
    const dia_post_ops *post_ops = &p->post_ops;
    float *panels = task->scratch, *box = panels + p->block_floats;
    bool is_last = b->at[RUNS] + 1 == p->counts[RUNS];
    dia_prefetch prefetch;
    dia_product product = {.columns = b->columns.count,
                           .segments = 1,
                           .depth = b->terms.count,
                           .vectors = p->vectors,
                           .accumulates = b->at[RUNS] > 0,
                           .b = panels,
                           .a_rows = p->a_rows,
                           .c_rows = p->c_rows,
                           .a_segments = &START,
                           .b_segments = &START,
                           .a_step = 1,
                           .b_step = p->width,
                           .b_panel = b->terms.count * p->width,
                           .goes_by_rows = true,
                           .epilogue = is_last && epilogue->count ? epilogue : NULL,
                           .channel = b->columns.first,
                           .row_keys = p->residual_rows,
                           .prefetch = &prefetch};
    int64_t groups = dia_ceil_div(b->rows.count, p->group),
            height = dia_tile_rows(task->kernels->registers, p->vectors);
    for (int64_t group = 0, row = 0; group < groups; group++, row += p->group) {
        product.rows = dia_min(p->group, b->rows.count - row);
        dia_sheet x = from_row(b->x, row), packed = {box + (p->counts[BLOCKS] > 1 ? row * p->pitch : 0), p->pitch, 1};
        if (p->pitch && !b->at[BLOCKS])
            task->kernels->copy_sheet(&packed, &x, product.rows, product.depth);
        product.a = p->pitch ? packed.data : x.data;
        product.c = from_row(b->y, row).data;
        if (post_ops->residual)
            product.residual = operand_at(b, row, task->data[post_ops->residual], post_ops->residual_strides).data;
        prefetch = (dia_prefetch){0};
        if (next->weight.data != b->weight.data)
            ask_for(&prefetch, next->weight, next->terms.count, next->columns.count, groups, group);
        if (is_last && group + 1 < groups)
            ask_for_operands(post_ops, task->data, b, row + p->group, dia_min(p->group, b->rows.count - row - p->group),
                             &prefetch);
        dia_pace_prefetch(&prefetch, dia_ceil_div(product.rows, height) * dia_ceil_div(product.columns, p->width));
        task->kernels->product(&product);
        dia_patch patch = {{0, 0, b->columns.first, 0, 0, b->rows.first + row},
                           {1, 1, product.columns, 1, 1, product.rows}};
        if (is_last)
            dia_finish_patch(task, post_ops, &patch, NULL, NULL, box + p->box_floats);
    }
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    dia_epilogue epilogue;
    dia_bind_epilogue(&p->post_ops, task->data, &epilogue);
    int64_t items = dia_volume(p->counts), each = p->counts[RUNS] * p->counts[BLOCKS];
    int64_t index = dia_task_begin(task, items) * each, end = dia_task_end(task, items) * each;
    bool is_packed = false, has_one_block = each * p->counts[PARTS] * p->counts[SLABS] == 1;
    for (block b = block_at(p, task->data, index), next; index < end; index++, b = next) {
        next = block_at(p, task->data, dia_min(index + 1, items * each - 1));
        if (!is_packed)
            pack_block(p, task->kernels, &b, task->scratch);
        is_packed = has_one_block;
        run_block(task, &epilogue, &b, &next);
    }
    return DIA_OK;
}

/* Makes one row of all the pixels. */
static bool flatten(dia_tensor *tensor) {
    dia_tensor flat =
        dia_permuted(tensor, (int[]){DIA_GROUP, DIA_CHANNEL, DIA_SAMPLE, DIA_DEPTH, DIA_HEIGHT, DIA_WIDTH});
    int64_t channels = tensor->shape[DIA_CHANNEL];
    if (!dia_reshape(&flat, DIA_CONV_RANK, (int64_t[]){1, 1, channels, 1, 1, dia_tensor_count(tensor) / channels}))
        return false;
    *tensor = flat;
    return true;
}

static double product_cycles(const dia_kernels *kernels, const dia_conv_problem *problem) {
    double vectors = (double)dia_ceil_div(problem->outputs, kernels->lanes), depth = (double)problem->inputs;
    double turning = problem->x.tensor.strides[DIA_CHANNEL] == 1 ? 0 : dia_transposing_cycles(kernels, problem->inputs);
    return (double)problem->grid.positions * (vectors * (depth * (vectors == 1 ? 0.6 : 0.5) + 3) + depth * turning);
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_grid *grid = &problem->grid;
    dia_tensor x = problem->x.tensor;
    if (dia_is_integer_problem(problem) || dia_view_constant(&problem->weight) || problem->groups > 1 ||
        grid->taps > 1 || grid->phases > 1 || dia_grid_is_padded(grid) ||
        dia_tensor_count(&x) / problem->inputs != grid->positions || !dia_writes_channels_last(problem) || !flatten(&x))
        return INFINITY;
    return product_cycles(dia_lowering_kernels(lowering), problem);
}

/* Each box packs the weight again, and each part reads x again, so the longer side is cut. Packing x costs more. */
static void share_out(plan *p, int64_t threads, int64_t tiles, int64_t panels) {
    int64_t *counts = p->counts;
    while (dia_volume(counts) % threads && dia_volume(counts) < 8 * threads) {
        bool is_tall = (p->pitch ? 3 : 1) * p->rows * counts[PARTS] > p->columns * counts[BOXES];
        if (counts[BOXES] < tiles && (is_tall || counts[PARTS] == panels))
            counts[BOXES]++;
        else if (counts[PARTS] < panels)
            counts[PARTS]++;
        else
            return;
    }
}

static void cut_work(plan *p, int64_t threads) {
    bool packs_x = p->x_step != 1 && p->depth > 1;
    int64_t *counts = p->counts, side = packs_x ? PACKED_SIDE : 2 * PACKED_SIDE;
    int64_t depth = dia_ceil_div(dia_ceil_div(p->depth, LINE), counts[SLABS]) * LINE;
    counts[RUNS] = dia_ceil_div(depth, side);
    depth = dia_min(dia_round_up(dia_ceil_div(depth, counts[RUNS]), LINE), p->depth);
    p->pitch = packs_x ? dia_odd_lines(depth) : 0;
    int64_t panels = dia_ceil_div(p->columns, p->width), tiles = dia_ceil_div(p->rows, TILE_ROWS);
    counts[BOXES] = dia_ceil_div(p->rows, side);
    counts[PARTS] = 1;
    share_out(p, threads, tiles, panels);
    int64_t most = dia_max(dia_cache_size() * 3 / 8 / (int64_t)sizeof(float) / (depth * p->width), 1);
    counts[BLOCKS] = dia_min(dia_ceil_div(panels, counts[PARTS] * most), panels / counts[PARTS]);
    int64_t columns = dia_ceil_div(panels, counts[PARTS] * counts[BLOCKS]) * p->width;
    int64_t rows = dia_ceil_div(tiles, counts[BOXES]) * TILE_ROWS;
    p->group = dia_min(dia_max(GROUP_FLOATS / dia_max(columns, depth) / GROUP_ROWS, 1) * GROUP_ROWS, rows);
    p->block_floats = dia_round_up(depth * columns, LINE);
    p->box_floats = (counts[BLOCKS] > 1 ? rows : p->group) * p->pitch;
}

static void add_step(dia_lowering *lowering, const dia_conv_problem *problem, int64_t slabs) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const int64_t *x = problem->x.tensor.strides, *weight = problem->weight.tensor.strides;
    plan p = {.rows = problem->grid.positions,
              problem->inputs,
              problem->outputs,
              {slabs},
              x[DIA_WIDTH],
              x[DIA_CHANNEL],
              weight[DIA_WEIGHT_INPUT],
              weight[DIA_WEIGHT_OUTPUT],
              problem->y.tensor.strides[DIA_WIDTH],
              dia_panel_vectors(kernels, problem->outputs)};
    p.width = (int64_t)p.vectors * kernels->lanes;
    double cycles = product_cycles(kernels, problem) + (double)(p.depth * p.columns) / 2;
    int64_t tasks = dia_lower_task_count(lowering, cycles, INT64_MAX);
    cut_work(&p, dia_min(dia_lowering_threads(lowering), tasks));
    p.a_rows = dia_lower_alloc(lowering, 3 * p.group, sizeof *p.a_rows);
    if (!p.a_rows || !dia_plan_post_ops(lowering, &p.post_ops, problem, true))
        return;
    p.c_rows = p.a_rows + p.group;
    p.residual_rows = p.c_rows + p.group;
    for (int64_t row = 0; row < p.group; row++) {
        p.a_rows[row] = row * (p.pitch ? p.pitch : p.x_row);
        p.c_rows[row] = row * p.y_row;
        p.residual_rows[row] = row * p.post_ops.residual_strides[DIA_WIDTH];
    }
    dia_lower_conv_step(
        lowering, problem, &problem->weight, false,
        (dia_step_request){"direct, by blocks", run, &p, sizeof p,
                           .tasks = dia_min(dia_even_tasks(tasks, dia_volume(p.counts)), dia_volume(p.counts)),
                           .scratch = (p.block_floats + p.box_floats) * (int64_t)sizeof(float) + p.post_ops.scratch});
}

static void lower(dia_lowering *lowering, const dia_conv_problem *given) {
    dia_conv_problem problem = *given;
    bool is_flat = dia_writes_channels_last(given) && flatten(&problem.x.tensor) && flatten(&problem.y.tensor);
    for (int i = 1; is_flat && i < problem.chain.operand_count; i++)
        is_flat = flatten(&problem.operands[i].tensor);
    /* Moments are worth gathering only from larger patches. */
    if (!is_flat || dia_has_typed_chain(given) || given->moments) {
        dia_conv_by_channels.lower(lowering, given);
        return;
    }
    problem.grid = dia_pointwise_grid(problem.y.tensor.shape);
    int64_t rows = problem.grid.positions, results = rows * problem.outputs;
    int64_t slabs = dia_min(WANTED_ITEMS / dia_ceil_div(results, ITEM_RESULTS), problem.inputs / SLAB_DEPTH) & ~1;
    dia_cpu_view y = problem.y;
    if (!slabs || problem.chain.link_count || y.tensor.strides[DIA_WIDTH] != problem.outputs) {
        add_step(lowering, &problem, 1);
        return;
    }
    dia_cpu_view parts = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_F32, 2, {slabs, results}}, NULL);
    problem.y = (dia_cpu_view){y.tensor, parts.buffer};
    add_step(lowering, &problem, slabs);
    dia_lower_sum_of_parts(lowering, &y, &parts);
}

const dia_conv_method dia_conv_by_blocks = {cost, lower};
