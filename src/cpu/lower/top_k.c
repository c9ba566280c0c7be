#include "cpu/lower/lowerings.h"
#include "ops/heap.h"
#include "ops/lines.h"

typedef struct ranking {
    dia_axis_lines from, to;
    int sign;
} ranking;

/* Leaves the keys of the line's best in order, inverted. The root of their heap is then the worst so far. */
static void rank_line(const ranking *p, const float *x, uint64_t *keys) {
    int64_t k = p->to.length, step = p->from.step;
    for (int64_t i = 0; i < k; i++)
        keys[i] = ~dia_rank_key(x[i * step], p->sign, (uint32_t)i);
    dia_heap_make(keys, k);
    float sign = (float)p->sign, worst = sign * x[dia_index_of_key(~keys[0]) * step];
    for (int64_t i = k, end = p->from.length; i < end; i++) {
        if (sign * x[i * step] < worst)
            continue;
        uint64_t key = ~dia_rank_key(x[i * step], p->sign, (uint32_t)i);
        if (key < keys[0])
            dia_heap_sink(keys, k, 0, key);
        worst = sign * x[dia_index_of_key(~keys[0]) * step];
    }
    for (int64_t count = k; count > 1; count--)
        keys[count - 1] = dia_heap_pop(keys, count);
}

static dia_status rank_lines(const dia_cpu_task *task) {
    const ranking *p = task->params;
    float *values = task->data[1];
    int64_t *indices = task->data[2];
    uint64_t *keys = task->scratch;
    for (int64_t line = dia_task_begin(task, p->from.count); line < dia_task_end(task, p->from.count); line++) {
        const float *x = (const float *)task->data[0] + dia_line_start(&p->from, line);
        rank_line(p, x, keys);
        for (int64_t i = 0, at = dia_line_start(&p->to, line); i < p->to.length; i++, at += p->to.step) {
            int64_t index = dia_index_of_key(~keys[i]);
            if (values)
                values[at] = x[index * p->from.step];
            if (indices)
                indices[at] = index;
        }
    }
    return DIA_OK;
}

bool dia_lower_top_k(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    dia_axis_lines lines = dia_axis_lines_of(x, dia_axis_attribute(node, -1));
    if (x->dtype != DIA_F32 || lines.length > INT32_MAX)
        return false;
    ranking p = {lines, lines, dia_int_attribute(node, "largest", 1) ? 1 : -1};
    p.to.length = dia_get_int(dia_node_input(node, 1), 0);
    dia_cpu_view views[3] = {dia_lower_dense_input(lowering, node->inputs[0], NULL)};
    for (int i = 0; i < node->output_count; i++)
        views[1 + i] = dia_lower_dense_output(lowering, node->outputs[i], NULL);
    double cycles = (double)lines.count * (2 * (double)lines.length + 100 * (double)p.to.length);
    dia_lower_step(lowering, &(dia_step_request){"heap selection", rank_lines, &p, sizeof p, views, 1, 2,
                                                 dia_lower_task_count(lowering, cycles, lines.count),
                                                 p.to.length * (int64_t)sizeof(uint64_t)});
    return true;
}
