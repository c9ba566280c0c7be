#include "base/memory.h"
#include "cpu/lower/lowerings.h"

/* The scratch holds the call's tensors, and then the operator's own. */
static int64_t tensors_bytes(const dia_node *node) {
    return dia_round_up((int64_t)sizeof(dia_tensor) * (node->input_count + node->output_count), DIA_ALIGNMENT);
}

static const dia_value *value_at(const dia_node *node, int index) {
    return index < node->input_count ? node->inputs[index] : node->outputs[index - node->input_count];
}

static dia_status run(const dia_cpu_task *task) {
    const dia_node *node = task->params;
    dia_tensor *tensors = task->scratch;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        tensors[i] = value_at(node, i) ? value_at(node, i)->tensor : (dia_tensor){0};
        tensors[i].data = task->data[i];
    }
    char *scratch = (char *)task->scratch + tensors_bytes(node);
    return dia_run_reference(&(dia_call){node, tensors, tensors + node->input_count, scratch, task->error});
}

void dia_lower_reference(dia_lowering *lowering, const dia_node *node) {
    int count = node->input_count + node->output_count;
    dia_cpu_view *views = dia_lower_alloc(lowering, count, sizeof *views);
    if (!views)
        return;
    for (int i = 0; i < count; i++)
        views[i] = i < node->input_count ? dia_lower_dense_input(lowering, value_at(node, i), NULL)
                                         : dia_lower_dense_output(lowering, value_at(node, i), NULL);
    int64_t scratch = dia_saturating_add(tensors_bytes(node), node->op->scratch ? node->op->scratch(node) : 0);
    dia_lower_step(
        lowering, &(dia_step_request){"plain", run, node, 0, views, node->input_count, node->output_count, 1, scratch});
}

bool dia_is_reference_step(const dia_step_request *request) {
    return request->run == run;
}
