/* Elementwise operators that no chain expresses: they have other types than float32, or many inputs. */

#include "cpu/lower/lowerings.h"
#include "ops/ops.h"
#include "tensor/walk.h"

enum { MAX_INPUTS = 3 };

void dia_find_leading_order(dia_lowering *lowering, const dia_node *node, int first, int *order) {
    dia_tensor leader = *dia_node_output(node, 0);
    for (int n = 0; n < node->input_count; n++) {
        const dia_value *input = node->inputs[(first + n) % node->input_count];
        if (input && dia_same_shape(&input->tensor, &leader)) {
            leader = dia_lower_input(lowering, input).tensor;
            break;
        }
    }
    dia_memory_order(&leader, order);
}

typedef struct mixed_params {
    dia_walk walk; /* the output, then the inputs */
    int64_t sizes[1 + MAX_INPUTS], total;
    dia_mixed_kernel *kernel;
    dia_mixed_run run;
} mixed_params;

static dia_status run_mixed(const dia_cpu_task *task) {
    const mixed_params *p = task->params;
    const dia_walk *walk = &p->walk;
    int last = walk->rank - 1, inputs = walk->tensor_count - 1;
    int64_t at = dia_task_begin(task, p->total), end = dia_task_end(task, p->total), index[DIA_MAX_RANK];
    dia_mixed_run run = p->run;
    dia_unravel(at, walk->shape, walk->rank, index);
    for (; at < end; index[last] = 0, dia_next_index(index, walk->shape, last)) {
        int64_t count = dia_min(walk->shape[last] - index[last], end - at);
        run.out = (char *)task->data[inputs] + dia_offset_of(index, walk->strides[0], walk->rank) * p->sizes[0];
        for (int n = 0; n < inputs; n++)
            run.in[n] =
                (char *)task->data[n] + dia_offset_of(index, walk->strides[n + 1], walk->rank) * p->sizes[n + 1];
        p->kernel(&run, count);
        at += count;
    }
    return DIA_OK;
}

/* An input whose stride is 0 or 1 along the fastest axis of `order`, broadcast to the result. */
static dia_cpu_view operand(dia_lowering *lowering, const dia_value *value, const dia_tensor *y, const int *order) {
    dia_cpu_view view = dia_lower_input(lowering, value);
    int64_t stride = y->rank ? dia_broadcast(&view.tensor, y).strides[order[y->rank - 1]] : 0;
    if (stride != 0 && stride != 1) {
        int own_order[DIA_MAX_RANK], missing = y->rank - view.tensor.rank, rank = 0;
        for (int i = 0; i < y->rank; i++)
            if (order[i] >= missing)
                own_order[rank++] = order[i] - missing;
        view = dia_lower_dense_input(lowering, value, own_order);
    }
    view.tensor = dia_broadcast(&view.tensor, y);
    return view;
}

/* A node with fewer inputs than its kernel takes gives its last one again. */
static bool lower_mixed(dia_lowering *lowering, const dia_node *node, const char *name, dia_mixed_kernel *kernel,
                        int inputs) {
    const dia_tensor *y = dia_node_output(node, 0);
    mixed_params p = {.total = dia_tensor_count(y), .kernel = kernel};
    p.run =
        (dia_mixed_run){.out_type = y->dtype, .in_type = dia_node_input(node, 0)->dtype, .variant = node->op->variant};
    int order[DIA_MAX_RANK];
    dia_find_leading_order(lowering, node, node->op == &dia_op_where, order);
    dia_cpu_view views[MAX_INPUTS + 1];
    dia_tensor tensors[1 + MAX_INPUTS];
    for (int n = 0; n < inputs; n++)
        views[n] = operand(lowering, node->inputs[dia_min(n, node->input_count - 1)], y, order);
    views[inputs] = dia_lower_dense_output(lowering, node->outputs[0], order);
    for (int n = 0; n <= inputs; n++) {
        tensors[n] = views[n ? n - 1 : inputs].tensor;
        p.sizes[n] = (int64_t)dia_dtype_size(tensors[n].dtype);
    }
    dia_walk_init(&p.walk, tensors, inputs + 1);
    for (int n = 0; n < inputs; n++)
        p.run.repeats[n] = !p.walk.strides[n + 1][p.walk.rank - 1];
    int64_t tasks = dia_lower_task_count(lowering, 0.4 * (double)p.total, p.total);
    dia_lower_step(lowering, &(dia_step_request){name, run_mixed, &p, sizeof p, views, inputs, 1, tasks});
    return true;
}

static bool lower_as_input(dia_lowering *lowering, const dia_node *node) {
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    dia_lower_alias(lowering, node->outputs[0], &x);
    return true;
}

bool dia_lower_cast(dia_lowering *lowering, const dia_node *node) {
    dia_dtype from = dia_node_input(node, 0)->dtype, to = dia_node_output(node, 0)->dtype;
    if (from == to)
        return lower_as_input(lowering, node);
    return (from == DIA_F32 || to == DIA_F32) && dia_converts_with_floats(from == DIA_F32 ? to : from) &&
           lower_mixed(lowering, node, "convert", dia_lowering_kernels(lowering)->convert, 1);
}

bool dia_lower_comparison(dia_lowering *lowering, const dia_node *node) {
    dia_dtype dtype = dia_node_input(node, 0)->dtype;
    return (dtype == DIA_F32 || dtype == DIA_I32 || dtype == DIA_I64) &&
           lower_mixed(lowering, node, "compare", dia_lowering_kernels(lowering)->compare, 2);
}

/* Not meets its input twice, so none or both are true. */
bool dia_lower_connective(dia_lowering *lowering, const dia_node *node) {
    return lower_mixed(lowering, node, "logic", dia_lowering_kernels(lowering)->connect, 2);
}

bool dia_lower_where(dia_lowering *lowering, const dia_node *node) {
    return dia_dtype_size(dia_node_output(node, 0)->dtype) == sizeof(float) &&
           lower_mixed(lowering, node, "choose", dia_lowering_kernels(lowering)->choose, 3);
}

bool dia_lower_integers(dia_lowering *lowering, const dia_node *node) {
    return dia_node_output(node, 0)->dtype == DIA_I64 &&
           node->input_count == 1 + dia_is_binary((dia_function)node->op->variant) &&
           lower_mixed(lowering, node, "integers", dia_lowering_kernels(lowering)->integers, 2);
}

/* Folds as many inputs as a chain holds in each pass, and the next pass goes on from its result. */
bool dia_lower_fold(dia_lowering *lowering, const dia_node *node) {
    if (node->input_count == 1)
        return lower_as_input(lowering, node);
    if (dia_node_output(node, 0)->dtype != DIA_F32)
        return dia_lower_integers(lowering, node);
    int order[DIA_MAX_RANK], count = node->input_count + (node->op == &dia_op_mean);
    dia_find_leading_order(lowering, node, 0, order);
    dia_cpu_view y = dia_lower_output(lowering, node->outputs[0], order), operands[DIA_MAX_OPERANDS];
    operands[0] = dia_lower_input(lowering, node->inputs[0]);
    for (int next = 1; next < count; operands[0] = y) {
        dia_chain chain = {.operand_count = 1};
        for (; next < count && chain.operand_count < DIA_MAX_OPERANDS; next++) {
            bool divides = next == node->input_count;
            int slot = chain.operand_count++, link = chain.link_count++;
            operands[slot] =
                divides ? dia_lower_scalar(lowering, (float)next) : dia_lower_input(lowering, node->inputs[next]);
            chain.links[link] = (dia_link){divides ? DIA_FN_DIV : (dia_function)node->op->variant,
                                           (uint8_t)(link ? DIA_LINK_SLOT(link - 1) : 0), (uint8_t)slot};
        }
        dia_lower_chain(lowering, &y, &chain, operands);
    }
    return true;
}
