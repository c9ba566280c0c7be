#include "cpu/lower/lowerings.h"
#include "ops/update.h"

#include <math.h>
#include <string.h>

/* Floats at a time, so that the average finds the new weights in the first-level cache. */
enum { PIECE = 2048 };

typedef struct params {
    int64_t count, row;
} params;

static void descend_piece(const dia_cpu_task *task, const dia_descent *rule, int64_t start, int64_t count) {
    float *state[DIA_DESCENT_STATES] = {0};
    for (int k = 0; k < DIA_DESCENT_STATES; k++) {
        float *old = task->data[k], *next = task->data[DIA_DESCENT_INPUTS + k];
        if (next != old)
            memcpy(next + start, old + start, (size_t)count * sizeof(float));
        state[k] = next ? next + start : NULL;
    }
    if (isnan(rule->scale))
        return;
    task->kernels->descend(rule, state[DIA_DESCENT_WEIGHTS], (const float *)task->data[DIA_DESCENT_GRADIENT] + start,
                           state[DIA_DESCENT_FIRST], state[DIA_DESCENT_SECOND], count);
    /* The average descends on its distance from the weights. */
    if (state[DIA_DESCENT_AVERAGE])
        task->kernels->descend(&(dia_descent){.scale = -1, .decay = 1, .shrink = 1, .rate = rule->average_takes},
                               state[DIA_DESCENT_AVERAGE], state[DIA_DESCENT_WEIGHTS], NULL, NULL, count);
}

static dia_status descend(const dia_cpu_task *task) {
    const params *p = task->params;
    dia_descent rule = ((const dia_descent *)task->data[DIA_DESCENT_RULES])[p->row];
    rule.scale *= *(const float *)task->data[DIA_DESCENT_FACTOR];
    int64_t pieces = dia_ceil_div(p->count, PIECE);
    for (int64_t piece = dia_task_begin(task, pieces); piece < dia_task_end(task, pieces); piece++)
        descend_piece(task, &rule, piece * PIECE, dia_min(PIECE, p->count - piece * PIECE));
    return DIA_OK;
}

bool dia_lower_descent(dia_lowering *lowering, const dia_node *node) {
    dia_cpu_view views[DIA_DESCENT_INPUTS + DIA_DESCENT_STATES];
    for (int i = 0; i < DIA_DESCENT_INPUTS; i++)
        views[i] = dia_lower_dense_input(lowering, node->inputs[i], NULL);
    for (int i = 0; i < DIA_DESCENT_STATES; i++)
        views[DIA_DESCENT_INPUTS + i] = dia_lower_dense_output(lowering, node->outputs[i], NULL);
    params p = {dia_tensor_count(dia_node_input(node, 0)), dia_int_attribute(node, "row", 0)};
    int64_t tasks = dia_lower_task_count(lowering, (double)p.count, dia_ceil_div(p.count, PIECE));
    dia_lower_step(lowering, &(dia_step_request){"descent", descend, &p, sizeof p, views, DIA_DESCENT_INPUTS,
                                                 DIA_DESCENT_STATES, tasks});
    return true;
}
