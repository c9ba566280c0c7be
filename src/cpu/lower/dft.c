#include "ops/dft.h"
#include "cpu/fourier.h"
#include "cpu/lower/lowerings.h"
#include "tensor/walk.h"

#include <math.h>
#include <string.h>

enum { X, Y, TABLE = 1, RESULT };

/* How the points of a line lie in a tensor. */
typedef struct line_layout {
    int64_t count, step, parts, part_step;
} line_layout;

/* A batch is one line for each lane. */
typedef struct dft {
    dia_dft_shape shape;
    dia_fourier fourier;
    dia_walk starts; /* of the lines of X and Y */
    line_layout layouts[2];
    int64_t lines, batches;
} dft;

static void move_sheet(const dia_kernels *kernels, int side, dia_sheet points, dia_sheet data, int64_t rows,
                       int64_t columns) {
    kernels->copy_sheet(side == X ? &points : &data, side == X ? &data : &points, rows, columns);
}

/* Between `points` and a tensor, for each run of the batch's lines that steps evenly. */
static void move_lines(const dia_cpu_task *task, int side, float *points, int64_t batch) {
    const dft *p = task->params;
    const line_layout *l = &p->layouts[side];
    const int64_t *strides = p->starts.strides[side], lanes = task->kernels->lanes, last = p->starts.rank - 1;
    int64_t count = dia_min(lanes, p->lines - batch * lanes), index[DIA_MAX_RANK];
    for (int64_t lane = 0, run; lane < count; lane += run) {
        dia_unravel(batch * lanes + lane, p->starts.shape, p->starts.rank, index);
        run = dia_min(count - lane, p->starts.shape[last] - index[last]);
        float *data = (float *)task->data[side == X ? X : RESULT] + dia_offset_of(index, strides, p->starts.rank);
        int64_t joined = l->parts == 2 && l->step == 2 * l->part_step ? 2 : 1;
        for (int64_t part = 0; part < l->parts; part += joined)
            move_sheet(task->kernels, side, (dia_sheet){points + part * lanes + lane, 2 * lanes / joined, 1},
                       (dia_sheet){data + part * l->part_step, l->step / joined, strides[last]}, l->count * joined,
                       run);
    }
}

static void conjugate(float *points, int64_t count, int64_t lanes, float gain) {
    for (float *point = points; point < points + 2 * count * lanes; point += 2 * lanes)
        for (int64_t lane = 0; lane < lanes; lane++) {
            point[lane] *= gain;
            point[lanes + lane] *= -gain;
        }
}

/* The inverse is the conjugate of the conjugate's transform. */
static float *inverse(const dia_cpu_task *task, float *points) {
    const dft *p = task->params;
    int64_t lanes = task->kernels->lanes, length = p->shape.length;
    for (int64_t k = 1; p->shape.is_mirrored && 2 * k < length; k++)
        memcpy(points + 2 * (length - k) * lanes, points + 2 * k * lanes, (size_t)(2 * lanes) * sizeof *points);
    conjugate(points, p->shape.given, lanes, 1);
    float *result = dia_fourier_run(task, &p->fourier, task->data[TABLE], NULL);
    conjugate(result, length, lanes, 1 / (float)length);
    return result;
}

/* Each point reads its whole line, but butterflies skip products with 0 and 1. The first point is the line's sum. */
static void spread_nans(float *points, int64_t length, int64_t lanes) {
    for (int64_t lane = 0; lane < lanes; lane++)
        if (isnan(points[lane]) || isnan(points[lanes + lane]))
            for (int64_t i = 0; i < 2 * length; i++)
                points[i * lanes + lane] = NAN;
}

static dia_status transform(const dia_cpu_task *task) {
    const dft *p = task->params;
    int64_t lanes = task->kernels->lanes, length = p->shape.length;
    float *points = task->scratch;
    for (int64_t batch = dia_task_begin(task, p->batches); batch < dia_task_end(task, p->batches); batch++) {
        memset(points, 0, (size_t)(2 * length * lanes) * sizeof *points);
        move_lines(task, X, points, batch);
        float *result =
            p->shape.is_inverse ? inverse(task, points) : dia_fourier_run(task, &p->fourier, task->data[TABLE], NULL);
        /* A real signal's first and middle points are real. Rounding errors there would flip their phases. */
        for (int64_t twice = 0; p->layouts[X].parts == 1 && twice <= length && twice % 2 == 0; twice += length)
            memset(result + (twice + 1) * lanes, 0, (size_t)lanes * sizeof *result);
        spread_nans(result, length, lanes);
        move_lines(task, Y, result, batch);
    }
    return DIA_OK;
}

/* The input's order. Where neighbouring lines lie side by side, the real and imaginary parts are planes, so that a
 * batch's points are whole vectors. */
static void choose_order(const dia_tensor *x, int axis, int *order) {
    dia_tensor real = *x;
    int last = --real.rank;
    dia_memory_order(&real, order);
    order[last] = last;
    if (order[last - 1] != axis && x->shape[order[last - 1]] > 1) {
        memmove(order + 1, order, (size_t)last * sizeof *order);
        order[0] = last;
    }
}

bool dia_lower_dft(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_input(node, 0)->dtype != DIA_F32)
        return false;
    dft p = {dia_dft_shape_of(node)};
    p.fourier = dia_fourier_of(p.shape.length);
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    int order[DIA_MAX_RANK], axis = p.shape.axis, last = x.tensor.rank - 1;
    choose_order(&x.tensor, axis, order);
    dia_cpu_view y =
        dia_lower_output(lowering, node->outputs[0], dia_lower_only_leaves(lowering, node->outputs[0]) ? NULL : order);
    dia_tensor starts[] = {x.tensor, y.tensor};
    for (int side = X; side <= Y; side++) {
        dia_tensor *t = &starts[side];
        p.layouts[side] =
            (line_layout){side == X ? p.shape.given : p.shape.kept, t->strides[axis], t->shape[last], t->strides[last]};
        t->shape[axis] = t->shape[last] = 1;
    }
    dia_walk_init(&p.starts, starts, 2);
    p.lines = dia_tensor_count(starts);
    p.batches = dia_ceil_div(p.lines, dia_lowering_kernels(lowering)->lanes);
    dia_cpu_view views[] = {x, dia_lower_fourier_table(lowering, &p.fourier), y};
    dia_lower_step(lowering, &(dia_step_request){"fast Fourier transform", transform, &p, sizeof p, views, 2, 1,
                                                 dia_lower_task_count(lowering, dia_node_flops(node) / 4, p.batches),
                                                 .scratch = dia_fourier_scratch(lowering, &p.fourier)});
    return true;
}
