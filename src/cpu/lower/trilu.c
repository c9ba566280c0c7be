#include "ops/trilu.h"

#include "cpu/lower/lowerings.h"

typedef struct trilu_params {
    dia_triangles triangles;
    int64_t rows; /* of all the matrices */
} trilu_params;

enum { X, DIAGONAL, Y };

static dia_status run(const dia_cpu_task *task) {
    const trilu_params *p = task->params;
    dia_trilu_rows(&p->triangles, task->data[Y], task->data[X], task->data[DIAGONAL], dia_task_begin(task, p->rows),
                   dia_task_end(task, p->rows));
    return DIA_OK;
}

bool dia_lower_trilu(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    trilu_params p = {dia_triangles_of(node), dia_shape_product(x, 0, x->rank - 1)};
    dia_cpu_view views[Y + 1];
    views[X] = dia_lower_dense_input(lowering, node->inputs[0], NULL);
    views[DIAGONAL] = dia_lower_input(lowering, dia_node_input(node, 1) ? node->inputs[1] : NULL);
    views[Y] = dia_lower_dense_output(lowering, node->outputs[0], NULL);
    int64_t tasks = dia_lower_task_count(lowering, 0.08 * (double)dia_tensor_bytes(x) + 30 * (double)p.rows, p.rows);
    dia_lower_step(lowering, &(dia_step_request){"triangle", run, &p, sizeof p, views, Y, 1, tasks});
    return true;
}
