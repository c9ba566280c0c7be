#include "graph/axes.h"
#include "ops/lines.h"
#include "ops/operands.h"
#include "passes/specialise.h"

/* The first axis on which a value's size differs from its twin's, or -1. */
static int batch_axis(const dia_value *twin, const dia_value *value) {
    for (int axis = 0; twin && value && twin->tensor.rank == value->tensor.rank && axis < twin->tensor.rank; axis++)
        if (twin->tensor.shape[axis] != value->tensor.shape[axis])
            return axis;
    return -1;
}

static int64_t item(const dia_value *list, int64_t index, int64_t absent) {
    bool has_item = list && list->tensor.data && index < dia_tensor_count(&list->tensor);
    return has_item ? dia_get_int(&list->tensor, index) : absent;
}

/* Whether a Reshape leaves this size to be worked out, or works it out from the batch. */
static bool is_flexible(const dia_node *twin, const dia_node *pattern, int axis) {
    return twin->op == &dia_op_reshape &&
           (item(twin->inputs[1], axis, 1) <= 0 || item(twin->inputs[1], axis, 1) != item(pattern->inputs[1], axis, 1));
}

/* Of the output axes that start where the input's batch axis does, one that is just the batch is best.
 * A flexible axis may also hold the batch further inside. */
static int reshaped_axis(const dia_node *twin, const dia_node *pattern, int axis, int64_t old_size) {
    const dia_tensor *to = dia_node_output(twin, 0);
    int64_t outer = dia_shape_product(dia_node_input(twin, 0), 0, axis);
    int best = -1, best_merit = 0;
    for (int i = 0; i < to->rank; i++) {
        int64_t before = dia_shape_product(to, 0, i);
        bool starts = before == outer, holds = before <= outer && outer * old_size <= before * to->shape[i];
        int merit = 4 * (starts && to->shape[i] == old_size) + 2 * is_flexible(twin, pattern, i) + starts;
        if (holds && to->shape[i] % old_size == 0 && merit > best_merit) {
            best = i;
            best_merit = merit;
        }
    }
    return best;
}

static void fit_reshaping(dia_graph *graph, const dia_node *twin, dia_node *pattern, int64_t old_size,
                          int64_t new_size) {
    int axis = batch_axis(twin->inputs[0], pattern->inputs[0]);
    if (axis < 0 || (twin->op == &dia_op_unsqueeze && twin->inputs[0]->tensor.shape[axis] == old_size))
        return;
    dia_tensor to = *dia_node_output(twin, 0);
    axis = reshaped_axis(twin, pattern, axis, old_size);
    dia_value **inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, 2));
    if (axis < 0 || !inputs)
        return;
    to.shape[axis] = dia_saturating_mul(to.shape[axis] / old_size, new_size);
    inputs[0] = pattern->inputs[0];
    inputs[1] = dia_graph_ints(graph, to.shape, to.rank);
    *pattern = (dia_node){&dia_op_reshape, pattern->name, NULL, 2, 1, inputs, pattern->outputs};
    dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("allowzero", 1));
}

static void set_item(dia_graph *graph, dia_value **list, int64_t index, int64_t value) {
    dia_value *copy = item(*list, index, value) != value ? dia_graph_constant(graph, DIA_I64, &(*list)->tensor) : NULL;
    if (copy) {
        dia_set_int(&copy->tensor, index, value);
        *list = copy;
    }
}

/* A list of sizes or ends, where the twin leaves the batch axis as it is. `axes` may say which axes it speaks of. */
static void fit_list(dia_graph *graph, const dia_node *twin, dia_node *pattern, int input, const dia_value *axes) {
    int axis = batch_axis(twin->inputs[0], pattern->inputs[0]), rank = twin->inputs[0]->tensor.rank;
    if (axis < 0 || !dia_node_input(pattern, input) || !pattern->inputs[input]->tensor.data ||
        twin->inputs[0]->tensor.shape[axis] != twin->outputs[0]->tensor.shape[axis])
        return;
    for (int i = 0; i < rank; i++) {
        int64_t meant = item(axes, i, i);
        if (meant == axis || meant == axis - rank)
            set_item(graph, &pattern->inputs[input], i, pattern->inputs[0]->tensor.shape[axis]);
    }
}

static void fit_resize(dia_graph *graph, const dia_node *twin, dia_node *pattern) {
    const dia_attribute *axes = dia_find_attribute(twin->attributes, "axes");
    fit_list(graph, twin, pattern, 3, axes ? dia_graph_ints(graph, axes->integers, axes->count) : NULL);
}

/* A part that is the same for all samples, such as a grid of coordinates, is repeated for each. */
static void fit_concat(dia_graph *graph, const dia_node *twin, dia_node *pattern) {
    int axis = -1, rank = twin->outputs[0]->tensor.rank;
    int64_t shape[DIA_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1}, joined = dia_int_attribute(twin, "axis", 0);
    for (int i = 0; i < twin->input_count && axis < 0; i++)
        if ((axis = batch_axis(twin->inputs[i], pattern->inputs[i])) >= 0)
            shape[axis] = pattern->inputs[i]->tensor.shape[axis];
    for (int i = 0; i < twin->input_count && axis >= 0 && axis != joined && axis != joined + rank; i++)
        if (pattern->inputs[i]->tensor.shape[axis] == 1 && shape[axis] != 1) {
            pattern->inputs[i] = DIA_EMIT(graph, &dia_op_expand, twin->name, NULL, pattern->inputs[i],
                                          dia_graph_ints(graph, shape, rank));
            if (!pattern->inputs[i])
                return;
        }
}

/* Exporters spell as_strided as a Gather from the flattened tensor. One that takes all elements in order only reshapes.
 * An axis that is just the batch is left alone, as a Gather there picks samples. */
static bool gathers_in_order(const dia_node *twin, const dia_node *pattern, int64_t old_size) {
    int axis = dia_axis_attribute(twin, 0);
    const dia_tensor *indices = dia_node_input(pattern, 1);
    int64_t size = dia_node_input(twin, 0)->shape[axis];
    bool is_in_order = axis == batch_axis(twin->inputs[0], pattern->inputs[0]) && size > old_size && indices->data &&
                       dia_tensor_count(indices) == size;
    for (int64_t i = 0; is_in_order && i < size; i++)
        is_in_order = dia_get_int(indices, i) == i;
    return is_in_order;
}

void dia_fit_to_batch(dia_graph *graph, const dia_node *twin, dia_node *pattern, int64_t old_size, int64_t new_size) {
    const dia_operator *op = twin->op;
    if (!dia_node_output(twin, 0) || dia_node_is_empty(twin))
        return;
    if (op->flags & DIA_RESHAPES || (op == &dia_op_gather && gathers_in_order(twin, pattern, old_size)))
        fit_reshaping(graph, twin, pattern, old_size, new_size);
    else if (op->flags & DIA_JOINS)
        fit_concat(graph, twin, pattern);
    else if (op == &dia_op_resize)
        fit_resize(graph, twin, pattern);
    else if (op == &dia_op_slice)
        fit_list(graph, twin, pattern, 2, dia_node_input(twin, 3) ? twin->inputs[3] : NULL);
}

static int count_batch_axes(const dia_value *twin, const dia_value *value) {
    int count = 0;
    for (int axis = 0; twin->tensor.rank == value->tensor.rank && axis < twin->tensor.rank; axis++)
        count += twin->tensor.shape[axis] != value->tensor.shape[axis];
    return count;
}

/* Where the batch shares an axis with something else, an operator may well work along that axis. */
static bool mixes_samples(const dia_node *twin, const dia_node *node, int input, int64_t old_size) {
    int axis = batch_axis(twin->inputs[input], node->inputs[input]);
    if (axis < 0 || twin->inputs[input]->tensor.shape[axis] == old_size || node->op->flags & DIA_REARRANGES)
        return false;
    dia_axis_rule rules[DIA_MAX_RANK];
    dia_find_axis_rules(node, 0, input, rules);
    const dia_axis_rule *rule = &rules[batch_axis(twin->outputs[0], node->outputs[0])];
    return rule->axis != axis || !dia_keeps_positions(rule);
}

static bool keeps_batch(const dia_node *twin, const dia_node *node, int64_t old_size) {
    int axes = count_batch_axes(twin->outputs[0], node->outputs[0]);
    for (int i = 0; axes == 1 && i < dia_min(twin->input_count, node->input_count); i++)
        if (mixes_samples(twin, node, i, old_size))
            return false;
    return axes ? axes == 1 : !node->input_count || batch_axis(twin->inputs[0], node->inputs[0]) < 0;
}

void dia_check_batch_kept(dia_graph *graph, const dia_node *twin, const dia_node *node, int64_t old_size) {
    if (!node->outputs[0] || !twin->outputs[0] || node->outputs[0]->tensor.data || keeps_batch(twin, node, old_size))
        return;
    graph->status = dia_fail(&graph->error, DIA_ERROR_SHAPE,
                             "it would mix or drop samples, since the file was made for batches of %" PRId64, old_size);
    dia_node_blame(twin, &graph->error);
}
