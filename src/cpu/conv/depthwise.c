/* Depthwise convolution with channels last, row by row. It does too little arithmetic to pay for staging,
 * so the kernel sees the borders itself. */

#include "cpu/conv/panels.h"
#include "cpu/conv/tail.h"
#include "cpu/lower/lowerings.h"

#include <math.h>

enum { MOST_PHASES = 4096, LEAST_PIXELS = 16, PATCH_BYTES = 32 << 10 };

typedef struct placed_run {
    dia_tap_run run;
    int64_t phase;
    int64_t shifts[DIA_GRID_X]; /* along the outer axes */
} placed_run;

typedef struct plan {
    dia_grid grid;
    dia_boxes boxes;
    dia_tail tail;
    int64_t channels, x_strides[DIA_CONV_RANK];
    placed_run *runs; /* sorted by phase */
    int64_t run_count;
    int64_t held_floats; /* of a patch that waits in scratch for its layout to change */
} plan;

/* Keeps the runs whose row lies inside the input, for the row at grid position `at`. */
static int select_runs(const plan *p, const placed_run *runs, int64_t count, const int64_t *at, dia_tap_run *chosen) {
    int kept = 0;
    for (const placed_run *placed = runs; placed < runs + count; placed++) {
        dia_tap_run run = placed->run;
        bool is_inside = true;
        for (int i = 0; i < DIA_GRID_X && is_inside; i++) {
            int64_t position = at[i] * p->grid.axes[i].step + placed->shifts[i];
            is_inside = position >= 0 && position < p->grid.axes[i].in;
            run.row += is_inside ? position * p->x_strides[dia_tensor_axis(i)] : 0;
        }
        run.shift += at[DIA_GRID_X] * p->grid.axes[DIA_GRID_X].step;
        if (is_inside)
            chosen[kept++] = run;
    }
    return kept;
}

typedef struct item {
    const dia_cpu_task *task;
    dia_depthwise row;
    dia_box box;
    float *out;
    int64_t out_origin, out_strides[DIA_CONV_RANK];
} item;

static void convolve_phase(const plan *p, item *it, int64_t phase, const placed_run *runs, int64_t count) {
    int64_t phases[DIA_GRID_AXES], index[DIA_GRID_AXES] = {0}, at[DIA_GRID_AXES], output[DIA_CONV_RANK] = {0};
    dia_box box = it->box;
    dia_split_phase(&p->grid, phase, phases);
    if (!dia_clip_to_phase(&p->grid, phases, &box))
        return;
    dia_depthwise *row = &it->row;
    row->pixels = box.count[DIA_GRID_X];
    row->out_step = it->out_strides[DIA_WIDTH] * p->grid.axes[DIA_GRID_X].phases;
    do {
        for (int i = 0; i < DIA_GRID_AXES; i++) {
            at[i] = box.start[i] + index[i];
            output[dia_tensor_axis(i)] = at[i] * p->grid.axes[i].phases + p->grid.axes[i].origin + phases[i];
        }
        row->run_count = select_runs(p, runs, count, at, (dia_tap_run *)row->runs);
        row->out = it->out + (dia_offset_of(output, it->out_strides, DIA_CONV_RANK) - it->out_origin);
        if (p->tail.residual)
            row->residual = (const float *)it->task->data[p->tail.residual] +
                            dia_offset_of(output, p->tail.residual_strides, DIA_CONV_RANK);
        it->task->kernels->depthwise(row);
    } while (dia_next_index(index, box.count, DIA_GRID_X));
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    const dia_grid_axis *x = &p->grid.axes[DIA_GRID_X];
    dia_epilogue epilogue;
    dia_bind_epilogue(&p->tail, task->data, &epilogue);
    float *held = task->scratch, *chain_scratch = held + p->held_floats;
    item it = {task,
               {.channels = p->channels,
                .stride = x->step,
                .in_pixels = x->in,
                .runs = (dia_tap_run *)((char *)chain_scratch + p->tail.scratch),
                .in = task->data[DIA_X_DATA],
                .weights = task->data[DIA_WEIGHT_DATA],
                .weight_step = p->channels * x->phases,
                .in_step = p->x_strides[DIA_WIDTH],
                .residual_step = p->tail.residual_strides[DIA_WIDTH] * x->phases,
                .epilogue = &epilogue},
               .out = p->held_floats ? held : task->data[p->tail.y]};
    for (int64_t i = dia_task_begin(task, p->boxes.count), end = dia_task_end(task, p->boxes.count); i < end; i++) {
        it.box = dia_box_at(&p->grid, &p->boxes, i);
        dia_box outputs = dia_output_box(&p->grid, &it.box);
        dia_patch patch = dia_patch_of(&outputs, 0, 0, 1);
        patch.count[DIA_GROUP] = p->channels;
        dia_aim_patch(&p->tail, &patch, p->held_floats ? p->channels : 0, it.out_strides, &it.out_origin);
        for (int64_t phase = 0, first = 0, last = 0; phase < p->grid.phases; phase++, first = last) {
            while (last < p->run_count && p->runs[last].phase == phase)
                last++;
            convolve_phase(p, &it, phase, p->runs + first, last - first);
        }
        dia_finish_patch(task, &p->tail, &patch, p->held_floats ? held : NULL, it.out_strides, chain_scratch);
    }
    return DIA_OK;
}

/* The run that starts at tap `first` along x. Its taps are every `period`-th, which are those of one phase. */
static int run_length(const dia_grid_axis *x, int64_t first, int64_t period) {
    int64_t left = dia_ceil_div(x->taps - first, period);
    if (dia_abs(x->dilation) > 1 || x->step > 2)
        return 1;
    return (int)dia_ceil_div(left, dia_ceil_div(left, DIA_MAX_TAP_RUN));
}

static bool list_runs(dia_lowering *lowering, plan *p) {
    const dia_grid *grid = &p->grid;
    const dia_grid_axis *x = &grid->axes[DIA_GRID_X];
    p->runs = dia_lower_alloc(lowering, grid->taps, sizeof *p->runs);
    for (int64_t row = 0; p->runs && row < grid->taps; row += x->taps)
        for (int64_t start = 0; start < dia_min(x->phases, x->taps); start++)
            for (int64_t t = start, length; t < x->taps; t += length * x->phases) {
                int64_t taps[DIA_GRID_AXES], at = p->run_count++;
                dia_split_tap(grid, row + t, taps);
                length = run_length(x, t, x->phases);
                placed_run placed = {{0, dia_tap_shift(x, t), (row + t) * p->channels, (int)length},
                                     dia_flat_phase(grid, taps)};
                for (int i = 0; i < DIA_GRID_X; i++)
                    placed.shifts[i] = dia_tap_shift(&grid->axes[i], taps[i]);
                for (; at && p->runs[at - 1].phase > placed.phase; at--)
                    p->runs[at] = p->runs[at - 1];
                p->runs[at] = placed;
            }
    return p->runs != NULL;
}

static bool writes_channels_last(const dia_conv_problem *problem) {
    return !problem->y.tensor.rank || dia_has_channels_last(&problem->y.tensor);
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    if (dia_is_integer_problem(problem))
        return INFINITY;
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_grid *grid = &problem->grid;
    if (problem->inputs != 1 || problem->outputs != 1 || problem->groups == 1 || grid->phases > MOST_PHASES)
        return INFINITY;
    double channels = (double)problem->groups, width = (double)grid->axes[DIA_GRID_X].size;
    double vectors = (double)dia_ceil_div(problem->groups, kernels->lanes) * ceil(width / 8) * 8 / width;
    double cycles = vectors * (0.7 * (double)grid->taps + 3 * (double)grid->phases) + 80 * (double)grid->phases / width;
    double moved = dia_has_channels_last(&problem->x.tensor) ? 0 : 1.5 * (double)dia_tensor_count(&problem->x.tensor);
    moved += writes_channels_last(problem) ? 0 : (double)grid->positions * (double)grid->phases * channels;
    return (double)grid->positions * cycles + moved * dia_transposing_cycles(kernels, problem->groups);
}

static void lower(dia_lowering *lowering, const dia_conv_problem *given) {
    dia_conv_problem problem = *given;
    problem.x = dia_with_channels_last(lowering, &given->x);
    plan p = {problem.grid, .channels = problem.groups};
    for (int axis = 0; axis < DIA_CONV_RANK; axis++)
        p.x_strides[axis] = problem.x.tensor.strides[axis];
    if (!dia_plan_tail(lowering, &p.tail, &problem, true) || !list_runs(lowering, &p))
        return;
    double cycles =
        cost(lowering, &problem) + dia_chain_cycles(&problem.chain) / 4 * (double)dia_tensor_count(&problem.y.tensor);
    int64_t tasks = dia_lower_task_count(lowering, cycles, INT64_MAX), pixels = dia_ceil_div(p.grid.positions, tasks);
    bool is_held = !writes_channels_last(&problem);
    if (is_held || p.tail.rest || p.grid.phases > 1)
        pixels = dia_min(pixels, dia_max(PATCH_BYTES / (int64_t)sizeof(float) / (p.channels * p.grid.phases), 64));
    p.boxes = dia_cut_grid(&p.grid, dia_max(pixels, LEAST_PIXELS), dia_lowering_threads(lowering));
    p.held_floats = is_held ? dia_round_up(p.boxes.positions * p.grid.phases * p.channels, 16) : 0;
    /* The groups are packed as the outputs of one panel. */
    problem.weight.tensor = dia_permuted(&problem.weight.tensor, (int[]){1, 0, 2, 3, 4, 5});
    dia_cpu_view weights = dia_pack_panels(lowering, &problem.weight, p.channels);
    int64_t scratch =
        p.held_floats * (int64_t)sizeof(float) + p.tail.scratch + p.run_count * (int64_t)sizeof(dia_tap_run);
    dia_lower_conv_step(lowering, &problem, &weights, false,
                        (dia_step_request){"depthwise", run, &p, sizeof p,
                                           .tasks = dia_even_tasks(tasks, p.boxes.count), .scratch = scratch});
}

const dia_conv_method dia_conv_depthwise = {cost, lower};
