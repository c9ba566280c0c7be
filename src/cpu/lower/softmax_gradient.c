#include "cpu/lower/lowerings.h"
#include "ops/lines.h"
#include "ops/softmax.h"

/* All three tensors are dense in one order. `count` is that of all their lines. */
static dia_status run(const dia_cpu_task *task) {
    const dia_softmax_lines *all = task->params;
    dia_softmax_lines part = *all;
    for (int64_t line = dia_task_begin(task, all->count), end = dia_task_end(task, all->count); line < end;
         line += part.count) {
        int64_t column = line % all->step, start = (line - column) * all->length + column;
        part.count = all->step == 1 ? end - line : dia_min(all->step - column, end - line);
        part.dy = (const float *)task->data[0] + start;
        part.y = (const float *)task->data[1] + start;
        part.dx = (float *)task->data[2] + start;
        task->kernels->softmax_gradient(&part);
    }
    return DIA_OK;
}

bool dia_lower_softmax_gradient(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_input(node, 0)->dtype != DIA_F32)
        return false;
    dia_cpu_view y = dia_lower_input(lowering, node->inputs[1]);
    int axis = dia_axis_attribute(node->forward, -1), order[DIA_MAX_RANK];
    dia_memory_order(&y.tensor, order);
    dia_cpu_view views[3];
    for (int i = 0; i < 2; i++)
        views[i] = dia_lower_dense_input(lowering, node->inputs[i], order);
    views[2] = dia_lower_dense_output(lowering, node->outputs[0], order);
    int64_t total = dia_tensor_count(&y.tensor), length = y.tensor.shape[axis];
    dia_softmax_lines lines = {.count = total / length,
                               .length = length,
                               .step = views[2].tensor.strides[axis],
                               .takes_log = dia_takes_log(node->forward)};
    dia_lower_step(lowering, &(dia_step_request){"softmax gradient", run, &lines, sizeof lines, views, 2, 1,
                                                 dia_lower_task_count(lowering, 0.6 * (double)total, lines.count),
                                                 .is_in_place = true});
    return true;
}
