#include "ops/col2im.h"

#include "cpu/lower/lowerings.h"

#include <string.h>

typedef struct col2im_params {
    dia_col2im_shape columns;
    dia_column_run *run;
    int64_t plane_size; /* of the result */
} col2im_params;

static void add_run(const void *context, int64_t column, int64_t pixel, int64_t step, int64_t count) {
    const dia_cpu_task *task = context;
    const float *from = (const float *)task->data[0] + column;
    float *to = (float *)task->data[1] + pixel;
    for (int64_t i = 0; i < count; i++)
        to[i * step] += from[i];
}

static void take_run(const void *context, int64_t column, int64_t pixel, int64_t step, int64_t count) {
    const dia_cpu_task *task = context;
    const float *from = (const float *)task->data[0] + pixel;
    float *to = (float *)task->data[1] + column;
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i * step];
}

static dia_status run_planes(const dia_cpu_task *task) {
    const col2im_params *p = task->params;
    for (int64_t plane = dia_task_begin(task, p->columns.planes); plane < dia_task_end(task, p->columns.planes);
         plane++) {
        memset((float *)task->data[1] + plane * p->plane_size, 0, (size_t)p->plane_size * sizeof(float));
        dia_each_column_run(&p->columns, plane, p->run, task);
    }
    return DIA_OK;
}

bool dia_lower_col2im(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0), *y = dia_node_output(node, 0);
    if (x->dtype != DIA_F32)
        return false;
    col2im_params p = {dia_col2im_shape_of(node), node->forward ? take_run : add_run};
    p.plane_size = dia_tensor_count(y) / p.columns.planes;
    dia_cpu_view views[2] = {dia_lower_dense_input(lowering, node->inputs[0], NULL)};
    views[1] = dia_lower_dense_output(lowering, node->outputs[0], NULL);
    int64_t tasks =
        dia_lower_task_count(lowering, (double)(dia_tensor_count(x) + dia_tensor_count(y)), p.columns.planes);
    dia_lower_step(lowering, &(dia_step_request){"columns", run_planes, &p, sizeof p, views, 1, 1, tasks});
    return true;
}
