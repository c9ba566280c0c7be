/* Each class writes its count and then the boxes that it keeps to a row of its own, and a last step joins the rows. */

#include "ops/suppression.h"

#include "cpu/lower/lowerings.h"

typedef struct selection {
    const dia_node *node;
    int64_t lines, classes, row;
} selection;

static dia_status read_settings(const dia_cpu_task *task) {
    const selection *p = task->params;
    dia_tensor inputs[DIA_NMS_INPUTS] = {{0}};
    for (int i = DIA_NMS_MOST; i < DIA_NMS_INPUTS; i++)
        if (dia_node_input(p->node, i))
            inputs[i] = (dia_tensor){task->data[i], dia_node_input(p->node, i)->dtype};
    return dia_suppression_of(p->node, inputs, task->data[DIA_NMS_INPUTS], task->error);
}

static dia_status suppress(const dia_cpu_task *task) {
    const selection *p = task->params;
    const float *boxes = task->data[0], *scores = task->data[1];
    const dia_suppression *s = task->data[2];
    for (int64_t line = dia_task_begin(task, p->lines); line < dia_task_end(task, p->lines); line++) {
        int64_t *row = (int64_t *)task->data[3] + line * p->row;
        row[0] = dia_suppress(s, boxes + line / p->classes * 4 * s->boxes, scores + line * s->boxes,
                              task->kernels->overlaps, task->scratch, row + 1, 1);
    }
    return DIA_OK;
}

static dia_status join(const dia_cpu_task *task) {
    const selection *p = task->params;
    const int64_t *row = task->data[0];
    int64_t *to = task->data[1], *found = task->data[2];
    *found = 0;
    for (int64_t line = 0; line < p->lines; line++, row += p->row) {
        for (int64_t i = 1; i <= row[0]; i++) {
            *to++ = line / p->classes;
            *to++ = line % p->classes;
            *to++ = row[i];
        }
        *found += row[0];
    }
    return DIA_OK;
}

bool dia_lower_suppression(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *scores = dia_node_input(node, DIA_NMS_SCORES);
    selection p = {node, scores->shape[0] * scores->shape[1], scores->shape[1], 1 + dia_suppression_room(node)};
    dia_cpu_view settings[DIA_NMS_INPUTS + 1] = {{{0}}};
    for (int i = DIA_NMS_MOST; i < node->input_count; i++)
        settings[i] = dia_lower_dense_input(lowering, node->inputs[i], NULL);
    dia_tensor bytes = dia_tensor_dense(DIA_U8, 1, (int64_t[]){sizeof(dia_suppression)}, NULL);
    settings[DIA_NMS_INPUTS] = dia_lower_temporary(lowering, &bytes, NULL);
    dia_lower_step(lowering,
                   &(dia_step_request){"thresholds", read_settings, &p, sizeof p, settings, DIA_NMS_INPUTS, 1, 1});

    dia_tensor rows = dia_tensor_dense(DIA_I64, 2, (int64_t[]){p.lines, p.row}, NULL);
    dia_cpu_view views[6] = {dia_lower_dense_input(lowering, node->inputs[DIA_NMS_BOXES], NULL)};
    views[1] = dia_lower_dense_input(lowering, node->inputs[DIA_NMS_SCORES], NULL);
    views[2] = settings[DIA_NMS_INPUTS];
    views[3] = dia_lower_temporary(lowering, &rows, NULL);
    int64_t tasks = dia_lower_task_count(lowering, 4 * (double)dia_tensor_count(scores), p.lines);
    dia_lower_step(lowering, &(dia_step_request){"suppression", suppress, &p, sizeof p, views, 3, 1, tasks,
                                                 dia_suppression_scratch(node)});
    for (int i = 0; i < 2; i++)
        views[4 + i] = dia_lower_dense_output(lowering, node->outputs[i], NULL);
    dia_lower_step(lowering, &(dia_step_request){"join classes", join, &p, sizeof p, views + 3, 1, 2, 1});
    return true;
}
