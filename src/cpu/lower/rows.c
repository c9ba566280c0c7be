#include "cpu/lower/rows.h"

#include "cpu/axis_lines.h"
#include "cpu/lower/lowerings.h"
#include "cpu/sweep.h"

/* The tensors of the walk: the result, the inputs, and the chain's operands after the first. */
enum { RESULT, INPUTS, OPERANDS = INPUTS + DIA_ROW_INPUTS, MOST_TENSORS = DIA_WALK_MAX_TENSORS };
enum { BLOCK_FLOATS = 4096, ROW_GROUP = 4 };

static const double CYCLES_PER_ELEMENT = 0.5;

typedef struct row_step {
    dia_row_kernel *kernel;
    dia_row_block block; /* but for its addresses and count */
    dia_walk starts;     /* of the rows */
    int64_t rows, column_steps[MOST_TENSORS];
    dia_chain chain;
} row_step;

static void run_chain(const dia_cpu_task *task, const row_step *s, float *const *at, int64_t rows) {
    dia_tensor sheets[DIA_MAX_OPERANDS + 1];
    void *data[DIA_MAX_OPERANDS + 1];
    for (int i = 0; i <= s->chain.operand_count; i++) {
        int t = i < 2 ? RESULT : OPERANDS + i - 2;
        sheets[i] = dia_tensor_dense(DIA_F32, 2, (int64_t[]){rows, s->block.length}, NULL);
        sheets[i].strides[0] = s->starts.strides[t][s->starts.rank - 1];
        sheets[i].strides[1] = s->column_steps[t];
        data[i] = at[t];
    }
    dia_sweep sweep;
    dia_plan_chain(&sweep, &s->chain, sheets);
    dia_sweep_chain(task->kernels, &sweep, &s->chain, data, 0, sweep.block_count, task->scratch);
}

static dia_status run(const dia_cpu_task *task) {
    const row_step *s = task->params;
    const dia_walk *walk = &s->starts;
    int last = walk->rank - 1, count = walk->tensor_count;
    int64_t most = s->chain.link_count ? dia_round_up(dia_ceil_div(BLOCK_FLOATS, s->block.length), ROW_GROUP) : s->rows;
    dia_row_block block = s->block;
    for (int64_t row = dia_task_begin(task, s->rows), end = dia_task_end(task, s->rows); row < end;
         row += block.count) {
        int64_t index[DIA_MAX_RANK];
        dia_unravel(row, walk->shape, walk->rank, index);
        float *at[MOST_TENSORS] = {0};
        for (int t = 0; t < count; t++)
            at[t] = (float *)task->data[(t ? t : count) - 1] + dia_offset_of(index, walk->strides[t], walk->rank);
        block.count = dia_min(dia_min(most, end - row), walk->shape[last] - index[last]);
        block.y = at[RESULT];
        block.x = at[INPUTS + DIA_ROW_X];
        block.scale = at[INPUTS + DIA_ROW_SCALE];
        block.bias = at[INPUTS + DIA_ROW_BIAS];
        block.mean = at[INPUTS + DIA_ROW_MEAN];
        s->kernel(&block);
        if (s->chain.link_count)
            run_chain(task, s, at, block.count);
    }
    return DIA_OK;
}

/* Whether the tensor steps evenly along a row whose axes go in the order that they have in x. */
static bool find_column_step(const dia_tensor *tensor, const dia_tensor *x, unsigned axes, int64_t *step) {
    int order[DIA_MAX_RANK];
    dia_memory_order(x, order);
    int64_t length = 1;
    *step = 1;
    for (int i = x->rank - 1; i >= 0; length *= axes >> order[i] & 1 ? x->shape[order[i]] : 1, i--) {
        if (!(axes >> order[i] & 1) || x->shape[order[i]] == 1)
            continue;
        *step = length == 1 ? tensor->strides[order[i]] : *step;
        if (tensor->strides[order[i]] != *step * length)
            return false;
    }
    return true;
}

static dia_tensor row_starts(dia_tensor tensor, unsigned axes) {
    for (int axis = 0; axis < tensor.rank; axis++)
        tensor.shape[axis] = axes >> axis & 1 ? 1 : tensor.shape[axis];
    return tensor;
}

/* One row of `value` for all the rows of x. */
static dia_cpu_view filled(dia_lowering *lowering, dia_tensor x, unsigned axes, int64_t length, float value) {
    float *row = x.data = dia_lower_alloc(lowering, length, sizeof *row);
    for (int64_t i = 0; row && i < length; i++)
        row[i] = value;
    for (int axis = 0; axis < x.rank; axis++)
        x.strides[axis] = axes >> axis & 1 ? x.strides[axis] : 0;
    return dia_lower_constant(lowering, &x);
}

/* Returns the count of tensors, with the operands that it adds. */
static int take_chain(dia_lowering *lowering, const dia_node *node, unsigned axes, row_step *s, dia_cpu_view *views) {
    const dia_tensor *x = &views[INPUTS].tensor;
    int count = OPERANDS + (node->fusion ? node->fusion->chain.operand_count - 1 : 0);
    for (int t = OPERANDS; t < count; t++) {
        if (count > MOST_TENSORS)
            return OPERANDS;
        views[t] = dia_lower_input(lowering, node->fusion->operands[t - OPERANDS + 1]);
        views[t].tensor = dia_broadcast(&views[t].tensor, x);
        if (views[t].tensor.dtype != DIA_F32 || !find_column_step(&views[t].tensor, x, axes, &s->column_steps[t]))
            return OPERANDS;
    }
    dia_lower_take_fusion(lowering, &s->chain, (dia_cpu_view[DIA_MAX_OPERANDS]){0});
    return count;
}

static bool walk_rows(row_step *s, const dia_cpu_view *views, int count, unsigned axes) {
    dia_tensor starts[MOST_TENSORS];
    for (int t = 0; t < count; t++)
        starts[t] = row_starts(views[t].tensor, axes);
    dia_walk_init(&s->starts, starts, count);
    int last = s->starts.rank - 1;
    s->block.y_step = s->starts.strides[RESULT][last];
    s->block.x_step = s->starts.strides[INPUTS][last];
    for (int t = INPUTS + DIA_ROW_SCALE; t < OPERANDS; t++)
        if (s->starts.shape[last] > 1 && s->starts.strides[t][last])
            return false;
    return true;
}

bool dia_lower_rows(dia_lowering *lowering, const dia_node *node, const dia_row_work *work) {
    const dia_tensor *x = &work->inputs[DIA_ROW_X].tensor;
    dia_tensor starts = row_starts(*x, work->axes);
    row_step s = {work->kernel, {.epsilon = work->epsilon, .is_centred = work->is_centred}};
    s.rows = dia_tensor_count(&starts);
    s.block.length = dia_tensor_count(x) / s.rows;
    dia_cpu_view views[MOST_TENSORS + 1];
    for (int t = INPUTS; t <= OPERANDS; t++) {
        int own = t % OPERANDS; /* the result is placed last, once all else fits */
        views[own] = own == RESULT ? dia_lower_output_like(lowering, node->outputs[0], work->inputs)
                     : work->inputs[t - INPUTS].buffer
                         ? work->inputs[t - INPUTS]
                         : filled(lowering, *x, work->axes, s.block.length, t - INPUTS == DIA_ROW_SCALE ? 1 : 0.0F);
        views[own].tensor = dia_broadcast(&views[own].tensor, x);
        if (!find_column_step(&views[own].tensor, x, work->axes, &s.column_steps[own]) || s.column_steps[own] != 1)
            return false;
    }
    if (!walk_rows(&s, views, OPERANDS, work->axes))
        return false;
    int count = take_chain(lowering, node, work->axes, &s, views);
    walk_rows(&s, views, count, work->axes);
    views[count] = views[RESULT];
    double cycles = (CYCLES_PER_ELEMENT + dia_chain_cycles(&s.chain)) * (double)dia_tensor_count(x);
    /* The result is written before the chain reads its operands, so it may take only the place of x. */
    dia_lower_step(lowering,
                   &(dia_step_request){work->name, run, &s, sizeof s, views + 1, count - 1, 1,
                                       dia_lower_task_count(lowering, cycles, dia_ceil_div(s.rows, ROW_GROUP)),
                                       dia_chain_scratch(&s.chain), .is_in_place = count == OPERANDS});
    return true;
}
