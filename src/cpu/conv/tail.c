#include "cpu/conv/tail.h"

#include "cpu/conv/moments.h"
#include "cpu/sweep.h"

#include <string.h>

typedef struct dia_tail_rest {
    dia_chain chain;
    uint8_t places[DIA_MAX_OPERANDS];
    int64_t strides[DIA_MAX_OPERANDS][DIA_CONV_RANK];
} tail_rest;

static uint8_t place_of(int operand) {
    return (uint8_t)(DIA_STORED_WEIGHT_DATA + operand);
}

static bool varies_along(const dia_tensor *tensor, int axis) {
    return tensor->shape[axis] > 1 && tensor->strides[axis];
}

static bool varies_by_pixel(const dia_tensor *tensor) {
    return varies_along(tensor, DIA_SAMPLE) || varies_along(tensor, DIA_DEPTH) || varies_along(tensor, DIA_HEIGHT) ||
           varies_along(tensor, DIA_WIDTH);
}

/* Sets the number, for a constant scalar, or the place, for a list with one value for each channel. */
static bool read_coefficient(const dia_conv_problem *problem, int operand, float *number, uint8_t *place) {
    const dia_cpu_view *view = &problem->operands[operand];
    const float *constant = dia_view_constant(view);
    if (varies_by_pixel(&view->tensor))
        return false;
    if (constant && !varies_along(&view->tensor, DIA_GROUP) && !varies_along(&view->tensor, DIA_CHANNEL))
        *number = *constant;
    else if (dia_has_channels_last(&view->tensor))
        *place = place_of(operand);
    else
        return false;
    return true;
}

static bool peel_unary(const dia_link *link, dia_stage *stage) {
    *stage = (dia_stage){link->function == DIA_FN_CLIP ? DIA_STAGE_CLIP : DIA_STAGE_SLOPE, (float)link->alpha,
                         (float)link->beta};
    if (link->function == DIA_FN_HARD_SWISH)
        stage->kind = DIA_STAGE_HARD_SWISH;
    return link->function == DIA_FN_CLIP || link->function == DIA_FN_LEAKY_RELU || link->function == DIA_FN_HARD_SWISH;
}

/* Adds the link, which works on slot `current`, to the epilogue if it can run there. */
static bool peel(dia_tail *tail, const dia_conv_problem *problem, const dia_link *link, int current,
                 bool allows_residual) {
    int at = tail->epilogue.count, other = link->a == current ? link->b : link->a;
    dia_stage stage = {DIA_STAGE_AFFINE, 1, -0.0F, link->function == DIA_FN_SUB ? -1 : 1};
    uint8_t factor = 0, term = 0;
    dia_function function = link->function;
    bool commutes = function == DIA_FN_ADD || function == DIA_FN_MUL;
    if (at == DIA_MAX_STAGES || (link->a != current && !(commutes && link->b == current)))
        return false;
    if (dia_is_binary(function) && (other == 0 || other >= DIA_MAX_OPERANDS))
        return false;
    if (!dia_is_binary(function)) {
        if (!peel_unary(link, &stage))
            return false;
    } else if (function == DIA_FN_MUL || function == DIA_FN_PRELU) {
        stage.kind = function == DIA_FN_MUL ? DIA_STAGE_AFFINE : DIA_STAGE_SLOPE;
        if (!read_coefficient(problem, other, &stage.alpha, &factor))
            return false;
    } else if ((function == DIA_FN_ADD || function == DIA_FN_SUB) &&
               read_coefficient(problem, other, &stage.beta, &term)) {
        stage.beta *= term ? 1 : stage.sign;
        const dia_stage *before = at ? &tail->epilogue.stages[at - 1] : NULL;
        if (before && before->kind == DIA_STAGE_AFFINE && !tail->terms[at - 1] && before->beta == 0) {
            at--; /* one multiply-add does both */
            stage.alpha = before->alpha;
            factor = tail->factors[at];
        }
    } else if (function == DIA_FN_ADD && allows_residual && !tail->residual &&
               dia_has_channels_last(&problem->operands[other].tensor)) {
        stage.kind = DIA_STAGE_RESIDUAL;
        tail->residual = place_of(other);
        memcpy(tail->residual_strides, problem->operands[other].tensor.strides, sizeof tail->residual_strides);
    } else {
        return false;
    }
    tail->epilogue.stages[at] = stage;
    tail->factors[at] = factor;
    tail->terms[at] = term;
    tail->epilogue.count = at + 1;
    return true;
}

static bool is_read_after(const dia_chain *chain, int link, int slot) {
    for (int i = link + 1; i < chain->link_count; i++)
        if (chain->links[i].a == slot || chain->links[i].b == slot)
            return true;
    return false;
}

/* The links from `first` on, as a chain of their own with only the operands that they read. */
static void gather_rest(tail_rest *rest, const dia_conv_problem *problem, int first, int current) {
    uint8_t slots[DIA_LINK_SLOT(DIA_MAX_LINKS)] = {0};
    rest->chain.operand_count = 1;
    for (int operand = 1; operand < problem->chain.operand_count; operand++) {
        if (!is_read_after(&problem->chain, first - 1, operand))
            continue;
        int own = slots[operand] = (uint8_t)rest->chain.operand_count++;
        rest->places[own] = place_of(operand);
        memcpy(rest->strides[own], problem->operands[operand].tensor.strides, sizeof rest->strides[own]);
    }
    slots[current] = 0;
    for (int i = first; i < problem->chain.link_count; i++) {
        dia_link link = problem->chain.links[i];
        link.a = slots[link.a];
        link.b = slots[link.b];
        slots[DIA_LINK_SLOT(i)] = (uint8_t)DIA_LINK_SLOT(rest->chain.link_count);
        rest->chain.links[rest->chain.link_count++] = link;
    }
}

bool dia_plan_tail(dia_lowering *lowering, dia_tail *tail, const dia_conv_problem *problem, bool allows_residual) {
    const dia_chain *chain = &problem->chain;
    *tail = (dia_tail){.y = place_of(chain->operand_count), .moments = problem->moments, .shuffle = problem->shuffle};
    tail->scratch = tail->moments ? dia_moments_scratch(tail->moments) : 0;
    memcpy(tail->y_strides, problem->y.tensor.strides, sizeof tail->y_strides);
    int peeled = 0, current = 0;
    while (peeled < chain->link_count && !is_read_after(chain, peeled, current) &&
           peel(tail, problem, &chain->links[peeled], current, allows_residual))
        current = DIA_LINK_SLOT(peeled++);
    if (peeled == chain->link_count)
        return true;
    tail->rest = dia_lower_alloc(lowering, 1, sizeof *tail->rest);
    if (!tail->rest)
        return false;
    gather_rest(tail->rest, problem, peeled, current);
    tail->scratch = dia_max(tail->scratch, dia_chain_scratch(&tail->rest->chain));
    return true;
}

void dia_lower_conv_step(dia_lowering *lowering, const dia_conv_problem *problem, const dia_cpu_view *weights,
                         bool reads_stored_weight, dia_step_request request) {
    dia_cpu_view views[DIA_MAX_OPERANDS + 4] = {problem->x, *weights};
    if (reads_stored_weight)
        views[DIA_STORED_WEIGHT_DATA] = problem->weight;
    for (int operand = 1; operand < problem->chain.operand_count; operand++)
        views[place_of(operand)] = problem->operands[operand];
    request.reads = place_of(problem->chain.operand_count);
    request.writes = 1;
    request.views = views;
    views[request.reads] = problem->y;
    if (problem->moments)
        views[place_of(problem->chain.operand_count) + 1] = dia_add_moments(lowering, problem->moments, &request);
    dia_lower_step(lowering, &request);
}

void dia_bind_epilogue(const dia_tail *tail, void *const *data, dia_epilogue *epilogue) {
    epilogue->count = tail->epilogue.count;
    for (int i = 0; i < epilogue->count; i++) {
        epilogue->stages[i] = tail->epilogue.stages[i];
        epilogue->stages[i].factor = tail->factors[i] ? data[tail->factors[i]] : NULL;
        epilogue->stages[i].term = tail->terms[i] ? data[tail->terms[i]] : NULL;
    }
}

dia_patch dia_patch_of(const dia_box *outputs, int64_t group, int64_t channel, int64_t channels) {
    const int64_t *start = outputs->start, *count = outputs->count;
    return (dia_patch){{start[0], group, channel, start[1], start[2], start[3]},
                       {count[0], 1, channels, count[1], count[2], count[3]}};
}

dia_patch dia_stored_patch(const dia_tail *tail, const dia_patch *patch) {
    dia_patch stored = *patch;
    for (int axis = DIA_HEIGHT; tail->shuffle.block && axis <= DIA_WIDTH; axis++) {
        stored.start[axis] *= tail->shuffle.block;
        stored.count[axis] *= tail->shuffle.block;
        stored.count[DIA_CHANNEL] /= tail->shuffle.block;
    }
    return stored;
}

void dia_aim_patch(const dia_tail *tail, const dia_patch *patch, int64_t pixel_step, int64_t *strides,
                   int64_t *origin) {
    memcpy(strides, tail->y_strides, sizeof tail->y_strides);
    for (int64_t i = DIA_GRID_X, step = pixel_step; pixel_step && i >= 0;
         step *= patch->count[dia_tensor_axis((int)i--)])
        strides[dia_tensor_axis((int)i)] = step;
    strides[DIA_CHANNEL] = 1;
    if (pixel_step)
        strides[DIA_GROUP] = patch->count[DIA_CHANNEL];
    *origin = pixel_step ? dia_offset_of(patch->start, strides, DIA_CONV_RANK) : 0;
}

static void describe(dia_tensor *tensor, const dia_patch *patch, const float *data, const int64_t *strides,
                     bool moves) {
    tensor->data = (float *)data + (moves ? dia_offset_of(patch->start, strides, DIA_CONV_RANK) : 0);
    tensor->dtype = DIA_F32;
    tensor->rank = DIA_CONV_RANK;
    memcpy(tensor->shape, patch->count, sizeof patch->count);
    memcpy(tensor->strides, strides, sizeof patch->count);
}

/* `tensors` come with the result and the sums, and have room for the other operands. */
static void run_rest(const dia_cpu_task *task, const tail_rest *rest, const dia_patch *patch, dia_tensor *tensors,
                     float *scratch) {
    float *data[DIA_MAX_OPERANDS + 1] = {tensors[0].data, tensors[1].data};
    for (int i = 1; i < rest->chain.operand_count; i++) {
        describe(&tensors[i + 1], patch, task->data[rest->places[i]], rest->strides[i], true);
        data[i + 1] = tensors[i + 1].data;
    }
    dia_sweep sweep;
    dia_plan_chain(&sweep, &rest->chain, tensors);
    dia_sweep_chain(task->kernels, &sweep, &rest->chain, data, 0, sweep.block_count, scratch);
}

/* A channel's number has three digits: its channel in y, and its row and column in a block. The patch's channels are
 * copied in the largest boxes of digits that they fill. */
static void store_shuffled(const dia_cpu_task *task, const dia_tail *tail, const dia_patch *patch,
                           const dia_tensor *held) {
    const dia_shuffle *shuffle = &tail->shuffle;
    const int64_t *y = tail->y_strides, *x = held->strides, block = shuffle->block;
    dia_tensor whole = {
        task->data[tail->y],
        DIA_F32,
        6,
        {held->shape[DIA_SAMPLE], held->shape[DIA_HEIGHT], held->shape[DIA_WIDTH], shuffle->channels, block, block},
        {y[DIA_SAMPLE], block * y[DIA_HEIGHT], block * y[DIA_WIDTH], y[DIA_CHANNEL], y[DIA_HEIGHT], y[DIA_WIDTH]}};
    const int64_t *start = patch->start;
    whole.data = dia_address(
        &whole, dia_offset_of((int64_t[]){start[DIA_SAMPLE], start[DIA_HEIGHT], start[DIA_WIDTH]}, whole.strides, 3));
    if (!shuffle->is_channel_major)
        whole = dia_permuted(&whole, (int[]){0, 1, 2, 4, 5, 3});
    const int64_t *sizes = whole.shape + 3, spans[] = {sizes[1] * sizes[2], sizes[2], 1};
    for (int64_t done = 0, digits[3]; done < held->shape[DIA_CHANNEL];) {
        int64_t first = start[DIA_CHANNEL] + done, left = held->shape[DIA_CHANNEL] - done;
        dia_unravel(first, sizes, 3, digits);
        dia_tensor to = whole;
        int place = 0;
        for (; first % spans[place] || left < spans[place]; place++)
            dia_narrow(&to, 3 + place, digits[place], 1, 1);
        int64_t count = dia_min(left / spans[place], sizes[place] - digits[place]);
        dia_narrow(&to, 3 + place, digits[place], count, 1);
        dia_tensor from = to;
        from.data = dia_address(held, done * x[DIA_CHANNEL]);
        memcpy(from.strides,
               (int64_t[]){x[DIA_SAMPLE], x[DIA_HEIGHT], x[DIA_WIDTH], spans[0] * x[DIA_CHANNEL],
                           spans[1] * x[DIA_CHANNEL], x[DIA_CHANNEL]},
               (size_t)from.rank * sizeof *from.strides);
        dia_copy_floats(task->kernels, &to, &from);
        done += count * spans[place];
    }
}

static void store_patch(const dia_cpu_task *task, const dia_tail *tail, const dia_patch *patch, const float *held,
                        const int64_t *strides, float *scratch) {
    if (!held && !tail->rest)
        return;
    dia_tensor tensors[DIA_MAX_OPERANDS + 1];
    describe(&tensors[1], patch, held ? held : task->data[tail->y], held ? strides : tail->y_strides, !held);
    if (tail->shuffle.block)
        tensors[0] = tensors[1];
    else
        describe(&tensors[0], patch, task->data[tail->y], tail->y_strides, true);
    if (tail->rest)
        run_rest(task, tail->rest, patch, tensors, scratch);
    if (tail->shuffle.block)
        store_shuffled(task, tail, patch, &tensors[1]);
    else if (!tail->rest)
        dia_copy_floats(task->kernels, &tensors[0], &tensors[1]);
}

void dia_finish_patch(const dia_cpu_task *task, const dia_tail *tail, const dia_patch *patch, const float *held,
                      const int64_t *strides, float *scratch) {
    store_patch(task, tail, patch, held, strides, scratch);
    if (!tail->moments)
        return;
    dia_tensor stored;
    describe(&stored, patch, task->data[tail->y], tail->y_strides, true);
    dia_gather_moments(task, tail->moments, &stored, patch->start[DIA_GROUP], patch->start[DIA_CHANNEL], scratch);
}
