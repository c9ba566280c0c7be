#include "cpu/accelerator.h"
#include "cpu/lower/lowerings.h"
#include "cpu/sweep.h"
#include "tensor/element.h"

/* For one float through one link or copy, with its share of the traffic to the second-level cache. */
static const double CYCLES_PER_ELEMENT = 0.15, CYCLES_PER_SLOW_LINK = 0.8;

static dia_status copy_floats(const dia_cpu_task *task) {
    const dia_sweep *sweep = task->params;
    dia_sweep_copy(task->kernels, sweep, task->data[1], task->data[0], dia_task_begin(task, sweep->block_count),
                   dia_task_end(task, sweep->block_count));
    return DIA_OK;
}

static dia_status copy_any(const dia_cpu_task *task) {
    const dia_tensor *tensors = task->params;
    dia_tensor from = tensors[0], to = tensors[1];
    from.data = task->data[0];
    to.data = task->data[1];
    dia_convert(&to, &from);
    return DIA_OK;
}

bool dia_is_copy_step(const dia_step_request *request) {
    return request->is_copy || request->run == copy_floats || request->run == copy_any;
}

static bool has_long_runs(const dia_tensor *to, const dia_tensor *from) {
    enum { LONG_RUN = 64 };
    dia_walk walk;
    dia_walk_init(&walk, (dia_tensor[]){*to, *from}, 2);
    int last = walk.rank - 1;
    return walk.strides[0][last] == 1 && walk.strides[1][last] == 1 && walk.shape[last] >= LONG_RUN;
}

void dia_lower_copy(dia_lowering *lowering, const dia_cpu_view *to, const dia_cpu_view *from) {
    int64_t count = dia_tensor_count(&to->tensor);
    if (!count || (lowering->is_on_device && lowering->target.accelerator->chain(lowering, to, &(dia_chain){1}, from)))
        return;
    dia_cpu_view views[] = {*from, *to};
    views[0].tensor = dia_broadcast(&from->tensor, &to->tensor);
    if (dia_lowering_kernels(lowering) && to->tensor.dtype == from->tensor.dtype && dia_is_narrow(to->tensor.dtype) &&
        !has_long_runs(&views[1].tensor, &views[0].tensor)) {
        static const dia_chain AS_FLOATS = {
            1, 2, {{DIA_FN_DEQUANTISE, .alpha = 1}, {DIA_FN_QUANTISE, DIA_LINK_SLOT(0), DIA_LINK_SLOT(0), 1}}};
        dia_lower_chain(lowering, to, &AS_FLOATS, from);
        return;
    }
    if (to->tensor.dtype != DIA_F32 || from->tensor.dtype != DIA_F32 || !dia_lowering_kernels(lowering)) {
        dia_tensor tensors[] = {views[0].tensor, views[1].tensor};
        dia_lower_step(lowering, &(dia_step_request){"copy", copy_any, tensors, sizeof tensors, views, 1, 1, 1});
        return;
    }
    dia_sweep sweep;
    dia_plan_copy(&sweep, &views[1].tensor, &views[0].tensor);
    bool is_strided = dia_abs(sweep.walk.strides[1][sweep.walk.rank - 1]) > 1;
    int64_t tasks =
        dia_lower_task_count(lowering, (is_strided ? 4 : 2) * CYCLES_PER_ELEMENT * (double)count, sweep.block_count);
    dia_lower_step(lowering, &(dia_step_request){is_strided ? "transposing copy" : "copy", copy_floats, &sweep,
                                                 sizeof sweep, views, 1, 1, tasks});
}

typedef struct chain_step {
    dia_chain chain;
    dia_sweep sweep;
} chain_step;

static dia_status run_chain(const dia_cpu_task *task) {
    const chain_step *step = task->params;
    int count = step->chain.operand_count;
    void *data[DIA_MAX_OPERANDS + 1] = {task->data[count]};
    for (int i = 0; i < count; i++)
        data[i + 1] = task->data[i];
    dia_sweep_chain(task->kernels, &step->sweep, &step->chain, data, dia_task_begin(task, step->sweep.block_count),
                    dia_task_end(task, step->sweep.block_count), task->scratch);
    return DIA_OK;
}

double dia_chain_cycles(const dia_chain *chain) {
    double cycles = CYCLES_PER_ELEMENT * chain->operand_count;
    for (int i = 0; i < chain->link_count; i++) {
        dia_function function = chain->links[i].function;
        bool is_slow_gradient = function >= DIA_FN_GELU_GRADIENT && dia_is_binary(function);
        bool is_quick =
            function <= DIA_FN_LEAKY_RELU && function != DIA_FN_DIV && function != DIA_FN_POW && !is_slow_gradient;
        cycles += is_quick || function == DIA_FN_DEQUANTISE ? CYCLES_PER_ELEMENT : CYCLES_PER_SLOW_LINK;
    }
    return cycles;
}

void dia_lower_chain(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain,
                     const dia_cpu_view *operands) {
    if (!chain->link_count) {
        dia_lower_copy(lowering, to, &operands[0]);
        return;
    }
    if (lowering->is_on_device && lowering->target.accelerator->chain(lowering, to, chain, operands))
        return;
    int count = chain->operand_count;
    dia_cpu_view views[DIA_MAX_OPERANDS + 1];
    dia_tensor tensors[DIA_MAX_OPERANDS + 1] = {to->tensor};
    for (int i = 0; i < count; i++) {
        views[i] = operands[i];
        tensors[i + 1] = views[i].tensor = dia_broadcast(&operands[i].tensor, &to->tensor);
    }
    views[count] = *to;
    chain_step step = {*chain};
    dia_plan_chain(&step.sweep, chain, tensors);
    if (!step.sweep.block_count)
        return;
    double cycles = dia_chain_cycles(chain) * (double)dia_tensor_count(&to->tensor);
    dia_lower_step(lowering, &(dia_step_request){"chain", run_chain, &step, sizeof step, views, count, 1,
                                                 dia_lower_task_count(lowering, cycles, step.sweep.block_count),
                                                 dia_chain_scratch(chain), .is_in_place = true});
}

/* A slot of `second` once it follows `first`, whose result is its operand 0. */
static uint8_t slot_after(const dia_chain *first, int slot) {
    if (slot >= DIA_MAX_OPERANDS)
        return (uint8_t)(slot + first->link_count);
    return (uint8_t)(slot                ? first->operand_count + slot - 1
                     : first->link_count ? DIA_LINK_SLOT(first->link_count - 1)
                                         : 0);
}

void dia_lower_append_fusion(dia_lowering *lowering, dia_chain *chain, dia_cpu_view *operands) {
    const dia_fusion *fusion = lowering->node->fusion;
    dia_chain head = *chain, tail;
    dia_cpu_view extra[DIA_MAX_OPERANDS];
    if (!fusion || head.operand_count + fusion->chain.operand_count - 1 > DIA_MAX_OPERANDS ||
        head.link_count + fusion->chain.link_count > DIA_MAX_LINKS || !dia_lower_take_fusion(lowering, &tail, extra))
        return;
    for (int i = 1; i < tail.operand_count; i++)
        operands[chain->operand_count++] = extra[i];
    for (int i = 0; i < tail.link_count; i++) {
        dia_link *link = &chain->links[chain->link_count++];
        *link = tail.links[i];
        link->a = slot_after(&head, link->a);
        link->b = slot_after(&head, link->b);
    }
}

void dia_lower_chain_then_fusion(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain,
                                 const dia_cpu_view *operands) {
    dia_chain whole = *chain;
    dia_cpu_view all[DIA_MAX_OPERANDS];
    for (int i = 0; i < chain->operand_count; i++)
        all[i] = operands[i];
    dia_lower_append_fusion(lowering, &whole, all);
    dia_lower_chain(lowering, to, &whole, all);
}

static bool repeats_nothing(const dia_tensor *view) {
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] > 1 && !view->strides[axis])
            return false;
    return true;
}

/* The result takes the layout of the first operand that is as large, and computed. */
bool dia_lower_elementwise(dia_lowering *lowering, const dia_node *node) {
    dia_chain chain;
    dia_cpu_view operands[DIA_MAX_OPERANDS] = {dia_lower_input(lowering, node->inputs[0])};
    if (!dia_lower_take_fusion(lowering, &chain, operands))
        return false;
    int order[DIA_MAX_RANK];
    bool has_order = false;
    for (int i = 0; i < chain.operand_count && !has_order; i++) {
        dia_tensor view = dia_broadcast(&operands[i].tensor, &node->outputs[0]->tensor);
        has_order = repeats_nothing(&view) && !dia_view_constant(&operands[i]);
        dia_memory_order(&view, order);
    }
    dia_cpu_view to = dia_lower_output(lowering, node->outputs[0], has_order ? order : NULL);
    dia_lower_chain(lowering, &to, &chain, operands);
    return true;
}
