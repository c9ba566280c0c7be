/* The weight gradient is a product over pixels: a tile is (tap, input channel) by output channels.
 *
 * Large weights are shared out in blocks. Small ones are summed in several slabs of pixels, which are
 * added up afterwards. Slabs and boxes follow from shapes alone, so threads do not change the result. */

#include "cpu/conv/problem.h"
#include "cpu/conv/staging.h"
#include "cpu/lower/lowerings.h"
#include "cpu/sweep.h"
#include "ops/conv.h"

#include <string.h>

enum { WANTED_TASKS = 32, BLOCK_FLOATS = 40 << 10, BOX_PIXELS = 256, SLAB_PIXELS = 512, LEAST_INPUTS = 16 };

typedef struct plan {
    dia_grid grid, dy_grid;
    dia_boxes boxes;
    dia_staging x_staging, dy_staging;
    bool is_depthwise; /* then the groups count as the outputs of one group */
    int vectors;
    int64_t groups, inputs, outputs;
    int64_t block_inputs, block_outputs;
    int64_t counts[4]; /* slabs, groups, and blocks along outputs and inputs */
    int64_t *a_rows, *c_rows;
    int64_t block_floats; /* a block's sums are [input][tap][output] */
    dia_tensor result;    /* as [group, output, input, tap] */
} plan;

static int64_t block_count(const plan *p) {
    return dia_volume(p->counts + 1);
}

static int64_t box_rows(const plan *p) {
    return p->boxes.positions / p->boxes.largest[DIA_GRID_X];
}

static void list_rows(const dia_box *box, const dia_staging *staging, int64_t *rows) {
    dia_list_offsets((int64_t[]){box->count[0], box->count[1], box->count[2], 1}, staging->steps, rows);
}

static void sum_box(const plan *p, const dia_cpu_task *task, const int64_t *at, const dia_box *box, float *sums,
                    bool is_first) {
    float *x_scratch = (float *)task->scratch + p->block_floats, *dy_scratch = x_scratch + p->x_staging.floats;
    int64_t *x_rows = (int64_t *)(dy_scratch + p->dy_staging.floats), *dy_rows = x_rows + box_rows(p);
    int64_t output = at[2] * p->block_outputs, outputs = dia_min(p->block_outputs, p->outputs - output);
    int64_t input = at[3] * p->block_inputs, inputs = dia_min(p->block_inputs, p->inputs - input);
    const int64_t *x_strides = p->x_staging.source, *dy_strides = p->dy_staging.source;
    const float *x = (const float *)task->data[0] + at[1] * x_strides[DIA_GROUP] +
                     (p->is_depthwise ? output : input) * x_strides[DIA_CHANNEL];
    const float *dy = (const float *)task->data[1] + at[1] * dy_strides[DIA_GROUP] + output * dy_strides[DIA_CHANNEL];
    x = dia_stage_box(task->kernels, &p->x_staging, &p->grid, box, x, p->is_depthwise ? outputs : inputs, x_scratch);
    dy = dia_stage_box(task->kernels, &p->dy_staging, &p->dy_grid, box, dy, outputs, dy_scratch);
    list_rows(box, &p->x_staging, x_rows);
    list_rows(box, &p->dy_staging, dy_rows);
    int64_t width = box->count[DIA_GRID_X], rows = dia_box_size(box) / width;
    int64_t x_step = p->x_staging.steps[DIA_GRID_X], dy_step = p->dy_staging.steps[DIA_GRID_X];
    if (p->is_depthwise) {
        if (is_first)
            memset(sums, 0, (size_t)p->block_floats * sizeof(float));
        task->kernels->tap_sums(&(dia_tap_sums){rows, width, outputs, p->grid.taps, x, dy, sums, x_rows, dy_rows,
                                                p->a_rows, x_step, dy_step, p->block_outputs});
        return;
    }
    task->kernels->product(&(dia_product){inputs * p->grid.taps, outputs, rows, width, p->vectors, !is_first, x, dy,
                                          sums, p->a_rows, p->c_rows, x_rows, dy_rows, x_step, dy_step,
                                          (int64_t)p->vectors * task->kernels->lanes});
}

static void store_block(const plan *p, const dia_kernels *kernels, const int64_t *at, float *sums, float *result) {
    dia_tensor to = p->result;
    to.data = result;
    int64_t output = at[2] * p->block_outputs, input = at[3] * p->block_inputs;
    dia_narrow(&to, 0, at[1], 1, 1);
    dia_narrow(&to, 1, output, dia_min(p->block_outputs, p->outputs - output), 1);
    dia_narrow(&to, 2, input, dia_min(p->block_inputs, p->inputs - input), 1);
    dia_tensor from = to;
    from.data = sums;
    memcpy(from.strides, (int64_t[]){0, 1, p->grid.taps * p->block_outputs, p->block_outputs}, 4 * sizeof(int64_t));
    dia_copy_floats(kernels, &to, &from);
}

/* Writes the result if there is one slab, and otherwise each slab's blocks. */
static dia_status sum_slabs(const dia_cpu_task *task) {
    const plan *p = task->params;
    int64_t slabs = p->counts[0], total = slabs * block_count(p), at[4];
    for (int64_t i = dia_task_begin(task, total); i < dia_task_end(task, total); i++) {
        dia_unravel(i, p->counts, 4, at);
        float *sums = slabs == 1 ? task->scratch : (float *)task->data[2] + i * p->block_floats;
        int64_t first = at[0] * p->boxes.count / slabs, end = (at[0] + 1) * p->boxes.count / slabs;
        for (int64_t index = first; index < end; index++) {
            dia_box box = dia_box_at(&p->grid, &p->boxes, index);
            sum_box(p, task, at, &box, sums, index == first);
        }
        if (slabs == 1)
            store_block(p, task->kernels, at, sums, task->data[2]);
    }
    return DIA_OK;
}

static dia_status add_slabs(const dia_cpu_task *task) {
    const plan *p = task->params;
    int64_t blocks = block_count(p), at[4];
    for (int64_t i = dia_task_begin(task, blocks); i < dia_task_end(task, blocks); i++) {
        const float *first = (const float *)task->data[0] + i * p->block_floats;
        for (int64_t slab = 1; slab < p->counts[0]; slab++)
            task->kernels->function(&(dia_link){DIA_FN_ADD}, task->scratch, slab == 1 ? first : task->scratch,
                                    first + slab * blocks * p->block_floats, p->block_floats);
        dia_unravel(i, p->counts, 4, at);
        store_block(p, task->kernels, at, task->scratch, task->data[1]);
    }
    return DIA_OK;
}

static void cut_work(const dia_kernels *kernels, plan *p) {
    p->vectors = dia_panel_vectors(kernels, p->outputs);
    int64_t width = (int64_t)p->vectors * kernels->lanes;
    p->block_outputs = dia_min(dia_round_up(64, width), dia_round_up(p->outputs, kernels->lanes));
    int64_t input_blocks =
        dia_ceil_div(p->inputs, dia_max(BLOCK_FLOATS / (p->grid.taps * p->block_outputs), LEAST_INPUTS));
    p->block_inputs = dia_min(dia_round_up(dia_ceil_div(p->inputs, input_blocks), LEAST_INPUTS), p->inputs);
    p->block_floats = dia_round_up(p->block_inputs * p->grid.taps * p->block_outputs, 16);
    p->counts[1] = p->groups;
    p->counts[2] = dia_ceil_div(p->outputs, p->block_outputs);
    p->counts[3] = dia_ceil_div(p->inputs, p->block_inputs);
    int64_t channels = p->is_depthwise ? p->block_outputs : p->block_inputs;
    p->boxes = dia_cut_grid(&p->grid, dia_clamp(BOX_PIXELS * 64 / dia_max(channels, p->block_outputs), 64, 1024), 2);
    int64_t slabs = dia_min(dia_min(WANTED_TASKS / block_count(p), p->grid.positions / SLAB_PIXELS), p->boxes.count);
    p->counts[0] = slabs > 1 ? slabs - slabs % 2 : 1;
}

static bool list_taps(dia_lowering *lowering, plan *p) {
    int64_t rows = p->block_inputs * p->grid.taps;
    p->a_rows = dia_lower_alloc(lowering, 2 * rows, sizeof *p->a_rows);
    if (!p->a_rows)
        return false;
    p->c_rows = p->a_rows + rows;
    /* A tile's rows are neighbouring channels of one tap, which share a cache line. */
    bool is_whole = p->inputs % p->block_inputs == 0;
    for (int64_t t = 0; t < p->grid.taps; t++)
        for (int64_t i = 0, offset = dia_staged_tap(&p->x_staging, &p->grid, t); i < p->block_inputs; i++) {
            int64_t place = i * p->grid.taps + t, row = is_whole ? t * p->block_inputs + i : place;
            p->a_rows[row] = offset + i;
            p->c_rows[row] = place * p->block_outputs;
        }
    return true;
}

bool dia_lower_conv_weight_gradient(dia_lowering *lowering, const dia_node *node) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    if (node->outputs[0]->tensor.dtype != DIA_F32)
        return false;
    dia_conv_shape shape = dia_conv_shape_of(node);
    plan p = {dia_grid_of(&shape.window, shape.batch), .groups = shape.groups, .inputs = shape.inputs,
              .outputs = shape.outputs};
    p.is_depthwise = p.groups > 1 && p.inputs == 1 && p.outputs == 1;
    if (p.is_depthwise) {
        p.outputs = p.groups;
        p.groups = 1;
    }
    const int64_t *out = shape.window.out;
    p.dy_grid = dia_grid_of(
        &(dia_window){3, false, {out[0], out[1], out[2]}, {out[0], out[1], out[2]}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}},
        shape.batch);
    p.result = dia_tensor_dense(DIA_F32, 4, (int64_t[]){p.groups, p.outputs, p.inputs, p.grid.taps}, NULL);
    cut_work(kernels, &p);
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]), dy = dia_lower_input(lowering, node->inputs[1]);
    dia_cpu_view result = dia_lower_dense_output(lowering, node->outputs[0], NULL);
    dia_cpu_view views[] = {dia_grouped_view(&x, p.groups), dia_grouped_view(&dy, p.groups), result};
    /* A block of a wider tensor is gathered, so that its pixels do not crowd into a few cache sets. */
    bool is_dy_whole = p.block_outputs == p.outputs,
         is_x_whole = p.is_depthwise ? is_dy_whole : p.block_inputs == p.inputs;
    if (!dia_plan_staging(lowering, &p.x_staging, &p.grid, p.boxes.largest, &views[0].tensor,
                          p.is_depthwise ? p.block_outputs : p.block_inputs,
                          is_x_whole ? DIA_STAGE_IF_NEEDED : DIA_STAGE_CHANNELS_LAST) ||
        !dia_plan_staging(lowering, &p.dy_staging, &p.dy_grid, p.boxes.largest, &views[1].tensor, p.block_outputs,
                          is_dy_whole ? DIA_STAGE_IF_NEEDED : DIA_STAGE_CHANNELS_LAST) ||
        !list_taps(lowering, &p))
        return true;
    int64_t blocks = block_count(&p), items = p.counts[0] * blocks,
            block_bytes = p.block_floats * (int64_t)sizeof(float);
    if (p.counts[0] > 1)
        views[2] = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_F32, 1, {items * p.block_floats}}, NULL);
    int64_t scratch = block_bytes + (p.x_staging.floats + p.dy_staging.floats) * (int64_t)sizeof(float) +
                      2 * box_rows(&p) * (int64_t)sizeof(int64_t);
    int64_t tasks = dia_lower_task_count(lowering, dia_node_flops(node) / kernels->lanes, INT64_MAX);
    dia_lower_step(lowering, &(dia_step_request){"weight gradient", sum_slabs, &p, sizeof p, views, 2, 1,
                                                 dia_even_tasks(tasks, items), scratch});
    if (p.counts[0] > 1)
        dia_lower_step(lowering,
                       &(dia_step_request){
                           "add slabs", add_slabs, &p, sizeof p, (dia_cpu_view[]){views[2], result}, 1, 1,
                           dia_lower_task_count(lowering, (double)(items * p.block_floats) / 4, blocks), block_bytes});
    return true;
}
