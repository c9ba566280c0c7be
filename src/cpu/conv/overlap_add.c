/* The overlap-add method of overlap_plan.h. */

#include "cpu/conv/by_planes.h"
#include "cpu/conv/overlap_plan.h"
#include "cpu/conv/post_ops.h"
#include "cpu/lower/lowerings.h"
#include "cpu/sweep.h"

#include <string.h>

enum { Z = DIA_OVERLAP_Z, Y = DIA_OVERLAP_Y, X = DIA_OVERLAP_X };
enum { MOST_DEPTH = 256, ROWS_AT_ONCE = 96, LINE = 16 };

typedef struct packing {
    int64_t shape[DIA_CONV_RANK], strides[DIA_CONV_RANK];
} packing;

/* As [group][tap along z][tap along y][output][tap along x][input]. */
static dia_status pack(const dia_cpu_task *task) {
    const packing *p = task->params;
    dia_tensor from = dia_tensor_dense(DIA_F32, DIA_CONV_RANK, p->shape, task->data[0]), to = from;
    memcpy(from.strides, p->strides, sizeof p->strides);
    to.data = task->data[1];
    dia_make_dense(&to,
                   (int[]){DIA_WEIGHT_GROUP, DIA_DEPTH, DIA_HEIGHT, DIA_WEIGHT_OUTPUT, DIA_WIDTH, DIA_WEIGHT_INPUT});
    /* Taps that are counted backwards are still read forwards, for the copy's vector path. */
    for (int axis = DIA_DEPTH; axis < DIA_CONV_RANK; axis++)
        if (from.strides[axis] < 0) {
            dia_narrow(&from, axis, p->shape[axis] - 1, p->shape[axis], -1);
            dia_narrow(&to, axis, p->shape[axis] - 1, p->shape[axis], -1);
        }
    dia_sweep sweep;
    dia_plan_copy(&sweep, &to, &from);
    dia_sweep_copy(task->kernels, &sweep, to.data, from.data, dia_task_begin(task, sweep.block_count),
                   dia_task_end(task, sweep.block_count));
    return DIA_OK;
}

static dia_cpu_view pack_weights(dia_lowering *lowering, const dia_cpu_view *weight) {
    packing p;
    memcpy(p.shape, weight->tensor.shape, sizeof p.shape);
    memcpy(p.strides, weight->tensor.strides, sizeof p.strides);
    int64_t floats = dia_tensor_count(&weight->tensor),
            tasks = dia_lower_task_count(lowering, (double)floats / 2, floats);
    return dia_lower_derived(lowering, &(dia_step_request){"pack weights", pack, &p, sizeof p, weight, 1, 0, tasks},
                             floats);
}

typedef struct plan {
    dia_overlap_plan shape;
    dia_grid grid;
    dia_post_ops post_ops;
    int64_t groups, inputs, outputs, x_strides[DIA_CONV_RANK];
    int64_t blocks, parts; /* of a group's outputs, and of those blocks */
    int64_t chunk;         /* of the inputs */
    int vectors;
    dia_phase_taps *taps; /* along x */
    int64_t *a_rows, *c_rows;
    int64_t *starts, *a_segments, *b_segments; /* each phase along z and y has those from its start to the next */
    int64_t plane, margin;                     /* of the shares, and the floats to spare on either side of them all */
    int64_t staged_floats, share_floats, held_floats;
} plan;

typedef struct item {
    const dia_cpu_task *task;
    dia_box box;
    int64_t group, left, width; /* the last two of the staged inputs */
    float *staged, *shares, *held;
    dia_epilogue epilogue;
} item;

/* Rows [first, end) of a staged slice, from the input's row at `from`, or zeros if that is NULL. */
static void stage_rows(const plan *p, const item *it, float *slice, const float *from, int64_t first, int64_t end) {
    static const float ZERO = 0;
    const int64_t *strides = p->x_strides, pitch = p->shape.pitch;
    bool is_run = !from || (it->width == pitch && strides[DIA_HEIGHT] == pitch * strides[DIA_WIDTH]);
    for (int64_t row = first; row < end; row = is_run ? end : row + 1) {
        dia_sheet source = {(float *)&ZERO};
        if (from)
            source = (dia_sheet){(float *)from + (row - first) * strides[DIA_HEIGHT], strides[DIA_CHANNEL],
                                 strides[DIA_WIDTH]};
        it->task->kernels->copy_sheet(&(dia_sheet){slice + row * pitch, p->shape.channel_step, 1}, &source, p->inputs,
                                      is_run ? (end - first) * pitch : it->width);
    }
}

static void stage(const plan *p, item *it) {
    const dia_overlap_axis *axes = p->shape.axes;
    const int64_t *start = it->box.start + 1, *count = it->box.count + 1;
    it->left = dia_clamp(start[X] + axes[X].lowest, 0, axes[X].in - 1);
    it->width = dia_clamp(start[X] + count[X] + axes[X].lowest + axes[X].halo, it->left + 1, axes[X].in) - it->left;
    int64_t top = start[Y] + axes[Y].lowest, rows = count[Y] + axes[Y].halo;
    for (int64_t slice = 0; slice < p->shape.slices; slice++) {
        int64_t z = start[Z] + axes[Z].lowest + slice * axes[Z].gap;
        int64_t first = z < 0 || z >= axes[Z].in ? rows : dia_clamp(-top, 0, rows);
        int64_t end = dia_clamp(axes[Y].in - top, first, rows);
        const int64_t at[] = {it->box.start[0], it->group, 0, z, top + first, it->left};
        const float *x = it->task->data[DIA_X_DATA];
        float *to = it->staged + slice * p->shape.slice_step;
        stage_rows(p, it, to, NULL, 0, first);
        if (first < end)
            stage_rows(p, it, to, x + dia_offset_of(at, p->x_strides, DIA_CONV_RANK), first, end);
        stage_rows(p, it, to, NULL, end, rows);
    }
}

static void multiply(const plan *p, const item *it, const dia_patch *patch, int64_t phase, int64_t rows) {
    const dia_kernels *kernels = it->task->kernels;
    int64_t taps = p->shape.axes[X].taps, total = patch->count[DIA_CHANNEL] * taps, start = p->starts[phase];
    const float *weights = (const float *)it->task->data[DIA_WEIGHT_DATA] +
                           (it->group * p->outputs * p->grid.taps + patch->start[DIA_CHANNEL] * taps) * p->inputs;
    dia_product product = {.columns = dia_round_up((rows - 1) * p->shape.pitch + it->width, kernels->lanes),
                           .segments = p->starts[phase + 1] - start,
                           .vectors = p->vectors,
                           .a_rows = p->a_rows,
                           .c_rows = p->c_rows,
                           .a_segments = p->a_segments + start,
                           .b_segments = p->b_segments + start,
                           .a_step = 1,
                           .b_step = p->shape.channel_step,
                           .goes_by_rows = true,
                           .b_panel = (int64_t)p->vectors * kernels->lanes};
    /* Two tiles of about one height are faster than a whole one and a short one. */
    int64_t height = dia_tile_rows(kernels->registers, p->vectors);
    int64_t at_once = total > height && total < 2 * height ? (total + 1) / 2 : ROWS_AT_ONCE;
    for (int64_t row = 0; row < total; row += at_once)
        for (int64_t k = 0; k < p->inputs; k += p->chunk) {
            product.rows = dia_min(at_once, total - row);
            product.depth = dia_min(p->chunk, p->inputs - k);
            product.accumulates = k > 0;
            product.a = weights + row * p->inputs + k;
            product.b = it->staged + k * product.b_step;
            product.c = it->shares + row * p->plane;
            kernels->product(&product);
        }
}

static dia_patch patch_of(const plan *p, const item *it, int64_t block) {
    dia_box box = it->box;
    for (int i = 1; i < DIA_GRID_AXES; i++) {
        const dia_overlap_axis *axis = &p->shape.axes[i - 1];
        box.start[i] *= axis->phases;
        box.count[i] = dia_min(box.count[i] * axis->phases, axis->out - box.start[i]);
    }
    int64_t first = block * p->shape.block;
    return dia_patch_of(&box, it->group, first, dia_min(p->shape.block, p->outputs - first));
}

static void compute_patch(const plan *p, const item *it, const dia_patch *patch) {
    const dia_overlap_axis *x = &p->shape.axes[X], *y = &p->shape.axes[Y];
    const dia_tensor held = dia_tensor_dense(DIA_F32, DIA_CONV_RANK, patch->count, NULL);
    const int64_t *strides = p->held_floats ? held.strides : p->post_ops.y_strides;
    float *out = p->held_floats
                     ? it->held
                     : (float *)it->task->data[p->post_ops.y] + dia_offset_of(patch->start, strides, DIA_CONV_RANK);
    dia_overlap_add job = {.shares = it->shares,
                           .channels = patch->count[DIA_CHANNEL],
                           .length = patch->count[DIA_WIDTH],
                           .out_channel = strides[DIA_CHANNEL],
                           .out_row = y->phases * strides[DIA_HEIGHT],
                           .plane = p->plane,
                           .pitch = p->shape.pitch,
                           .phases = (int32_t)x->phases,
                           .tap_count = (int32_t)x->taps,
                           .gap = (int32_t)x->gap,
                           /* Further out, as here, no tap reaches the input. */
                           .first = (int32_t)dia_clamp(it->box.start[DIA_GRID_X] + x->lowest - it->left,
                                                       -it->box.count[DIA_GRID_X] - x->halo, it->width),
                           .width = (int32_t)it->width,
                           .taps = p->taps,
                           .epilogue = &it->epilogue,
                           .channel = it->group * p->outputs + patch->start[DIA_CHANNEL]};
    for (int64_t slice = 0; slice < patch->count[DIA_DEPTH]; slice++)
        for (int64_t row = 0; row < dia_min(y->phases, patch->count[DIA_HEIGHT]); row++) {
            job.rows = dia_ceil_div(patch->count[DIA_HEIGHT] - row, y->phases);
            job.out = out + slice * strides[DIA_DEPTH] + row * strides[DIA_HEIGHT];
            multiply(p, it, patch, slice * y->phases + row, job.rows);
            it->task->kernels->overlap_add(&job);
        }
    dia_finish_patch(it->task, &p->post_ops, patch, p->held_floats ? it->held : NULL, strides,
                     it->held + p->held_floats);
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    item it = {task, .staged = task->scratch};
    it.shares = it.staged + p->staged_floats + p->margin;
    it.held = it.shares + p->share_floats + p->margin;
    dia_bind_epilogue(&p->post_ops, task->data, &it.epilogue);
    int64_t counts[] = {p->shape.boxes.count, p->groups, p->parts}, at[3], total = dia_volume(counts);
    int64_t begin = dia_task_begin(task, total), end = dia_task_end(task, total);
    dia_unravel(begin, counts, 3, at);
    for (int64_t i = begin; i < end; i++, dia_next_index(at, counts, 3)) {
        it.box = dia_box_at(&p->shape.grid, &p->shape.boxes, at[0]);
        it.group = at[1];
        if (i == begin || !at[2])
            stage(p, &it);
        for (int64_t block = at[2] * p->blocks / p->parts; block < (at[2] + 1) * p->blocks / p->parts; block++) {
            dia_patch patch = patch_of(p, &it, block);
            compute_patch(p, &it, &patch);
        }
    }
    return DIA_OK;
}

static bool list_offsets(dia_lowering *lowering, plan *p) {
    const dia_overlap_axis *axes = p->shape.axes;
    int64_t phases = axes[Z].phases * axes[Y].phases, segments = axes[Z].taps * axes[Y].taps, count = 0;
    p->taps = dia_lower_alloc(lowering, axes[X].phases, sizeof *p->taps);
    p->a_rows = dia_lower_alloc(lowering, 2 * (ROWS_AT_ONCE + segments) + phases + 1, sizeof *p->a_rows);
    if (!p->taps || !p->a_rows)
        return false;
    p->c_rows = p->a_rows + ROWS_AT_ONCE;
    p->a_segments = p->c_rows + ROWS_AT_ONCE;
    p->b_segments = p->a_segments + segments;
    p->starts = p->b_segments + segments;
    for (int64_t r = 0; r < ROWS_AT_ONCE; r++) {
        p->a_rows[r] = r * p->inputs;
        p->c_rows[r] = r * p->plane;
    }
    for (int64_t phase = 0; phase < axes[X].phases; phase++)
        p->taps[phase] = dia_taps_of_phase(&p->grid.axes[DIA_GRID_X], phase);
    for (int64_t phase = 0; phase < phases; p->starts[++phase] = count) {
        dia_phase_taps z = dia_taps_of_phase(&p->grid.axes[1 + Z], phase / axes[Y].phases);
        dia_phase_taps y = dia_taps_of_phase(&p->grid.axes[1 + Y], phase % axes[Y].phases);
        for (int64_t i = 0; i < z.count; i++)
            for (int64_t j = 0; j < y.count; j++, count++) {
                int64_t tap = (z.tap + i * axes[Z].phases) * axes[Y].taps + y.tap + j * axes[Y].phases;
                p->a_segments[count] = tap * p->outputs * axes[X].taps * p->inputs;
                p->b_segments[count] =
                    (z.shift + i) * p->shape.slice_step + (y.shift + j * axes[Y].gap) * p->shape.pitch;
            }
    }
    return true;
}

static void lower(dia_lowering *lowering, const dia_conv_problem *problem) {
    plan p = {.grid = problem->grid, .groups = problem->groups, .inputs = problem->inputs, .outputs = problem->outputs};
    const dia_overlap_plan *shape = &p.shape;
    const dia_tensor *y = &problem->y.tensor;
    memcpy(p.x_strides, problem->x.tensor.strides, sizeof p.x_strides);
    double cycles =
        dia_overlap_cost(lowering, problem) + dia_chain_cycles(&problem->chain) / 4 * (double)dia_tensor_count(y);
    int64_t tasks = dia_lower_task_count(lowering, cycles, INT64_MAX);
    int64_t threads = dia_min(dia_lowering_threads(lowering), tasks);
    dia_plan_overlap(&p.shape, problem, dia_ceil_div(threads, p.groups), threads);
    p.blocks = dia_ceil_div(p.outputs, shape->block);
    p.parts = dia_clamp(tasks / (shape->boxes.count * p.groups), 1, p.blocks);
    p.chunk = dia_ceil_div(p.inputs, dia_ceil_div(p.inputs, MOST_DEPTH));
    /* Of tiles that are as busy, the narrow one reads a single cache line of each plane. */
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    int64_t rows = shape->block * shape->axes[X].taps;
    p.vectors = kernels->lanes == LINE / 2 && rows >= 8 ? 2 : dia_plane_vectors(kernels, rows, 1.5, &cycles);
    p.plane = dia_odd_lines(shape->boxes.largest[1 + Y] * shape->pitch);
    p.margin = dia_round_up(shape->boxes.largest[1 + X] + shape->axes[X].halo, LINE) + LINE;
    p.staged_floats = p.inputs * shape->channel_step;
    p.share_floats = shape->block * shape->axes[X].taps * p.plane;
    if (problem->shuffle.block || y->dtype != DIA_F32 || y->strides[DIA_WIDTH] != 1)
        p.held_floats = dia_round_up(shape->block * p.grid.phases * shape->boxes.positions, LINE);
    if (!dia_plan_post_ops(lowering, &p.post_ops, problem, false) || !list_offsets(lowering, &p))
        return;
    dia_cpu_view weights = pack_weights(lowering, &problem->weight);
    int64_t floats = p.staged_floats + p.share_floats + 2 * p.margin + p.held_floats;
    dia_lower_conv_step(lowering, problem, &weights, false,
                        (dia_step_request){"overlap-add", run, &p, sizeof p,
                                           .tasks = dia_even_tasks(tasks, shape->boxes.count * p.groups * p.parts),
                                           .scratch = floats * (int64_t)sizeof(float) + p.post_ops.scratch});
}

const dia_conv_method dia_conv_overlap_add = {dia_overlap_cost, lower};
