/* Another number of classes changes the last layer, and all between it and the output. The changes are
 * listed first, and made only if all are possible. */

#include "base/memory.h"
#include "graph/axes.h"
#include "onnx/resize.h"
#include "ops/ops.h"
#include "tensor/element.h"
#include "tensor/shape.h"
#include "train/features.h"
#include "train/weights.h"

enum { MAX_PATH_NODES = 32 };

/* The size on an axis of a variable, or an item of a constant list of sizes. */
typedef struct edit {
    dia_value *value;
    int index;
    void *block;
} edit;

typedef struct head_editor {
    dia_model *model;
    dia_specialiser weights;
    dia_error *error;
    edit *edits;
    int edit_count;
    bool *changes;     /* by id */
    int *output_axes;  /* where the classes are in each output's declared shape, or 0 */
    int64_t old_count; /* of classes, on the path being followed */
    int axis, rank;    /* of the value reached; the rank is 0 where it is unknown, and the axis then -1 */
} head_editor;

static dia_status refuse(const head_editor *s, const dia_node *node, const char *reason) {
    dia_error_set(s->error, DIA_ERROR_UNSUPPORTED, "%s", reason);
    dia_node_blame(node, s->error);
    return DIA_ERROR_UNSUPPORTED;
}

static dia_status add_edit(head_editor *s, dia_value *value, int index) {
    if (!s->changes[value->id] &&
        !DIA_APPEND(&s->weights.graph->arena, s->edits, s->edit_count, ((edit){value, index})))
        return dia_fail_memory(s->error);
    s->changes[value->id] = true;
    return DIA_OK;
}

static const dia_tensor *known(const head_editor *s, const dia_value *value) {
    const dia_value *copy = !value || value->tensor.data ? value : s->weights.copies[value->id];
    return copy ? &copy->tensor : NULL;
}

/* Makes a list of sizes follow, unless it works that size out. */
static dia_status edit_list(head_editor *s, const dia_node *node, int input, int index) {
    const dia_tensor *list = dia_node_input(node, input) ? known(s, node->inputs[input]) : NULL;
    if (!list || index >= dia_tensor_count(list) || dia_get_int(list, index) <= 0)
        return DIA_OK;
    if (list->dtype != DIA_I64 || !node->inputs[input]->tensor.data || !dia_onnx_holds(s->model->file, list->data))
        return refuse(s, node, "it spells out the number of classes in a way that cannot be changed");
    return add_edit(s, node->inputs[input], index);
}

/* The axis of a constant node's input that becomes `axis` of its output, or -1. */
static int source_axis(const head_editor *s, const dia_node *node, int axis) {
    dia_value from = {*known(s, node->inputs[0])}, to = {*known(s, node->outputs[0])};
    dia_node shaped = {node->op, node->name, node->attributes, 1, 1, (dia_value *[]){&from}, (dia_value *[]){&to}};
    dia_axis_rule rules[DIA_MAX_RANK];
    dia_find_axis_rules(&shaped, 0, 0, rules);
    return dia_keeps_positions(&rules[axis]) ? rules[axis].axis : -1;
}

static dia_status edit_weight(head_editor *s, const dia_node *user, int input, int axis) {
    dia_value *value = user->inputs[input];
    const dia_tensor *used = known(s, value);
    if (!used || !dia_variable_behind(value) || axis < 0 || axis >= used->rank || used->shape[axis] != s->old_count)
        return refuse(s, user, "its values for each class are not simply stored in the file");
    for (const dia_node *node; (node = value->producer); value = node->inputs[0]) {
        s->changes[value->id] = true;
        if (node->op == &dia_op_reshape)
            DIA_TRY(edit_list(s, node, 1, axis));
        if ((axis = source_axis(s, node, axis)) < 0)
            return refuse(s, node, "it mixes the classes with another axis");
    }
    return add_edit(s, value, axis);
}

static dia_status edit_product(head_editor *s, const dia_node *node) {
    const dia_tensor *weight = known(s, node->inputs[1]);
    if (!weight || weight->rank < 2 || dia_int_attribute(node, "group", 1) != 1)
        return refuse(s, node, "the last layer must have one group, and a stored weight");
    dia_weight_form form = node->op->weight_form(node, 1, weight);
    s->old_count = weight->shape[form.channel_axis];
    s->rank = form.result_axis < 0 ? 0 : weight->rank;
    s->axis = form.result_axis;
    DIA_TRY(edit_weight(s, node, 1, form.channel_axis));
    const dia_tensor *bias = dia_node_input(node, 2) ? known(s, node->inputs[2]) : NULL;
    return bias && bias->rank ? edit_weight(s, node, 2, bias->rank - 1) : DIA_OK;
}

/* The axis after the batch's whose size is the old count, or -1 if there is not just one. */
static int only_match(const head_editor *s, const int64_t *sizes, int count) {
    int found = -1;
    for (int i = 1; i < count; i++)
        if (sizes[i] == s->old_count && (found = found == -1 ? i : -2) == -2)
            return -1;
    return found;
}

/* A Reshape can stand for a Transpose while there is one class, but not when there are more. */
static dia_status follow_reshape(head_editor *s, const dia_node *node) {
    const dia_tensor *list = node->op == &dia_op_reshape ? known(s, node->inputs[1]) : NULL;
    int rank = list && list->dtype == DIA_I64 ? (int)dia_min(dia_tensor_count(list), DIA_MAX_RANK) : 0;
    int axis = s->old_count == 1 ? (s->axis < 0 ? rank - 1 : s->axis) : rank ? only_match(s, list->data, rank) : -1;
    s->rank = rank;
    s->axis = axis;
    if (s->old_count == 1 && rank && (axis >= rank || dia_get_int(list, axis) > 1))
        return refuse(s, node, "it can move the only class, but not several");
    return rank && axis >= 0 ? edit_list(s, node, 1, axis) : DIA_OK;
}

static void follow_transpose(head_editor *s, const dia_node *node) {
    const dia_attribute *order = dia_find_attribute(node->attributes, "perm");
    int rank = order ? order->count : s->rank, axis = s->axis < 0 ? rank - 1 : s->axis;
    s->rank = rank;
    s->axis = rank - 1 - axis;
    for (int i = 0; order && i < rank; i++)
        if (order->integers[i] == axis)
            s->axis = i;
}

static dia_status follow(head_editor *s, const dia_node *node) {
    const dia_operator *op = node->op;
    if (dia_has_trait(node, DIA_TRANSPOSES))
        follow_transpose(s, node);
    if (dia_has_trait(node, DIA_RESHAPES))
        return follow_reshape(s, node);
    if (op == &dia_op_resize)
        return dia_find_attribute(node->attributes, "axes") || s->axis < 0 ? DIA_OK : edit_list(s, node, 3, s->axis);
    for (int i = 0; (op->link || dia_is_normalisation(node)) && i < node->input_count; i++) {
        const dia_tensor *operand = known(s, node->inputs[i]);
        bool is_single = operand && dia_tensor_count(operand) == 1;
        if (!operand || (is_single && !dia_is_normalisation(node) &&
                         !(s->old_count == 1 && dia_has_trait(node, DIA_SHIFTS) && dia_is_weight(s->model, node, i))))
            continue;
        int from_end = s->axis < 0 ? 1 : s->rank - s->axis;
        DIA_TRY(edit_weight(s, node, i, dia_is_normalisation(node) ? 0 : operand->rank - from_end));
    }
    return DIA_OK;
}

static dia_status edit_path(head_editor *s, int output) {
    const dia_node *path[MAX_PATH_NODES];
    int count = 0;
    const dia_value *value = s->model->graph->outputs[output];
    for (; value->producer && !dia_is_product(value->producer) && count < MAX_PATH_NODES; count++) {
        const dia_node *node = path[count] = value->producer;
        s->changes[value->id] = true;
        bool is_second = node->op->link && dia_node_input(node, 1) && s->model->carries_data[node->inputs[1]->id];
        value = node->inputs[is_second];
        if (!dia_keeps_channels(node) || (is_second && s->model->carries_data[node->inputs[0]->id]))
            return refuse(s, node, "it lies after the last layer, and cannot take another number of classes");
    }
    if (!value->producer || !dia_is_product(value->producer))
        return dia_fail(s->error, DIA_ERROR_UNSUPPORTED, "no convolution or matrix product comes shortly before it");
    s->changes[value->id] = true;
    DIA_TRY(edit_product(s, value->producer));
    while (count)
        DIA_TRY(follow(s, path[--count]));
    const dia_tensor_info *info = &s->model->outputs[output];
    int axis = s->axis < 0 ? info->rank - 1 : s->axis;
    bool is_there = axis > 0 && axis < info->rank && info->shape[axis] == s->old_count;
    s->output_axes[output] = is_there ? axis : only_match(s, info->shape, info->rank);
    return DIA_OK;
}

/* Nothing but the changed nodes may read what changes. */
static dia_status check_readers(const head_editor *s) {
    const dia_graph *graph = s->model->graph;
    for (int n = 0; n < graph->node_count; n++) {
        const dia_node *node = graph->nodes[n];
        bool may_read = !dia_reads_elements(node, 0) || (node->outputs[0] && s->changes[node->outputs[0]->id]);
        for (int i = 0; i < node->input_count && !may_read; i++)
            if (node->inputs[i] && s->changes[node->inputs[i]->id])
                return refuse(s, node, "it shares a tensor with the last layer");
    }
    return DIA_OK;
}

static dia_status plan_edits(head_editor *s, const bool *is_chosen) {
    const dia_onnx_file *file = s->model->file;
    DIA_TRY(dia_specialise_weights(s->model, &s->weights, s->error));
    s->changes = DIA_NEW(&s->weights.graph->arena, bool, file->graph->value_count);
    s->output_axes = DIA_NEW(&s->weights.graph->arena, int, file->graph->output_count);
    if (!s->changes || !s->output_axes)
        return dia_fail_memory(s->error);
    for (int i = 0; i < file->graph->output_count; i++) {
        dia_status status = is_chosen[i] ? edit_path(s, i) : DIA_OK;
        if (status != DIA_OK) {
            dia_error_prefix(s->error, "cannot change the classes of output \"%.200s\"", file->outputs[i].name);
            return status;
        }
    }
    return check_readers(s);
}

static dia_status reserve_blocks(head_editor *s, int64_t classes) {
    for (edit *e = s->edits; e && e < s->edits + s->edit_count; e++) {
        if (e->value->variable < 0)
            continue;
        dia_tensor resized = e->value->tensor;
        resized.shape[e->index] = classes;
        resized = dia_tensor_dense(resized.dtype, resized.rank, resized.shape, NULL);
        DIA_TRY(dia_tensor_check(&resized, s->error));
        e->block = dia_alloc_zeroed(s->model->options.allocator, dia_tensor_bytes(&resized));
        if (!dia_arena_adopt(&s->weights.graph->arena, e->block))
            return dia_fail_memory(s->error);
    }
    return DIA_OK;
}

static void apply_edit(dia_model *model, const edit *e, int64_t classes) {
    dia_tensor *tensor = &e->value->tensor;
    int variable = e->value->variable;
    if (variable < 0) {
        dia_set_int(tensor, e->index, classes);
        return;
    }
    dia_free(tensor->data);
    tensor->shape[e->index] = model->variables[variable].shape[e->index] = classes;
    *tensor = dia_tensor_dense(tensor->dtype, tensor->rank, tensor->shape, dia_retain(e->block));
    dia_onnx_resize_variable(model->file, variable);
    dia_onnx_forget_shape(model->file, e->value->name);
}

/* Fresh values must learn, also where they replace a fixed transform or constant. */
static void let_weights_learn(const head_editor *s, const dia_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const dia_value *weight = dia_is_weight(s->model, node, i) ? dia_variable_behind(node->inputs[i]) : NULL;
        if (weight && s->changes[weight->id] &&
            !(s->model->uses[weight->id] & (DIA_AS_MEAN | DIA_AS_VARIANCE | DIA_AS_SHAPE)))
            s->model->variables[weight->variable].role = DIA_ROLE_LEARNED;
    }
}

static void apply_edits(const head_editor *s, int64_t classes) {
    dia_onnx_file *file = s->model->file;
    for (int i = 0; i < s->edit_count; i++)
        apply_edit(s->model, &s->edits[i], classes);
    for (int n = 0; n < file->graph->node_count; n++) {
        const dia_value *value = file->graph->nodes[n]->outputs[0];
        if (value && s->changes[value->id])
            dia_onnx_forget_shape(file, value->name);
        let_weights_learn(s, file->graph->nodes[n]);
    }
    for (int i = 0; i < file->graph->output_count; i++)
        if (s->output_axes[i] > 0)
            dia_onnx_resize_output(file, i, s->output_axes[i], classes);
}

static dia_status replace_heads(head_editor *s, const bool *is_chosen, int64_t classes, uint64_t seed) {
    dia_model *model = s->model;
    dia_graph *graph = model->graph;
    DIA_TRY(plan_edits(s, is_chosen));
    DIA_TRY(reserve_blocks(s, classes));
    if (!model->new_head && !(model->new_head = DIA_NEW(&graph->arena, bool, graph->variable_count)))
        return dia_fail_memory(s->error);
    apply_edits(s, classes);
    for (int i = 0; i < graph->variable_count; i++)
        model->new_head[i] |= s->changes[graph->variables[i]->id];
    return dia_draw_variables(model, s->changes, seed, s->error);
}

dia_status dia_replace_heads(dia_model *model, const bool *is_chosen, int64_t classes, uint64_t seed,
                             dia_error *error) {
    head_editor s = {model, .error = error};
    dia_status status = replace_heads(&s, is_chosen, classes, seed);
    dia_graph_free(s.weights.graph);
    return status;
}
