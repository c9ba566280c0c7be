#include "cpu/conv/rolling.h"

#include "base/memory.h"
#include "cpu/conv/panels.h"
#include "cpu/conv/post_ops.h"
#include "cpu/conv/taps.h"

#include <string.h>

enum { GRID_Y = DIA_GRID_X - 1, MOST_VIEWS = DIA_X_ZERO_DATA + DIA_MAX_OPERANDS + 1 };

/* Where the rows of a value lie: in a tensor, or with `ring` of them by turns in scratch. */
typedef struct place {
    int data; /* the tensor's place in the step's data */
    int64_t ring, start, sample_step, row_step, pixel_step;
    const int64_t *pixels; /* their offsets, row by row, from a row of the tensor or from the start of the ring */
} place;

typedef struct layer {
    dia_grid grid;
    dia_post_ops post_ops;
    dia_tap_lists taps; /* of a depthwise layer */
    int data;           /* where its own begin in the step's */
    int64_t inputs, outputs, groups;
    int64_t rows; /* that it gives at a time, at most */
    int vectors;
    place x, y, residual;
} layer;

typedef struct plan {
    const layer *layers;
    int count;
    int64_t turns;             /* in a sample */
    int64_t rings_at, work_at; /* in scratch */
} plan;

/* Scratch begins with one of these for each layer. */
typedef struct progress {
    int64_t next_row;
    dia_epilogue epilogue;
} progress;

typedef struct roller {
    const dia_cpu_task *task;
    const plan *plan;
    progress *progress;
    int64_t sample;
} roller;

static float *first_row(const roller *r, const place *at) {
    return at->ring ? (float *)((char *)r->task->scratch + r->plan->rings_at) + at->start
                    : (float *)r->task->data[at->data] + r->sample * at->sample_step;
}

static float *row_at(const roller *r, const place *at, int64_t row) {
    return first_row(r, at) + (at->ring ? row % at->ring : row) * at->row_step;
}

static float *pixels_at(const roller *r, const place *at, int64_t row, int64_t width, const int64_t **offsets) {
    *offsets = at->pixels + (at->ring ? row % at->ring * width : 0);
    return at->ring ? first_row(r, at) : row_at(r, at, row);
}

static void multiply_rows(const roller *r, const layer *l, const dia_epilogue *epilogue, int64_t row, int64_t count) {
    static const int64_t ZERO = 0;
    const dia_kernels *kernels = r->task->kernels;
    int64_t width = l->grid.axes[DIA_GRID_X].size, columns = (int64_t)l->vectors * kernels->lanes;
    dia_product p = {.rows = count * width,
                     .columns = l->outputs,
                     .segments = 1,
                     .depth = l->inputs,
                     .vectors = l->vectors,
                     .b = r->task->data[l->data + DIA_WEIGHT_DATA],
                     .a_segments = &ZERO,
                     .b_segments = &ZERO,
                     .a_step = 1,
                     .b_step = columns,
                     .b_panel = l->inputs * columns,
                     .goes_by_rows = true,
                     .epilogue = epilogue->count ? epilogue : NULL};
    p.a = pixels_at(r, &l->x, row, width, &p.a_rows);
    p.c = pixels_at(r, &l->y, row, width, &p.c_rows);
    if (l->post_ops.residual)
        p.residual = pixels_at(r, &l->residual, row, width, &p.row_keys);
    kernels->product(&p);
}

static void slide_rows(const roller *r, const layer *l, const dia_epilogue *epilogue, int64_t first, int64_t count) {
    const dia_grid_axis *y = &l->grid.axes[GRID_Y];
    dia_tap_row *rows = (dia_tap_row *)((char *)r->task->scratch + r->plan->work_at);
    dia_depthwise d = dia_depthwise_of(&l->grid, l->groups, r->task->data[l->data + DIA_WEIGHT_DATA], rows);
    d.pixels = l->grid.axes[DIA_GRID_X].size;
    d.runs = l->taps.runs;
    d.run_count = l->taps.first_runs[1];
    d.in_step = l->x.pixel_step;
    d.out_step = l->y.pixel_step;
    d.residual_step = l->residual.pixel_step;
    d.epilogue = epilogue;
    for (int64_t row = first; row < first + count; row++) {
        d.row_count = 0;
        for (const dia_outer_tap *tap = l->taps.rows; tap < l->taps.rows + y->taps; tap++) {
            int64_t from = row * y->step + tap->shifts[GRID_Y];
            if (from >= 0 && from < y->in)
                rows[d.row_count++] = (dia_tap_row){row_at(r, &l->x, from), tap->weights};
        }
        d.out = row_at(r, &l->y, row);
        d.residual = l->post_ops.residual ? row_at(r, &l->residual, row) : NULL;
        r->task->kernels->depthwise(&d);
    }
}

/* The post-ops take every row of y to lie at y's address. */
static void finish_rows(const roller *r, const layer *l, int64_t first, int64_t count) {
    void *data[MOST_VIEWS];
    memcpy(data, r->task->data + l->data, l->post_ops.y * sizeof *data);
    dia_cpu_task task = *r->task;
    task.data = data;
    for (int64_t row = first; row < first + count; row++) {
        dia_patch patch = {{r->sample, 0, 0, 0, row}, {1, l->groups, l->outputs, 1, 1, l->grid.axes[DIA_GRID_X].size}};
        data[l->post_ops.y] = row_at(r, &l->y, row);
        dia_finish_patch(&task, &l->post_ops, &patch, NULL, NULL, (float *)((char *)task.scratch + r->plan->work_at));
    }
}

static int64_t reach_of(const dia_grid_axis *axis, int64_t rows) {
    return (rows - 1) * axis->step + (axis->taps - 1) * axis->dilation + 1;
}

/* Makes sure of a layer's rows [begin, end), where neither is less than before. It recurses once for each layer. */
static void provide(const roller *r, int index, int64_t begin, int64_t end) {
    const layer *l = &r->plan->layers[index];
    const dia_grid_axis *y = &l->grid.axes[GRID_Y];
    progress *own = &r->progress[index];
    for (int64_t row = dia_max(own->next_row, begin), count; row < end; own->next_row = row += count) {
        count = dia_min(end - row, l->rows);
        int64_t from = row * y->step + y->first_shift;
        if (index)
            provide(r, index - 1, from, dia_min(from + reach_of(y, count), y->in));
        (l->groups > 1 ? slide_rows : multiply_rows)(r, l, &own->epilogue, row, count);
        if (l->post_ops.rest)
            finish_rows(r, l, row, count);
    }
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    roller r = {task, p, task->scratch};
    for (int i = 0; !task->follows && i < p->count; i++)
        dia_bind_epilogue(&p->layers[i].post_ops, task->data + p->layers[i].data, &r.progress[i].epilogue);
    const dia_grid_axis *axes = p->layers[p->count - 1].grid.axes;
    int64_t begin = dia_task_begin(task, axes[0].size * p->turns), end = dia_task_end(task, axes[0].size * p->turns);
    for (int64_t i = begin; i < end; i++) {
        int64_t turn = i % p->turns;
        r.sample = i / p->turns;
        for (int k = 0; (!turn || (i == begin && !task->follows)) && k < p->count; k++)
            r.progress[k].next_row = 0;
        provide(&r, p->count - 1, axes[GRID_Y].size * turn / p->turns, axes[GRID_Y].size * (turn + 1) / p->turns);
    }
    return DIA_OK;
}

const dia_conv_method *dia_rolling_method(const dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_grid *grid = &problem->grid;
    const dia_grid_axis *y = &grid->axes[GRID_Y], *x = &grid->axes[DIA_GRID_X];
    int64_t lanes = dia_lowering_kernels(lowering)->lanes;
    if (dia_is_integer_problem(problem) || y->dilation < 0 || x->dilation < 0)
        return NULL;
    if (problem->groups > 1)
        return problem->inputs == 1 && problem->outputs == 1 && 2 * problem->groups >= lanes ? &dia_conv_depthwise
                                                                                             : NULL;
    bool is_pointwise = grid->taps == 1 && y->step == 1 && x->step == 1 && !dia_grid_is_padded(grid);
    return is_pointwise && 2 * dia_min(problem->inputs, problem->outputs) >= lanes ? &dia_conv_by_channels : NULL;
}

static place in_tensor(int data, const int64_t *strides) {
    return (place){data, 0, 0, strides[DIA_SAMPLE], strides[DIA_HEIGHT], strides[DIA_WIDTH]};
}

/* Pixels and rows are spaced so that those of one window do not crowd into a few sets of the cache. */
static place in_ring(const layer *reader, int64_t lanes, int64_t *floats) {
    const dia_grid_axis *y = &reader->grid.axes[GRID_Y];
    int64_t channels = dia_round_up(reader->groups * reader->inputs, lanes);
    place ring = {0, dia_min(reach_of(y, reader->rows), y->in), *floats};
    ring.pixel_step = channels % 64 ? channels : dia_odd_lines(channels);
    ring.row_step = dia_odd_lines(reader->grid.axes[DIA_GRID_X].in * ring.pixel_step);
    *floats = dia_min(*floats + ring.ring * ring.row_step, DIA_MAX_BYTES);
    return ring;
}

static bool list_pixels(dia_lowering *lowering, const layer *l, place *at) {
    int64_t width = l->grid.axes[DIA_GRID_X].size, rows = l->rows + dia_max(at->ring - 1, 0);
    int64_t *pixels = dia_lower_alloc(lowering, rows * width, sizeof *pixels);
    at->pixels = pixels;
    for (int64_t row = 0; pixels && row < rows; row++)
        for (int64_t x = 0, start = (at->ring ? row % at->ring : row) * at->row_step; x < width; x++)
            *pixels++ = start + x * at->pixel_step;
    return pixels != NULL;
}

/* Its places are known. Sets its views but for y, and returns false if memory ran out. */
static bool plan_layer(dia_lowering *lowering, layer *l, dia_conv_problem problem, dia_cpu_view *views) {
    memcpy(problem.y.tensor.strides, (int64_t[]){0, problem.outputs, 1, 0, 0, l->y.pixel_step},
           DIA_CONV_RANK * sizeof(int64_t));
    if (!dia_plan_post_ops(lowering, &l->post_ops, &problem, true))
        return false;
    l->residual = in_tensor(l->data + l->post_ops.residual, l->post_ops.residual_strides);
    views[DIA_X_DATA] = problem.x;
    for (int operand = 1; operand < problem.chain.operand_count; operand++)
        views[DIA_X_ZERO_DATA + operand] = problem.operands[operand];
    if (l->groups > 1) {
        views[DIA_WEIGHT_DATA] = dia_pack_depthwise(lowering, &problem);
        return dia_sort_taps(lowering, &l->taps, &problem);
    }
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    l->vectors = dia_panel_vectors(kernels, l->outputs);
    views[DIA_WEIGHT_DATA] = dia_pack_panels(lowering, &problem.weight, (int64_t)l->vectors * kernels->lanes);
    return list_pixels(lowering, l, &l->x) && list_pixels(lowering, l, &l->y) &&
           (!l->post_ops.residual || list_pixels(lowering, l, &l->residual));
}

/* A thread that takes over a task must first fill the rings, so a task is at least as much work as that. */
static int64_t count_tasks(const dia_lowering *lowering, const plan *p, const dia_conv_problem *problems) {
    double cycles = 0, filling = 0;
    for (int64_t i = p->count - 1, rows = 0; i >= 0; i--) {
        const dia_grid_axis *axes = problems[i].grid.axes;
        double own = dia_rolling_method(lowering, &problems[i])->cost(lowering, &problems[i]);
        cycles += own;
        filling += own * (double)rows / (double)(axes[0].size * axes[GRID_Y].size);
        rows = dia_clamp(reach_of(&axes[GRID_Y], rows), 0, axes[GRID_Y].in);
    }
    int64_t threads = dia_lowering_threads(lowering), turns = problems[0].grid.axes[0].size * p->turns;
    if (dia_lower_task_count(lowering, cycles, turns) == 1)
        return 1;
    int64_t wanted = (int64_t)(cycles / (filling + cycles / (double)turns));
    return dia_min(dia_round_up(dia_max(wanted, 1), threads), turns);
}

void dia_lower_rolling(dia_lowering *lowering, const dia_conv_problem *problems, int count, int64_t rows) {
    layer *layers = dia_lower_alloc(lowering, count, sizeof *layers);
    int reads = 0;
    for (int i = 0; layers && i < count; reads += DIA_X_ZERO_DATA + problems[i++].chain.operand_count)
        layers[i] =
            (layer){problems[i].grid, .data = reads, problems[i].inputs, problems[i].outputs, problems[i].groups};
    dia_cpu_view *views = dia_lower_draft(lowering, reads + 1, sizeof *views);
    if (!layers || !views)
        return;
    const dia_grid_axis *axes = problems[count - 1].grid.axes;
    int64_t threads = dia_lowering_threads(lowering), height = axes[GRID_Y].size, floats = 0, work = 0;
    plan p = {layers, count,
              dia_min(dia_round_up(dia_ceil_div(height, rows), dia_ceil_div(threads, axes[0].size)), height),
              dia_round_up(count * (int64_t)sizeof(progress), DIA_ALIGNMENT)};
    views[reads] = problems[count - 1].y;
    place y = in_tensor(reads, views[reads].tensor.strides);
    rows = dia_ceil_div(height, p.turns);
    for (int i = count - 1; i >= 0; i--) {
        layer *l = &layers[i];
        l->rows = rows;
        l->y = y;
        l->x = y = i ? in_ring(l, dia_lowering_kernels(lowering)->lanes, &floats)
                     : in_tensor(DIA_X_DATA, problems[0].x.tensor.strides);
        if (!plan_layer(lowering, l, problems[i], views + l->data))
            return;
        work = dia_max(work, dia_max(l->post_ops.scratch, dia_taps_scratch(&l->grid)));
        rows = dia_min(rows * l->grid.axes[GRID_Y].step, l->grid.axes[GRID_Y].in);
    }
    p.work_at = p.rings_at + floats * (int64_t)sizeof(float);
    dia_lower_step(lowering, &(dia_step_request){"rolling bands", run, &p, sizeof p, views, reads, 1,
                                                 count_tasks(lowering, &p, problems), p.work_at + work});
}
