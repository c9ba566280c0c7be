#include "runtime/roles/downstream.h"

#include "graph/node.h"
#include "ops/ops.h"
#include "runtime/roles.h"
#include "runtime/roles/formulas.h"
#include "runtime/roles/operands.h"
#include "tensor/element.h"

enum { MAX_MOVES = 32 };

const dia_value *dia_source_of(const dia_value *value) {
    for (int i = 0; i < MAX_MOVES && value->producer && dia_only_moves(value->producer) && value->producer->inputs[0];
         i++)
        value = value->producer->inputs[0];
    return value;
}

bool dia_contracts(const dia_node *node) {
    return dia_is_product(node) || node->op == &dia_op_einsum;
}

bool dia_is_layer(const dia_model *model, const dia_node *node) {
    if (dia_contracts(node) || dia_is_normalisation(node))
        return dia_is_weight(model, node, 0) || dia_is_weight(model, node, 1);
    return dia_has_trait(node, DIA_IS_RECURRENT);
}

bool dia_lacks_bias(const dia_node *node) {
    const dia_value *bias = dia_node_input(node, 2) ? dia_variable_behind(node->inputs[2]) : NULL;
    return !dia_node_input(node, 2) || (bias && dia_is_all_zeros(&bias->tensor));
}

static bool is_square(const dia_node *node) {
    if (!node || !dia_node_input(node, 0) || !dia_node_input(node, 1))
        return false;
    if (node->op != &dia_op_pow)
        return node->op == &dia_op_mul && dia_source_of(node->inputs[0]) == dia_source_of(node->inputs[1]);
    const dia_tensor *exponent = &dia_source_of(node->inputs[1])->tensor;
    return exponent->data && dia_tensor_count(exponent) == 1 && dia_get_real(exponent, 0) == 2;
}

static bool is_squared(const dia_value *value) {
    return value && is_square(dia_source_of(value)->producer);
}

/* Whether the node only bounds its one operand that carries data, scales it, shifts it or takes a power of it. */
static bool keeps_character(const dia_model *model, const dia_node *node) {
    if (!dia_has_trait(node, DIA_KEEPS_MAGNITUDE))
        return false;
    if (!dia_is_binary((dia_function)node->op->variant))
        return true;
    for (int i = 0; i < node->input_count; i++) {
        const dia_tensor *operand = node->inputs[i] ? &dia_source_of(node->inputs[i])->tensor : NULL;
        if (operand && !model->carries_data[node->inputs[i]->id])
            return !operand->data || dia_tensor_count(operand) == 1;
    }
    return false;
}

/* What a node's own arithmetic tells of a transform before it. The norm in a normalisation tells nothing. */
static unsigned spectral_outlook(const dia_node *node, unsigned ahead) {
    const dia_operator *op = node->op;
    if (op == &dia_op_log)
        return DIA_FEEDS_LOG;
    if (is_square(node))
        return ahead & DIA_FEEDS_POWER ? DIA_FEEDS_MAGNITUDE : 0;
    if (op == &dia_op_add && is_squared(node->inputs[0]) && is_squared(node->inputs[1]))
        return DIA_FEEDS_POWER;
    if (dia_contracts(node) && ahead & DIA_FEEDS_LOG)
        return DIA_FEEDS_POWER;
    if (ahead & DIA_FEEDS_DIVISOR)
        return 0;
    if (op == &dia_op_abs) /* beside other readers, it spells a leaky rectifier */
        return node->inputs[0] && node->inputs[0]->uses == 1 ? DIA_FEEDS_MAGNITUDE : 0;
    if (op == &dia_op_reduce_l2 || op == &dia_op_reduce_sum_square)
        return DIA_FEEDS_MAGNITUDE;
    return op == &dia_op_reduce_sum ? DIA_FEEDS_POWER : 0;
}

static unsigned outlook_of_input(const dia_model *model, const dia_node *node, int index, unsigned ahead) {
    const dia_operator *op = node->op;
    if (op == &dia_op_grid_sample && index == 1)
        return DIA_FEEDS_GRID;
    if (dia_only_moves(node))
        return ahead;
    unsigned downstream = spectral_outlook(node, ahead) | (ahead & DIA_FEEDS_LAYER);
    if (!dia_is_layer(model, node))
        downstream |= ahead & DIA_FEEDS_GRID;
    if (keeps_character(model, node))
        downstream |= ahead & (DIA_FEEDS_LOG | DIA_FEEDS_DIVISOR);
    if (keeps_character(model, node) && dia_has_trait(node, DIA_SCALES))
        downstream |= ahead & (DIA_FEEDS_MAGNITUDE | DIA_FEEDS_POWER | DIA_FEEDS_CENTRING);
    if (op == &dia_op_sub && dia_node_input(node, 1) && !model->carries_data[node->inputs[1]->id])
        downstream |= DIA_FEEDS_CENTRING;
    if (op == &dia_op_softmax || (op == &dia_op_add && ahead & DIA_FEEDS_SOFTMAX))
        downstream |= DIA_FEEDS_SOFTMAX;
    if (op == &dia_op_reciprocal || (op == &dia_op_div && index == 1))
        downstream |= DIA_FEEDS_DIVISOR;
    return downstream;
}

void dia_trace_downstream(const dia_model *model, const uint8_t *kinds, uint8_t *downstreams) {
    for (int n = model->node_count - 1; n >= 0; n--) {
        const dia_node *node = model->nodes[n];
        for (int k = 0; k < node->body_count; k++)
            for (int i = 0; i < node->output_count; i++)
                downstreams[dia_body_result(node, k, i)->id] |=
                    node->outputs[i] ? downstreams[node->outputs[i]->id] : 0;
        unsigned ahead = 0;
        for (int i = 0; i < node->output_count; i++)
            ahead |= node->outputs[i] ? downstreams[node->outputs[i]->id] : 0;
        if (dia_is_layer(model, node) && dia_operand_kind_of(kinds, node) != DIA_OPERANDS_FIXED)
            ahead |= DIA_FEEDS_LAYER;
        for (int i = 0; i < dia_value_inputs(node); i++)
            if (node->inputs[i])
                downstreams[node->inputs[i]->id] |= (uint8_t)outlook_of_input(model, node, i, ahead);
    }
}
