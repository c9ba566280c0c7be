/* The range that DynamicQuantizeLinear finds, and quantising by a scale that only the run knows. */

#include "base/memory.h"
#include "cpu/lower/lowerings.h"
#include "cpu/sweep.h"
#include "ops/ops.h"
#include "ops/quantize_linear.h"
#include "tensor/element.h"

#include <math.h>

static const double CYCLES_TO_COMPARE = 0.2, CYCLES_TO_CONVERT = 0.5;

/* The ranges of two tasks share no cache line. */
enum { RANGE_STEP = DIA_ALIGNMENT / sizeof(float) };

static dia_status find_part_range(const dia_cpu_task *task) {
    int64_t count = *(const int64_t *)task->params, begin = dia_task_begin(task, count);
    float *range = (float *)task->data[1] + task->index * RANGE_STEP;
    range[0] = range[1] = 0;
    task->kernels->widen_range(range, (const float *)task->data[0] + begin, dia_task_end(task, count) - begin);
    return DIA_OK;
}

static dia_status fit_range(const dia_cpu_task *task) {
    const float *part = task->data[0];
    float least = 0, greatest = 0;
    for (int64_t left = *(const int64_t *)task->params; left > 0; left--, part += RANGE_STEP) {
        least = part[0] < least ? part[0] : least;
        greatest = part[1] > greatest || isnan(part[1]) ? part[1] : greatest;
    }
    dia_fit_range(least, greatest, task->data[1], task->data[2]);
    return DIA_OK;
}

bool dia_lower_dynamic_range(dia_lowering *lowering, const dia_node *node) {
    int order[DIA_MAX_RANK];
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    dia_memory_order(&x.tensor, order);
    x = dia_lower_dense_input(lowering, node->inputs[0], order);
    int64_t count = dia_tensor_count(&x.tensor);
    int64_t tasks = dia_lower_task_count(lowering, CYCLES_TO_COMPARE * (double)count, dia_lowering_threads(lowering));
    dia_tensor ranges = dia_tensor_dense(DIA_F32, 2, (int64_t[]){tasks, RANGE_STEP}, NULL);
    dia_cpu_view views[] = {x, dia_lower_temporary(lowering, &ranges, NULL),
                            dia_lower_dense_output(lowering, node->outputs[0], NULL),
                            dia_lower_dense_output(lowering, node->outputs[1], NULL)};
    dia_lower_step(lowering, &(dia_step_request){"range", find_part_range, &count, sizeof count, views, 1, 1, tasks});
    dia_lower_step(lowering, &(dia_step_request){"scale", fit_range, &tasks, sizeof tasks, views + 1, 1, 2, 1});
    return true;
}

typedef struct quantiser_step {
    dia_function function;
    dia_dtype integers;
    dia_sweep sweep;
} quantiser_step;

enum { X = DIA_QUANTISER_X, SCALE = DIA_QUANTISER_SCALE, ZERO = DIA_QUANTISER_ZERO, Y };

static dia_status run_quantiser(const dia_cpu_task *task) {
    const quantiser_step *step = task->params;
    double zero = task->data[ZERO] ? dia_get_real(&(dia_tensor){task->data[ZERO], step->integers}, 0) : 0;
    dia_chain chain = {1, 1, {{step->function, 0, 0, *(const float *)task->data[SCALE], zero}}};
    dia_sweep_chain(task->kernels, &step->sweep, &chain, (void *[]){task->data[Y], task->data[X]},
                    dia_task_begin(task, step->sweep.block_count), dia_task_end(task, step->sweep.block_count),
                    task->scratch);
    return DIA_OK;
}

bool dia_lower_quantiser(dia_lowering *lowering, const dia_node *node) {
    if (!dia_joins_floats_to_narrow(node) || dia_quantiser_of(node).axis >= 0 ||
        dia_find_attribute(node->attributes, "bits"))
        return false;
    dia_cpu_view views[Y + 1] = {0};
    for (int i = 0; i < node->input_count; i++)
        views[i] = dia_lower_input(lowering, node->inputs[i]);
    int order[DIA_MAX_RANK];
    dia_memory_order(&views[X].tensor, order);
    views[Y] = dia_lower_output(lowering, node->outputs[0], order);
    bool quantises = node->op == &dia_op_quantize_linear;
    quantiser_step step = {quantises ? DIA_FN_QUANTISE : DIA_FN_DEQUANTISE, views[quantises ? Y : X].tensor.dtype};
    const dia_chain chain = {1, 1};
    dia_plan_chain(&step.sweep, &chain, (dia_tensor[]){views[Y].tensor, views[X].tensor});
    int64_t tasks = dia_lower_task_count(lowering, CYCLES_TO_CONVERT * (double)dia_tensor_count(&views[Y].tensor),
                                         step.sweep.block_count);
    dia_lower_step(lowering, &(dia_step_request){quantises ? "quantise" : "dequantise", run_quantiser, &step,
                                                 sizeof step, views, Y, 1, tasks, dia_chain_scratch(&chain)});
    return true;
}
