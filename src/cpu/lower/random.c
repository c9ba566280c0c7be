#include "ops/random.h"

#include "cpu/lower/lowerings.h"

#include <math.h>

enum { BLOCK_PAIRS = 256 };

typedef struct drawing {
    const dia_node *node;
    int64_t count;
} drawing;

/* Turns the uniform halves of each pair into normal ones. */
static void box_muller(const dia_kernels *kernels, float *first, float *second) {
    float radii[BLOCK_PAIRS];
    for (int i = 0; i < BLOCK_PAIRS; i++) {
        radii[i] = 1 - first[i];
        second[i] *= (float)(2 * M_PI);
    }
    kernels->function(&(dia_link){DIA_FN_LOG}, radii, radii, radii, BLOCK_PAIRS);
    for (int i = 0; i < BLOCK_PAIRS; i++)
        radii[i] *= -2;
    kernels->function(&(dia_link){DIA_FN_SQRT}, radii, radii, radii, BLOCK_PAIRS);
    kernels->function(&(dia_link){DIA_FN_COS}, first, second, second, BLOCK_PAIRS);
    kernels->function(&(dia_link){DIA_FN_SIN}, second, second, second, BLOCK_PAIRS);
    kernels->function(&(dia_link){DIA_FN_MUL}, first, first, radii, BLOCK_PAIRS);
    kernels->function(&(dia_link){DIA_FN_MUL}, second, second, radii, BLOCK_PAIRS);
}

static dia_status draw(const dia_cpu_task *task) {
    const drawing *p = task->params;
    dia_random_key stream = dia_random_stream(p->node, task->data[0]);
    int bits = (int)dia_int_attribute(p->node, "bits", 24);
    float *y = task->data[1], halves[2][BLOCK_PAIRS];
    int64_t blocks = dia_ceil_div(p->count, 2 * (int64_t)BLOCK_PAIRS);
    for (int64_t block = dia_task_begin(task, blocks), end = dia_task_end(task, blocks); block < end; block++) {
        int64_t first = block * BLOCK_PAIRS;
        for (int i = 0; i < BLOCK_PAIRS; i++) {
            uint64_t pair = dia_random_bits(stream, (uint64_t)(first + i));
            halves[0][i] = dia_uniform_of_half(pair, 0, bits);
            halves[1][i] = dia_uniform_of_half(pair, 1, bits);
        }
        if (p->node->op == &dia_op_normal_draws)
            box_muller(task->kernels, halves[0], halves[1]);
        for (uint64_t i = 0, count = (uint64_t)dia_min(2 * (int64_t)BLOCK_PAIRS, p->count - 2 * first); i < count; i++)
            y[2 * (uint64_t)first + i] = halves[i % 2][i / 2];
    }
    return DIA_OK;
}

bool dia_lower_draws(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_output(node, 0)->dtype != DIA_F32)
        return false;
    drawing p = {node, dia_tensor_count(dia_node_output(node, 0))};
    dia_cpu_view views[] = {dia_lower_dense_input(lowering, node->inputs[0], NULL),
                            dia_lower_dense_output(lowering, node->outputs[0], NULL)};
    int64_t tasks =
        dia_lower_task_count(lowering, 5 * (double)p.count, dia_ceil_div(p.count, 2 * (int64_t)BLOCK_PAIRS));
    dia_lower_step(lowering, &(dia_step_request){"random draws", draw, &p, sizeof p, views, 1, 1, tasks});
    return true;
}
