/* Depthwise convolution with channels last, row by row. It does too little arithmetic to pay for staging,
 * so the kernel sees the borders itself. */

#include "cpu/conv/post_ops.h"
#include "cpu/conv/taps.h"
#include "cpu/lower/lowerings.h"

#include <math.h>

enum { MOST_PHASES = 4096, LEAST_PIXELS = 16, PATCH_BYTES = 32 << 10, FEW_PIXELS = 112, CHANNEL_UNIT = 32 };

typedef struct plan {
    dia_grid grid;
    dia_boxes boxes;
    dia_post_ops post_ops;
    int64_t channels, x_strides[DIA_CONV_RANK];
    int64_t parts; /* of the channels */
    dia_tap_lists taps;
    int64_t held_floats; /* of a patch that waits in scratch for its layout to change */
} plan;

/* Lists the rows of a phase that lie inside the input, for the row at grid position `at`. */
static int64_t select_rows(const plan *p, int64_t phase, const float *x, const int64_t *at, dia_tap_row *rows) {
    int64_t kept = 0;
    for (int64_t r = p->taps.first_rows[phase]; r < p->taps.first_rows[phase + 1]; r++) {
        dia_tap_row row = {x, p->taps.rows[r].weights};
        bool is_inside = true;
        for (int i = 0; i < DIA_GRID_X && is_inside; i++) {
            int64_t position = at[i] * p->grid.axes[i].step + p->taps.rows[r].shifts[i];
            is_inside = position >= 0 && position < p->grid.axes[i].in;
            row.in += is_inside ? position * p->x_strides[dia_tensor_axis(i)] : 0;
        }
        if (is_inside)
            rows[kept++] = row;
    }
    return kept;
}

typedef struct item {
    const dia_cpu_task *task;
    dia_depthwise row;
    dia_box box;
    int64_t channel; /* the first */
    float *out;
    int64_t out_origin, out_strides[DIA_CONV_RANK];
} item;

static void convolve_phase(const plan *p, item *it, int64_t phase) {
    int64_t phases[DIA_GRID_AXES], index[DIA_GRID_AXES] = {0}, at[DIA_GRID_AXES],
                                   output[DIA_CONV_RANK] = {0, it->channel};
    dia_box box = it->box;
    dia_split_phase(&p->grid, phase, phases);
    if (!dia_clip_to_phase(&p->grid, phases, &box))
        return;
    dia_depthwise *row = &it->row;
    const int64_t *runs = &p->taps.first_runs[phases[DIA_GRID_X]], outer = phase / p->grid.axes[DIA_GRID_X].phases;
    row->runs = p->taps.runs + runs[0];
    row->run_count = runs[1] - runs[0];
    row->first = box.start[DIA_GRID_X];
    row->pixels = box.count[DIA_GRID_X];
    row->out_step = it->out_strides[DIA_WIDTH] * p->grid.axes[DIA_GRID_X].phases;
    do {
        for (int i = 0; i < DIA_GRID_AXES; i++) {
            at[i] = box.start[i] + index[i];
            output[dia_tensor_axis(i)] = at[i] * p->grid.axes[i].phases + p->grid.axes[i].origin + phases[i];
        }
        row->row_count = select_rows(p, outer, (const float *)it->task->data[DIA_X_DATA] + it->channel, at,
                                     (dia_tap_row *)row->rows);
        row->out = it->out + (dia_offset_of(output, it->out_strides, DIA_CONV_RANK) - it->out_origin);
        if (p->post_ops.residual)
            row->residual = (const float *)it->task->data[p->post_ops.residual] +
                            dia_offset_of(output, p->post_ops.residual_strides, DIA_CONV_RANK);
        it->task->kernels->depthwise(row);
    } while (dia_next_index(index, box.count, DIA_GRID_X));
}

/* Narrows the item to a part of the channels, of which the last takes what is left over. */
static void take_channels(const plan *p, item *it, int64_t part, dia_epilogue *epilogue) {
    int64_t units = p->channels / CHANNEL_UNIT, end = units * (part + 1) / p->parts * CHANNEL_UNIT;
    it->channel = units * part / p->parts * CHANNEL_UNIT;
    it->row.channels = (part + 1 < p->parts ? end : p->channels) - it->channel;
    it->row.weights = (const float *)it->task->data[DIA_WEIGHT_DATA] + it->channel * p->grid.taps;
    dia_bind_epilogue(&p->post_ops, it->task->data, epilogue);
    for (dia_stage *stage = epilogue->stages; stage < epilogue->stages + epilogue->count; stage++) {
        stage->factor = stage->factor ? stage->factor + it->channel : NULL;
        stage->term = stage->term ? stage->term + it->channel : NULL;
    }
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    const dia_grid_axis *x = &p->grid.axes[DIA_GRID_X];
    dia_epilogue epilogue;
    float *held = task->scratch, *chain_scratch = held + p->held_floats;
    item it = {task,
               dia_depthwise_of(&p->grid, p->channels, task->data[DIA_WEIGHT_DATA],
                                (char *)chain_scratch + dia_round_up(p->post_ops.scratch, sizeof(dia_tap_row))),
               .out = p->held_floats ? held : task->data[p->post_ops.y]};
    it.row.in_step = p->x_strides[DIA_WIDTH];
    it.row.residual_step = p->post_ops.residual_strides[DIA_WIDTH] * x->phases;
    it.row.epilogue = &epilogue;
    int64_t total = p->boxes.count * p->parts;
    for (int64_t i = dia_task_begin(task, total), end = dia_task_end(task, total); i < end; i++) {
        take_channels(p, &it, i / p->boxes.count, &epilogue);
        it.box = dia_box_at(&p->grid, &p->boxes, i % p->boxes.count);
        dia_box outputs = dia_output_box(&p->grid, &it.box);
        dia_patch patch = dia_patch_of(&outputs, it.channel, 0, 1);
        patch.count[DIA_GROUP] = it.row.channels;
        dia_aim_patch(&p->post_ops, &patch, p->held_floats ? p->channels : 0, it.out_strides, &it.out_origin);
        for (int64_t phase = 0; phase < p->grid.phases; phase++)
            convolve_phase(p, &it, phase);
        dia_finish_patch(task, &p->post_ops, &patch, p->held_floats ? held : NULL, it.out_strides, chain_scratch);
    }
    return DIA_OK;
}

static bool writes_channels_last(const dia_conv_problem *problem) {
    return !problem->y.tensor.rank || dia_has_channels_last(&problem->y.tensor);
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    if (dia_is_integer_problem(problem))
        return INFINITY;
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_grid *grid = &problem->grid;
    if (dia_is_integer_problem(problem) || problem->inputs != 1 || problem->outputs != 1 || problem->groups == 1 ||
        grid->phases > MOST_PHASES)
        return INFINITY;
    double channels = (double)problem->groups, width = (double)grid->axes[DIA_GRID_X].size;
    double vectors = (double)dia_ceil_div(problem->groups, kernels->lanes) * ceil(width / 8) * 8 / width;
    double tap = problem->groups < kernels->lanes ? 1 : dia_abs(grid->axes[DIA_GRID_X].dilation) > 1 ? 0.8 : 0.55;
    double cycles =
        vectors * (tap * (double)grid->taps + 2.5 * (double)grid->phases) + 80 * (double)grid->phases / width;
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
    if (!dia_plan_post_ops(lowering, &p.post_ops, &problem, true) || !dia_sort_taps(lowering, &p.taps, &problem))
        return;
    double cycles =
        cost(lowering, &problem) + dia_chain_cycles(&problem.chain) / 4 * (double)dia_tensor_count(&problem.y.tensor);
    int64_t tasks = dia_lower_task_count(lowering, cycles, INT64_MAX);
    /* The layer before has shared out its channels, if it had so few pixels. */
    bool is_small = dia_tensor_count(&problem.x.tensor) / p.channels < FEW_PIXELS && !problem.moments;
    p.parts = is_small ? dia_clamp(p.channels / CHANNEL_UNIT / 2, 1, tasks) : 1;
    p.parts -= p.parts > dia_lowering_threads(lowering) ? p.parts % dia_lowering_threads(lowering) : 0;
    int64_t pixels = dia_ceil_div(p.grid.positions, p.parts > 1 ? 1 : tasks);
    bool is_held = !writes_channels_last(&problem);
    if (is_held || p.post_ops.rest || p.grid.phases > 1)
        pixels = dia_min(pixels, dia_max(PATCH_BYTES / (int64_t)sizeof(float) / (p.channels * p.grid.phases), 64));
    p.boxes = dia_cut_grid(&p.grid, dia_max(pixels, LEAST_PIXELS), p.parts > 1 ? 1 : dia_lowering_threads(lowering));
    p.held_floats = is_held ? dia_round_up(p.boxes.positions * p.grid.phases * p.channels, 16) : 0;
    dia_cpu_view weights = dia_pack_depthwise(lowering, &problem);
    int64_t scratch = p.held_floats * (int64_t)sizeof(float) + dia_round_up(p.post_ops.scratch, sizeof(dia_tap_row)) +
                      dia_taps_scratch(&p.grid);
    dia_lower_conv_step(lowering, &problem, &weights, false,
                        (dia_step_request){"depthwise", run, &p, sizeof p,
                                           .tasks = dia_even_tasks(tasks, p.boxes.count * p.parts),
                                           .scratch = scratch});
}

const dia_conv_method dia_conv_depthwise = {cost, lower};
