/* What becomes of a patch of sums as a step runs. */

#include "cpu/conv/moments.h"
#include "cpu/conv/post_ops.h"
#include "cpu/sweep.h"

#include <string.h>

static void bind_stages(const dia_post_ops *post_ops, void *const *data, int first, int end, dia_epilogue *epilogue) {
    epilogue->count = end - first;
    for (int i = first; i < end; i++) {
        dia_stage *stage = &epilogue->stages[i - first];
        *stage = post_ops->epilogue.stages[i];
        stage->factor = post_ops->factors[i] ? data[post_ops->factors[i]] : NULL;
        stage->term = post_ops->terms[i] ? data[post_ops->terms[i]] : NULL;
    }
}

void dia_bind_epilogue(const dia_post_ops *post_ops, void *const *data, dia_epilogue *epilogue) {
    bind_stages(post_ops, data, 0, post_ops->early, epilogue);
}

dia_patch dia_patch_of(const dia_box *outputs, int64_t group, int64_t channel, int64_t channels) {
    const int64_t *start = outputs->start, *count = outputs->count;
    return (dia_patch){{start[0], group, channel, start[1], start[2], start[3]},
                       {count[0], 1, channels, count[1], count[2], count[3]}};
}

dia_patch dia_stored_patch(const dia_post_ops *post_ops, const dia_patch *patch) {
    dia_patch stored = *patch;
    for (int axis = DIA_HEIGHT; post_ops->shuffle.block && axis <= DIA_WIDTH; axis++) {
        stored.start[axis] *= post_ops->shuffle.block;
        stored.count[axis] *= post_ops->shuffle.block;
        stored.count[DIA_CHANNEL] /= post_ops->shuffle.block;
    }
    return stored;
}

void dia_aim_patch(const dia_post_ops *post_ops, const dia_patch *patch, int64_t pixel_step, int64_t *strides,
                   int64_t *origin) {
    memcpy(strides, post_ops->y_strides, sizeof post_ops->y_strides);
    for (int64_t i = DIA_GRID_X, step = pixel_step; pixel_step && i >= 0;
         step *= patch->count[dia_tensor_axis((int)i--)])
        strides[dia_tensor_axis((int)i)] = step;
    strides[DIA_CHANNEL] = 1;
    if (pixel_step)
        strides[DIA_GROUP] = patch->count[DIA_CHANNEL];
    *origin = pixel_step ? dia_offset_of(patch->start, strides, DIA_CONV_RANK) : 0;
}

static void describe(dia_tensor *tensor, const dia_patch *patch, const void *data, dia_dtype dtype,
                     const int64_t *strides, bool moves) {
    int64_t offset = moves ? dia_offset_of(patch->start, strides, DIA_CONV_RANK) : 0;
    tensor->data = (char *)data + offset * (int64_t)dia_dtype_size(dtype);
    tensor->dtype = dtype;
    tensor->rank = DIA_CONV_RANK;
    memcpy(tensor->shape, patch->count, sizeof patch->count);
    memcpy(tensor->strides, strides, sizeof patch->count);
}

/* `tensors` come with the result and the sums, and have room for the other operands. */
static void run_rest(const dia_cpu_task *task, const dia_post_chain *rest, const dia_patch *patch, dia_tensor *tensors,
                     float *scratch) {
    void *data[DIA_MAX_OPERANDS + 1] = {tensors[0].data, tensors[1].data};
    for (int i = 1; i < rest->chain.operand_count; i++) {
        describe(&tensors[i + 1], patch, task->data[rest->places[i]], rest->dtypes[i], rest->strides[i], true);
        data[i + 1] = tensors[i + 1].data;
    }
    dia_sweep sweep;
    dia_plan_chain(&sweep, &rest->chain, tensors);
    dia_sweep_chain(task->kernels, &sweep, &rest->chain, data, 0, sweep.block_count, scratch);
}

/* A channel's number has three digits: its channel in y, and its row and column in a block. The patch's channels are
 * copied in the largest boxes of digits that they fill. */
static void store_shuffled(const dia_cpu_task *task, const dia_post_ops *post_ops, const dia_patch *patch,
                           const dia_tensor *held) {
    const dia_shuffle *shuffle = &post_ops->shuffle;
    const int64_t *y = post_ops->y_strides, *x = held->strides, block = shuffle->block;
    dia_tensor whole = {
        task->data[post_ops->y],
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

/* Pixels that are evenly spaced in all three tensors are the rows of one call. */
static void run_epilogue(const dia_cpu_task *task, const dia_post_ops *post_ops, const dia_patch *patch,
                         const dia_tensor *sums, const dia_tensor *out) {
    dia_epilogue epilogue;
    bind_stages(post_ops, task->data, post_ops->early, post_ops->epilogue.count, &epilogue);
    dia_tensor residual = *sums;
    if (post_ops->residual && post_ops->is_late)
        describe(&residual, patch, task->data[post_ops->residual], post_ops->residual_type, post_ops->residual_strides,
                 true);
    dia_finish job = {1,
                      patch->count[DIA_GROUP] * patch->count[DIA_CHANNEL],
                      patch->start[DIA_GROUP] * post_ops->outputs + patch->start[DIA_CHANNEL],
                      &epilogue,
                      .out_type = out->dtype,
                      residual.dtype};
    int64_t counts[DIA_CONV_RANK] = {1, 1, 1, 1, 1, 1}, at[DIA_CONV_RANK] = {0}, calls = 1;
    for (int i = DIA_GRID_X; i >= 0; i--) {
        int axis = dia_tensor_axis(i);
        if (job.rows == 1) {
            job.sums_step = sums->strides[axis];
            job.out_step = out->strides[axis];
            job.residual_step = residual.strides[axis];
        }
        if (sums->strides[axis] == job.rows * job.sums_step && out->strides[axis] == job.rows * job.out_step &&
            residual.strides[axis] == job.rows * job.residual_step)
            job.rows *= patch->count[axis];
        else
            calls *= counts[axis] = patch->count[axis];
    }
    for (; calls; calls--, dia_next_index(at, counts, DIA_CONV_RANK)) {
        job.sums = dia_address(sums, dia_offset_of(at, sums->strides, DIA_CONV_RANK));
        job.out = dia_address(out, dia_offset_of(at, out->strides, DIA_CONV_RANK));
        job.residual = dia_address(&residual, dia_offset_of(at, residual.strides, DIA_CONV_RANK));
        if (!task->kernels->requantise(&job))
            task->kernels->finish(&job);
    }
}

static void store_patch(const dia_cpu_task *task, const dia_post_ops *post_ops, const dia_patch *patch,
                        const float *held, const int64_t *strides, float *scratch) {
    if (!held && !post_ops->rest)
        return;
    bool has_epilogue = post_ops->early < post_ops->epilogue.count,
         has_chain = post_ops->rest && post_ops->rest->chain.link_count;
    dia_tensor tensors[DIA_MAX_OPERANDS + 1];
    describe(&tensors[1], patch, held ? held : task->data[post_ops->y], DIA_F32, held ? strides : post_ops->y_strides,
             !held);
    if (post_ops->shuffle.block)
        tensors[0] = tensors[1];
    else
        describe(&tensors[0], patch, task->data[post_ops->y], post_ops->y_type, post_ops->y_strides, true);
    bool is_done = has_epilogue && !has_chain && post_ops->has_channels_last;
    if (has_epilogue)
        run_epilogue(task, post_ops, patch, &tensors[1], &tensors[!is_done]);
    if (is_done)
        return;
    if (has_chain)
        run_rest(task, post_ops->rest, patch, tensors, scratch);
    if (post_ops->shuffle.block)
        store_shuffled(task, post_ops, patch, &tensors[1]);
    else if (held && !has_chain)
        dia_copy_floats(task->kernels, &tensors[0], &tensors[1]);
}

void dia_finish_patch(const dia_cpu_task *task, const dia_post_ops *post_ops, const dia_patch *patch, const float *held,
                      const int64_t *strides, float *scratch) {
    store_patch(task, post_ops, patch, held, strides, scratch);
    if (!post_ops->moments)
        return;
    dia_tensor stored;
    describe(&stored, patch, task->data[post_ops->y], post_ops->y_type, post_ops->y_strides, true);
    dia_gather_moments(task, post_ops->moments, &stored, patch->start[DIA_GROUP], patch->start[DIA_CHANNEL], scratch);
}
