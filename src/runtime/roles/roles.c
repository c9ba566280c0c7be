#include "runtime/roles.h"

#include "graph/node.h"
#include "ops/batch_norm.h"
#include "ops/ops.h"
#include "ops/recurrent.h"
#include "runtime/roles/downstream.h"
#include "runtime/roles/formulas.h"
#include "runtime/roles/operands.h"
#include "tensor/shape.h"

/* A longer chain of copies is not followed, which bounds the work on any file. */
enum { MAX_COPIES = 32 };

bool dia_only_moves(const dia_node *node) {
    return dia_has_trait(node, DIA_REARRANGES | DIA_ONLY_MOVES) && !dia_has_trait(node, DIA_STOPS_GRADIENT);
}

bool dia_is_quantiser(const dia_node *node) {
    return node && (node->op == &dia_op_quantize_linear || node->op == &dia_op_dequantize_linear);
}

/* Whether each element of the result stands for one of input 0. */
static bool keeps_elements(const dia_node *node) {
    return dia_has_trait(node, DIA_REARRANGES) || dia_is_quantiser(node);
}

int dia_statistic_behind(const dia_value *value) {
    for (int i = 0; i < MAX_COPIES && dia_has_trait(value->producer, DIA_COPIES | DIA_STOPS_GRADIENT); i++)
        value = value->producer->inputs[0];
    return value->variable;
}

dia_value *dia_variable_behind(dia_value *value) {
    for (int i = 0; i < MAX_COPIES && value && keeps_elements(value->producer); i++)
        value = value->producer->inputs[0];
    return value && value->variable >= 0 ? value : NULL;
}

/* Whether the node is a convolution or product with one output channel and no bias of its own. */
static bool lacks_single_bias(const dia_node *node) {
    const dia_value *weight =
        dia_is_product(node) && !dia_node_input(node, 2) ? dia_variable_behind(node->inputs[1]) : NULL;
    if (!weight || weight->tensor.rank < 2)
        return false;
    bool is_first = node->op->weight_form(node, 1, &weight->tensor).channel_axis == 0;
    return weight->tensor.shape[!is_first] == 1 && (is_first || dia_int_attribute(node, "group", 1) == 1);
}

/* One value for each channel. A single value is a plain scalar, unless it is the bias of a single channel. */
static bool is_per_channel(const dia_node *node, int index) {
    const dia_value *variable = dia_variable_behind(node->inputs[index]);
    if (!variable)
        return false;
    int long_axes = dia_long_axes(&variable->tensor);
    if (long_axes)
        return long_axes == 1;
    return variable->tensor.rank && dia_has_trait(node, DIA_SHIFTS) &&
           lacks_single_bias(node->inputs[1 - index]->producer);
}

/* A recurrent layer may give only its final states. */
static bool gives_data(const dia_model *model, const dia_node *node) {
    int first = 0;
    while (first < node->output_count - 1 && !node->outputs[first])
        first++;
    return node->outputs[first] && model->carries_data[node->outputs[first]->id];
}

/* An initial state of one repeated value is what a layer has without any. */
static bool is_learned_state(const dia_value *state) {
    const dia_value *source = dia_source_of(state);
    return source->variable >= 0 && !dia_is_uniform(&source->tensor);
}

bool dia_is_weight(const dia_model *model, const dia_node *node, int index) {
    if (!dia_takes_weight(node, index) || !dia_node_input(node, index) ||
        model->carries_data[node->inputs[index]->id] || !gives_data(model, node))
        return false;
    if (dia_has_trait(node, DIA_IS_RECURRENT) && (index == DIA_RNN_H0 || index == DIA_RNN_C0))
        return is_learned_state(node->inputs[index]);
    return !dia_has_trait(node, DIA_SCALES | DIA_SHIFTS) || is_per_channel(node, index);
}

int dia_value_inputs(const dia_node *node) {
    int count = node->input_count;
    while (count && !dia_reads_elements(node, count - 1))
        count--;
    return count;
}

const dia_value *dia_body_result(const dia_node *node, int body, int output) {
    return node->bodies[body].outputs[output + (node->op == &dia_op_loop)];
}

static bool list_nodes(dia_model *model, dia_arena *arena, dia_node *const *nodes, int count) {
    for (int n = 0; n < count; n++) {
        for (int k = 0; k < nodes[n]->body_count; k++)
            if (!list_nodes(model, arena, nodes[n]->bodies[k].nodes, nodes[n]->bodies[k].node_count))
                return false;
        if (!DIA_APPEND(arena, model->nodes, model->node_count, nodes[n]))
            return false;
    }
    return true;
}

dia_status dia_list_nodes(dia_model *model, dia_arena *arena, dia_error *error) {
    const dia_graph *graph = model->graph;
    model->nodes = NULL;
    model->node_count = 0;
    return list_nodes(model, arena, graph->nodes, graph->node_count) ? DIA_OK : dia_fail_memory(error);
}

dia_status dia_follow_data(dia_model *model, dia_arena *arena, dia_error *error) {
    const dia_graph *graph = model->graph;
    DIA_TRY(dia_list_nodes(model, arena, error));
    bool *carries_data = model->carries_data = DIA_NEW(arena, bool, graph->value_count);
    if (!carries_data)
        return dia_fail_memory(error);
    for (int i = 0; i < graph->input_count; i++)
        carries_data[graph->inputs[i]->id] = true;
    for (int n = 0; n < model->node_count; n++)
        for (int i = 0; model->nodes[n]->body_count && i < model->nodes[n]->bodies->input_count; i++)
            carries_data[model->nodes[n]->bodies->inputs[i]->id] = true;
    for (int n = 0; n < model->node_count; n++) {
        const dia_node *node = model->nodes[n];
        bool carries = false;
        for (int i = 0; i < dia_value_inputs(node); i++)
            carries |= node->inputs[i] && carries_data[node->inputs[i]->id];
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                carries_data[node->outputs[i]->id] = carries;
    }
    return DIA_OK;
}

/* An operator that is defined by others has theirs, and so have those that training spells with others. */
static bool has_gradient(const dia_node *node) {
    return node->op->gradient || node->op->define || dia_is_quantiser(node) || dia_has_trait(node, DIA_IS_INTERPRETED);
}

/* What the inputs of a node are, given what its outputs are. The frequencies of a sinusoid are no table. */
static unsigned passed_back(const dia_node *node, const uint16_t *uses) {
    unsigned ahead = 0;
    for (int i = 0; i < node->output_count && !dia_has_trait(node, DIA_STOPS_GRADIENT); i++)
        ahead |= node->outputs[i] ? uses[node->outputs[i]->id] : 0;
    unsigned weights = ahead & (DIA_AS_WEIGHT | DIA_AS_INGREDIENT);
    unsigned tables = ahead & (DIA_AS_TABLE | DIA_AS_TABLE_PART | DIA_AS_EMBEDDING);
    if (weights && !keeps_elements(node))
        weights = DIA_AS_INGREDIENT;
    if (tables && !dia_only_moves(node) && !dia_is_quantiser(node))
        tables = dia_has_trait(node, DIA_IS_SINUSOID) ? 0 : DIA_AS_TABLE_PART;
    return weights | tables | (has_gradient(node) ? ahead & DIA_GETS_GRADIENT : 0);
}

unsigned dia_use_of(const dia_model *model, const uint8_t *kinds, const uint16_t *uses, const dia_node *node,
                    int index) {
    if (index && dia_is_quantiser(node))
        return 0;
    unsigned use = passed_back(node, uses);
    dia_operand_kind kind = dia_operand_kind_of(kinds, node);
    bool is_by_first_rules = !kinds && dia_has_trait(node, DIA_IS_RECURRENT); /* see train/migrate.c */
    if (kind == DIA_OPERANDS_FIXED || is_by_first_rules || model->carries_data[node->inputs[index]->id])
        return use;
    if (dia_is_weight(model, node, index))
        return use | DIA_AS_WEIGHT;
    return use | (kind == DIA_OPERANDS_TABLE ? DIA_AS_TABLE : kind == DIA_OPERANDS_EMBEDDING ? DIA_AS_EMBEDDING : 0);
}

void dia_find_uses(const dia_model *model, const uint8_t *kinds, uint16_t *uses) {
    const dia_graph *graph = model->graph;
    for (int i = 0; i < graph->output_count; i++)
        uses[graph->outputs[i]->id] |= DIA_GETS_GRADIENT;
    for (int n = model->node_count - 1; n >= 0; n--) {
        const dia_node *node = model->nodes[n];
        for (int k = 0; k < node->body_count; k++)
            for (int i = 0; i < node->output_count; i++)
                uses[dia_body_result(node, k, i)->id] |= node->outputs[i] ? uses[node->outputs[i]->id] : 0;
        for (int i = 0; i < dia_value_inputs(node); i++)
            if (node->inputs[i])
                uses[node->inputs[i]->id] |= (uint16_t)dia_use_of(model, kinds, uses, node, i);
        for (int i = DIA_BN_MEAN; node->op == &dia_op_batch_normalization && i <= DIA_BN_VAR; i++) {
            int variable = dia_statistic_behind(node->inputs[i]);
            if (variable >= 0)
                uses[graph->variables[variable]->id] |= i == DIA_BN_MEAN ? DIA_AS_MEAN : DIA_AS_VARIANCE;
        }
    }
}

static bool is_learned_table(const dia_tensor *table, unsigned uses) {
    if (uses & DIA_AS_EMBEDDING)
        return !dia_looks_like_mask(table) && !dia_is_sinusoidal(table) && !dia_is_selection(table);
    return (uses & DIA_AS_TABLE || (uses & DIA_AS_TABLE_PART && dia_long_axes(table) > 1)) &&
           !dia_is_computed_table(table);
}

/* A tensor that exporters have merged with an equal one of another role can take neither. */
dia_role dia_role_of(const dia_tensor *variable, unsigned uses) {
    unsigned duties = uses & ~(unsigned)DIA_GETS_GRADIENT;
    if (uses & (DIA_AS_MEAN | DIA_AS_VARIANCE | DIA_AS_SHAPE))
        return duties == DIA_AS_MEAN || duties == DIA_AS_VARIANCE ? DIA_ROLE_STATISTIC : DIA_ROLE_FIXED;
    int64_t count = dia_tensor_count(variable);
    bool learns = (uses & DIA_AS_WEIGHT && count) ||
                  (count > 1 && (uses & DIA_AS_INGREDIENT || is_learned_table(variable, uses)));
    return learns ? DIA_ROLE_LEARNED : DIA_ROLE_FIXED;
}

/* Returns whether anything learns. */
static bool assign_roles(dia_model *model, const uint8_t *kinds, const bool *decides) {
    const dia_graph *graph = model->graph;
    for (int i = 0; i < graph->value_count; i++)
        model->uses[i] = decides[i] ? DIA_AS_SHAPE : 0;
    dia_find_uses(model, kinds, model->uses);
    bool learns = false;
    for (int i = 0; i < graph->variable_count; i++) {
        model->variables[i].role = dia_role_of(&graph->variables[i]->tensor, model->uses[graph->variables[i]->id]);
        learns |= model->variables[i].role == DIA_ROLE_LEARNED;
    }
    return learns;
}

dia_status dia_find_roles(dia_model *model, const bool *decides, dia_error *error) {
    dia_graph *graph = model->graph;
    DIA_TRY(dia_follow_data(model, &graph->arena, error));
    const uint8_t *kinds = dia_classify_operands(model, &graph->arena);
    if (!kinds || !(model->uses = DIA_NEW(&graph->arena, uint16_t, graph->value_count)))
        return dia_fail_memory(error);
    /* A transform that serves no layer is the layer. */
    if (!assign_roles(model, kinds, decides))
        assign_roles(model, NULL, decides);
    return DIA_OK;
}
