#include "ops/dropout.h"

#include "cpu/lower/line_nest.h"
#include "cpu/lower/lowerings.h"
#include "tensor/walk.h"

/* The walk also follows two numberings: of the samples, and of the elements within each. */
enum { Y, X, SAMPLE, ELEMENT, WALKED };

static dia_status read_settings(const dia_cpu_task *task) {
    const dia_node *node = *(const dia_node *const *)task->params;
    dia_tensor inputs[DIA_DROPOUT_INPUTS] = {{0}};
    for (int i = DIA_DROPOUT_RATIO; i < DIA_DROPOUT_INPUTS; i++)
        if (dia_node_input(node, i))
            inputs[i] = (dia_tensor){task->data[i], dia_node_input(node, i)->dtype};
    return dia_dropout_of(node, inputs, task->data[DIA_DROPOUT_INPUTS], task->error);
}

static int64_t element_count(const dia_walk *walk) {
    int64_t count = 1;
    for (int axis = 0; axis < walk->rank; axis++)
        count *= walk->shape[axis];
    return count;
}

static void drop_run(const dia_cpu_task *task, const int64_t *index, int64_t count) {
    const dia_walk *walk = task->params;
    const dia_dropout dropout = *(const dia_dropout *)task->data[1];
    const float *x = task->data[0], gains[] = {0, (float)(1 / (1 - dropout.ratio))};
    float *y = task->data[2];
    int64_t at[WALKED], step[WALKED];
    for (int i = 0; i < WALKED; i++) {
        at[i] = dia_offset_of(index, walk->strides[i], walk->rank);
        step[i] = walk->strides[i][walk->rank - 1];
    }
    dia_random_key sample = {0};
    for (int64_t i = 0; i < count; i++) {
        if (!i || step[SAMPLE])
            sample = dia_dropout_sample(&dropout, at[SAMPLE] + i * step[SAMPLE]);
        y[at[Y] + i * step[Y]] =
            x[at[X] + i * step[X]] * gains[dia_dropout_keeps(&dropout, sample, at[ELEMENT] + i * step[ELEMENT])];
    }
}

static dia_status drop(const dia_cpu_task *task) {
    const dia_walk *walk = task->params;
    int last = walk->rank - 1;
    int64_t total = element_count(walk), at = dia_task_begin(task, total), end = dia_task_end(task, total),
            index[DIA_MAX_RANK];
    dia_unravel(at, walk->shape, walk->rank, index);
    for (int64_t count; at < end; at += count, index[last] = 0, dia_next_index(index, walk->shape, last))
        drop_run(task, index, count = dia_min(walk->shape[last] - index[last], end - at));
    return DIA_OK;
}

bool dia_lower_dropout(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *y = dia_node_output(node, 0);
    if (!y || y->dtype != DIA_F32 || !y->rank || (dia_node_output(node, 1) && node->outputs[1]->uses))
        return false;
    dia_cpu_view settings[DIA_DROPOUT_INPUTS + 1] = {{{0}}};
    for (int i = DIA_DROPOUT_RATIO; i < node->input_count; i++)
        settings[i] = dia_lower_dense_input(lowering, node->inputs[i], NULL);
    dia_tensor bytes = dia_tensor_dense(DIA_U8, 1, (int64_t[]){sizeof(dia_dropout)}, NULL);
    settings[DIA_DROPOUT_INPUTS] = dia_lower_temporary(lowering, &bytes, NULL);
    dia_lower_step(lowering, &(dia_step_request){"dropout key", read_settings, &node, sizeof(const dia_node *),
                                                 settings, DIA_DROPOUT_INPUTS, 1, 1});

    int order[DIA_MAX_RANK];
    dia_cpu_view views[3] = {dia_lower_ordered_input(lowering, node->inputs[0], order), settings[DIA_DROPOUT_INPUTS]};
    views[2] = dia_lower_output(lowering, node->outputs[0], order);
    dia_tensor walked[WALKED] = {views[2].tensor, views[0].tensor, *y, *y};
    for (int axis = 0; axis < y->rank; axis++)
        walked[SAMPLE].strides[axis] = !axis;
    walked[ELEMENT].strides[0] = 0;
    dia_walk walk;
    dia_walk_init(&walk, walked, WALKED);
    int64_t count = dia_tensor_count(y), tasks = dia_lower_task_count(lowering, 6 * (double)count, count);
    dia_lower_step(lowering,
                   &(dia_step_request){"dropout", drop, &walk, sizeof walk, views, 2, 1, tasks, .is_in_place = true});
    return true;
}
