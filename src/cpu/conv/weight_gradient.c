#include "cpu/conv/weight_gradient.h"

#include "cpu/lower/lowerings.h"
#include "cpu/sweep.h"
#include "ops/conv.h"

#include <string.h>

enum { WANTED_TASKS = 16, THIN = 32, LINE = DIA_OUTER_BLOCK };
enum { SLABS, GROUPS, INPUTS, OUTPUTS, LEVELS };

typedef struct plan {
    dia_weight_gradient g;
    int64_t counts[LEVELS]; /* of blocks, for the last two */
    int64_t blocks, block_floats;
} plan;

static dia_weight_block block_at(const plan *p, const int64_t *at) {
    return (dia_weight_block){.inputs = dia_min(p->g.block_inputs, p->g.inputs - at[INPUTS] * p->g.block_inputs),
                              dia_min(p->g.block_outputs, p->g.outputs - at[OUTPUTS] * p->g.block_outputs),
                              at[SLABS] * p->g.box_count / p->counts[SLABS],
                              (at[SLABS] + 1) * p->g.box_count / p->counts[SLABS]};
}

static dia_sheet block_in(const plan *p, const int64_t *at, float *result) {
    const dia_weight_gradient *g = &p->g;
    int64_t taps = g->grid.taps, row = g->inputs * taps;
    result += (at[GROUPS] * g->outputs + at[OUTPUTS] * g->block_outputs) * row + at[INPUTS] * g->block_inputs * taps;
    return (dia_sheet){result, row, 1};
}

static void store_block(const plan *p, const dia_kernels *kernels, const int64_t *at, float *sums, float *result) {
    dia_weight_block block = block_at(p, at);
    dia_sheet to = block_in(p, at, result);
    kernels->copy_sheet(&to, &(dia_sheet){sums, 1, p->g.block_outputs}, block.outputs, block.inputs * p->g.grid.taps);
}

static dia_prefetch_region region_of(const plan *p, const dia_weight_block *block, dia_sheet sheet) {
    return (dia_prefetch_region){(uintptr_t)sheet.data,
                                 dia_ceil_div(block->inputs * p->g.grid.taps, LINE),
                                 {1, 1, block->outputs},
                                 {0, 0, sheet.row_step * (int64_t)sizeof(float)}};
}

/* Writes the result if there is one slab, and otherwise each slab's blocks. */
static dia_status sum_slabs(const dia_cpu_task *task) {
    const plan *p = task->params;
    const dia_weight_gradient *g = &p->g;
    int64_t slabs = p->counts[SLABS], total = slabs * p->blocks, at[LEVELS];
    for (int64_t i = dia_task_begin(task, total); i < dia_task_end(task, total); i++) {
        dia_unravel(i, p->counts, LEVELS, at);
        dia_weight_block block = block_at(p, at);
        int64_t output = at[OUTPUTS] * g->block_outputs,
                input = g->is_depthwise ? output : at[INPUTS] * g->block_inputs;
        block.x =
            (const float *)task->data[0] + at[GROUPS] * g->x_strides[DIA_GROUP] + input * g->x_strides[DIA_CHANNEL];
        block.dy =
            (const float *)task->data[1] + at[GROUPS] * g->dy_strides[DIA_GROUP] + output * g->dy_strides[DIA_CHANNEL];
        block.sums = slabs == 1 ? task->scratch : (float *)task->data[2] + i * p->block_floats;
        block.scratch = (float *)task->scratch + p->block_floats;
        block.keeps_inputs = g->keeps_inputs && at[OUTPUTS] && i > dia_task_begin(task, total);
        if (slabs == 1)
            block.result.regions[block.result.count++] = region_of(p, &block, block_in(p, at, task->data[2]));
        g->sum(g, task->kernels, &block);
        if (slabs == 1)
            store_block(p, task->kernels, at, block.sums, task->data[2]);
    }
    return DIA_OK;
}

static dia_status add_slabs(const dia_cpu_task *task) {
    const plan *p = task->params;
    int64_t blocks = p->blocks, at[LEVELS];
    for (int64_t i = dia_task_begin(task, blocks); i < dia_task_end(task, blocks); i++) {
        const float *first = (const float *)task->data[0] + i * p->block_floats;
        for (int64_t slab = 1; slab < p->counts[SLABS]; slab++)
            task->kernels->function(&(dia_link){DIA_FN_ADD}, task->scratch, slab == 1 ? first : task->scratch,
                                    first + slab * blocks * p->block_floats, p->block_floats);
        dia_unravel(i, p->counts, LEVELS, at);
        store_block(p, task->kernels, at, task->scratch, task->data[1]);
    }
    return DIA_OK;
}

static int64_t even_block(int64_t channels, int64_t most) {
    return dia_round_up(dia_ceil_div(channels, dia_ceil_div(channels, dia_max(most - most % LINE, LINE))), LINE);
}

void dia_cut_weight(dia_weight_gradient *g, const dia_kernels *kernels, int64_t inputs, int64_t outputs) {
    g->block_inputs = dia_min(even_block(g->inputs, inputs), g->inputs);
    g->block_outputs = dia_min(even_block(g->outputs, outputs), dia_round_up(g->outputs, kernels->lanes));
}

static int64_t block_count(const dia_weight_gradient *g) {
    return g->groups * dia_ceil_div(g->inputs, g->block_inputs) * dia_ceil_div(g->outputs, g->block_outputs);
}

void dia_share_weight(const dia_lowering *lowering, dia_weight_gradient *g, int64_t pixels) {
    int64_t slabs = dia_min(dia_min(WANTED_TASKS / block_count(g), g->grid.positions / pixels), g->box_count);
    bool wants_two = block_count(g) == 1 && g->box_count > 1 && 2 * g->grid.positions >= pixels;
    g->slabs = slabs > 1 ? slabs - slabs % 2 : 1 + wants_two;
    double products = (double)g->grid.positions * (double)(g->grid.taps * g->groups * g->inputs * g->outputs);
    int64_t threads = dia_lower_task_count(lowering, products / dia_lowering_kernels(lowering)->lanes,
                                           dia_lowering_threads(lowering));
    while (g->block_inputs > LINE || g->block_outputs > LINE) {
        int64_t items = g->slabs * block_count(g);
        if (8 * items >= 7 * dia_round_up(items, threads))
            return;
        bool cuts_inputs = g->block_inputs > g->block_outputs && g->block_inputs > LINE;
        dia_cut_weight(g, dia_lowering_kernels(lowering),
                       cuts_inputs ? g->block_inputs - 1 : dia_round_up(g->block_inputs, LINE),
                       cuts_inputs ? dia_round_up(g->block_outputs, LINE) : g->block_outputs - 1);
    }
}

static void add_steps(dia_lowering *lowering, plan *p, dia_cpu_view *views, double flops) {
    const dia_weight_gradient *g = &p->g;
    p->block_floats = dia_round_up(g->block_inputs * g->grid.taps * g->block_outputs, LINE);
    p->counts[SLABS] = g->slabs;
    p->counts[GROUPS] = g->groups;
    p->counts[INPUTS] = dia_ceil_div(g->inputs, g->block_inputs);
    p->counts[OUTPUTS] = dia_ceil_div(g->outputs, g->block_outputs);
    int64_t blocks = p->blocks = block_count(g), block_bytes = p->block_floats * (int64_t)sizeof(float);
    int64_t items = g->slabs * blocks, threads = dia_lowering_threads(lowering);
    int64_t tasks = dia_lower_task_count(lowering, flops / dia_lowering_kernels(lowering)->lanes, INT64_MAX);
    tasks = dia_even_tasks(tasks, items);
    if (g->keeps_inputs)
        tasks = dia_min(tasks, dia_round_up(g->groups * p->counts[INPUTS], threads));
    dia_cpu_view result = views[2];
    if (p->counts[SLABS] > 1)
        views[2] = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_F32, 1, {items * p->block_floats}}, NULL);
    dia_lower_step(lowering, &(dia_step_request){g->name, sum_slabs, p, sizeof *p, views, 2, 1, tasks,
                                                 block_bytes + g->scratch_floats * (int64_t)sizeof(float)});
    if (p->counts[SLABS] > 1)
        dia_lower_step(lowering,
                       &(dia_step_request){
                           "add slabs", add_slabs, p, sizeof *p, (dia_cpu_view[]){views[2], result}, 1, 1,
                           dia_lower_task_count(lowering, (double)(items * p->block_floats) / 4, blocks), block_bytes});
}

/* Channels by pixels, as the last two of six axes. */
static dia_cpu_view as_matrix(dia_lowering *lowering, dia_cpu_view view, const dia_grid *grid) {
    static const int ORDER[] = {DIA_GROUP, DIA_CHANNEL, DIA_SAMPLE, DIA_DEPTH, DIA_HEIGHT, DIA_WIDTH};
    int64_t shape[] = {1, 1, 1, 1, view.tensor.shape[DIA_CHANNEL], grid->positions};
    dia_cpu_view matrix = view;
    matrix.tensor = dia_permuted(&view.tensor, ORDER);
    if (dia_reshape(&matrix.tensor, DIA_CONV_RANK, shape))
        return matrix;
    dia_cpu_view copy = dia_lower_temporary(lowering, &matrix.tensor, (int[]){0, 2, 3, 4, 5, 1});
    dia_lower_copy(lowering, &copy, &matrix);
    dia_reshape(&copy.tensor, DIA_CONV_RANK, shape);
    return copy;
}

/* With one tap it is a matrix product, whose rows are the outputs. Thin ones are not worth packing. */
static bool lower_as_product(dia_lowering *lowering, const dia_weight_gradient *g, dia_cpu_view *views) {
    if (g->is_depthwise || g->groups > 1 || g->grid.taps > 1 || dia_grid_is_padded(&g->grid) ||
        g->inputs * g->outputs < THIN * (g->inputs + g->outputs))
        return false;
    for (int i = 1; i < DIA_GRID_AXES; i++)
        dia_view_narrow(&views[0], dia_tensor_axis(i), 0, g->grid.axes[i].size, g->grid.axes[i].step);
    dia_conv_problem product = {.x = as_matrix(lowering, views[1], &g->grid),
                                .weight = as_matrix(lowering, views[0], &g->grid),
                                views[2],
                                1,
                                g->grid.positions,
                                g->inputs,
                                {1}};
    dia_reshape(&product.y.tensor, DIA_CONV_RANK, (int64_t[]){1, 1, 1, 1, g->outputs, g->inputs});
    product.y.tensor = dia_permuted(&product.y.tensor, (int[]){0, 1, 5, 2, 3, 4});
    product.x.tensor = dia_permuted(&product.x.tensor, (int[]){0, 1, 5, 2, 3, 4});
    product.weight.tensor = dia_permuted(&product.weight.tensor, (int[]){0, 4, 5, 1, 2, 3});
    product.grid = dia_pointwise_grid(product.y.tensor.shape);
    dia_conv_by_blocks.lower(lowering, &product);
    return true;
}

bool dia_lower_conv_weight_gradient(dia_lowering *lowering, const dia_node *node) {
    if (node->outputs[0]->tensor.dtype != DIA_F32)
        return false;
    dia_conv_shape shape = dia_conv_shape_of(node);
    plan p = {{dia_grid_of(&shape.window, shape.batch), shape.groups, shape.inputs, shape.outputs}};
    dia_weight_gradient *g = &p.g;
    g->is_depthwise = g->groups > 1 && g->inputs == 1 && g->outputs == 1;
    if (g->is_depthwise) {
        g->outputs = g->groups;
        g->groups = 1;
    }
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]), dy = dia_lower_input(lowering, node->inputs[1]);
    dia_cpu_view views[] = {dia_grouped_view(&x, g->groups), dia_grouped_view(&dy, g->groups),
                            dia_lower_dense_output(lowering, node->outputs[0], NULL)};
    if (lower_as_product(lowering, g, views) || !dia_sum_by_winograd(lowering, g, views) ||
        (!g->sum && !dia_sum_directly(lowering, g, views)))
        return true;
    memcpy(g->x_strides, views[0].tensor.strides, sizeof g->x_strides);
    memcpy(g->dy_strides, views[1].tensor.strides, sizeof g->dy_strides);
    add_steps(lowering, &p, views, dia_node_flops(node));
    return true;
}
