#include "runtime/roles.h"

#include "base/memory.h"
#include "graph/node.h"
#include "ops/batch_norm.h"
#include "ops/ops.h"
#include "tensor/shape.h"

/* A longer chain of copies is not followed, which bounds the work on any file. */
enum { MAX_COPIES = 32 };

/* How a value is used. An ingredient goes into a weight through arithmetic. */
enum { AS_WEIGHT = 1, AS_INGREDIENT = 2, AS_MEAN = 4, AS_VARIANCE = 8 };

static bool only_copies(const dia_node *node) {
    return node->op == &dia_op_identity || node->op == &dia_op_cast || node->op == &dia_op_cast_like;
}

static bool only_rearranges(const dia_node *node) {
    const dia_operator *op = node->op;
    return only_copies(node) || op == &dia_op_reshape || op == &dia_op_squeeze || op == &dia_op_unsqueeze ||
           op == &dia_op_flatten || op == &dia_op_transpose;
}

int dia_statistic_behind(const dia_value *value) {
    for (int i = 0; i < MAX_COPIES && value->producer; i++)
        if (only_copies(value->producer) || value->producer->op == &dia_op_detach)
            value = value->producer->inputs[0];
    return value->variable;
}

dia_value *dia_variable_behind(dia_value *value) {
    for (int i = 0; i < MAX_COPIES && value && value->producer && only_rearranges(value->producer); i++)
        value = value->producer->inputs[0];
    return value && value->variable >= 0 ? value : NULL;
}

bool dia_is_product(const dia_node *node) {
    const dia_operator *op = node ? node->op : NULL;
    return op == &dia_op_conv || op == &dia_op_conv_transpose || op == &dia_op_gemm || op == &dia_op_matmul;
}

bool dia_is_normalisation(const dia_node *node) {
    const dia_operator *op = node->op;
    return op == &dia_op_batch_normalization || op == &dia_op_instance_normalization ||
           op == &dia_op_group_normalization || op == &dia_op_layer_normalization;
}

/* Whether the node is a convolution or product with one output channel and no bias of its own. */
static bool lacks_single_bias(const dia_node *node) {
    const dia_value *weight =
        dia_is_product(node) && !dia_node_input(node, 2) ? dia_variable_behind(node->inputs[1]) : NULL;
    if (!weight || weight->tensor.rank < 2)
        return false;
    bool is_first = node->op == &dia_op_conv || dia_int_attribute(node, "transB", 0);
    return weight->tensor.shape[!is_first] == 1 && (is_first || dia_int_attribute(node, "group", 1) == 1);
}

/* One value for each channel. A single value is a plain scalar, unless it is the bias of a single channel. */
static bool is_per_channel(const dia_node *node, int index) {
    const dia_value *variable = dia_variable_behind(node->inputs[index]);
    if (!variable)
        return false;
    int long_axes = 0;
    for (int axis = 0; axis < variable->tensor.rank; axis++)
        long_axes += variable->tensor.shape[axis] != 1;
    if (long_axes)
        return long_axes == 1;
    return variable->tensor.rank && node->op == &dia_op_add && lacks_single_bias(node->inputs[1 - index]->producer);
}

bool dia_is_weight(const dia_model *model, const dia_node *node, int index) {
    const dia_operator *op = node->op;
    if (!dia_node_input(node, index) || model->carries_data[node->inputs[index]->id] || !node->outputs[0] ||
        !model->carries_data[node->outputs[0]->id])
        return false;
    if (op == &dia_op_add || op == &dia_op_mul)
        return is_per_channel(node, index);
    return op == &dia_op_gemm || op == &dia_op_matmul || (dia_is_product(node) && index) ||
           ((dia_is_normalisation(node) || op == &dia_op_prelu) && (index == 1 || index == 2));
}

static int value_inputs(const dia_node *node) {
    return node->op->flags & DIA_READS_ONLY_SHAPES ? 0 : node->op == &dia_op_cast_like ? 1 : node->input_count;
}

static void follow_data(const dia_graph *graph, bool *carries_data) {
    for (int i = 0; i < graph->input_count; i++)
        carries_data[graph->inputs[i]->id] = true;
    for (int n = 0; n < graph->node_count; n++) {
        const dia_node *node = graph->nodes[n];
        bool carries = false;
        for (int i = 0; i < value_inputs(node); i++)
            carries |= node->inputs[i] && carries_data[node->inputs[i]->id];
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                carries_data[node->outputs[i]->id] = carries;
    }
}

static void note_uses(const dia_model *model, const dia_node *node, uint8_t *uses) {
    unsigned passed = 0;
    for (int i = 0; i < node->output_count && node->op != &dia_op_detach; i++)
        passed |= node->outputs[i] ? uses[node->outputs[i]->id] & (AS_WEIGHT | AS_INGREDIENT) : 0;
    if (passed && !only_rearranges(node))
        passed = AS_INGREDIENT;
    for (int i = 0; i < value_inputs(node); i++)
        if (node->inputs[i])
            uses[node->inputs[i]->id] |= (uint8_t)(dia_is_weight(model, node, i) ? AS_WEIGHT : passed);
    for (int i = DIA_BN_MEAN; node->op == &dia_op_batch_normalization && i <= DIA_BN_VAR; i++) {
        int variable = dia_statistic_behind(node->inputs[i]);
        if (variable >= 0)
            uses[model->file.graph->variables[variable]->id] |= i == DIA_BN_MEAN ? AS_MEAN : AS_VARIANCE;
    }
}

/* A tensor that exporters have merged with an equal one of another role can take neither. */
static dia_role role_of(const dia_value *variable, unsigned uses) {
    if (uses & (AS_MEAN | AS_VARIANCE))
        return uses == AS_MEAN || uses == AS_VARIANCE ? DIA_ROLE_STATISTIC : DIA_ROLE_FIXED;
    int64_t count = dia_tensor_count(&variable->tensor);
    return (uses & AS_WEIGHT && count) || (uses & AS_INGREDIENT && count > 1) ? DIA_ROLE_LEARNED : DIA_ROLE_FIXED;
}

dia_status dia_find_roles(dia_model *model, const bool *decides, dia_error *error) {
    dia_graph *graph = model->file.graph;
    model->carries_data = DIA_NEW(&graph->arena, bool, graph->value_count);
    uint8_t *uses = DIA_NEW(&graph->arena, uint8_t, graph->value_count);
    if (!model->carries_data || !uses)
        return dia_fail_memory(error);
    follow_data(graph, model->carries_data);
    for (int n = graph->node_count - 1; n >= 0; n--)
        note_uses(model, graph->nodes[n], uses);
    for (int i = 0; i < graph->variable_count; i++) {
        const dia_value *variable = graph->variables[i];
        model->variables[i].role = decides[variable->id] ? DIA_ROLE_FIXED : role_of(variable, uses[variable->id]);
    }
    return DIA_OK;
}
