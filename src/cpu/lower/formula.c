#include "cpu/lower/lowerings.h"
#include "ops/formulas.h"

/* For one call of the C library. */
static const double CYCLES_PER_ELEMENT = 30;

typedef struct formula_params {
    dia_float_loop *loop;
    int64_t count;
} formula_params;

static dia_status run(const dia_cpu_task *task) {
    const formula_params *p = task->params;
    int64_t begin = dia_task_begin(task, p->count);
    p->loop((float *)task->data[1] + begin, (const float *)task->data[0] + begin, dia_task_end(task, p->count) - begin);
    return DIA_OK;
}

/* The result keeps the input's layout. */
bool dia_lower_formula(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_input(node, 0)->dtype != DIA_F32)
        return false;
    int order[DIA_MAX_RANK];
    dia_cpu_view views[2] = {dia_lower_input(lowering, node->inputs[0])};
    dia_memory_order(&views[0].tensor, order);
    views[0] = dia_lower_dense_input(lowering, node->inputs[0], order);
    views[1] = dia_lower_dense_output(lowering, node->outputs[0], order);
    formula_params p = {dia_formula_loop(node->op), dia_tensor_count(&views[1].tensor)};
    int64_t tasks = dia_lower_task_count(lowering, CYCLES_PER_ELEMENT * (double)p.count, p.count);
    dia_lower_step(lowering,
                   &(dia_step_request){"formula", run, &p, sizeof p, views, 1, 1, tasks, .is_in_place = true});
    return true;
}
