/* Depthwise convolution of 8-bit values with channels last, in boxes of pixels and a few vectors of channels, which
 * stay in cache from their staging to their store. */

#include "cpu/conv/post_ops.h"
#include "cpu/lower/lowerings.h"
#include "tensor/element.h"

#include <math.h>

enum { ROWS = DIA_GRID_X - 1, DEPTH = ROWS - 1 };
enum { BOX_PIXELS = 512, WIDEST_BOX = 64, VECTORS = 2, LEAST_HALVED_ROWS = 12, MOST_WORDS = 8192, LINE = 64 };

typedef struct plan {
    dia_grid grid;
    dia_boxes boxes;
    dia_post_ops post_ops;
    dia_byte_depthwise job;
    int64_t channels, lanes, sample_step;
    int64_t blocks, block; /* an item is a box and a block of channels */
    int64_t staged_words, held_floats;
} plan;

static int64_t pairs_of(const dia_grid *grid) {
    return grid->axes[ROWS].taps * dia_ceil_div(grid->axes[DIA_GRID_X].taps, 2);
}

/* The words from one pair of taps to the next. The stride is 1 or 2. */
static int64_t pair_step(const dia_grid_axis *x) {
    return 2 * x->dilation / x->step;
}

static int64_t words_for(const dia_grid *grid, int64_t pixels) {
    return pixels + (grid->axes[DIA_GRID_X].taps - 1) / 2 * pair_step(&grid->axes[DIA_GRID_X]);
}

static int64_t lines_for(const dia_grid *grid, int64_t rows) {
    return (rows - 1) * grid->axes[ROWS].step + (grid->axes[ROWS].taps - 1) * grid->axes[ROWS].dilation + 1;
}

static dia_boxes cut(const dia_grid *grid) {
    int64_t width = grid->axes[DIA_GRID_X].size, height = grid->axes[ROWS].size;
    int64_t across = dia_ceil_div(width, dia_max(WIDEST_BOX, BOX_PIXELS / height)),
            columns = dia_ceil_div(width, across);
    int64_t down = dia_ceil_div(height, dia_max(BOX_PIXELS / columns, 1)), samples = grid->axes[0].size;
    /* Threads that take rows, as those of the layers around do, fetch little from each other's caches. */
    down += down * samples % 2 && height >= down + 1 && height >= LEAST_HALVED_ROWS;
    int64_t rows = dia_ceil_div(height, down);
    return (dia_boxes){{samples, 1, down, across}, {1, 1, rows, columns}, samples * down * across, rows * columns};
}

static double staged_words(const dia_grid *grid, const dia_boxes *boxes) {
    return (double)lines_for(grid, boxes->largest[ROWS]) * (double)words_for(grid, boxes->largest[DIA_GRID_X]);
}

static void convolve(const dia_cpu_task *task, dia_byte_depthwise *job, const dia_box *box, int64_t first,
                     int64_t count) {
    const plan *p = task->params;
    const uint8_t *x = (const uint8_t *)task->data[DIA_X_DATA] + box->start[0] * p->sample_step;
    float *held = (float *)task->scratch + p->staged_words;
    job->sums_step = count;
    for (int64_t done = 0; done < count; done += p->lanes) {
        int64_t c = dia_min(done, count - p->lanes);
        job->x = x + first + c;
        job->weights = (const int32_t *)task->data[DIA_WEIGHT_DATA] + first + c;
        job->sums = held + c;
        task->kernels->depthwise_bytes(job);
    }
    dia_patch patch = dia_patch_of(box, first, 0, 1);
    patch.count[DIA_GROUP] = count;
    int64_t strides[DIA_CONV_RANK], origin;
    dia_aim_patch(&p->post_ops, &patch, count, strides, &origin);
    dia_finish_patch(task, &p->post_ops, &patch, held, strides, held + p->held_floats);
}

/* Channels that fill no vector join those before them. */
static int64_t end_of(const plan *p, int64_t first, int64_t count) {
    return first + count + p->lanes > p->channels ? p->channels : first + count;
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    const dia_grid_axis *rows = &p->grid.axes[ROWS], *columns = &p->grid.axes[DIA_GRID_X];
    const uint8_t *zero = task->data[DIA_X_ZERO_DATA];
    dia_byte_depthwise job = p->job;
    job.zero = zero ? *zero : 0;
    job.staged = task->scratch;
    int64_t items = p->boxes.count * p->blocks;
    for (int64_t i = dia_task_begin(task, items); i < dia_task_end(task, items); i++) {
        dia_box box = dia_box_at(&p->grid, &p->boxes, i / p->blocks);
        job.rows = box.count[ROWS];
        job.pixels = box.count[DIA_GRID_X];
        job.lines = lines_for(&p->grid, job.rows);
        job.first_row = box.start[ROWS] * rows->step + rows->first_shift;
        job.first_column = box.start[DIA_GRID_X] * columns->step + columns->first_shift;
        for (int64_t first = i % p->blocks * p->block, last = end_of(p, first, p->block), end; first < last;
             first = end) {
            end = end_of(p, first, VECTORS * p->lanes);
            convolve(task, &job, &box, first, end - first);
        }
    }
    return DIA_OK;
}

typedef struct packing {
    int64_t channels, rows, taps, channel_step, row_step, tap_step, zero_step, dtype;
} packing;

/* [pair][channel] */
static dia_status pack(const dia_cpu_task *task) {
    const packing *p = task->params;
    dia_tensor weights = {task->data[0], (dia_dtype)p->dtype}, zeros = {task->data[1], weights.dtype};
    int16_t *to = task->data[2];
    for (int64_t r = 0; r < p->rows; r++)
        for (int64_t pair = 0; pair < p->taps; pair += 2)
            for (int64_t c = 0; c < p->channels; c++) {
                int64_t zero = zeros.data ? dia_get_int(&zeros, c * p->zero_step) : 0;
                for (int64_t t = pair, at = c * p->channel_step + r * p->row_step; t < pair + 2; t++)
                    *to++ = (int16_t)(t < p->taps ? dia_get_int(&weights, at + t * p->tap_step) - zero : 0);
            }
    return DIA_OK;
}

static dia_cpu_view packed_weights(dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_tensor *w = &problem->weight.tensor;
    packing p = {problem->groups,
                 w->shape[DIA_HEIGHT],
                 w->shape[DIA_WIDTH],
                 w->strides[DIA_WEIGHT_GROUP],
                 w->strides[DIA_HEIGHT],
                 w->strides[DIA_WIDTH],
                 problem->weight_zero.tensor.strides[0],
                 w->dtype};
    dia_cpu_view views[] = {problem->weight, problem->weight_zero};
    return dia_lower_derived(lowering, &(dia_step_request){"pack weights", pack, &p, sizeof p, views, 2, 0, 1},
                             pairs_of(&problem->grid) * problem->groups);
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_grid *grid = &problem->grid;
    const dia_grid_axis *depth = &grid->axes[DEPTH], *x = &grid->axes[DIA_GRID_X];
    if (!dia_is_integer_problem(problem) || problem->inputs != 1 || problem->outputs != 1 ||
        problem->groups < kernels->lanes || x->dilation < 0 || x->step > 2 || depth->size * depth->taps > 1 ||
        depth->first_shift || (problem->y.tensor.rank && !dia_has_channels_last(&problem->y.tensor)))
        return INFINITY;
    dia_boxes boxes = cut(grid);
    if (staged_words(grid, &boxes) > MOST_WORDS)
        return INFINITY;
    double sums = (double)(boxes.largest[ROWS] * dia_round_up(boxes.largest[DIA_GRID_X], DIA_BYTE_TILE));
    double cycles = 1.5 * staged_words(grid, &boxes) + sums * (0.5 * (double)pairs_of(grid) + 1);
    double moved = dia_has_channels_last(&problem->x.tensor) ? 0 : 1.5 * (double)dia_tensor_count(&problem->x.tensor);
    return cycles * (double)boxes.count * (double)dia_ceil_div(problem->groups, kernels->lanes) +
           moved * dia_transposing_cycles(kernels, problem->groups);
}

static bool describe_job(dia_lowering *lowering, plan *p, const dia_tensor *x) {
    const dia_grid_axis *rows = &p->grid.axes[ROWS], *columns = &p->grid.axes[DIA_GRID_X];
    int64_t words = words_for(&p->grid, p->boxes.largest[DIA_GRID_X]), pairs = pairs_of(&p->grid);
    int64_t *offsets = dia_lower_alloc(lowering, pairs, sizeof *offsets), across = pairs / rows->taps;
    for (int64_t t = 0; offsets && t < pairs; t++)
        offsets[t] = t / across * rows->dilation * words + t % across * pair_step(columns);
    p->job = (dia_byte_depthwise){.in_rows = rows->in,
                                  .in_columns = columns->in,
                                  .row_step = x->strides[DIA_HEIGHT],
                                  .pixel_step = x->strides[DIA_WIDTH],
                                  .is_signed = x->dtype == DIA_I8,
                                  .stride = columns->step,
                                  .dilation = columns->dilation,
                                  .words = words,
                                  .row_words = rows->step * words,
                                  .pairs = pairs,
                                  .weight_step = p->channels,
                                  .offsets = offsets};
    return offsets != NULL;
}

static void lower(dia_lowering *lowering, const dia_conv_problem *given) {
    dia_conv_problem problem = *given;
    problem.x = dia_with_channels_last(lowering, &given->x);
    int64_t lanes = dia_lowering_kernels(lowering)->lanes;
    plan p = {problem.grid, cut(&problem.grid), .channels = problem.groups, lanes,
              problem.x.tensor.strides[DIA_SAMPLE]};
    if (!dia_plan_late_post_ops(lowering, &p.post_ops, &problem) || !describe_job(lowering, &p, &problem.x.tensor))
        return;
    p.block = LINE; /* two threads seldom write to one cache line */
    p.blocks = dia_ceil_div(p.channels - lanes + 1, p.block);
    p.staged_words = dia_round_up(((int64_t)staged_words(&p.grid, &p.boxes) + DIA_BYTE_TILE) * lanes, 16);
    p.held_floats = dia_round_up((p.boxes.positions + DIA_BYTE_TILE) * (VECTORS + 1) * lanes, 16);
    double cycles =
        cost(lowering, &problem) + dia_chain_cycles(&problem.chain) / 4 * (double)dia_tensor_count(&problem.y.tensor);
    int64_t items = p.boxes.count * p.blocks,
            tasks = dia_even_tasks(dia_lower_task_count(lowering, cycles, items), items);
    int64_t scratch = (p.staged_words + p.held_floats) * (int64_t)sizeof(float) + p.post_ops.scratch;
    dia_cpu_view weights = packed_weights(lowering, &problem);
    dia_lower_conv_step(lowering, &problem, &weights, false,
                        (dia_step_request){"depthwise, int16", run, &p, sizeof p, .tasks = tasks, .scratch = scratch});
}

const dia_conv_method dia_conv_depthwise_bytes = {cost, lower};
